"""Stage 2: deciding which runs are parts of one run, and which are seeds of one experiment."""
