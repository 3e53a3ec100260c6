"""Convert a parsed file to a dataset, with one module for each file layout."""
