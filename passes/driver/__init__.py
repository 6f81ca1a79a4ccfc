"""One build from start to end: its materials, the sequence of passes, and the output folder."""
