"""Identities of elementwise arithmetic."""

from typing import Any

import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, op, require, rule
from onnxhone_cleanup.affine import PRECISE, is_moderate, read_affine
from onnxhone_cleanup.sensitivity import is_divisor, is_rounded

# The element that changes nothing, and whether it may also stand first.
_NEUTRAL = {
    "Add": (0, True),
    "Sub": (0, False),
    "Mul": (1, True),
    "Div": (1, False),
    "Pow": (1, False),
    "And": (True, True),
    "Or": (False, True),
    "Xor": (False, True),
    "BitwiseOr": (0, True),
    "BitwiseXor": (0, True),
    "BitShift": (0, False),
}
_MOST_READERS = 16
_ROUNDING = ("Floor", "Ceil", "Round")
# For each operator, those whose results it leaves as they are.
_SETTLED_BY = {
    "Relu": ("Relu", "Abs", "Sigmoid", "Exp", "Softmax"),
    "Abs": ("Relu", "Abs", "Sigmoid", "Exp", "Softmax"),
    "Sign": ("Sign",),
    **dict.fromkeys(_ROUNDING, (*_ROUNDING, "Sign")),
}


def keeps_shape(g: Graph, x: ir.Value | None, *others: ir.Value | None) -> bool:
    """Whether broadcasting with `others` leaves the shape of `x` as it is."""

    def fits(other: ir.Value | None) -> bool:
        if other is x or (g.has_shape(other) and not g.get_rank(other)):
            return True
        if not g.has_shape(x) or not g.has_shape(other) or g.get_rank(other) > g.get_rank(x):
            return False
        pairs = zip(reversed(g.get_shape(x)), reversed(g.get_shape(other)))
        return all(theirs in (1, own) or g.at_least(own, 2) for own, theirs in pairs)

    return all(map(fits, others))


class NeutralElement(PatternOptimization):
    """x + 0 = x * 1 = x and the like, when broadcasting changes nothing"""

    roots = tuple(_NEUTRAL)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        neutral, commutes = _NEUTRAL[node.op_type]
        for x, other in (node.inputs, node.inputs[::-1])[: 1 + commutes]:
            if g.get_uniform(other) == neutral and keeps_shape(g, x, other):
                require(not _shows_sign_of_zero(g, node, x), "-0 + 0 is 0, and here that shows")
                return MatchResult(self, [node], lambda g, node, x=x: x, benefit=4)
        return self.none(node, "no operand is neutral, or it may widen the other")


def _shows_sign_of_zero(g: Graph, node: ir.Node, x: ir.Value | None) -> bool:
    """Whether a sum is a divisor, or is an output that would need an Identity in its place."""
    if node.op_type not in ("Add", "Sub") or not g.get_type(x).is_floating_point():
        return False
    return is_divisor(g, node.outputs[0]) or (g.is_output(node.outputs[0]) and x in g.inputs)


class Idempotent(PatternOptimization):
    """Relu(Relu(x)) = Relu(x), and so for Abs, Sign and rounding"""

    roots = tuple(_SETTLED_BY)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        x = node.inputs[0]
        inner = g.node_before(x, *_SETTLED_BY[node.op_type])
        if inner is None:
            return self.none(node, "it may change its input")
        if (node.op_type, inner.op_type) == ("Relu", "Abs"):
            require(g.get_type(x).is_floating_point(), "Abs of the lowest integer is negative")
        return MatchResult(self, [node], lambda g, node: x)


@rule(lambda x: op.Neg(op.Neg(x)))
def neg_neg(x: Any) -> Any:
    """-(-x) = x"""
    return x


@rule(lambda x, y: x + op.Neg(y))
def add_neg(x: Any, y: Any) -> Any:
    """x + (-y) = x - y"""
    return x - y


@rule(lambda x, y: x - op.Neg(y))
def sub_neg(x: Any, y: Any) -> Any:
    """x - (-y) = x + y"""
    return x + y


@rule(lambda x, y: x * op.either(op.Reciprocal(y), 1 / y), only_if_smaller=True)
def mul_reciprocal(g: Graph, x: Any, y: Any) -> Any:
    """x * (1 / y) = x / y, where y is never so small that its reciprocal overflows"""
    require(_is_never_tiny(g, y), "the reciprocal may overflow, or be an integer")
    require(g.count_uses(y) <= _MOST_READERS, "the divisor has too many readers to look at")
    inverses = g.next_nodes(y, "Reciprocal", "Div")
    products = (mul for node in inverses for mul in g.next_nodes(node.outputs[0], "Mul"))
    require(not any(is_rounded(g, mul.outputs[0]) for mul in products), "the last bit matters")
    return x / y


def _is_never_tiny(g: Graph, value: Any) -> bool:
    """Whether a float is 0 or far from the least numbers: a root, or a sum with a constant."""
    if g.node_before(value, "Sqrt"):
        return True
    step = read_affine(g, g.node_before(value, "Add", "Sub"))
    if step is None or step.shift is None or g.get_type(value) not in PRECISE:
        return False
    return bool(step.shift.all()) and is_moderate(step.shift)


@rule(lambda x: x**0.5)
def pow_half(g: Graph, x: Any) -> Any:
    """x ** 0.5 = Sqrt(x), where x cannot be minus infinity"""
    require(g.get_type(x).is_floating_point(), "Sqrt takes no integers")
    require(_is_bounded_below(g, x), "at minus infinity Pow gives infinity, and Sqrt NaN")
    return op.Sqrt(x)


def _is_bounded_below(g: Graph, value: Any) -> bool:
    """Whether a value is a square or the like, or a sum or mean of such, plus any constant."""
    for _ in range(4):
        node = g.node_before(value)
        if node is None or node.domain:
            return False
        first, last = node.inputs[0] if node.inputs else None, (None, *node.inputs)[-1]
        if node.op_type == "Add" and g.is_constant_scalar(last):
            if not g.get_constant_scalar(last) >= 0:
                return False
        elif node.op_type not in ("ReduceSum", "ReduceMean"):
            return (
                node.op_type in ("Abs", "Relu", "Exp", "Sigmoid", "ReduceSumSquare")
                or (node.op_type == "Pow" and g.is_constant_scalar(last, 2))
                or (node.op_type == "Mul" and first is last)
            )
        value = first
    return False


PATTERNS: list[PatternOptimization] = [
    NeutralElement(),
    Idempotent(),
    neg_neg,
    add_neg,
    sub_neg,
    mul_reciprocal,
    pow_half,
]
