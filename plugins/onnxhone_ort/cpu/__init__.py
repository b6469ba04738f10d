"""The `onnxruntime-cpu` pack: the forms that ONNX Runtime's CPU provider runs best."""

from typing import Any

import onnxhone
from onnxhone_ort.cpu import rows, toom_cook

opt_in = True
backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[Any]]:
    return [rows.THREADS, toom_cook.TOOM_COOK]
