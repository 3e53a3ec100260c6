"""Splitters: the validation queries of each fold, and the training rows that each may use."""
