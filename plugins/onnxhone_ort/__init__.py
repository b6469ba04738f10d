"""Placeholder."""

opt_in = True
