"""Benchmarks, and builders of the models they run on. Run each as `python -m bench.NAME`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or the runtime reports each session to its maker.
