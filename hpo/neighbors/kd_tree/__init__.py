"""Exact neighbor search of large tables with a k-d tree."""
