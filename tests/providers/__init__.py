"""Small models on the real GPU providers. `make test-providers` installs those and runs this."""
