"""The `fusions` pack: it forms the standard fused operators that the model's opset has."""

import onnxhone
from onnxhone_fusions import (
    activations,
    attention,
    gelu,
    matrices,
    norm_weights,
    normalizations,
    residuals,
    rotary,
    softmax,
)

_TOPICS = (
    normalizations,
    activations,
    residuals,
    norm_weights,
    gelu,
    softmax,
    matrices,
    rotary,
    attention,
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]
