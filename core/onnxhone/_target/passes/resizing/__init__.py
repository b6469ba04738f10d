"""Changing the size of an input that an export had fixed."""
