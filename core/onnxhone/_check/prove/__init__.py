"""Proving that two small graphs agree on all inputs, with Z3."""
