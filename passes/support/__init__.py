"""What every stage may use: the cache, threads, memory and text files."""
