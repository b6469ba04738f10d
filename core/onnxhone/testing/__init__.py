"""Assertions for the tests of a pattern. They need ONNX Runtime."""

from onnxhone.testing._assertions import assert_rewrites, assert_unchanged

__all__ = ["assert_rewrites", "assert_unchanged"]
