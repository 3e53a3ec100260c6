"""Criteria that select the best trial where the highest score alone would be mostly noise."""
