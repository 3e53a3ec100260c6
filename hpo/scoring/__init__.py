"""Scorers: the prediction type that each requires, its direction and its formula."""
