"""Faults that real graphs have shown in the core."""
