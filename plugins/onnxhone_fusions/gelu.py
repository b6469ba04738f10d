"""Gelu, exact and approximated, found from its Erf, Tanh or Sigmoid."""

import functools
import math
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_fusions.formulas import (
    Affine,
    Gated,
    affine_uses,
    is_close,
    operands,
    present,
    read_gated,
    read_polynomial,
    require_fusable_type,
)


class _Curve(NamedTuple):
    approximate: str
    terms: dict[int, float]  # Of its argument, as a polynomial in x.


_ROOT = math.sqrt(2 / math.pi)
_CURVES = {
    "Erf": _Curve("none", {1: math.sqrt(0.5)}),
    "Tanh": _Curve("tanh", {1: _ROOT, 3: _ROOT * 0.044715}),
    "Sigmoid": _Curve("tanh", {1: 2 * _ROOT, 3: 2 * _ROOT * 0.044715}),
}


class Gelu(PatternOptimization):
    """x / 2 * (1 + erf(x / sqrt(2))) = Gelu(x), and likewise its approximation by tanh"""

    roots = tuple(_CURVES)
    priority = Priority.FUSE
    min_opset = 20

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        curve, argument = _CURVES[node.op_type], read_polynomial(g, operands(node)[0])
        if argument.terms.keys() != curve.terms.keys():
            return self.none(node, "the argument is another polynomial")
        x, gate = argument.x, Affine(node.outputs[0])
        require_fusable_type(g, x)
        # Erf and Tanh are odd, so 1 - erf(-t), which is how erfc is written, is 1 + erf(t).
        odd = node.op_type != "Sigmoid"
        sign = -1 if odd and argument.terms[1] < 0 else 1
        require(
            all(is_close(g, x, sign * argument.terms[n], c) for n, c in curve.terms.items()),
            "the constants are not those of Gelu",
        )
        if odd:
            shifted = (use for use in affine_uses(g, gate.value) if use.offset == sign * use.scale)
            gate = present(next(shifted, None), "1 is not added")
            gate = gate._replace(scale=2 * gate.offset)
        found = read_gated(g, x, gate, [*argument.nodes, node])
        return MatchResult(self, found.nodes, functools.partial(self.apply, found, curve))

    def apply(self, found: Gated, curve: _Curve, g: Builder, *_: ir.Node) -> None:
        found.replace(g, self.make(g, found.x, curve.approximate).outputs[0])

    def make(self, g: Builder, x: ir.Value, approximate: str) -> ir.Node:
        return g.make_node("Gelu", [x], approximate=None if approximate == "none" else approximate)


PATTERNS: list[PatternOptimization] = [Gelu()]
