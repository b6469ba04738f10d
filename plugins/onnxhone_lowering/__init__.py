"""The `lowering` pack: it spells an operator with others, where an engine lacks it."""

import onnxhone
from onnxhone_lowering import (
    activations,
    arithmetic,
    attention,
    comparisons,
    defaults,
    einsum,
    functions,
    gathers,
    layouts,
    logic,
    loops,
    matrices,
    normalizations,
    ranks,
    reductions,
    respellings,
    rotary,
    sampling,
    scatters,
    selections,
    spectra,
)

opt_in = True

_TOPICS = (
    activations,
    arithmetic,
    attention,
    comparisons,
    defaults,
    einsum,
    functions,
    gathers,
    layouts,
    logic,
    loops,
    matrices,
    normalizations,
    ranks,
    reductions,
    respellings,
    rotary,
    sampling,
    scatters,
    selections,
    spectra,
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]
