"""Stage 1: finding runs on disk, and reading their points and metadata."""
