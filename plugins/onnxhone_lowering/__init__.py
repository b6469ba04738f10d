"""The `lowering` pack: it spells an operator with others, where an engine lacks it."""
