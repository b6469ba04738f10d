"""The `onnxruntime` pack: it forms `com.microsoft` operators, which only ONNX Runtime runs."""

from typing import Any

import onnxhone
from onnxhone_ort import operators, residuals

opt_in = True
backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)


@onnxhone.hookimpl
def onnxhone_operators() -> list[onnxhone.Operator]:
    return operators.OPERATORS


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[Any]]:
    return [residuals.HALF_ON_CPU]
