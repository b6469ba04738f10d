"""Flows through matrix products and convolutions."""

import functools
from collections.abc import Sequence

import onnx_ir as ir

from onnxhone import Graph
from onnxhone.analysis import count
from onnxhone_demand.flow import Flow, Rule, aligned, present
from onnxhone_demand.parts import Part


def _matmul(g: Graph, node: ir.Node, part: Part, second: int = 1) -> Flow:
    a, b = g.get_shape(node.inputs[0]), g.get_shape(node.inputs[second])
    batch = max(len(a), len(b), 2) - 2
    if part.axis < batch:
        # A vector has no batch, and no axis that could stand for one.
        matrices = [place for place, shape in ((0, a), (second, b)) if len(shape) > 1]
        return Flow({}, aligned(g, node, matrices, part.axis, batch + 2), depth=a[-1])
    if part.axis == batch and len(a) > 1:
        return Flow({0: len(a) - 2}, depth=a[-1])
    return Flow({second: len(b) - 1}, depth=a[-1])


def _integer_matmul(
    second: int, scalars: Sequence[int], g: Graph, node: ir.Node, part: Part
) -> Flow | None:
    """Only the first factor is cut, so the second may have a scale for each column."""
    given = filter(None, (present(node, place) for place in scalars))
    if g.get_rank(node.inputs[second]) != 2 or any(set(g.get_shape(x)) - {1} for x in given):
        return None
    # The kernel of MatMulIntegerToFloat also broadcasts a scale that differs from row to row.
    if any(set(g.get_shape(x)[:-1]) - {1} for x in node.inputs[second + 1 :] if x):
        return None
    return _rows(g, node, part)


def _rows(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    """The second factor is a matrix, in some form of its own."""
    shape = g.get_shape(node.inputs[0])
    return Flow({0: part.axis}, depth=shape[-1]) if part.axis < len(shape) - 1 else None


def _fused_matmul(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    a, b = map(g.get_shape, node.inputs)
    if min(len(a), len(b)) < 2 or any(g.get_attribute(node, f"transBatch{x}") for x in "AB"):
        return None
    flips = [int(bool(g.get_attribute(node, f"trans{x}"))) for x in "AB"]
    flow = _matmul(g, node, part)
    turned = {0: len(a) - 2 + flips[0], 1: len(b) - 1 - flips[1]}
    return flow._replace(equal={x: turned[x] for x in flow.equal}, depth=a[-1 - flips[0]])


def _gemm(g: Graph, node: ir.Node, part: Part) -> Flow:
    flips = [int(bool(g.get_attribute(node, f"trans{x}"))) for x in "AB"]
    a = g.get_shape(node.inputs[0])  # Of any rank, from opset 29 on.
    axes = list(range(len(a)))
    *rows, inner = axes[:-2] + axes[-2:][::-1] if flips[0] else axes
    factor = {0: rows[part.axis]} if part.axis < len(rows) else {1: 1 - flips[1]}
    return Flow(factor, aligned(g, node, [2], part.axis, len(a)), a[inner])


def _conv(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    weight = g.get_shape(node.inputs[1])
    depth, axis = count(weight[1:]), part.axis - 2
    if part.axis == 1:
        filters = {1: 0, 2: 0} if present(node, 2) else {1: 0}
        return Flow(filters, depth=depth) if g.get_attribute(node, "group") == 1 else None
    if part.axis > 1:
        pointwise = weight[part.axis] == 1 and g.get_attribute(node, "strides")[axis] == 1
        if not pointwise or any(g.get_attribute(node, "pads")[axis :: len(weight) - 2]):
            return None
    return Flow({0: part.axis}, depth=depth)


def _einsum(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    left, arrow, result = g.get_attribute(node, "equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or "." in left or any(len(set(term)) < len(term) for term in terms):
        return None
    label = result[part.axis]
    summed = {
        letter: size
        for term, x in zip(terms, node.inputs)
        for letter, size in zip(term, g.get_shape(x))
        if letter not in result
    }
    axes = {place: term.index(label) for place, term in enumerate(terms) if label in term}
    sizes = {g.get_shape(node.inputs[place])[axis] for place, axis in axes.items()}
    return Flow(axes, depth=count(list(summed.values()))) if len(sizes) == 1 else None


# DynamicQuantizeMatMul is absent: it takes its scale from all rows together.
RULES: dict[str, Rule] = {
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Conv": _conv,
    "Einsum": _einsum,
    "MatMulInteger": functools.partial(_integer_matmul, 1, [2]),
    "QLinearMatMul": functools.partial(_integer_matmul, 3, [1, 2, 6, 7]),
    "com.microsoft::MatMulIntegerToFloat": functools.partial(_integer_matmul, 1, [2, 4]),
    "com.microsoft::MatMulNBits": _rows,
    "com.microsoft::MatMulBnb4": _rows,
    "com.microsoft::FusedMatMul": _fused_matmul,
}
