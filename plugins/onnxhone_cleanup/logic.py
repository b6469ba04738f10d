"""Identities of Not, And, Or, Xor, comparisons and Where."""

from typing import Annotated

import onnx_ir as ir

from onnxhone import Graph, op, require, rule
from onnxhone.analysis import keeps_shape
from onnxhone.captures import Boolean, Integral, Op, Tensor, one_of
from onnxhone_cleanup.arithmetic import Uniform

_OPPOSITE = {
    "Less": op.GreaterOrEqual,
    "Greater": op.LessOrEqual,
    "LessOrEqual": op.Greater,
    "GreaterOrEqual": op.Less,
}


@rule(lambda x: op.Not(op.Not(x)))
def not_not(x: Tensor) -> Tensor:
    """Not(Not(x)) = x"""
    return x


@rule(lambda f, x, y: op.Not(f(x, y)), name="NotComparison", min_opset=12)
def not_comparison(f: Annotated[Op, one_of(_OPPOSITE)], x: Integral, y: Tensor) -> Tensor:
    """Not(x < y) = x >= y and the like, for integers, which are never NaN"""
    return _OPPOSITE[f.name](x, y)


@rule(lambda x, y: op.And(op.Not(x), op.Not(y)), only_if_smaller=True)
def and_of_nots(x: Tensor, y: Tensor) -> Tensor:
    """And(Not(x), Not(y)) = Not(Or(x, y))"""
    return op.Not(op.Or(x, y))


@rule(lambda x, y: op.Or(op.Not(x), op.Not(y)), only_if_smaller=True)
def or_of_nots(x: Tensor, y: Tensor) -> Tensor:
    """Or(Not(x), Not(y)) = Not(And(x, y))"""
    return op.Not(op.And(x, y))


@rule(lambda x: op.either(op.And(x, x), op.Or(x, x), op.Min(x, x), op.Max(x, x)))
def same_operands(x: Tensor) -> Tensor:
    """And, Or, Min or Max of x and x = x"""
    return x


@rule(lambda f, x, c: f(x, c))
def decided_logic(g: Graph, f: Annotated[Op, one_of("And", "Or")], x: Tensor, c: Uniform) -> Tensor:
    """And(x, false) = false and Or(x, true) = true, when the constant has the result's shape"""
    require(g.get_uniform(c) == (f.name == "Or"), "no operand decides")
    require(keeps_shape(g, c, x), "the other operand may widen the result")
    return c


@rule(lambda f, x, c: f(x, c))
def compare_with_truth(
    g: Graph, f: Annotated[Op, one_of("Equal", "Xor")], x: Boolean, c: Uniform
) -> Tensor:
    """Equal(x, true) = x, and Equal(x, false) = Xor(x, true) = Not(x)"""
    require(keeps_shape(g, x, c), "the constant may widen the result")
    return x if g.get_uniform(c) == (f.name == "Equal") else op.Not(x)


@rule(lambda c, x, y: op.Where(op.Not(c), x, y))
def where_not(c: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Where(Not(c), x, y) = Where(c, y, x)"""
    return op.Where(c, y, x)


@rule(lambda c, x, y: op.Where(c, x, y))
def decided_where(g: Graph, c: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Where(true, x, y) = Where(false, y, x) = Where(c, x, x) = x, unless the others widen x"""
    truth = True if x is y else g.get_uniform(c)
    require(truth is not None, "the condition matters")
    chosen = x if truth else y
    require(keeps_shape(g, chosen, c, x, y), "the other operands may widen the result")
    return chosen


@rule(
    lambda c, x, y: op.Where(c, x, y),
    examples=(
        "g (bool[2] c) => (y) <bool no = {0}, bool yes = {1}> { y = Where(c, no, yes) }",
        "g (bool[2] c) => (y) <float one = {1}, float zero = {0}> { y = Where(c, one, zero) }",
    ),
)
def where_as_cast(g: Graph, c: Tensor, x: Uniform, y: Uniform) -> Tensor:
    """Where(c, 1, 0) = Cast(c), and Where(c, false, true) = Not(c)"""
    branches = g.get_uniform(x), g.get_uniform(y)
    negates = x.dtype == ir.DataType.BOOL and branches == (False, True)
    casts = branches == (1, 0) and not isinstance(branches[0], complex)
    require(negates or casts, "the branches are not the real numbers 1 and 0")
    require(keeps_shape(g, c, x, y), "the branches may widen the result")
    return op.Not(c) if negates else op.Cast(c, to=int(x.dtype))
