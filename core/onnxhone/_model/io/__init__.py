"""Read, validate and write models. Weights stay on disk."""
