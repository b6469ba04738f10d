"""The `fusions` pack: it forms the standard fused operators that the model's opset has."""

import onnxhone
from onnxhone_fusions import (
    activations,
    attention,
    fused_heads,
    gelu,
    matrices,
    norm_weights,
    normalizations,
    rotary,
    softmax,
)

_TOPICS = (
    normalizations,
    activations,
    norm_weights,
    gelu,
    softmax,
    matrices,
    rotary,
    attention,
    fused_heads,
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]
