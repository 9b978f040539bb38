"""Files, directory locks, processes and ranks, and the terminal."""
