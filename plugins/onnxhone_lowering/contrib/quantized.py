"""The layers that the runtime's quantizers write."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, analysis, op, require
from onnxhone_lowering.contrib.stage import filled, lowering

_FLOAT = ir.DataType.FLOAT
_STEP = 1e-2  # One step of 8 bits, and a little.
_CODES = "<float s = {0.5}, uint8 z = {3}>"


def _real(x: Any, scale: Any, zero: Any) -> Any:
    wide = op.Cast(x, to=_FLOAT)
    return (wide if zero is None else wide - op.Cast(zero, to=_FLOAT)) * scale


def _check_factors(g: Builder, a: Any, b: Any, *by_column: Any) -> None:
    require(g.get_rank(a) >= 2 and g.get_rank(b) == 2, "a factor is no matrix")
    shapes = (), (1,), g.get_shape(b)[1:]
    require(all(x is None or g.get_shape(x) in shapes for x in by_column), "it is in blocks")


def _check_scales(g: Builder, node: ir.Node) -> None:
    """Kernels divide one by another beforehand."""
    ranges = (analysis.range_of(g, x) for x in node.inputs if x and g.get_type(x) == _FLOAT)
    require(all(one.low > 1e-12 and one.high < 1e3 for one in ranges), "a scale may be extreme")


def _product(a: Any, b: Any, p: Any, q: Any, scale: Any, bias: Any) -> Any:
    y = op.Cast(op.MatMulInteger(a, b, p, q), to=_FLOAT) * scale
    return y if bias is None else y + bias


@lowering(
    "DynamicQuantizeMatMul",
    """g (float[1,2] x) => (y) <uint8[2,1] w = {1, 9}, float s = {0.5}, uint8 z = {3}>
    { y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z) }""",
    assumes=["finite", "non_empty"],
)
def lower_dynamic_product(
    g: Builder, node: ir.Node, x: Any, w: Any, scale: Any, zero: Any = None, bias: Any = None
) -> Any:
    """DynamicQuantizeMatMul(x, w) = MatMulInteger(DynamicQuantizeLinear(x), w), scaled"""
    _check_factors(g, x, w, scale, zero, bias)
    codes, step, shift = op.DynamicQuantizeLinear(x, outputs=3)
    return _product(codes, w, shift, zero, step * scale, bias)


@lowering(
    "MatMulIntegerToFloat",
    """g (uint8[1,2] x) => (y) <uint8[2,1] w = {1, 9}, float s = {0.5}, uint8 z = {3}>
    { y = com.microsoft.MatMulIntegerToFloat(x, w, s, s, z, z) }""",
    assumes=["finite", "non_empty"],
)
def lower_scaled_product(
    g: Builder, node: ir.Node, a: Any, b: Any, r: Any, s: Any, *rest: Any
) -> Any:
    """MatMulIntegerToFloat(a, b) = MatMulInteger(a, b), scaled"""
    p, q, bias = filled(rest, 3)
    require(g.get_type(r) == _FLOAT, "it does not compute in float32")
    _check_factors(g, a, b, s, q, bias)
    require(all(x is None or g.get_shape(x) in ((), (1,)) for x in (r, p)), "it is by rows")
    return _product(a, b, p, q, op.Mul(r, s), bias)


@lowering(
    "DynamicQuantizeLSTM",
    """g (float[2,1,1] x) => (y) <int8[1,1,4] w = {50, -90, 20, 70}, float[1] s = {0.01},
    int8[1] z = {0}> { y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 1>
    (x, w, w, "", "", "", "", "", s, z, s, z) }""",
    assumes=["finite"],
    tolerance=3 * _STEP,
)
def lower_quantized_lstm(g: Builder, node: ir.Node, x: Any, w: Any, r: Any, *rest: Any) -> Any:
    """DynamicQuantizeLSTM = LSTM on the dequantized weights, but for the rounding of its state"""

    def weights(codes: Any, *parameters: Any) -> Any:
        axes = [1, 2][: 3 - g.get_rank(parameters[0])]
        scale, zero = (op.Unsqueeze(one, axes=axes) for one in parameters)
        return op.Transpose(_real(codes, scale, zero), perm=[0, 2, 1])

    rounded = _real(*op.DynamicQuantizeLinear(x, outputs=3))
    given = rounded, weights(w, *rest[5:7]), weights(r, *rest[7:9]), *rest[:5]
    return tuple(op.LSTM(*given, outputs=3, **g.get_attributes(node)))


def _quantized(g: Builder, y: Any, like: Any, scale: Any, zero: Any = None) -> Any:
    return op.QuantizeLinear(
        y, scale, np.zeros((), g.get_type(like).numpy()) if zero is None else zero
    )


@lowering(
    "QLinearAdd QLinearMul",
    f"g (uint8[2] x) => (y) {_CODES} {{ y = com.microsoft.QLinearAdd(x, s, z, x, s, z, s, z) }}",
    tolerance=_STEP,
)
def lower_quantized_pair(g: Builder, node: ir.Node, *inputs: Any) -> Any:
    """QLinearAdd and QLinearMul are Add and Mul between quantizers"""
    _check_scales(g, node)
    a, b = op.DequantizeLinear(*inputs[:3]), op.DequantizeLinear(*inputs[3:6])
    y = a + b if node.op_type == "QLinearAdd" else a * b
    return _quantized(g, y, inputs[0], *inputs[6:])


@lowering(
    "QLinearSigmoid QLinearLeakyRelu QLinearGlobalAveragePool QLinearAveragePool",
    f"g (uint8[2] x) => (y) {_CODES} {{ y = com.microsoft.QLinearSigmoid(x, s, z, s, z) }}",
    tolerance=_STEP,
)
def lower_quantized_unary(g: Builder, node: ir.Node, *inputs: Any) -> Any:
    """QLinearSigmoid and its kin are the standard operators between quantizers"""
    _check_scales(g, node)
    stated = g.get_attributes(node)
    require(not stated.pop("channels_last", 0), "its channels come last")
    y = getattr(op, node.op_type.removeprefix("QLinear"))(
        op.DequantizeLinear(*inputs[:3]), **stated
    )
    return _quantized(g, y, inputs[0], *inputs[3:])


@lowering(
    "QLinearConcat",
    f"""g (uint8[2] x) => (y) {_CODES}
    {{ y = com.microsoft.QLinearConcat<axis = 0>(s, z, x, s, z, x, s, z) }}""",
    tolerance=_STEP,
)
def lower_quantized_concat(g: Builder, node: ir.Node, scale: Any, zero: Any, *rest: Any) -> Any:
    """QLinearConcat is Concat between quantizers"""
    _check_scales(g, node)
    numbers = [scale, zero, *rest[1::3], *rest[2::3]]
    require(all(g.get_shape(one) in ((), (1,)) for one in numbers), "it is not by tensor")
    parts = (op.DequantizeLinear(*rest[start : start + 3]) for start in range(0, len(rest), 3))
    return op.QuantizeLinear(op.Concat(*parts, axis=g.get_attribute(node, "axis")), scale, zero)


@lowering(
    "QGemm",
    """g (uint8[1,2] x) => (y) <uint8[1,2] w = {1, 9}, float s = {0.5}, uint8 z = {3},
    int32[1] b = {4}> { y = com.microsoft.QGemm<transB = 1>(x, s, z, w, s, z, b, s, z) }""",
    tolerance=_STEP,
)
def lower_quantized_gemm(g: Builder, node: ir.Node, *inputs: Any) -> Any:
    """QGemm is MatMulInteger with the bias, scaled, and quantized if it is given a scale"""
    _check_scales(g, node)
    a, r, p, b, s, q, bias, scale, zero = filled(inputs, 9)
    a, b = (
        op.Transpose(x) if g.get_attribute(node, f"trans{n}") else x for x, n in zip((a, b), "AB")
    )
    sums = op.MatMulInteger(a, b, p, q)
    factor = op.Mul(r, s) * g.get_attribute(node, "alpha", 1.0)
    y = op.Cast(sums if bias is None else sums + bias, to=_FLOAT) * factor
    return y if scale is None else op.QuantizeLinear(y, scale, zero)
