"""Checking and converting the values that users log."""
