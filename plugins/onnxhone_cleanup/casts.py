"""Casts that can be spelt out, merged or done beforehand."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, op, require, rule
from onnxhone.captures import Constant, Tensor
from onnxhone_cleanup.examples import examples

_T = ir.DataType
# Bits of the significand and of the exponent.
_FLOATS = {_T.FLOAT16: (11, 5), _T.BFLOAT16: (8, 8), _T.FLOAT: (24, 8), _T.DOUBLE: (53, 11)}
_RANGES = {_T.BOOL: (0, 1)} | {
    dtype: (int(dtype.min), int(dtype.max))
    for dtype in (_T.INT8, _T.INT16, _T.INT32, _T.INT64, _T.UINT8, _T.UINT16, _T.UINT32, _T.UINT64)
}
_PLAIN = {*_FLOATS, *_RANGES}


def is_lossless(source: ir.DataType, target: ir.DataType) -> bool:
    """Whether `target` holds every value of `source`."""
    if source in _FLOATS and target in _FLOATS:
        return all(have <= room for have, room in zip(_FLOATS[source], _FLOATS[target]))
    if source not in _RANGES or target not in _PLAIN:
        return False
    low, high = _RANGES[source]
    if target in _FLOATS:
        return max(-low, high) <= 1 << _FLOATS[target][0]
    return _RANGES[target][0] <= low and high <= _RANGES[target][1]


@rule(lambda x, like, **rest: op.CastLike(x, like, **rest), min_opset=15)
def cast_like(g: Graph, x: Tensor, like: Tensor, **rest: Any) -> Tensor:
    """CastLike(x, y) = Cast(x), when the type of y is known"""
    to = like.dtype
    idle = g.has_type(x) and x.dtype == to != _T.FLOAT8E5M2  # Its infinities may saturate.
    kept = {key: held for key, held in rest.items() if key != "round_mode" or "E8M0" in to.name}
    return x if idle else op.Cast(x, to=int(to), **kept)


@rule(lambda x, via, to: op.Cast(op.Cast(x, to=via), to=to))
def cast_cast(x: Tensor, via: int, to: int) -> Tensor:
    """Cast(Cast(x)) = Cast(x), or x, when the first loses nothing"""
    source, middle, target = x.dtype, _T(via), _T(to)
    require(is_lossless(source, middle), "the first Cast may change a value")
    require(target in _PLAIN, "the result is text or a quantized type")
    if source in _RANGES and middle in _FLOATS and target not in (*_FLOATS, _T.BOOL):
        fits = is_lossless(source, target)
        require(fits, "out of range, integers wrap and floats do not", rounding=True)
    return x if source == target else op.Cast(x, to=to)


@rule(
    lambda shape, value, to: op.Cast(op.ConstantOfShape(shape, value=value), to=to),
    min_opset=9,
    examples=examples("z = Shape(m) t = ConstantOfShape(z) y = Cast<to=8>(t)"),
)
def cast_constant_of_shape(shape: Tensor, value: Constant, to: int) -> Tensor:
    """Cast(ConstantOfShape(shape, c)) = ConstantOfShape(shape, Cast(c))"""
    require(to in _PLAIN - {_T.BFLOAT16}, "not every opset can fill a tensor of this type")
    with np.errstate(all="ignore"):
        cast = value.astype(_T(to).numpy())
    require(
        to == _T.BOOL or cast.item() == value.item(), "the Cast changes the number", rounding=True
    )
    return op.ConstantOfShape(shape, value=cast)
