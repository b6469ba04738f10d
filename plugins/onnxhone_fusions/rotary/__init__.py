"""Rotary position embeddings: reading one by its meaning, and forming the standard node."""

from onnxhone_fusions.rotary.standard import PATTERNS

__all__ = ["PATTERNS"]
