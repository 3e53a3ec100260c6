"""Predictions for new queries: the `Predictor`, its model file, its outputs and the estimators."""
