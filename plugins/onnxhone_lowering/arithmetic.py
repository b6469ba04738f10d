"""Arithmetic, element by element."""

import functools
import math
from typing import Annotated, Any

import onnx_ir as ir

from onnxhone import Graph, analysis, op, require
from onnxhone.captures import Integral, Op, Tensor, one_of
from onnxhone_lowering.elements import Real, cast, is_finite
from onnxhone_lowering.positions import is_natural
from onnxhone_lowering.stage import SECOND_CHOICE, lowering

DOUBLE = ir.DataType.DOUBLE
_QUOTIENT_BITS = 28  # With a divisor's 24 bits, they fit the 53 of a double.


@lowering(lambda x, *more: op.Sum(x, *more))
def lower_sum(x: Tensor, more: Any) -> Any:
    """Sum(a, b, c) = a + b + c"""
    return functools.reduce(op.Add, more, x)


@lowering(lambda x: -x)
def lower_neg(x: Tensor) -> Tensor:
    """-x = x * -1"""
    return x * -1


@lowering(lambda x: abs(x))
def lower_abs(x: Tensor) -> Tensor:
    """|x| = Max(x, -x)"""
    return op.Max(x, -x) if x.dtype.is_signed() else x


@lowering(lambda x: op.Reciprocal(x))
def lower_reciprocal(x: Real) -> Tensor:
    """Reciprocal(x) = 1 / x"""
    return 1 / x


@lowering(lambda x, low=None, high=None: op.Clip(x, low, high))
def lower_clip(g: Graph, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """Clip(x, low, high) = Min(Max(x, low), high)"""
    require(all(b is None or b.rank <= x.rank for b in (low, high)), "a bound raises the rank")
    y, dtype = x, x.dtype
    for bound, last, pick, beyond in (
        (low, dtype.min, op.Max, op.Less),
        (high, dtype.max, op.Min, op.Greater),
    ):
        if bound is not None:  # One that is NaN bounds nothing.
            y = pick(y, bound) if is_finite(g, bound) else op.Where(beyond(y, bound), bound, y)
        elif dtype.is_floating_point():  # An infinity still becomes the last finite number.
            y = pick(y, float(last))
    return y


@lowering(lambda f, x, *more: f(x, *more), min_opset=11)
def lower_extreme(g: Graph, f: Annotated[Op, one_of("Max", "Min")], x: Tensor, more: Any) -> Any:
    """Max(x, y) = Where(y > x or y is NaN, y, x), and likewise Min"""
    for y in more:
        wins = y > x if f.name == "Max" else x > y
        x = op.Where(wins if is_finite(g, y) else op.Or(wins, op.IsNaN(y)), y, x)
    return x


def _remainder(x: Any, y: Any, fmod: Any) -> Tensor:
    return op.Mod(x, y, fmod=fmod)


@lowering(_remainder, min_opset=10)
def lower_mod(g: Graph, x: Integral, y: Integral, fmod: Any) -> Any:
    """x % y = x - x / y * y, where Div drops the fraction; and y more if the signs must agree"""
    # Few opsets and engines divide narrower integers.
    wide = x.dtype if x.dtype.bitwidth >= 32 else ir.DataType.INT32
    a, b = cast(x, x.dtype, wide), cast(y, y.dtype, wide)
    rest = a - a / b * b
    if not fmod and not (is_natural(g, x) and is_natural(g, y)):
        rest = rest + b * op.Cast(_opposed(rest, b, is_natural(g, y)), to=wide)
    return cast(rest, wide, x.dtype)


def _opposed(rest: Tensor, y: Tensor, natural: bool) -> Tensor:
    if natural:
        return rest < 0
    return op.Or(op.And(rest < 0, y > 0), op.And(rest > 0, y < 0))


def _signed(g: Graph, size: Tensor, x: Tensor, y: Tensor, fmod: int) -> Tensor:
    """The remainder of x by y, from that of their magnitudes."""
    rest = op.Where(x < 0, -size, size)
    return rest if fmod else op.Where(_opposed(rest, y, is_natural(g, y)), rest + y, rest)


@lowering(
    _remainder,
    min_opset=10,
    examples="g (float[2] x) => (y) <float c = {4}> { y = Mod<fmod = 1>(x, c) }",
)
def lower_mod_by_power_of_two(g: Graph, x: Real, y: Tensor, fmod: Any) -> Tensor:
    """|x| % y = |x| - Floor(|x| / y) * y, which no step rounds if y is 1, 2, 4 and so on"""
    step = abs(g.get_constant_scalar(y))
    require(step >= 1 and math.frexp(step)[0] == 0.5, "the quotient is rounded", rounding=True)
    require(0 < step < math.inf, "the divisor is not finite, or is 0")
    size, divisor = abs(x), abs(y)
    return _signed(g, size - op.Floor(size / divisor) * divisor, x, y, fmod)


@lowering(_remainder, min_opset=10, benefit=SECOND_CHOICE)
def lower_mod_of_floats(g: Graph, x: Real, y: Real, fmod: Any) -> Tensor:
    """|x| % y by long division in float64, in steps so short that none is rounded"""
    require(x.dtype != DOUBLE, "no type is wider than float64", rounding=True)
    largest = min(analysis.range_of(g, x).absolute().high, float(x.dtype.max))
    least = analysis.range_of(g, y).absolute().low
    least = max(least, float(x.dtype.tiny) * float(x.dtype.eps))
    steps = math.ceil(math.log2(max(largest / least, 2)) / _QUOTIENT_BITS)
    rest, divisor = (op.Cast(abs(value), to=DOUBLE) for value in (x, y))
    for step in reversed(range(steps)):
        part = divisor * 2.0 ** (_QUOTIENT_BITS * step) if step else divisor
        rest = rest - op.Floor(rest / part) * part
    size = op.Cast(rest, to=x.dtype)
    return _signed(
        g, size if is_finite(g, y) else op.Where(abs(x) < abs(y), abs(x), size), x, y, fmod
    )
