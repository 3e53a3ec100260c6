"""The types of a table's features. Each converts a column of a file or a DataFrame to numbers."""
