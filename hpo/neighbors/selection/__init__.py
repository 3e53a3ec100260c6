"""Top-k selection and pruning, shared by the indexes and by voting."""
