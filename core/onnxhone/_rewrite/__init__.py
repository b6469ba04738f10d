"""Patterns and rules, packs, the scheduler and the core steps."""
