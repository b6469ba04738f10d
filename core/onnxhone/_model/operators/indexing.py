"""Operators that pick or place elements by position."""

import contextlib
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._model.io.tensors import Array
from onnxhone._model.operators.call import (
    Call,
    PerOutput,
    Shape,
    UndecidedError,
    axes_of,
    axis_of,
    kernel,
    shape_rule,
)
from onnxhone.dims import Size, maximum, minimum

_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1
_ENDLESS = 2**62  # No axis is this long.


@shape_rule("ScatterND", "ScatterElements", "Scatter", "Trilu", "CumSum", "ReverseSequence")
def _same(call: Call) -> Shape:
    return call.shape()


@shape_rule("Slice")
def _sliced(call: Call) -> Shape:
    shape = list(call.shape())
    try:
        starts, ends = call.sizes(1), call.sizes(2)
        axes = axes_of(call.ints(3) if call.has(3) else range(len(starts)), len(shape))
        steps = call.sizes(4) if call.has(4) else (1,) * len(axes)
    except UndecidedError:
        return [None] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        shape[axis] = _slice_length(call, shape[axis], start, end, step)
    return shape


def _slice_length(
    call: Call, size: Size | None, start: Size | None, end: Size | None, step: Size | None
) -> Size | None:
    if size is None or start is None or end is None or not isinstance(step, int):
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[_python_slice(size, start, end, step)])
    if step < 0:
        backwards = start == -1 and isinstance(end, int) and end < -_ENDLESS
        return (size - step - 1) // -step if backwards else None
    bounds = [slice_bound(call.at_least, bound, size) for bound in (start, end)]
    if bounds[0] is None or bounds[1] is None:
        return None
    length = bounds[1] - bounds[0]
    return ((length if call.at_least(length, 0) else maximum(0, length)) + (step - 1)) // step


def slice_bound(at_least: Any, bound: Size, size: Size) -> Size | None:
    """A bound of a forward Slice as a position from 0 to `size`, if its sign is known."""
    # Exporters write the largest int32 for "to the end", and ONNX Runtime reads it so.
    if isinstance(bound, int) and (bound == _INT32_MAX or abs(bound) > _ENDLESS):
        return size if bound > 0 else 0
    if at_least(bound, 0):
        return bound if at_least(size, bound) else minimum(bound, size)
    if at_least(-1, bound):
        return bound + size if at_least(bound + size, 0) else maximum(bound + size, 0)
    return None


def _python_slice(size: int, start: int, end: int, step: int) -> slice:
    if step < 0 and end in (_INT32_MAX, _INT64_MAX):  # ONNX Runtime departs from the text here.
        raise UndecidedError
    # Going backwards from before the first element, ONNX takes that element and Python none.
    return slice(max(start, -size), end, step)


@kernel("Slice")
def _slice(
    call: Call, x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None
) -> Any:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(starts.size) if axes is None else axes):
        step = 1 if steps is None else int(steps[i])
        index[axis] = _python_slice(x.shape[axis], int(starts[i]), int(ends[i]), step)
    return x[tuple(index)]


@shape_rule("Gather")
def _gathered(call: Call) -> Shape:
    shape = call.shape()
    axis = axis_of(call["axis"], len(shape))
    return [*shape[:axis], *call.shape(1), *shape[axis + 1 :]]


@kernel("Gather")
def _gather(call: Call, x: Array, indices: Array) -> Any:
    return np.take(x, indices.astype(np.int64), call["axis"])


@shape_rule("GatherElements")
def _like_indices(call: Call) -> Shape:
    if (data := call.inputs[0]) and data.shape and axis_of(call["axis"], len(data.shape)):
        call.aligned += zip(data.shape[:1], call.shape(1))
    return call.shape(1)


@kernel("GatherElements")
def _gather_elements(call: Call, x: Array, indices: Array) -> Any:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[call["axis"]] = indices
    return x[tuple(index)]


@shape_rule("GatherND")
def _gathered_nd(call: Call) -> Shape:
    *picks, depth = call.shape(1)
    if not isinstance(depth, int):
        raise UndecidedError
    call.aligned += zip(call.shape()[: call["batch_dims"]], picks)
    return [*picks, *call.shape()[call["batch_dims"] + depth :]]


@kernel("GatherND")
def _gather_nd(call: Call, x: Array, indices: Array) -> Any:
    if call["batch_dims"]:
        raise UndecidedError
    return x[tuple(np.moveaxis(indices, -1, 0))]


@kernel("ScatterND")
def _scatter_nd(call: Call, x: Array, indices: Array, updates: Array) -> Array:
    index = tuple(np.moveaxis(indices, -1, 0))
    places = np.ravel_multi_index(index, x.shape[: len(index)], mode="wrap")
    if call["reduction"] != "none" or np.unique(places).size < np.size(places):
        raise UndecidedError
    result = x.copy()
    result[index] = updates
    return result


@kernel("Trilu")
def _trilu(call: Call, x: Array, k: Array | None = None) -> Array:
    return (np.triu if call["upper"] else np.tril)(x, 0 if k is None else k.item())


@kernel("CumSum")
def _cumsum(call: Call, x: Array, axis: Array) -> Array:
    if call["exclusive"] or call["reverse"] or x.dtype == np.float16:
        raise UndecidedError
    return np.cumsum(x, axis.item(), x.dtype)


@shape_rule("NonZero")
def _nonzero(call: Call) -> Shape:
    rank, given = len(call.shape()), call.inputs[0]
    with contextlib.suppress(UndecidedError):
        if given and given.dtype != ir.DataType.STRING:
            return [rank or None, int(np.count_nonzero(call.constant(0)))]
    return [rank or None, None]


@kernel("NonZero")
def _find_nonzero(call: Call, x: Array) -> Array:
    return np.array(np.nonzero(x))


@shape_rule("TopK")
def _top(call: Call) -> PerOutput:
    shape = list(call.shape())
    shape[axis_of(call["axis"], len(shape))] = call.sizes(1)[0]
    return PerOutput([shape, shape])


@shape_rule("OneHot")
def _one_hot(call: Call) -> Shape:
    shape = list(call.shape())
    shape.insert(axis_of(call["axis"], len(shape) + 1), call.sizes(1)[0])
    return shape
