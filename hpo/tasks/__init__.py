"""The tasks: their queries, targets, splitter and model-free baseline. No task has a model."""
