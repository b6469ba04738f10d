"""The `lowering` pack: it spells an operator with others, where an engine lacks it."""

import onnxhone
from onnxhone_lowering import (
    activations,
    attention,
    comparisons,
    defaults,
    functions,
    layouts,
    logic,
    matrices,
    normalizations,
    ranks,
    respellings,
    rotary,
    spectra,
)

opt_in = True

_TOPICS = (
    activations,
    attention,
    comparisons,
    defaults,
    functions,
    layouts,
    logic,
    matrices,
    normalizations,
    ranks,
    respellings,
    rotary,
    spectra,
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]
