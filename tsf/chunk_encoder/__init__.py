"""The bytes of chunks, and the trees of runs that say which row lies where."""
