"""From a model's raw scores to its outputs in standard operators, as ONNX Runtime has them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import NoMatch, op, require
from onnxhone_ml.domain import Array

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
_NEAR_ZERO = 1e-7
_WINITZKI = 0.147  # The constant in his approximation of the inverse of Erf.


def in_float(x: Any) -> Any:
    return x if x.dtype == FLOAT else op.Cast(x, to=FLOAT)


def at_least(x: Any, bound: Any) -> Any:
    """False for NaN on every engine. In OpenVINO, NaN is greater than any number."""
    return op.LessOrEqual(bound, x)


def above(x: Any, bound: Any) -> Any:
    return op.Less(bound, x)


def matrix(x: Any) -> Any:
    """The rows of a model's input in float32. A vector is one row."""
    require(x.rank in (1, 2), "its input is no matrix")
    return in_float(x) if x.rank == 2 else op.Unsqueeze(in_float(x), axes=[0])


def labels_of(strings: Sequence[str], integers: Sequence[int]) -> Array:
    return np.array(strings, object) if strings else np.array(integers, np.int64)


def label(labels: Array, position: Any) -> Any:
    if labels.tolist() == list(range(len(labels))):
        return position
    encoded = [name.encode(errors="surrogateescape") for name in labels if isinstance(name, str)]
    return op.Gather(np.array(encoded, object) if encoded else labels, position, axis=0)


def best(labels: Array, scores: Any) -> Any:
    """The first of equal scores wins."""
    return label(labels, op.ArgMax(scores, axis=1, keepdims=0))


def second_if(labels: Array, condition: Any) -> Any:
    """One of two labels, by a column of truth values."""
    return label(labels, op.Reshape(op.Cast(condition, to=INT64), [-1]))


def both_classes(score: Any, transform: str, is_probability: bool) -> Any:
    """Two columns, from the second class's one."""
    require(transform in ("NONE", "LOGISTIC"), "runtimes differ on this transform of one score")
    other = 1 - score if is_probability and transform == "NONE" else -score
    return transformed(op.Concat(other, score, axis=1), transform, 2)


def transformed(scores: Any, transform: str, width: int, dtype: ir.DataType = FLOAT) -> Any:
    if transform == "NONE":
        return scores
    if transform == "PROBIT":
        centred = scores * 2 - 1
        log = op.Log((1 - centred) * (1 + centred))
        half = log * 0.5 + 2 / (np.pi * _WINITZKI)
        return op.Sign(centred) * op.Sqrt((op.Sqrt(half * half - log / _WINITZKI) - half) * 2)
    require(width > 1, "runtimes differ on this transform of one score")
    if transform == "LOGISTIC":
        return op.Sigmoid(scores)
    if transform == "SOFTMAX":
        return op.Softmax(scores, axis=-1)
    if transform == "SOFTMAX_ZERO":
        powers = op.Exp(scores - op.ReduceMax(scores, axes=[1]))
        powers = powers * op.Cast(abs(scores) > _NEAR_ZERO, to=dtype)
        return powers / op.ReduceSum(powers, axes=[1])
    raise NoMatch(f"there is no transform {transform}")
