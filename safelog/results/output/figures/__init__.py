"""Publication-quality figures."""
