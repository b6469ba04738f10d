"""Flows through the operators that only move elements, and spell out no size of their result."""

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone.analysis._axes.flow import Flow, Rule, present


def _transpose(g: Graph, node: ir.Node, axis: int) -> Flow:
    return Flow({0: g.get_attribute(node, "perm")[axis]})


def _other_axes(g: Graph, node: ir.Node, value: ir.Value | None) -> list[int]:
    """The axes of a value that a node's `axes` do not name. Empty if those are not known."""
    axes, rank = g.get_constant_or_attribute(node, "axes"), g.get_rank(value)
    return [] if axes is None else sorted({*range(rank)} - {axis % rank for axis in axes})


def _squeeze(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    is_stated = present(node, 1) or node.attributes
    left = _other_axes(g, node, node.inputs[0]) if is_stated else []
    return Flow({0: left[axis]}) if left else None


def _unsqueeze(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    old = _other_axes(g, node, node.outputs[0])
    return Flow({0: old.index(axis)}) if axis in old else None


def _slice(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    return Flow({0: axis}) if axis in _other_axes(g, node, node.inputs[0]) else None


def _tile(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    repeats = g.get_symbolic_value(node.inputs[1])
    return Flow({0: axis}) if isinstance(repeats, tuple) and repeats[axis] == 1 else None


def _pad(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    pads, rank = g.get_constant_or_attribute(node, "pads"), g.get_rank(node.inputs[0])
    if pads is None or present(node, 3) or any(pads[axis::rank]):
        return None
    return Flow({0: axis})


def _concat(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    return None if g.get_axis(node) == axis else Flow(dict.fromkeys(range(len(node.inputs)), axis))


def _split(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    return None if g.get_axis(node) == axis else Flow({0: axis})


def _gather(g: Graph, node: ir.Node, axis: int) -> Flow:
    picked, rank = g.get_axis(node), g.get_rank(node.inputs[1])
    if picked <= axis < picked + rank:
        return Flow({1: axis - picked})
    return Flow({0: axis if axis < picked else axis - rank + 1})


def _gather_elements(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    if g.get_axis(node) == axis:
        return Flow({1: axis})
    data, indices = (g.get_shape(x)[axis] for x in node.inputs)
    return Flow({0: axis, 1: axis}) if data == indices else None


def _triangle(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    return Flow({0: axis}) if axis < g.get_rank(node.inputs[0]) - 2 else None


RULES: dict[str, Rule] = {
    "Transpose": _transpose,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Tile": _tile,
    "Pad": _pad,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Trilu": _triangle,
}
