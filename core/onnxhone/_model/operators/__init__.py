"""What each operator means: its output types and shapes, its constant values, its side effects."""
