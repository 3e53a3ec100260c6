"""Exact neighbor search of sparse rows with an inverted index."""
