"""Comparisons, tests for NaN and infinity, and choices."""

import math
from typing import Annotated, Any

from onnxhone import Graph, op, ops, require
from onnxhone.captures import Boolean, Op, Tensor, one_of
from onnxhone_lowering.elements import FLOAT, Real, is_finite
from onnxhone_lowering.stage import SECOND_CHOICE, lowering

Order = Annotated[Op, one_of(ops.MIRRORED)]
WeakOrder = Annotated[Op, one_of("GreaterOrEqual", "LessOrEqual")]


@lowering(lambda x: op.IsNaN(x), min_opset=11)
def lower_is_nan(x: Real) -> Tensor:
    """IsNaN(x) = (x != x)"""
    return x != x


@lowering(lambda x: op.IsNaN(x), benefit=SECOND_CHOICE)
def lower_is_nan_by_order(g: Graph, x: Real) -> Tensor:
    """IsNaN(x) = not (x >= x) = not (|x| > -1)"""
    return op.Not(x >= x if g.main_opset >= 12 else abs(x) > -1)


@lowering(lambda x, low, high: op.IsInf(x, detect_negative=low, detect_positive=high), min_opset=11)
def lower_is_inf(x: Real, low: Any, high: Any) -> Tensor:
    """IsInf(x) = (|x| >= infinity)"""
    if not low and not high:
        return x > x
    return (abs(x) if low and high else -x if low else x) >= math.inf


@lowering(lambda f, x, y: f(x, y), benefit=SECOND_CHOICE)
def lower_order_by_mirror(f: Order, x: Tensor, y: Tensor) -> Any:
    """(x < y) = (y > x), and likewise for the other orders"""
    return getattr(op, ops.MIRRORED[f.name])(y, x)


@lowering(lambda f, x, y: f(x, y), min_opset=11)
def lower_weak_order(g: Graph, f: WeakOrder, x: Tensor, y: Tensor) -> Tensor:
    """(x >= y) = (x > y or x == y); without NaN, not (y > x)"""
    exact = is_finite(g, x) and is_finite(g, y)
    x, y = (x, y) if f.name == "GreaterOrEqual" else (y, x)
    return op.Not(y > x) if exact else op.Or(x > y, x == y)


@lowering(lambda x, y: op.Equal(x, y), min_opset=12)
def lower_equal(x: Tensor, y: Tensor) -> Tensor:
    """(x == y) = (x >= y and y >= x)"""
    require(x.dtype.is_integer() or x.dtype.is_floating_point(), "the type has no order")
    return op.And(x >= y, y >= x)


@lowering(lambda x, y: op.Xor(x, y))
def lower_xor(x: Boolean, y: Boolean) -> Tensor:
    """x ^ y = (x | y) & ~(x & y)"""
    return (x | y) & ~(x & y)


@lowering(lambda c, x, y: op.Where(c, x, y))
def lower_where(g: Graph, c: Boolean, x: Tensor, y: Tensor) -> Tensor:
    """Where(c, x, y) = c * x + (1 - c) * y, for finite x and y"""
    require(is_finite(g, x) and is_finite(g, y), "a choice may be infinite or NaN")
    if x.dtype == c.dtype:
        return (c & x) | (~c & y)
    chosen = op.Cast(c, to=x.dtype)
    return chosen * x + (1 - chosen) * y


@lowering(lambda f, x, y: f(x, y))
def lower_and_or(f: Annotated[Op, one_of("And", "Or")], x: Boolean, y: Boolean) -> Tensor:
    """x & y = (Cast(x) + Cast(y) > 1.5), and x | y likewise with 0.5"""
    return op.Cast(x, to=FLOAT) + op.Cast(y, to=FLOAT) > (1.5 if f.name == "And" else 0.5)


@lowering(lambda x: op.Not(x))
def lower_not(x: Boolean) -> Tensor:
    """~x = (0.5 > Cast(x))"""
    return op.Greater(0.5, op.Cast(x, to=FLOAT))
