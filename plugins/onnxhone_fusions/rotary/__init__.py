"""Rotary position embeddings: reading one by its meaning, and forming the standard node."""
