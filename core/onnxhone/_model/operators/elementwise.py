"""Operators that work element by element."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._model.io.tensors import Array
from onnxhone._model.operators.call import (
    Call,
    Shape,
    UndecidedError,
    kernel,
    shape_rule,
)

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Add": np.add,
    "And": np.logical_and,
    "Asin": np.arcsin,
    "Atan": np.arctan,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Equal": np.equal,
    "Erf": np.vectorize(math.erf, otypes=[np.float64]),
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": lambda *xs: functools.reduce(np.maximum, xs),
    "Min": lambda *xs: functools.reduce(np.minimum, xs),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x.astype(np.float64))),
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": lambda *xs: functools.reduce(np.add, xs),
    "Tan": np.tan,
    "Tanh": np.tanh,
    "Where": np.where,
    "Xor": np.logical_xor,
}


@shape_rule(*ops.UNARY, "CastLike", "Dropout")
def _same(call: Call) -> Shape:
    return call.shape()


@shape_rule(*ops.BROADCASTING)
def _broadcast(call: Call) -> Shape:
    if call["broadcast"]:  # Before opset 7, the second operand could be aligned to any axis.
        return call.shape()
    return call.broadcast(*map(call.shape, range(len(call.inputs))))


@kernel(*_FUNCTIONS)
def _apply(call: Call, *inputs: Array) -> Any:
    return _FUNCTIONS[call.op_type](*inputs)


@kernel("IsInf")
def _is_infinite(call: Call, x: Array) -> Any:
    wanted = np.where(x > 0, call["detect_positive"], call["detect_negative"])
    return np.isinf(x) & (wanted != 0)


@kernel("Div")
def _divide(call: Call, a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    _check_divisor(a, b)
    return (a - np.fmod(a, b)) // b


@kernel("Mod")
def _modulo(call: Call, a: Array, b: Array) -> Any:
    if a.dtype.kind != "f":
        _check_divisor(a, b)
    if not call["fmod"]:
        return np.mod(a, b)
    if a.dtype.kind != "f":
        require_exact_as_double(a, b)
    return np.fmod(a, b)


@kernel("Pow")
def _power(call: Call, a: Array, b: Array) -> Any:
    result = np.power(a.astype(np.float64), b.astype(np.float64))
    if a.dtype.kind == "f":
        return result
    if (result != np.trunc(result)).any():
        raise UndecidedError
    require_exact_as_double(result)
    return convert(result, a.dtype)


@kernel("Clip")
def _clip(call: Call, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    if any(bound is not None and np.isnan(bound).any() for bound in (low, high)):
        raise UndecidedError
    limits: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    raised = np.maximum(x, limits.min if low is None else low.reshape(()))
    return np.minimum(raised, limits.max if high is None else high.reshape(()))


@kernel("Cast")
def _cast(call: Call, x: Array) -> Array:
    return convert(x, ir.DataType(call["to"]).numpy())


def convert(x: Array, dtype: np.dtype[Any]) -> Array:
    """`x` as `dtype`, unless the specification leaves the result open."""
    if dtype.kind in "iu" and x.dtype.kind not in "iub" and x.size:
        limits = np.iinfo(dtype)
        if not limits.min - 1 < float(x.min()) <= float(x.max()) < limits.max + 1:
            raise UndecidedError
    return x.astype(dtype, copy=False)


def require_exact_as_double(*arrays: Array) -> None:
    """ONNX Runtime takes some integer operators through doubles, so large results differ."""
    if any((np.abs(array.astype(np.float64)) >= 2**53).any() for array in arrays):
        raise UndecidedError


def _check_divisor(a: Array, b: Array) -> None:
    overflows = a.dtype.kind == "i" and (b == -1).any() and (a == np.iinfo(a.dtype).min).any()
    if overflows or not b.all():
        raise UndecidedError
