"""The Gelu family, for opsets that have no Gelu, and QuickGelu."""

from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, op, require, rule
from onnxhone_fusions import (
    Affine,
    Gelu,
    operands,
    read_gated,
    read_polynomial,
    require_fusable_type,
)
from onnxhone_ort.operators import DOMAIN

ms = op.domain(DOMAIN)


class ContribGelu(Gelu):
    """x / 2 * (1 + erf(x / sqrt(2))) = Gelu(x), and FastGelu(x) by tanh, before opset 20"""

    min_opset = 0

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        if g.main_opset >= Gelu.min_opset:
            return self.none(node, "this opset has the standard operator")
        return super().match(g, node, matched)

    def make(self, g: Builder, x: ir.Value, approximate: str) -> ir.Node:
        require(approximate == "none" or g.get_rank(x), "FastGelu refuses a scalar")
        return g.make_node("Gelu" if approximate == "none" else "FastGelu", [x], domain=DOMAIN)


def _require_bias(g: Graph, x: Any, bias: Any) -> None:
    require(g.get_rank(bias) == 1, "the bias is not a vector")
    require(g.get_shape(x)[-1:] == g.get_shape(bias), "the bias is not as long as the last axis")
    require(g.at_least(g.get_shape(bias)[0], 1), "the bias may be empty")


@rule(lambda x, bias: ms.Gelu(x + bias), priority=Priority.FINISH)
def bias_gelu(g: Graph, x: Any, bias: Any) -> Any:
    """Gelu(x + bias) = BiasGelu(x, bias)"""
    _require_bias(g, x, bias)
    return ms.BiasGelu(x, bias)


@rule(lambda x, bias: ms.FastGelu(x + bias), priority=Priority.FINISH)
def bias_fast_gelu(g: Graph, x: Any, bias: Any) -> Any:
    """FastGelu(x + bias) = FastGelu(x, bias)"""
    _require_bias(g, x, bias)
    return ms.FastGelu(x, bias)


class QuickGelu(PatternOptimization):
    """x * Sigmoid(alpha * x) = QuickGelu(x), which is SiLU for an alpha of 1"""

    roots = ("Sigmoid",)
    priority = Priority.FUSE

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        argument = read_polynomial(g, operands(node)[0])
        require(argument.terms.keys() == {1}, "the argument is no multiple of a tensor")
        require_fusable_type(g, argument.x)
        found = read_gated(g, argument.x, Affine(node.outputs[0]), [*argument.nodes, node])

        def apply(g: Builder, *_: ir.Node) -> None:
            fused = g.make_node(
                "QuickGelu", [found.x], domain=DOMAIN, alpha=float(argument.terms[1])
            )
            found.replace(g, fused.outputs[0])

        return MatchResult(self, found.nodes, apply)


PATTERNS: list[PatternOptimization] = [ContribGelu(), bias_gelu, bias_fast_gelu, QuickGelu()]
