"""The `onnxruntime-cpu` pack: the forms that ONNX Runtime's CPU provider runs best."""

from typing import Any

import onnxhone
from onnxhone_ort.cpu import (
    attention,
    biases,
    blocked,
    casts,
    lookups,
    quantization,
    rows,
    signed,
    softmax,
)

opt_in = True
backend = "portable"

_TOPICS = (rows, blocked, softmax, attention, biases, lookups, quantization, signed, casts)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[Any]]:
    return [rows.THREADS]
