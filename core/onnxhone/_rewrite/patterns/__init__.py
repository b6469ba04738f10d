"""What a pattern is, and the ways to write one."""
