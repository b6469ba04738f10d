"""Flows through matrix products and convolutions."""

import functools
from collections.abc import Sequence

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone.analysis._axes.flow import Flow, Rule, aligned, present
from onnxhone.analysis._shapes import count


def _matmul(g: Graph, node: ir.Node, axis: int, second: int = 1) -> Flow:
    a, b = g.get_shape(node.inputs[0]), g.get_shape(node.inputs[second])
    batch = max(len(a), len(b), 2) - 2
    if axis < batch:
        # A vector has no batch, and no axis that could stand for one.
        matrices = [place for place, shape in ((0, a), (second, b)) if len(shape) > 1]
        return Flow({}, aligned(g, node, matrices, axis, batch + 2), depth=a[-1])
    if axis == batch and len(a) > 1:
        return Flow({0: len(a) - 2}, depth=a[-1])
    return Flow({second: len(b) - 1}, depth=a[-1])


def _integer_matmul(
    second: int, scalars: Sequence[int], g: Graph, node: ir.Node, axis: int
) -> Flow | None:
    """Only the first factor is cut, so the second may have a scale for each column."""
    given = filter(None, (present(node, place) for place in scalars))
    if g.get_rank(node.inputs[second]) != 2 or any(set(g.get_shape(x)) - {1} for x in given):
        return None
    return _matmul(g, node, axis, second) if axis < g.get_rank(node.inputs[0]) - 1 else None


def _gemm(g: Graph, node: ir.Node, axis: int) -> Flow:
    flips = [int(bool(g.get_attribute(node, f"trans{x}"))) for x in "AB"]
    a = g.get_shape(node.inputs[0])  # Of any rank, from opset 29 on.
    axes = list(range(len(a)))
    *rows, inner = axes[:-2] + axes[-2:][::-1] if flips[0] else axes
    factor = {0: rows[axis]} if axis < len(rows) else {1: 1 - flips[1]}
    return Flow(factor, aligned(g, node, [2], axis, len(a)), a[inner])


def _conv(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    weight = g.get_shape(node.inputs[1])
    depth, side = count(weight[1:]), axis - 2
    if axis == 1:
        filters = {1: 0, 2: 0} if present(node, 2) else {1: 0}
        return Flow(filters, depth=depth) if g.get_attribute(node, "group") == 1 else None
    if axis > 1:
        pointwise = weight[axis] == 1 and g.get_attribute(node, "strides")[side] == 1
        if not pointwise or any(g.get_attribute(node, "pads")[side :: len(weight) - 2]):
            return None
    return Flow({0: axis}, depth=depth)


def _einsum(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    left, arrow, result = g.get_attribute(node, "equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or "." in left or any(len(set(term)) < len(term) for term in terms):
        return None
    label = result[axis]
    summed = {
        letter: size
        for term, x in zip(terms, node.inputs)
        for letter, size in zip(term, g.get_shape(x))
        if letter not in result
    }
    axes = {place: term.index(label) for place, term in enumerate(terms) if label in term}
    sizes = {g.get_shape(node.inputs[place])[own] for place, own in axes.items()}
    return Flow(axes, depth=count(list(summed.values()))) if len(sizes) == 1 else None


RULES: dict[str, Rule] = {
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Conv": _conv,
    "Einsum": _einsum,
    "MatMulInteger": functools.partial(_integer_matmul, 1, [2]),
    "QLinearMatMul": functools.partial(_integer_matmul, 3, [1, 2, 6, 7]),
}
