"""The `onnxruntime` pack: it forms `com.microsoft` operators, which only ONNX Runtime runs."""

from typing import Any

import onnxhone
from onnxhone_ort import operators, residuals

opt_in = True
backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    from onnxhone_ort import activations, attention, convolutions, matrices, rotary

    topics = (activations, matrices, convolutions, rotary, attention, residuals)
    return [pattern for topic in topics for pattern in topic.PATTERNS]


@onnxhone.hookimpl
def onnxhone_operators() -> list[onnxhone.Operator]:
    return operators.OPERATORS


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[Any]]:
    return [residuals.HALF_ON_CPU]
