"""Infer the role and the type of each column that the settings do not specify."""
