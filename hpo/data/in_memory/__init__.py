"""Data that is passed in Python: DataFrames, arrays and SciPy matrices."""
