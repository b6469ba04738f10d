"""The `cleanup` pack: it removes and simplifies, and brings in no fused operator."""

from typing import Any

import onnxhone
from onnxhone_cleanup import (
    arithmetic,
    biases,
    branches,
    casts,
    clips,
    concats,
    constant_runs,
    convolutions,
    dilations,
    expands,
    gathers,
    indexing,
    layers,
    logic,
    matrices,
    no_ops,
    pads,
    rearrangements,
    recurrences,
    regions,
    reshapes,
    scales,
    sequences,
    shapes,
    shuffles,
    slices,
    splits,
    transposes,
)

backend = "portable"

_TOPICS = (
    no_ops,
    shapes,
    rearrangements,
    reshapes,
    transposes,
    regions,
    expands,
    indexing,
    gathers,
    slices,
    concats,
    pads,
    dilations,
    shuffles,
    splits,
    sequences,
    branches,
    recurrences,
    casts,
    arithmetic,
    constant_runs,
    logic,
    clips,
    matrices,
    convolutions,
    layers,
    scales,
    biases,
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]


@onnxhone.hookimpl
def onnxhone_options() -> "list[onnxhone.Option[Any]]":
    return [option for topic in _TOPICS for option in getattr(topic, "OPTIONS", ())]
