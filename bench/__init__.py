"""Benchmarks, and builders of the models they run on. Run each as `python -m bench.NAME`."""
