"""Calibration: the mapping from a model's scores to probabilities.

- `logistic` has the solver that every calibration uses.
- `labels` calibrates a classifier's vote fractions.
- `ranking` calibrates the scores of ranked items, and `items` applies that to a recommender.
"""
