"""Runs of arithmetic with constants, merged."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, require
from onnxhone_cleanup.affine import AFFINE, PRECISE, Affine, is_half_of_gelu, read_affine
from onnxhone_cleanup.sensitivity import is_rounded

# For an outer and an inner operator on integers, the one that merges their constants.
_MERGING = {
    "Add": {"Add": "Add", "Sub": "Sub"},
    "Sub": {"Add": "Sub", "Sub": "Add"},
    "Mul": {"Mul": "Mul"},
    "Div": {"Div": "Mul"},
}


class ConstantRun(PatternOptimization):
    """(x * a) * b = x * (a * b), (x + a) + b = x + (a + b), and their mixtures, for floats"""

    roots = AFFINE

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if not any(g.node_before(value, *AFFINE) for value in node.inputs):
            return self.none(node, "no arithmetic comes before it")
        merged, nodes = read_affine(g, node), [node]
        while merged is not None and len(nodes) <= merged.node_count:
            inner = g.node_before(merged.x)
            step = read_affine(g, inner)
            if inner is None or step is None or g.is_used_more_than_once(merged.x):
                return self.none(node, "the run is as short as it can be")
            require(not is_half_of_gelu(g, inner), "the factor belongs to a GELU")
            outer, merged = merged, step.then(merged)
            if g.get_type(step.x) not in PRECISE or is_rounded(g, node.outputs[0]):
                require(_is_exact(g, step, outer), "the merged constant would round differently")
            nodes.append(inner)
        if merged is None:
            return self.none(node, "it is not floating-point arithmetic with a constant")
        return MatchResult(self, nodes, lambda g, *_: merged.build(g))


def _is_exact(g: Graph, inner: Affine, outer: Affine) -> bool:
    """Whether two factors, one a power of two, pull the same way and have a product that fits."""
    if inner.shift is not None or outer.shift is not None:
        return False
    a, b = np.abs(inner.scale), np.abs(outer.scale)
    with np.errstate(over="ignore"):
        held = np.array(a * b).astype(g.get_type(inner.x).numpy()).astype(np.float64)
    by_power_of_two = (np.frexp(a)[0] == 0.5) | (np.frexp(b)[0] == 0.5)
    return bool(np.all(by_power_of_two & ((a - 1) * (b - 1) >= 0) & (held == a * b)))


class IntegerRun(PatternOptimization):
    """(x ± a) ± b, (x * a) * b and (x / a) / b = one operation with a merged integer"""

    roots = tuple(_MERGING)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if not g.get_type(node.outputs[0]).is_integer():
            return self.none(node, "they are not integers")
        middle, b = _split_operands(g, node)
        inner = g.node_before(middle, *_MERGING[node.op_type])
        if inner is None or not g.is_constant_scalar(b):
            return self.none(node, "it does not go on from a like operation with a constant")
        x, a = _split_operands(g, inner)
        first, second = g.get_constant_scalar(a), g.get_constant_scalar(b)
        # Sums and products wrap alike in any order; quotients do not.
        if node.op_type == "Div":
            require(min(first, second) > 0, "a divisor is not positive")
            require(first * second <= g.get_type(x).max, "the product wraps")

        def apply(g: Builder, node: ir.Node, inner: ir.Node) -> ir.Node:
            merged = g.make_node(_MERGING[node.op_type][inner.op_type], [a, b])
            return g.make_node(inner.op_type, [x, merged.outputs[0]])

        return MatchResult(self, [node, inner], apply)


def _split_operands(g: Graph, node: ir.Node) -> Sequence[ir.Value | None]:
    """The two inputs, with a constant last if their order is free."""
    swaps = node.op_type in ("Add", "Mul") and g.is_constant(node.inputs[0])
    return node.inputs[::-1] if swaps else node.inputs


PATTERNS: list[PatternOptimization] = [ConstantRun(), IntegerRun()]
