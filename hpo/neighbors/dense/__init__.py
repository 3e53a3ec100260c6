"""Exhaustive search of a table at a soft zero of 1."""
