"""Operators that sum over axes: reductions and products of matrices."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxhone import ops
from onnxhone._model.io.tensors import Array
from onnxhone._model.operators.call import (
    Call,
    Shape,
    UndecidedError,
    axes_of,
    kernel,
    shape_rule,
)
from onnxhone._model.operators.elementwise import require_exact_as_double
from onnxhone.dims import Size

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceSumSquare": lambda x, **how: np.sum(x * x, **how),
    "ReduceL2": lambda x, **how: np.sqrt(np.sum(x * x, **how)),
}
_MOST_PRODUCTS = 1 << 32


def reduced_axes(call: Call) -> list[int]:
    rank = len(call.shape())
    if call.op_type.startswith("Arg"):
        return axes_of([call["axis"]], rank)
    axes = call.ints(1) if call.has(1) else []
    return axes_of(axes if axes or call["noop_with_empty_axes"] else range(rank), rank)


@shape_rule(*ops.REDUCTIONS, "ArgMax", "ArgMin")
def _reduced(call: Call) -> Shape:
    shape = call.shape()
    try:
        axes = reduced_axes(call)
    except UndecidedError:
        return [1 if size == 1 else None for size in shape] if call["keepdims"] else None
    return [1 if i in axes else n for i, n in enumerate(shape) if call["keepdims"] or i not in axes]


@kernel(*_FUNCTIONS)
def _reduce(call: Call, x: Array, _: Array | None = None) -> Any:
    # Runtimes differ on nothing, on NaN in a maximum, and on integers that round or overflow.
    axes = tuple(reduced_axes(call))
    if not x.size or np.isnan(x).any() or (call["noop_with_empty_axes"] and not axes):
        raise UndecidedError
    if x.dtype.kind != "f":
        require_exact_as_double(np.abs(x.astype(np.float64)).sum(axes))
    how = {"axis": axes, "keepdims": bool(call["keepdims"])}
    result = _FUNCTIONS[call.op_type](x.astype(np.float64), **how)
    if x.dtype.kind != "f" and ((result != np.trunc(result)) | (np.abs(result) >= 2**31)).any():
        raise UndecidedError
    return result


@kernel("ArgMax", "ArgMin")
def _position(call: Call, x: Array) -> Any:
    if not x.size or np.isnan(x).any() or call["select_last_index"]:
        raise UndecidedError
    function = np.argmax if call.op_type == "ArgMax" else np.argmin
    return function(x, reduced_axes(call)[0], keepdims=bool(call["keepdims"]))


@shape_rule("MatMul", "MatMulInteger", "QLinearMatMul")
def _multiplied(call: Call) -> Shape:
    a, b = call.shape(), call.shape(3 if call.op_type == "QLinearMatMul" else 1)
    call.same(a[-1], b[-2] if len(b) > 1 else b[0])
    return [*call.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


@kernel("MatMul")
def _matmul(call: Call, a: Array, b: Array) -> Any:
    if a.dtype not in (np.float32, np.float64) or a.size * b.shape[-1] > _MOST_PRODUCTS:
        raise UndecidedError
    return a @ b


@shape_rule("Gemm")
def _gemm_shape(call: Call) -> Shape:
    a = call.shape()  # Of any rank, from opset 29 on.
    *rows, inner = (*a[:-2], *a[-2:][::-1]) if call["transA"] else a
    other_inner, columns = call.shape(1)[:: -1 if call["transB"] else 1]
    call.same(inner, other_inner)
    call.align(2, [*rows, columns])
    return [*rows, columns]


@kernel("Gemm")
def _gemm(call: Call, a: Array, b: Array, c: Array | None = None) -> Any:
    if a.ndim != 2:
        raise UndecidedError
    result = call["alpha"] * _matmul(
        call, a.T if call["transA"] else a, b.T if call["transB"] else b
    )
    return result if c is None or not call["beta"] else result + call["beta"] * c


@shape_rule("Einsum")
def _einsum(call: Call) -> Shape:
    left, arrow, right = call["equation"].replace(" ", "").partition("->")
    left, right = left.replace("...", "."), right.replace("...", ".")
    if not arrow:
        right = "." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    sizes: dict[str, Sequence[Size | None]] = {".": ()}
    for position, letters in enumerate(left.split(",")):
        rest = call.shape(position)
        dotted = len(rest) - len(letters) + 1
        if dotted < 0 or (dotted != 1 and "." not in letters):
            raise UndecidedError
        for letter in letters:
            count = dotted if letter == "." else 1
            sizes[letter] = call.broadcast(sizes.get(letter, ()), rest[:count])
            rest = rest[count:]
    return [size for letter in right for size in sizes[letter]]
