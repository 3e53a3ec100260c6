"""Weighted votes of neighbors, and the ranking of the items that they vote for."""
