"""Parse cells as numbers, dates and dictionary-encoded text."""
