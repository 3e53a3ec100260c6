"""Persistence: the study database that workers share, model files and the distance cache."""
