"""Exact neighbor search with location, season and observer in the distance."""
