"""Runs of arithmetic with constants, merged."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, op, require, rule
from onnxhone_cleanup.affine import (
    AFFINE,
    PRECISE,
    Affine,
    is_half_of_gelu,
    is_rounded,
    read_affine,
)


class ConstantRun(PatternOptimization):
    """(x * a) * b = x * (a * b), (x + a) + b = x + (a + b), and their mixtures, for floats"""

    roots = AFFINE

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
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


def _require_integer_constants(g: Graph, x: Any, *constants: Any) -> None:
    require(all(map(g.is_constant_scalar, constants)), "an operand is not a constant scalar")
    require(g.get_type(x).is_integer(), "they are not integers")


@rule(lambda x, a, b, c, d: op.either(op.either(x + a, x - b) + c, op.either(x + a, x - b) - d))
def integer_terms(g: Graph, x: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """(x ± a) ± b = x + (±a ± b) for integers, which wrap alike in any order"""
    _require_integer_constants(g, x, *(term for term in (a, b, c, d) if term is not None))
    if b is None:
        return x + (a + c if d is None else a - d)
    return x + (c - b) if d is None else x - (b + d)


@rule(lambda x, a, b: (x * a) * b)
def integer_factors(g: Graph, x: Any, a: Any, b: Any) -> Any:
    """(x * a) * b = x * (a * b) for integers, which wrap alike in any order"""
    _require_integer_constants(g, x, a, b)
    return x * (a * b)


@rule(lambda x, a, b: (x / a) / b)
def integer_divisors(g: Graph, x: Any, a: Any, b: Any) -> Any:
    """(x / a) / b = x / (a * b) for positive integers whose product fits"""
    _require_integer_constants(g, x, a, b)
    first, second = g.get_constant_scalar(a), g.get_constant_scalar(b)
    require(min(first, second) > 0, "a divisor is not positive")
    require(first * second <= g.get_type(x).max, "the product wraps")
    return x / (a * b)


PATTERNS: list[PatternOptimization] = [
    ConstantRun(),
    integer_terms,
    integer_factors,
    integer_divisors,
]
