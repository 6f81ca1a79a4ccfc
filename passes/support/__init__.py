"""What every stage may use: the cache, threads, memory, folders and text files."""
