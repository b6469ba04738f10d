"""Packs: their hooks, their discovery, and the choice of patterns by name."""
