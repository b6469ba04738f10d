"""Scatters. Each element of the result is picked from the data or from the updates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxhone import Graph, analysis, op, prefer, require
from onnxhone.analysis import Cut, Shape
from onnxhone.captures import Integral, Tensor, reshaped, sliced
from onnxhone.dims import Size
from onnxhone_lowering.elements import REALS
from onnxhone_lowering.lines import Line, line_of, lines_of
from onnxhone_lowering.positions import (
    element_numbers,
    places,
    positions,
    row_numbers,
    rows_of,
    shifted,
    strides,
    unsqueezed,
)
from onnxhone_lowering.stage import SECOND_CHOICE, lowering

_COMBINE: Mapping[str, Callable[..., Tensor]] = {
    "add": op.Add,
    "mul": op.Mul,
    "max": op.Max,
    "min": op.Min,
}
_MOST_PAIRS = 1 << 26  # Of an element and an update, which are compared at run time.


def _check_reduction(x: Tensor, how: str) -> None:
    numbers = x.dtype in REALS or x.dtype.is_integer()
    require(how == "none" or (numbers and how in _COMBINE), f"no operator does its {how}")
    # A scatter lets a NaN win or lose by the order of its operands.
    require(how not in ("max", "min") or x.dtype.is_integer(), "a NaN may meet a number")


def _scatter_nd(x: Tensor, at: Tensor, updates: Tensor, how: Any) -> Tensor:
    return op.ScatterND(x, at, updates, reduction=how)


@lowering(_scatter_nd, min_opset=11)
def lower_scatter_block(g: Graph, x: Tensor, at: Integral, updates: Tensor, how: str) -> Any:
    """x[a:b] = u gives Concat(x[:a], u, x[b:]), and likewise for any positions on several axes"""
    _check_reduction(x, how)
    lines = lines_of(g, at, x.shape)
    block = reshaped(updates, [*(line.length for line in lines), *x.shape[len(lines) :]])
    return _written(x, x.shape, dict(enumerate(lines)), block, how)


def _written(data: Any, shape: Shape, lines: dict[int, Line], block: Any, how: str) -> Any:
    if not lines:
        return block if how == "none" else _COMBINE[how](data, block)
    (axis, line), *later = lines.items()
    require(how == "none" or line.distinct, "several updates may meet in one element")
    old = sliced(data, {axis: line.cut}) if line.cut else op.Gather(data, line.positions, axis=axis)
    return _joined(data, _written(old, shape, dict(later), block, how), axis, shape[axis], line)


def _joined(data: Any, new: Any, axis: int, size: Size, line: Line) -> Any:
    if line.cut is None:
        picks = _sources(line.positions, line.length, [size])
        return op.Gather(op.Concat(data, new, axis=axis), picks, axis=axis)
    before, after = (
        [sliced(data, {axis: cut})] if cut.start != cut.stop else []
        for cut in (Cut(0, line.cut.start), Cut(line.cut.stop, size))
    )
    return op.Concat(*before, new, *after, axis=axis) if before or after else new


def _sources(targets: Any, count: Size, shape: Shape) -> Any:
    """For each place in `shape`, its row among all old rows followed by the `count` updates."""
    size = analysis.count(shape)
    if isinstance(targets, np.ndarray) and isinstance(size, int):
        sources = np.arange(size, dtype=np.int64)
        np.maximum.at(sources, targets, size + np.arange(len(targets)))
        return sources.reshape(shape)
    _check_cost(size * count)
    own = unsqueezed(places(shape), [len(shape)])
    later = op.Where(op.Equal(own, targets), shifted(positions(count), size), 0)
    return op.ReduceMax(op.Concat(own, later, axis=len(shape)), axes=[len(shape)], keepdims=0)


def _check_cost(pairs: Size) -> None:
    prefer(not isinstance(pairs, int) or pairs <= _MOST_PAIRS, "it would take too much memory")


def _scattered(x: Tensor, leading: int, targets: Any, updates: Tensor, how: str) -> Tensor:
    """`targets` is a vector with the flat place of each update among the first axes of `x`."""
    rest = x.shape[leading:]
    outer = updates.rank - len(rest)
    count, rows = analysis.count(updates.shape[:outer]), rows_of(updates, updates.shape, outer)
    if how == "none":
        both = op.Concat(rows_of(x, x.shape, leading), rows, axis=0)
        return op.Gather(both, _sources(targets, count, x.shape[:leading]))
    require(how == "add", "it combines the updates in another way than by adding them")
    _check_reduction(x, how)
    _check_cost(analysis.count(x.shape) * count)
    hits = op.Equal(unsqueezed(places(x.shape[:leading]), [leading]), targets)
    if not x.dtype.is_floating_point():  # Runtimes sum large integers as floats, but not here.
        return x + reshaped(op.Cast(hits, to=x.dtype) @ op.Flatten(rows, axis=1), x.shape)
    terms = op.Where(unsqueezed(hits, range(leading + 1, x.rank + 1)), rows, 0)
    return x + op.ReduceSum(terms, axes=[leading], keepdims=0)


def _fixed_rows(tuples: Any, sizes: Sequence[Any]) -> Any:
    require(((-np.array(sizes) <= tuples) & (tuples < sizes)).all(), "an index is out of range")
    return np.ravel(tuples % np.maximum(sizes, 1) @ strides(sizes))


@lowering(
    _scatter_nd,
    min_opset=11,
    benefit=SECOND_CHOICE,
    examples="""g (int32[2] x, int32[2] u) => (y) <int64[2,1] i = {1, 1}>
    { y = ScatterND<reduction = "max">(x, i, u) }""",
)
def lower_scatter_nd(g: Graph, x: Tensor, at: Integral, updates: Tensor, how: str) -> Tensor:
    """ScatterND takes each row from the last update that names it, or else from the data"""
    numbers, leading = row_numbers(g, x, at)
    array, sizes = g.get_computed_constant(at), x.shape[:leading]
    fixed = array is not None and all(isinstance(size, int) for size in sizes)
    targets = _fixed_rows(array, sizes) if fixed else op.Reshape(numbers, [-1])
    return _scattered(x, leading, targets, updates, how)


def _scatter_elements(x: Tensor, at: Tensor, updates: Tensor, axis: Any, how: Any) -> Tensor:
    return op.ScatterElements(x, at, updates, axis=axis, reduction=how)


@lowering(_scatter_elements, min_opset=11)
def lower_scatter_slices(
    g: Graph, x: Tensor, at: Integral, updates: Tensor, axis: Any, how: str
) -> Any:
    """x[:, i] = u gives Concat(x[:, :i], u, x[:, i + 1 :]), and likewise for several positions"""
    _check_reduction(x, how)
    axis %= x.rank
    whole = all(x.shape[a] == at.shape[a] for a in range(x.rank) if a != axis)
    require(whole, "the updates are not whole slices")
    return _written(x, x.shape, {axis: line_of(g, at, axis, x.shape[axis])}, updates, how)


@lowering(
    _scatter_elements,
    min_opset=11,
    benefit=SECOND_CHOICE,
    examples="""g (int32[2] x, int32[2] u) => (y) <int64[2] i = {1, 1}>
    { y = ScatterElements<reduction = "max">(x, i, u) }""",
)
def lower_scatter_elements(
    g: Graph, x: Tensor, at: Integral, updates: Tensor, axis: Any, how: str
) -> Tensor:
    """ScatterElements takes each element from the last update that names it, or from the data"""
    require(0 not in at.shape, "nothing is updated")
    targets = op.Reshape(element_numbers(g, x, at, axis), [-1])
    return _scattered(x, x.rank, targets, updates, how)
