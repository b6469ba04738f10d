"""The `ml` pack: pipelines from scikit-learn, LightGBM and XGBoost, in the domain `ai.onnx.ml`."""

from typing import Any

import onnxhone
from onnxhone_ml import distances, operators

backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)


@onnxhone.hookimpl
def onnxhone_operators() -> list[onnxhone.Operator]:
    return operators.OPERATORS


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[Any]]:
    return [distances.FLOAT64]
