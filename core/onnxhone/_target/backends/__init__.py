"""Backends: what an engine runs, and what pays there."""
