"""The `fusions` pack: it forms the standard fused operators that the model's opset has."""

import onnxhone
from onnxhone_fusions import activations, attention, normalizations, rotary

_TOPICS = (normalizations, activations, rotary, attention)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]
