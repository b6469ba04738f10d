"""Backends, legalizing, and the passes on interface, opset and types."""
