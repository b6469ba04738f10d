"""Read-only queries, a builder that stages new nodes, and the one function that commits them."""
