"""Stage 3: each group's curves, scores and statistics."""
