"""Counting along axes, and the place of an element in a flattened tensor."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, analysis, op, require
from onnxhone.analysis import Shape
from onnxhone.captures import reshaped
from onnxhone.dims import Size
from onnxhone_lowering.elements import INT64, cast

_LONGEST_CONSTANT = 512


def unsqueezed(x: Any, axes: Iterable[int]) -> Any:
    axes = list(axes)
    return op.Unsqueeze(x, axes=axes) if axes else x


def positions(size: Size, trailing: int = 0, step: Size = 1) -> Any:
    """0, step, 2 * step and so on, `size` of them, before `trailing` axes of size 1."""
    if isinstance(size, int) and size <= _LONGEST_CONSTANT:
        counted: Any = np.arange(size, dtype=np.int64).reshape(size, *[1] * trailing)
        if isinstance(step, int):
            return counted * step
    else:
        counted = unsqueezed(
            op.Range(np.int64(0), _typed(size), np.int64(1)), range(1, trailing + 1)
        )
    return scaled(counted, step)


def size_as(size: Size, dtype: ir.DataType) -> Any:
    return op.Cast(_typed(size), to=dtype)


def scaled(index: Any, step: Size) -> Any:
    return index if step == 1 else op.Mul(index, _typed(step))


def shifted(index: Any, offset: Size) -> Any:
    return index if offset == 0 else op.Add(index, _typed(offset))


def _typed(size: Size) -> Any:
    return np.int64(size) if isinstance(size, int) else size


def strides(shape: Shape) -> list[Size]:
    return [analysis.count(shape[axis + 1 :]) for axis in range(len(shape))]


@analysis.query
def is_natural(g: Graph, x: ir.Value) -> bool:
    """Whether no element is negative."""
    top = g.node_before(x, "TopK")
    return (top is not None and x is not top.outputs[0]) or analysis.range_of(g, x).floor >= 0


def from_the_front(g: Graph, indices: Any, size: Size, part: Any = None) -> Any:
    """Indices, or a part of them, as int64 and with the negative ones counted from the front."""
    index = cast(indices if part is None else part, g.get_type(indices), INT64)
    if is_natural(g, indices):
        return index
    return op.Where(op.Less(index, 0), op.Add(index, size), index)


def total(terms: Iterable[Any]) -> Any:
    return functools.reduce(op.Add, terms)


def offsets(shape: Shape, steps: Shape, axes: Iterable[int]) -> list[Any]:
    """What each of these axes adds to the flat place of each element of a tensor of `shape`."""
    return [positions(shape[a], len(shape) - a - 1, steps[a]) for a in axes]


def places(shape: Shape) -> Any:
    """0, 1, 2 and so on, in this shape."""
    return total(offsets(shape, strides(shape), range(len(shape))))


def rows_of(x: Any, shape: Shape, leading: int) -> Any:
    """`x` with its first axes as one."""
    return reshaped(x, [analysis.count(shape[:leading]), *shape[leading:]])


def row_numbers(g: Graph, x: Any, tuples: Any, batch: int = 0) -> tuple[Any, int]:
    """The rows that the indices of GatherND or ScatterND name, and the axes that make a row."""
    *grid, depth = g.get_shape(tuples)
    require(isinstance(depth, int) and depth > 0, "the length of an index is not fixed")
    assert isinstance(depth, int)
    sizes = g.get_shape(x)[: batch + depth]
    steps, terms = strides(sizes), []
    for axis in range(batch, batch + depth):
        coordinate = op.Gather(tuples, axis - batch, axis=len(grid))
        terms.append(scaled(from_the_front(g, tuples, sizes[axis], coordinate), steps[axis]))
    return total([*terms, *offsets(grid, steps, range(batch))]), batch + depth


def element_numbers(g: Graph, x: Any, indices: Any, axis: int) -> Any:
    """The flat places that the indices of GatherElements or ScatterElements name."""
    shape, grid = g.get_shape(x), g.get_shape(indices)
    steps, axis = strides(shape), axis % len(shape)
    others = [a for a, size in enumerate(grid) if a != axis and size != 1]
    own = scaled(from_the_front(g, indices, shape[axis]), steps[axis])
    return op.Add(own, total(offsets(grid, steps, others))) if others else own
