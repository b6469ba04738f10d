"""Identities of Not, And, Or, Xor, comparisons and Where."""

from typing import Any

import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, op, require, rule
from onnxhone_cleanup.arithmetic import keeps_shape

_OPPOSITE = {
    "Less": "GreaterOrEqual",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
    "GreaterOrEqual": "Less",
}


@rule(lambda x: op.Not(op.Not(x)))
def not_not(x: Any) -> Any:
    """Not(Not(x)) = x"""
    return x


class NotComparison(PatternOptimization):
    """Not(x < y) = x >= y and the like, for integers, which are never NaN"""

    roots = ("Not",)
    min_opset = 12

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inner = g.node_before(node.inputs[0], *_OPPOSITE)
        if inner is None:
            return self.none(node, "the input is not a comparison of order")
        require(g.get_type(inner.inputs[0]).is_integer(), "an operand may be NaN")
        opposite = _OPPOSITE[inner.op_type]
        return MatchResult(self, [node, inner], lambda g, *_: g.make_node(opposite, inner.inputs))


@rule(lambda x, y: op.And(op.Not(x), op.Not(y)), only_if_smaller=True)
def and_of_nots(x: Any, y: Any) -> Any:
    """And(Not(x), Not(y)) = Not(Or(x, y))"""
    return op.Not(op.Or(x, y))


@rule(lambda x, y: op.Or(op.Not(x), op.Not(y)), only_if_smaller=True)
def or_of_nots(x: Any, y: Any) -> Any:
    """Or(Not(x), Not(y)) = Not(And(x, y))"""
    return op.Not(op.And(x, y))


@rule(lambda x: op.either(op.And(x, x), op.Or(x, x), op.Min(x, x), op.Max(x, x)))
def same_operands(x: Any) -> Any:
    """And, Or, Min or Max of x and x = x"""
    return x


@rule(lambda x, no, yes: op.either(op.And(x, no), op.Or(x, yes)))
def decided_logic(g: Graph, x: Any, no: Any, yes: Any) -> Any:
    """And(x, false) = false and Or(x, true) = true, when the constant has the result's shape"""
    decisive = yes if no is None else no
    require(g.get_uniform(decisive) == (no is None), "no operand decides")
    require(keeps_shape(g, decisive, x), "the other operand may widen the result")
    return decisive


@rule(lambda x, same, other: op.either(op.Equal(x, same), op.Xor(x, other)))
def compare_with_truth(g: Graph, x: Any, same: Any, other: Any) -> Any:
    """Equal(x, true) = x, and Equal(x, false) = Xor(x, true) = Not(x)"""
    require(g.get_type(x) == ir.DataType.BOOL, "they are not truth values")
    constant = other if same is None else same
    truth = g.get_uniform(constant)
    require(truth is not None and keeps_shape(g, x, constant), "no operand is one truth value")
    return x if truth == (other is None) else op.Not(x)


@rule(lambda c, x, y: op.Where(op.Not(c), x, y))
def where_not(c: Any, x: Any, y: Any) -> Any:
    """Where(Not(c), x, y) = Where(c, y, x)"""
    return op.Where(c, y, x)


@rule(lambda c, x, y: op.Where(c, x, y))
def decided_where(g: Graph, c: Any, x: Any, y: Any) -> Any:
    """Where(true, x, y) = Where(false, y, x) = Where(c, x, x) = x, unless the others widen x"""
    truth = True if x.value is y.value else g.get_uniform(c)
    require(truth is not None, "the condition matters")
    chosen = x if truth else y
    require(keeps_shape(g, chosen, c, x, y), "the other operands may widen the result")
    return chosen


@rule(lambda c, x, y: op.Where(c, x, y))
def where_as_cast(g: Graph, c: Any, x: Any, y: Any) -> Any:
    """Where(c, 1, 0) = Cast(c), and Where(c, false, true) = Not(c)"""
    branches, dtype = (g.get_uniform(x), g.get_uniform(y)), g.get_type(x)
    negates = dtype == ir.DataType.BOOL and branches == (False, True)
    require(negates or branches == (1, 0), "the branches are not 1 and 0")
    require(not isinstance(branches[0], complex), "Cast makes no complex numbers")
    require(keeps_shape(g, c, x, y), "the branches may widen the result")
    return op.Not(c) if negates else op.Cast(c, to=int(dtype))


PATTERNS: list[PatternOptimization] = [
    not_not,
    NotComparison(),
    and_of_nots,
    or_of_nots,
    same_operands,
    decided_logic,
    compare_with_truth,
    where_not,
    decided_where,
    where_as_cast,
]
