"""Comparisons, and what rests on them, by other comparisons."""

import onnx_ir as ir

from onnxhone import Priority, op, require, rule
from onnxhone.captures import Boolean, Floating, Tensor


@rule(
    lambda x, y: op.Equal(x, y),
    priority=Priority.LOWER,
    examples="g (bool[2] a, bool[2] b) => (y) { y = Equal(a, b) }",
)
def equal_as_xor(x: Boolean, y: Boolean) -> Tensor:
    """x == y = Not(Xor(x, y)), for truth values"""
    return op.Not(op.Xor(x, y))


@rule(lambda x, to: op.Cast(x, to=to), priority=Priority.LOWER, min_opset=11)
def cast_as_comparison(x: Tensor, to: int) -> Tensor:
    """Cast(x, bool) = x != 0"""
    require(to == ir.DataType.BOOL, "it casts to another type")
    require(x.dtype.is_integer() or x.dtype.is_floating_point(), "it casts no number")
    return op.Not(op.Equal(x, 0))


@rule(lambda x: op.Round(x), priority=Priority.LOWER, min_opset=12)
def round_by_floor(x: Floating) -> Tensor:
    """Round(x) = Floor(x), and 1 more if what is left is above a half, or a half above an odd"""
    down = op.Floor(x)
    rest, is_odd = x - down, down > op.Floor(down * 0.5) * 2
    return op.Where((rest > 0.5) | ((rest >= 0.5) & is_odd), down + 1, down)
