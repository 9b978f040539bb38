"""Serializing configs, and masking secrets."""
