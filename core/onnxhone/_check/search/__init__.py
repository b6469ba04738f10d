"""Looking for a small model and inputs on which a pattern is wrong. It needs no solver."""
