"""Showing a record or a model: as text, JSON or HTML."""
