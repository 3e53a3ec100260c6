"""Exhaustive neighbor search of dense rows."""
