"""The elements of small integer tensors, as expressions: what shape arithmetic computes."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._model.io.tensors import Array
from onnxhone._model.operators.call import Call, UndecidedError, kernel, known
from onnxhone._model.operators.reductions import reduced_axes
from onnxhone.dims import Dim, Size, maximum, minimum, quotient
from onnxhone.dims._algebra import product, total

# These only move elements of their first input, so their kernels work on expressions too.
_MOVING = frozenset({"Slice", "Gather", "GatherElements", "Transpose", "Expand", "Tile", "Split"})
_REDUCING: dict[str, Callable[..., Size]] = {
    "ReduceProd": product,
    "ReduceSum": total,
    "ReduceMax": functools.partial(functools.reduce, maximum),
    "ReduceMin": functools.partial(functools.reduce, minimum),
}
# Sizes are taken to fit in 32 bits; an expression with a larger factor than this may overflow.
_LARGEST_FACTOR = {ir.DataType.INT64: 2**31, ir.DataType.INT32: 2**12}


def elements(call: Call, dtype: ir.DataType, shape: tuple[int, ...]) -> list[Sequence[Size | None]]:
    """The elements of each output. The first has this type and shape."""
    results = _compute(call, shape)
    if call.op_type in _SCALAR or call.op_type in _REDUCING or call.op_type == "Cast":
        return [[_stored(size, dtype, call) for size in results[0]]]
    return results


def _compute(call: Call, shape: tuple[int, ...]) -> list[Sequence[Size | None]]:
    op_type = call.op_type
    if op_type == "Shape":
        return [call.shape()[call["start"] : call["end"]]]
    if op_type == "Size":
        return [[product(known(call.shape()))]]
    if op_type == "ConstantOfShape":
        return [[int(call["value"].numpy().item())] * math.prod(shape)]
    if op_type in ops.RESHAPING or op_type in ("Identity", "Cast"):
        return [_array(call, 0).ravel().tolist()]
    result: Any
    if op_type == "Concat":
        result = kernel[op_type](call, *(_array(call, i) for i in range(len(call.inputs))))
    elif op_type in _MOVING:
        operands = [
            np.array(call.ints(i), np.int64).reshape(_array(call, i).shape) if call.has(i) else None
            for i in range(1, len(call.inputs))
        ]
        result = kernel[op_type](call, _array(call, 0), *operands)
    elif op_type in _REDUCING and len(reduced_axes(call)) == len(call.shape()) and call.sizes(0):
        result = _REDUCING[op_type](known(call.sizes(0)))
    elif op_type in _SCALAR and not call["broadcast"]:
        arrays = np.broadcast_arrays(*(_array(call, i) for i in range(len(call.inputs))))
        return [[_element(call, column) for column in zip(*(array.flat for array in arrays))]]
    else:
        raise UndecidedError
    parts = result if op_type == "Split" else [result]
    return [np.array(part, object).ravel().tolist() for part in parts]


def _array(call: Call, position: int) -> Array:
    fact = call.inputs[position]
    if fact is None or fact.static is None or math.prod(fact.static) > 64:
        raise UndecidedError
    return np.array(fact.values or [None] * math.prod(fact.static), object).reshape(fact.static)


def _element(call: Call, operands: Sequence[Any]) -> Size | None:
    if call.op_type == "Where":
        condition, then, otherwise = operands
        if condition is None:
            return then if then == otherwise else None
        return then if condition else otherwise  # type: ignore[no-any-return]
    return None if None in operands else _SCALAR[call.op_type](call, *operands)


def _stored(size: Size | None, dtype: ir.DataType, call: Call) -> Size | None:
    """What a tensor of `dtype` holds for `size`, unless it might wrap around."""
    if size is None:
        return None
    if dtype == ir.DataType.BOOL:
        return _negated(_equal(call, size, 0))
    if isinstance(size, Dim):
        return size if all(abs(f) <= _LARGEST_FACTOR[dtype] for _, f in size.terms) else None
    return size if dtype.min <= size <= dtype.max else None


def _at_least(call: Call, a: Size, b: Size) -> int | None:
    return 1 if call.at_least(a, b) else 0 if call.at_least(b, a + 1) else None


def _equal(call: Call, a: Size, b: Size) -> int | None:
    return 1 if a == b else 0 if call.at_least(a, b + 1) or call.at_least(b, a + 1) else None


def _negated(truth: int | None) -> int | None:
    return None if truth is None else 1 - truth


def _divide(call: Call, a: Size, b: Size) -> Size | None:
    """Div rounds towards zero, so it is // only where the signs are known."""
    if b == 0:
        return None
    signs = [
        1 if call.at_least(size, 0) else -1 if call.at_least(0, size) else 0 for size in (a, b)
    ]
    if 0 in signs:
        return quotient(a, b)
    return (a * signs[0]) // (b * signs[1]) * (signs[0] * signs[1])


def _modulo(call: Call, a: Size, b: Size) -> Size | None:
    agree = call.at_least(a, 0) and call.at_least(b, 0) and not call.at_least(a, 2**53)
    return a % b if b != 0 and (agree or not call["fmod"]) else None


def _plain(function: Callable[[Any, Any], Any]) -> Callable[..., Size]:
    return lambda call, *sizes: functools.reduce(function, sizes)


_SCALAR: dict[str, Callable[..., Size | None]] = {
    "Add": _plain(operator.add),
    "Sub": _plain(operator.sub),
    "Mul": _plain(operator.mul),
    "Min": _plain(minimum),
    "Max": _plain(maximum),
    "And": _plain(operator.and_),
    "Or": _plain(operator.or_),
    "Div": _divide,
    "Mod": _modulo,
    "Neg": lambda call, a: -a,
    "Abs": lambda call, a: maximum(a, -a),
    "Not": lambda call, a: 1 - a,
    "Equal": _equal,
    "GreaterOrEqual": _at_least,
    "LessOrEqual": lambda call, a, b: _at_least(call, b, a),
    "Greater": lambda call, a, b: _at_least(call, a, b + 1),
    "Less": lambda call, a, b: _at_least(call, b, a + 1),
    "Where": lambda call, *operands: None,
}
