"""The `lowering` pack: it spells an operator with others, where an engine lacks it."""

import onnxhone
from onnxhone_lowering import (
    activations,
    attention,
    functions,
    layouts,
    logic,
    matrices,
    normalizations,
    ranks,
    rotary,
)

opt_in = True

_TOPICS = (
    activations,
    attention,
    functions,
    layouts,
    logic,
    matrices,
    normalizations,
    ranks,
    rotary,
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]
