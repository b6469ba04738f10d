"""Scripts that write the generated tables of the bundled backends."""
