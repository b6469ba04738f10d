"""Masked tokens that reach no output are not computed."""
