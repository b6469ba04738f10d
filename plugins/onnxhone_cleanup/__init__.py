"""The `cleanup` pack: it removes and simplifies, and brings in no fused operator."""

import onnxhone
from onnxhone_cleanup import (
    arithmetic,
    casts,
    clips,
    constant_runs,
    convolutions,
    indexing,
    layers,
    logic,
    matrices,
    no_ops,
    rearrangements,
    reshapes,
    scales,
    sequences,
    shapes,
    splits,
    transposes,
)

_TOPICS = (
    no_ops,
    shapes,
    rearrangements,
    reshapes,
    transposes,
    indexing,
    splits,
    sequences,
    casts,
    arithmetic,
    constant_runs,
    logic,
    clips,
    matrices,
    convolutions,
    layers,
    scales,
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]
