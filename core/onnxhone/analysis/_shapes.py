"""Reading shapes, and giving a value another in the fewest nodes."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import dims
from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._rewrite.patterns.binding import query
from onnxhone._rewrite.patterns.protocol import require
from onnxhone.dims._algebra import product

Shape = Sequence[dims.Size]


def count(shape: Shape) -> dims.Size:
    """The number of elements."""
    return product(shape)


@query
def keeps_shape(g: Graph, x: ir.Value | None, *others: ir.Value | None) -> bool:
    """Whether broadcasting with `others` leaves the shape of `x` as it is."""

    def fits(other: ir.Value | None) -> bool:
        if other is x or (g.has_shape(other) and not g.get_rank(other)):
            return True
        if not g.has_shape(x) or not g.has_shape(other) or g.get_rank(other) > g.get_rank(x):
            return False
        pairs = zip(reversed(g.get_shape(x)), reversed(g.get_shape(other)))
        return all(theirs in (1, own) or g.at_least(own, 2) for own, theirs in pairs)

    return all(map(fits, others))


def constant_target(g: Graph, source: Shape, shape: Shape) -> list[int] | None:
    """A Reshape target without allowzero that takes `source` to `shape`, even if it is empty."""
    target: list[int] = []
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if axis < len(source) and source[axis] == size else -1)
    others = [size for size, written in zip(shape, target) if written != -1]
    # -1 is the count divided by the other sizes, so none of those may be 0.
    deducible = len(others) == len(shape) - 1 and all(g.at_least(size, 1) for size in others)
    return target if len(others) == len(shape) or deducible else None


def in_rank(shape: Shape, rank: int) -> tuple[dims.Size, ...]:
    """`shape` as broadcasting reads it."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def unit_axes(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that `long` has beyond those of `short`, if that is all they differ in."""
    rest, axes = list(short), []
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            rest.pop(0)
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def _one_node(g: Graph, source: Shape, shape: Shape) -> tuple[str, dict[str, Any]] | None:
    """An operator and its constant operand that take `source` to `shape`."""
    if axes := unit_axes(source, shape):
        return "Unsqueeze", {"axes": axes}
    if axes := unit_axes(shape, source):
        return "Squeeze", {"axes": axes}
    if (target := constant_target(g, source, shape)) is not None:
        return "Reshape", {"shape": target}
    # Before opset 9, Flatten takes only floats.
    for axis in range(1, len(source)) if len(shape) == 2 and g.main_opset >= 9 else ():
        if (math.prod(source[:axis]), math.prod(source[axis:])) == tuple(shape):
            return "Flatten", {"axis": axis}
    return None


def make_reshape(g: Builder, x: ir.Value, shape: Shape) -> ir.Value:
    """`x` in this shape, by one node where a constant can say how."""
    source = g.get_shape(x)
    if tuple(shape) == source:
        return x
    if (found := _one_node(g, source, shape)) is not None:
        return g.make_node(found[0], [x], **found[1]).outputs[0]
    # Without allowzero, a size that turns out to be 0 copies the input's size in its place.
    safe = all(g.at_least(n, 1) or (n,) == source[i : i + 1] for i, n in enumerate(shape))
    require(
        safe or g.main_opset >= 14, "a size may be 0", remedy="--input-shape, or --target-opset 14"
    )
    target = g.make_shape(shape)
    return g.make_node("Reshape", [x, target], allowzero=None if safe else 1).outputs[0]


def reshapes_freely(g: Graph, source: Shape, shape: Shape) -> bool:
    """Whether `make_reshape` needs no node to compute the target."""
    return tuple(source) == tuple(shape) or _one_node(g, source, shape) is not None
