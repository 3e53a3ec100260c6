"""Typed settings: the study file, the stored definition, model parameters and search spaces."""
