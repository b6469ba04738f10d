"""Index tensors whose elements are a linear function of their position, as Ranges make them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, NoMatch, dims, ops, require
from onnxhone.analysis import Cut, Shape, query

_DEEPEST = 8
_LARGEST_CONSTANT = 1 << 20
_LARGEST_FACTOR = 2**31  # Sizes fit in 32 bits, so with terms below this nothing wraps around.


class Grid(NamedTuple):
    """The element at position i is `offset + sum(strides * i)`. An axis of size 1 has stride 0."""

    shape: tuple[dims.Size, ...]
    offset: dims.Size
    strides: tuple[dims.Size, ...]

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size != 1]


@query
def grid_of(g: Graph, value: ir.Value | None, depth: int = _DEEPEST) -> Grid | None:
    """The grid that a value provably is, or None."""
    if not g.has_shape(value) or not g.has_type(value):
        return None
    shape = g.get_shape(value)
    if g.is_constant(value):
        return _grid_of_array(array) if (array := _indices(g, value)) is not None else None
    if g.get_type(value) != ir.DataType.INT64:
        return None
    if set(shape) <= {1} and (known := g.get_symbolic_value(value)) is not None:
        return Grid(shape, known[0] if isinstance(known, tuple) else known, (0,) * len(shape))
    node = g.node_before(value, *_RULES)
    if node is None or not depth:
        return None
    operands = []
    for operand in node.inputs[: _OPERANDS.get(node.op_type, 1)]:
        if (known_grid := grid_of(g, operand, depth - 1)) is None:
            return None
        operands.append(known_grid)
    grid = _RULES[node.op_type](shape, *operands)
    terms = () if grid is None else (grid.offset, *grid.strides)
    return None if any(isinstance(t, int) and abs(t) > _LARGEST_FACTOR for t in terms) else grid


@query
def box_of(g: Graph, indices: ir.Value, shape: Shape) -> dict[int, Cut]:
    """The cuts whose positions, in row-major order, are the tuples of a GatherND or ScatterND."""
    coordinates, cuts, varying = _coordinates(g, indices), {}, []
    for axis, (grid, size) in enumerate(zip(coordinates, shape)):
        own = [i for i, stride in enumerate(grid.strides) if stride != 0]
        require(len(own) <= 1, "a coordinate varies along several axes")
        count, step = (grid.shape[own[0]], grid.strides[own[0]]) if own else (1, 1)
        cuts[axis] = _cut(g, grid.offset, count, step, size)
        varying += own
    require(coordinates and varying == coordinates[0].long_axes, "the positions are not in order")
    return cuts


@query
def run_of(g: Graph, indices: ir.Value, size: dims.Size) -> Cut:
    """The cut whose positions, in order, are the elements of `indices`."""
    grid = _known(grid_of(g, indices))
    step = grid.strides[grid.long_axes[-1]] if grid.long_axes else 1
    count: dims.Size = 1
    for axis in reversed(grid.long_axes):
        require(grid.strides[axis] == step * count, "the indices are not evenly spaced")
        count *= grid.shape[axis]
    return _cut(g, grid.offset, count, step, size)


def _known(grid: Grid | None) -> Grid:
    if grid is None:
        raise NoMatch("the indices are not a regular grid")
    return grid


def _cut(g: Graph, first: dims.Size, count: dims.Size, step: Any, size: dims.Size) -> Cut:
    """These positions, which must be within an axis of this size and counted from the same end."""
    require(isinstance(step, int) and step > 0, "the indices do not rise by a constant")
    stop = first + (count - 1) * step + 1
    if g.at_least(-1, first) and g.at_least(0, stop):
        first, stop = first + size, stop + size
    within = g.at_least(first, 0) and g.at_least(stop, first) and g.at_least(size, stop)
    require(within, "an index may be out of range")
    return Cut(first, stop, step)


def _coordinates(g: Graph, indices: ir.Value) -> list[Grid]:
    """A grid for each entry of the last axis."""
    shape, concat = g.get_shape(indices), g.node_before(indices, "Concat")
    if shape and (array := _indices(g, indices)) is not None:
        return [_known(_grid_of_array(array[..., i : i + 1])) for i in range(array.shape[-1])]
    joined = concat is not None and g.get_axis(concat) == len(shape) - 1
    grids = [
        _known(grid_of(g, part)) for part in (concat.inputs if concat and joined else [indices])
    ]
    require(all(grid.shape == (*shape[:-1], 1) for grid in grids), "a part is several coordinates")
    return grids


def _indices(g: Graph, value: ir.Value | None) -> Any:
    """The array of an integer constant that is neither empty nor huge, or None."""
    if not g.is_constant(value) or g.get_type(value) not in (ir.DataType.INT32, ir.DataType.INT64):
        return None
    small = 0 < np.prod(g.get_shape(value)) <= _LARGEST_CONSTANT  # type: ignore[arg-type]
    return g.get_computed_constant(value) if small else None


def _grid_of_array(array: Any) -> Grid | None:
    if array.min() < -_LARGEST_FACTOR or array.max() > _LARGEST_FACTOR:
        return None
    strides = []
    for axis in range(array.ndim):
        steps = np.diff(array.astype(np.int64), axis=axis)
        strides.append(int(steps.flat[0]) if steps.size else 0)
        if (steps != strides[-1]).any():
            return None
    return Grid(array.shape, int(array.flat[0]), tuple(strides))


def _range(shape: tuple[dims.Size, ...], start: Grid, _limit: Grid, step: Grid) -> Grid:
    return Grid(shape, start.offset, (0 if shape == (1,) else step.offset,))


def _reshaped(shape: tuple[dims.Size, ...], grid: Grid) -> Grid | None:
    if [size for size in shape if size != 1] != [grid.shape[axis] for axis in grid.long_axes]:
        return None
    strides = (grid.strides[axis] for axis in grid.long_axes)
    return Grid(shape, grid.offset, tuple([0 if size == 1 else next(strides) for size in shape]))


def _expanded(shape: tuple[dims.Size, ...], grid: Grid) -> Grid | None:
    added = len(shape) - len(grid.shape)
    # A symbolic size may be 1, and then the stride does not hold along a longer axis.
    pairs = zip(grid.strides, grid.shape, shape[added:])
    if any(stride != 0 and old != new for stride, old, new in pairs):
        return None
    return Grid(shape, grid.offset, (0,) * added + grid.strides)


def _scaled(grid: Grid, factor: dims.Size) -> Grid:
    return Grid(grid.shape, grid.offset * factor, tuple(s * factor for s in grid.strides))


def _sum(shape: tuple[dims.Size, ...], *terms: Grid) -> Grid | None:
    a, b = (_expanded(shape, term) for term in terms)
    if a is None or b is None:
        return None
    return Grid(shape, a.offset + b.offset, tuple(s + t for s, t in zip(a.strides, b.strides)))


def _product(shape: tuple[dims.Size, ...], a: Grid, b: Grid) -> Grid | None:
    for grid, factor in (a, b), (b, a):
        if set(factor.strides) <= {0}:
            return _expanded(shape, _scaled(grid, factor.offset))
    return None


_OPERANDS = {"Range": 3, "Add": 2, "Sub": 2, "Mul": 2}
_RULES: dict[str, Callable[..., Grid | None]] = {
    **dict.fromkeys(ops.RESHAPING, _reshaped),
    "Range": _range,
    "Expand": _expanded,
    "Add": _sum,
    "Sub": lambda shape, a, b: _sum(shape, a, _scaled(b, -1)),
    "Mul": _product,
}
