"""HardSigmoid, HardSwish, LeakyRelu and Mish."""

import functools
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, op, require, rule
from onnxhone_fusions.formulas import (
    Affine,
    Polynomial,
    affine_uses,
    is_close,
    is_moderate,
    operands,
    present,
    read_gated,
    read_polynomial,
    require_fusable_type,
)

_LARGEST_BETA = 4  # Beyond it, alpha * x + beta cancels digits that (x - c) * alpha keeps.


class HardSigmoid(PatternOptimization):
    """Clip(a * x + b, low, high), scaled to run from 0 to 1 = HardSigmoid(x)"""

    roots = ("Clip",)
    priority = Priority.FUSE

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        result = node.outputs[0]
        require_fusable_type(g, result)
        low, high = (g.get_constant_or_attribute(node, bound) for bound in ("min", "max"))
        require(low is not None and high is not None and low < high, "the bounds are not fixed")
        require(is_moderate(high - low), "it clips on one side only")
        line = read_polynomial(g, operands(node)[0])
        if line.terms.keys() - {0} != {1}:
            line = Polynomial(operands(node)[0], {1: 1})
        alpha, beta = line.terms[1] / (high - low), (line.terms.get(0, 0) - low) / (high - low)
        require(is_moderate(alpha) and abs(beta) <= _LARGEST_BETA, "precision would be lost")
        fuse = functools.partial(self.make, line.x, alpha, beta)

        # Each use that starts at 0 is a multiple of the HardSigmoid.
        multiples = [
            use._replace(scale=use.scale * (high - low))
            for use in affine_uses(g, result)
            if is_close(g, result, use.offset, -use.scale * low)
        ]
        nodes = [*line.nodes, node]
        exact = next((use for use in multiples if is_close(g, result, use.scale, 1)), None)
        if exact is not None:
            require(line.nodes or exact.nodes, "it is a single node already")
            return MatchResult(
                self, [*nodes, *exact.nodes], lambda g, *_: g.replace(exact.value, fuse(g))
            )
        # As in x * Clip(x + 3, 0, 6) / 6, the scale may come after a product.
        gate = present(multiples[-1] if multiples else None, "the result does not start at 0")
        gated = read_gated(g, line.x, gate, nodes)

        def apply(g: Builder, *_: ir.Node) -> None:
            gated.replace(g, g.make_node("Mul", [line.x, fuse(g)]).outputs[0])

        return MatchResult(self, gated.nodes, apply, only_if_smaller=True)

    def make(self, x: ir.Value, alpha: float, beta: float, g: Builder) -> ir.Value:
        return g.make_node("HardSigmoid", [x], alpha=alpha, beta=beta).outputs[0]


class HardSwish(PatternOptimization):
    """x * HardSigmoid(x, alpha=1/6, beta=1/2) = HardSwish(x)"""

    roots = ("HardSigmoid",)
    priority = Priority.FUSE
    min_opset = 14

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        (x,) = operands(node)
        require_fusable_type(g, x)
        alpha, beta = g.get_attribute(node, "alpha"), g.get_attribute(node, "beta")
        require(is_close(g, x, alpha, 1 / 6) and is_close(g, x, beta, 0.5), "it is another slope")
        found = read_gated(g, x, Affine(node.outputs[0]), [node])

        def apply(g: Builder, *_: ir.Node) -> None:
            found.replace(g, g.make_node("HardSwish", [x]).outputs[0])

        return MatchResult(self, found.nodes, apply)


def _slope(g: Graph, x: Any, alpha: Any) -> float:
    require_fusable_type(g, x)
    slope: float = g.get_constant_scalar(alpha)
    require(g.get_rank(alpha) == 0 or g.get_rank(alpha) <= g.get_rank(x), "it raises the rank")
    require(is_moderate(slope), "the slope is 0, or extreme")
    return slope


@rule(
    lambda x, alpha: op.either(
        op.Where(op.either(op.Greater(x, 0), op.GreaterOrEqual(x, 0)), x, x * alpha),
        op.Where(op.either(op.Less(x, 0), op.LessOrEqual(x, 0)), x * alpha, x),
        op.either(op.Relu(x), op.Max(x, 0)) + op.Min(x, 0) * alpha,
        op.Relu(x) - op.Relu(op.Neg(x)) * alpha,
    ),
    priority=Priority.FUSE,
)
def leaky_relu(g: Graph, x: Any, alpha: Any) -> Any:
    """x where it is positive, else alpha * x = LeakyRelu(x)"""
    return op.LeakyRelu(x, alpha=_slope(g, x, alpha))


@rule(lambda x, alpha: op.Max(x, x * alpha), priority=Priority.FUSE)
def leaky_relu_from_max(g: Graph, x: Any, alpha: Any) -> Any:
    """Max(x, alpha * x) = LeakyRelu(x), for alpha between 0 and 1"""
    slope = _slope(g, x, alpha)
    require(0 < slope < 1, "the slope is not between 0 and 1")
    return op.LeakyRelu(x, alpha=slope)


@rule(lambda x: x * op.Tanh(op.Softplus(x)), priority=Priority.FUSE, min_opset=18)
def mish(g: Graph, x: Any) -> Any:
    """x * Tanh(Softplus(x)) = Mish(x)"""
    require_fusable_type(g, x)
    return op.Mish(x)


PATTERNS: list[PatternOptimization] = [
    HardSigmoid(),
    HardSwish(),
    leaky_relu,
    leaky_relu_from_max,
    mish,
]
