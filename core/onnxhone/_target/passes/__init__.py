"""Passes over a whole model, and the pipeline that runs them."""
