"""Infer a `Schema` from training data. Nothing in this package decides how a query is parsed."""
