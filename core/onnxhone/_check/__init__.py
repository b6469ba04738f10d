"""Running and comparing models, searching for counterexamples, and proving."""
