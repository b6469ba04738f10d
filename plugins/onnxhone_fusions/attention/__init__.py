"""Scaled dot-product attention: reading a block by its meaning, and forming the standard node."""

from onnxhone_fusions.attention.standard import PATTERNS

__all__ = ["PATTERNS"]
