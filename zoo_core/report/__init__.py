"""Pictures of a model and its training."""
