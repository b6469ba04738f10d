"""Layers on 8-bit integers."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, analysis, op, prefer, require
from onnxhone.captures import Tensor
from onnxhone_lowering.elements import FLOAT, cast
from onnxhone_lowering.positions import unsqueezed
from onnxhone_lowering.stage import LAST_RESORT, SECOND_CHOICE, lowering

_INT8, _UINT8, _INT32 = ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT32
_EXACT = 2**23  # Up to here, float32 holds each integer and each half.
_PRODUCT = """g (uint8[1,2] a) => (y) <int8[2,2] b = {1, -2, 3, 4}, uint8 p = {3},
    int8[2] q = {1, 0}> { y = MatMulInteger(a, b, p, q) }"""
_CONVOLUTION = """g (uint8[1,1,2] x) => (y) <int8[1,1,2] w = {1, -2}, uint8 p = {3}, int8 q = {1}>
    { y = ConvInteger<pads = [1, 0]>(x, w, p, q) }"""


def _centred(x: Tensor, zero: Tensor | None, dtype: ir.DataType, later: int = 0) -> Tensor:
    """A vector of zero points goes with the axis before the `later` ones."""
    wide = op.Cast(x, to=dtype)
    if zero is None:
        return wide
    shift = op.Cast(zero, to=dtype)
    is_vector = zero.rank == 1 and zero.shape != (1,)
    return wide - (unsqueezed(shift, range(1, later + 1)) if is_vector else shift)


def _sums_are_exact(g: Graph, w: Tensor, zero: Tensor | None, summed: Any, terms: Any) -> bool:
    """Whatever the other factor holds."""
    weights, shift = g.get_computed_constant(w), zero is not None and g.get_computed_constant(zero)
    if weights is None or shift is None:
        return g.at_least(_EXACT // 255**2, terms)
    largest = np.abs(weights.astype("i8")).sum(summed).max(initial=0)
    return bool(255 * (largest + np.abs(np.asarray(shift, "i8")).max(initial=0) * terms) <= _EXACT)


def _product(a: Tensor, b: Tensor, p: Tensor | None, q: Tensor | None, dtype: ir.DataType) -> Any:
    require(min(a.rank, b.rank) >= 2, "a factor is a vector")
    return cast(_centred(a, p, dtype, later=1) @ _centred(b, q, dtype), dtype, _INT32)


def _integer_product(a: Any, b: Any, p: Any = None, q: Any = None) -> Any:
    return op.MatMulInteger(a, b, p, q)


@lowering(_integer_product, min_opset=10, examples=_PRODUCT)
def lower_integer_product(
    g: Graph, a: Tensor, b: Tensor, p: Tensor | None, q: Tensor | None
) -> Any:
    """MatMulInteger(a, b) = (a - its zero point) @ (b - its own), in float32 where that is exact"""
    require(b.rank >= 2, "a factor is a vector")
    require(_sums_are_exact(g, b, q, -2, b.shape[-2]), "its sums may be rounded", rounding=True)
    return _product(a, b, p, q, FLOAT)


@lowering(_integer_product, min_opset=10, benefit=SECOND_CHOICE, examples=_PRODUCT)
def lower_integer_product_in_int32(a: Tensor, b: Tensor, p: Tensor | None, q: Tensor | None) -> Any:
    """The same in int32"""
    return _product(a, b, p, q, _INT32)


@lowering(_integer_product, min_opset=10, benefit=LAST_RESORT, tolerance=1e-5, examples=_PRODUCT)
def lower_long_integer_product(a: Tensor, b: Tensor, p: Tensor | None, q: Tensor | None) -> Any:
    """The same in float32, which rounds sums of many millions"""
    return _product(a, b, p, q, FLOAT)


def _integer_convolution(x: Any, w: Any, p: Any = None, q: Any = None, **window: Any) -> Any:
    return op.ConvInteger(x, w, p, q, **window)


def _convolution(x: Tensor, w: Tensor, p: Any, q: Any, window: dict[str, Any]) -> Tensor:
    sums = op.Conv(_centred(x, p, FLOAT), _centred(w, q, FLOAT, w.rank - 1), **window)
    return op.Cast(op.Floor(sums + 0.5), to=_INT32)  # Winograd's method misses whole numbers.


@lowering(_integer_convolution, min_opset=10, examples=_CONVOLUTION)
def lower_integer_convolution(
    g: Graph, x: Tensor, w: Tensor, p: Tensor | None, q: Tensor | None, window: dict[str, Any]
) -> Tensor:
    """ConvInteger(x, w) = Conv(x - its zero point, w - its own), where float32 is exact"""
    is_exact = _sums_are_exact(g, w, q, tuple(range(1, w.rank)), analysis.count(w.shape[1:]))
    require(is_exact, "its sums may be rounded", rounding=True)
    return _convolution(x, w, p, q, window)


@lowering(
    _integer_convolution, min_opset=10, benefit=LAST_RESORT, tolerance=1e-5, examples=_CONVOLUTION
)
def lower_long_integer_convolution(
    x: Tensor, w: Tensor, p: Tensor | None, q: Tensor | None, window: dict[str, Any]
) -> Tensor:
    """The same, where float32 rounds the sums"""
    return _convolution(x, w, p, q, window)


def _unsigned(x: Tensor, zero: Tensor | None) -> tuple[Any, Any]:
    def raised(signed: Tensor) -> Tensor:
        return op.Cast(op.Cast(signed, to=_INT32) + 128, to=_UINT8)

    if x.dtype != _INT8:
        return x, zero
    return raised(x), np.uint8(128) if zero is None else raised(zero)


@lowering(_integer_convolution, min_opset=10, benefit=2, examples=_CONVOLUTION)
def unsigned_integer_convolution(
    x: Tensor, w: Tensor, p: Tensor | None, q: Tensor | None, window: dict[str, Any]
) -> Tensor:
    """ConvInteger gives the same if an operand and its zero point are both 128 more"""
    prefer(_INT8 in (x.dtype, w.dtype), "both are unsigned")
    (data, shift), (weights, own) = _unsigned(x, p), _unsigned(w, q)
    return op.ConvInteger(data, weights, shift, own, **window)


def _requantized(sums: Any, scale: Any, zero: Tensor) -> Tensor:
    steps = op.Round(op.Cast(sums, to=FLOAT) * scale) + op.Cast(zero, to=FLOAT)
    return op.Cast(op.Clip(steps, float(zero.dtype.min), float(zero.dtype.max)), to=zero.dtype)


def _check_scales(scales: list[Tensor], zero: Tensor) -> None:
    require(all(scale.dtype == FLOAT for scale in scales), "a scale is not in float32")
    require(zero.dtype in (_INT8, _UINT8), "its codes are no integers")


@lowering(
    lambda a, r, p, b, s, q, t, z: op.QLinearMatMul(a, r, p, b, s, q, t, z),
    min_opset=11,
    examples="""g (uint8[1,2] a) => (y) <uint8[2,1] b = {1, 9}, float s = {0.5}, uint8 z = {3}>
    { y = QLinearMatMul(a, s, z, b, s, z, s, z) }""",
)
def lower_quantized_product(
    a: Tensor, r: Tensor, p: Tensor, b: Tensor, s: Tensor, q: Tensor, t: Tensor, z: Tensor
) -> Tensor:
    """QLinearMatMul is MatMulInteger, scaled and rounded"""
    _check_scales([r, s, t], z)
    require(all(x.shape in ((), (1,)) for x in (r, t)), "the rows have scales of their own")
    require(min(a.rank, b.rank) >= 2, "a factor is a vector")
    return _requantized(op.MatMulInteger(a, b, p, q), r * s / t, z)


@lowering(
    lambda x, r, p, w, s, q, t, z, b=None, **window: op.QLinearConv(
        x, r, p, w, s, q, t, z, b, **window
    ),
    min_opset=11,
    examples="""g (uint8[1,1,2] x) => (y) <uint8[1,1,1] w = {9}, float s = {0.5}, uint8 z = {3},
    int32[1] b = {5}> { y = QLinearConv(x, s, z, w, s, z, s, z, b) }""",
)
def lower_quantized_convolution(
    x: Tensor,
    r: Tensor,
    p: Tensor,
    w: Tensor,
    s: Tensor,
    q: Tensor,
    t: Tensor,
    z: Tensor,
    b: Tensor | None,
    window: dict[str, Any],
) -> Tensor:
    """QLinearConv is ConvInteger with the bias, scaled and rounded"""
    _check_scales([r, s, t], z)
    sums, later = op.ConvInteger(x, w, p, q, **window), range(1, w.rank - 1)
    sums = sums if b is None else sums + unsqueezed(b, later)
    return _requantized(sums, r * (unsqueezed(s, later) if s.rank else s) / t, z)
