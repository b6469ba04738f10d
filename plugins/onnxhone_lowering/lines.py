"""Index tuples that are the product of one vector of positions for each axis."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, analysis, op, ops, require
from onnxhone.analysis import Cut, Shape
from onnxhone.dims import Size
from onnxhone_lowering.positions import from_the_front


class Line(NamedTuple):
    """The positions along one axis, counted from the front: an array, or else an expression."""

    positions: Any
    length: Size
    cut: Cut | None  # If they follow one another.

    @property
    def distinct(self) -> bool:
        fixed = isinstance(self.positions, np.ndarray)
        return bool(self.cut) or (fixed and len(set(self.positions)) == self.length)


@analysis.query
def lines_of(g: Graph, tuples: ir.Value, shape: Shape) -> list[Line]:
    """The vectors whose product, in row-major order, the tuples of a ScatterND are."""
    grid = g.get_shape(tuples)[:-1]
    concat = g.node_before(tuples, "Concat")
    if (array := g.get_computed_constant(tuples)) is not None:
        found = [_of_array(array[..., i]) for i in range(array.shape[-1])]
    else:
        parts = concat.inputs if concat and g.get_axis(concat) == len(grid) else [tuples]
        require(all(g.get_shape(p) == (*grid, 1) for p in parts), "a part is not one coordinate")
        found = [_of_value(g, part) for part in parts]
    varying = [axis for _, axis in found if axis is not None]
    require(varying == _long_axes(grid), "the indices are not a block in order")
    return [
        _line(g, vector, 1 if axis is None else grid[axis], size)
        for (vector, axis), size in zip(found, shape)
    ]


@analysis.query
def line_of(g: Graph, indices: ir.Value, axis: int, size: Size) -> Line:
    """The vector that the indices of a ScatterElements repeat along all other axes."""
    vector, varies = _of_value(g, indices)
    length = g.get_shape(indices)[axis]
    require(varies == (None if length == 1 else axis), "the indices are not those of whole slices")
    return _line(g, vector, length, size)


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _of_array(array: Any) -> tuple[Any, int | None]:
    axes = [axis for axis in range(array.ndim) if np.diff(array, axis=axis).any()]
    require(array.size and len(axes) <= 1, "a coordinate varies along several axes")
    first = tuple(slice(None) if axis in axes else 0 for axis in range(array.ndim))
    return np.ravel(array[first]), axes[0] if axes else None


def _of_value(g: Graph, value: ir.Value | None) -> tuple[Any, int | None]:
    """The numbers of a tensor that varies along one axis at most, and that axis."""
    if (array := g.get_computed_constant(value)) is not None:
        return _of_array(array)
    shape = g.get_shape(value)
    axes, node = _long_axes(shape), g.node_before(value, "Expand", *ops.RESHAPING)
    source = g.get_shape(node.inputs[0]) if node and g.has_shape(node.inputs[0]) else None
    if node is not None and source is not None:
        before = _long_axes(source)
        after = [a + len(shape) - len(source) for a in before] if node.op_type == "Expand" else axes
        if [source[a] for a in before] == [shape[a] for a in after]:
            vector, axis = _of_value(g, node.inputs[0])
            return vector, None if axis is None else after[before.index(axis)]
    require(len(axes) <= 1, "a coordinate may vary along several axes")
    return value, axes[0] if axes else None


def _line(g: Graph, vector: Any, length: Size, size: Size) -> Line:
    start: Any = None
    counted: Any
    if isinstance(vector, np.ndarray):
        if (np.diff(vector) == 1).all() and (vector[0] >= 0 or vector[-1] < 0):
            start = int(vector[0]) + (size if vector[0] < 0 else 0)
        if isinstance(size, int):
            require(-size <= vector.min() and vector.max() < size, "an index is out of range")
        if isinstance(size, int) or vector.min() >= 0:
            counted = np.where(vector < 0, vector + (size if isinstance(size, int) else 0), vector)
        else:
            counted = op.Where(vector < 0, op.Add(vector, size), vector)
    else:
        counted = op.Reshape(from_the_front(g, vector, size), [-1])
        if (node := g.node_before(vector, "Range")) and g.is_constant_scalar(node.inputs[2], 1):
            first = g.get_symbolic_value(node.inputs[0])
            known = first is not None and not isinstance(first, tuple) and g.at_least(first, 0)
            start = first if known else None
    return Line(counted, length, None if start is None else Cut(start, start + length))
