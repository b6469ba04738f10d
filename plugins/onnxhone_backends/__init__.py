"""The `backends` pack: a TOML file for each engine."""
