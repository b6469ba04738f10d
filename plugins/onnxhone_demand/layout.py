"""Reshapes and Expand, which must be told the size of the part."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxhone import Builder, Graph, dims, ops
from onnxhone.analysis import Flow, Shape, aligned, count, make_reshape, reshapes_freely
from onnxhone_demand.flow import Inputs, Rule, Step
from onnxhone_demand.parts import MOST_POSITIONS, Listed, Part, listed


def _reshape(g: Graph, node: ir.Node, part: Part) -> Step | None:
    source, shape = g.get_shape(node.inputs[0]), g.get_shape(node.outputs[0])
    if not _names(shape) <= _names(source):  # Only the whole result would tell these sizes.
        return None
    axis, positions = _same_axis(source, shape, part.axis), None
    if axis is None and part.listed is not None:
        axis, positions = _regrouped(source, shape, part.axis, part.listed)
    if axis is None:
        return None

    def restate(g: Builder, inputs: Inputs) -> Sequence[ir.Value]:
        x = inputs[0]
        assert x is not None
        cut = _resized(shape, part.axis, part.count or g.get_shape(x)[axis])
        free = g.main_opset >= 14 or reshapes_freely(g, g.get_shape(x), cut)
        if free or (target := _stated_target(g, node, part, axis)) is None:
            return [make_reshape(g, x, cut)]
        return g.remake(node, [x, g.make_shape(target)]).outputs

    return Step(Flow({0: axis}), positions, restate)


def _stated_target(g: Graph, node: ir.Node, part: Part, axis: int) -> Shape | None:
    """Without allowzero, not every shape can be written. The node's own target shows a way."""
    given = g.get_symbolic_value(node.inputs[1]) if node.op_type == "Reshape" else None
    if not isinstance(given, tuple) or part.count is None:
        return None
    target = _resized(given, part.axis, part.count)
    return None if target[axis : axis + 1] == [0] else target  # 0 would copy the axis that is cut.


def _names(shape: Shape) -> set[str]:
    return {name for size in shape if isinstance(size, dims.Dim) for name in size.leaves}


def _resized(shape: Shape, axis: int, size: dims.Size) -> list[dims.Size]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def _same_axis(source: Shape, shape: Shape, axis: int) -> int | None:
    """The axis of `source` that a reshape leaves as it is."""
    before = count(shape[:axis])
    for place, size in enumerate(source):
        if size == shape[axis] and count(source[:place]) == before:
            return place
    return None


def _regrouped(
    source: Shape, shape: Shape, axis: int, positions: Listed
) -> tuple[int | None, Listed | None]:
    """The axis of `source` that `axis` is a factor or a multiple of, and the positions in it."""
    length, before = shape[axis], count(shape[:axis])
    for place, size in enumerate(source):
        if not isinstance(size, int) or not isinstance(length, int):
            continue
        if not 0 < min(size, length) <= max(size, length) <= MOST_POSITIONS:
            continue
        earlier = count(source[:place])
        outer = dims.quotient(before, earlier)
        if isinstance(outer, int) and outer and size % (outer * length) == 0:
            return place, _spread(positions, outer, length, size // (outer * length))
        outer = dims.quotient(earlier, before)
        if isinstance(outer, int) and outer and length % (outer * size) == 0:
            inner = length // (outer * size)
            blocks = listed(dict.fromkeys(index // inner % size for index in positions))
            if _spread(blocks, outer, size, inner) == positions:
                return place, blocks
    return None, None


def _spread(positions: Listed, outer: int, size: int, inner: int) -> Listed:
    """Where positions of the middle axis lie once three axes are one."""
    starts = ((block * size + index) * inner for block in range(outer) for index in positions)
    return listed(start + offset for start in starts for offset in range(inner))


def _expand(g: Graph, node: ir.Node, part: Part) -> Step | None:
    source, shape = g.get_shape(node.inputs[0]), g.get_shape(node.outputs[0])
    given = g.get_symbolic_value(node.inputs[1])
    if not isinstance(given, tuple):
        return None
    axes, place = aligned(g, node, [0], part.axis, len(shape)), part.axis - len(shape) + len(given)
    if place < 0 or given[place] == 1:
        return Step(Flow({}, axes))
    supplied = axes[0] >= 0 and source[axes[0]] == shape[part.axis]
    if not supplied and part.count is None:
        return None
    target = _resized(given, place, 1 if supplied else part.count or 1)

    def restate(g: Builder, inputs: Inputs) -> Sequence[ir.Value]:
        return g.make_node("Expand", [inputs[0], g.make_shape(target)], name=node.name).outputs

    return Step(Flow({}, axes), restate=restate)


RULES: dict[str, Rule] = {**dict.fromkeys(ops.RESHAPING, _reshape), "Expand": _expand}
