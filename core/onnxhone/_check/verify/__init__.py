"""Comparing two models by running them in ONNX Runtime."""
