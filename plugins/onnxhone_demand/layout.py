"""Flows through the operators that only move elements."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxhone import Builder, Graph, dims, ops
from onnxhone.analysis import Shape, count, make_reshape, reshapes_freely
from onnxhone_demand.flow import Flow, Inputs, Rule, aligned, present
from onnxhone_demand.parts import MOST_POSITIONS, Listed, Part, listed


def _transpose(g: Graph, node: ir.Node, part: Part) -> Flow:
    return Flow({0: g.get_attribute(node, "perm")[part.axis]})


def _reshape(g: Graph, node: ir.Node, part: Part) -> Flow | None:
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

    return Flow({0: axis}, positions=positions, restate=restate)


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


def _expand(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    source, shape = g.get_shape(node.inputs[0]), g.get_shape(node.outputs[0])
    given = g.get_symbolic_value(node.inputs[1])
    if not isinstance(given, tuple):
        return None
    axes, place = aligned(g, node, [0], part.axis, len(shape)), part.axis - len(shape) + len(given)
    if place < 0 or given[place] == 1:
        return Flow({}, axes)
    supplied = axes[0] >= 0 and source[axes[0]] == shape[part.axis]
    if not supplied and part.count is None:
        return None
    target = _resized(given, place, 1 if supplied else part.count or 1)

    def restate(g: Builder, inputs: Inputs) -> Sequence[ir.Value]:
        return g.make_node("Expand", [inputs[0], g.make_shape(target)], name=node.name).outputs

    return Flow({}, axes, restate=restate)


def _tile(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    repeats = g.get_symbolic_value(node.inputs[1])
    return Flow({0: part.axis}) if isinstance(repeats, tuple) and repeats[part.axis] == 1 else None


def _pad(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    pads, rank = g.get_constant_or_attribute(node, "pads"), g.get_rank(node.inputs[0])
    if pads is None or present(node, 3) or any(pads[part.axis :: rank]):
        return None
    return Flow({0: part.axis})


def _concat(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    if g.get_axis(node) == part.axis:
        return None
    return Flow(dict.fromkeys(range(len(node.inputs)), part.axis))


def _split(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    return None if g.get_axis(node) == part.axis else Flow({0: part.axis})


def _slice(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    axes, rank = g.get_constant_or_attribute(node, "axes"), g.get_rank(node.inputs[0])
    if axes is None or part.axis in [axis % rank for axis in axes]:
        return None
    return Flow({0: part.axis})


def _gather(g: Graph, node: ir.Node, part: Part) -> Flow:
    axis, rank = g.get_axis(node), g.get_rank(node.inputs[1])
    if axis <= part.axis < axis + rank:
        return Flow({1: part.axis - axis})
    return Flow({0: part.axis if part.axis < axis else part.axis - rank + 1})


def _gather_elements(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    if g.get_axis(node) == part.axis:
        return Flow({1: part.axis})
    data, indices = (g.get_shape(x)[part.axis] for x in node.inputs)
    return Flow({0: part.axis, 1: part.axis}) if data == indices else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(ops.RESHAPING, _reshape),
    "Transpose": _transpose,
    "Expand": _expand,
    "Tile": _tile,
    "Pad": _pad,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "GatherElements": _gather_elements,
}
