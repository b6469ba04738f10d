"""Conv, ConvTranspose, Gemm and BatchNormalization, absorbing arithmetic done by channel."""

from typing import Annotated, Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, NoMatch, Priority, analysis, op, ops, prefer, require, rule
from onnxhone.analysis import PRECISE, Affine, is_moderate, is_modest, is_rounded
from onnxhone.captures import Constant, Op, Tensor, Weight, affine, one_of, where
from onnxhone_cleanup.affine import by_constant
from onnxhone_cleanup.examples import examples
from onnxhone_cleanup.weights import Numbers, new_bias, scaled, shifted

# Each has its channels on axis 1, a weight as its second input and a bias as its third.
_Layer: TypeAlias = Annotated[
    Op, one_of(ops.CONVOLUTIONS, "Gemm", "BatchNormalization", "InstanceNormalization")
]
_Norm: TypeAlias = Annotated[Op, one_of("BatchNormalization")]
_Product: TypeAlias = Annotated[Op, one_of("Conv", "Gemm", "MatMul")]
_Conv: TypeAlias = Annotated[Op, one_of("Conv")]
_Precise: TypeAlias = Annotated[
    Weight, where("of 32 bits or more", lambda g, w: g.get_type(w) in PRECISE)
]
_LEAST_EPSILON = 1e-7


@rule(
    lambda layer, x, w, step, b=None: by_constant(op.alone(layer(x, w, b)), step),
    name="LayerAffine",
    assumes="no_overflow",
    priority=Priority.FINISH,
    examples=examples(
        "t = Conv(x, w, b) y = Mul(t, c)",
        "t = ConvTranspose<group=2>(x, h) y = Sub(c, t)",
        "t = Gemm<beta=2.0>(m, a, b) y = Div(t, p)",
        "t = Gemm<transB=1>(m, a) y = Mul(t, p)",
        "t = BatchNormalization(x, b, b, b, p) y = Add(t, c)",
    ),
)
def layer_affine(
    g: Graph, layer: _Layer, x: Tensor, w: Weight, b: Weight | None, step: Affine, out: Tensor
) -> Tensor:
    """Layer(x, w, b) * s + t = Layer(x, w * s, b * s + t)"""
    rank, channels = _output_layout(layer, x, w)
    scale = _along(step.scale, rank, 1, channels)
    bias = None if b is None else _bias(g, layer, b) * scale
    if step.shift is not None:
        bias = shifted(
            np.zeros(()) if bias is None else bias, _along(step.shift, rank, 1, channels)
        )
    require(not is_rounded(g, out), "the last bit of the result matters", rounding=True)
    return _with_weights(layer, x, w, scale, b, bias)


@rule(
    lambda norm, layer, x, w, b=None, *given: norm(op.alone(layer(x, w, b)), *given),
    name="LayerBatchNormalization",
    assumes="no_overflow",
    aliases="LayerAffine",
    priority=Priority.FINISH,
    examples=examples(
        "t = Conv(x, w) y = BatchNormalization(t, b, p, b, p)",
        "t = Conv(x, w) y, u, z = BatchNormalization<training_mode=1>(t, b, p, b, p)",
        "t = Gemm(m, a, b) y = BatchNormalization(t, b, p, b, p)",
    ),
)
def layer_batch_normalization(
    g: Graph, norm: _Norm, layer: _Layer, x: Tensor, w: Weight, b: Weight | None, *given: Constant
) -> Tensor:
    """BatchNormalization(Layer(x, w, b)) = Layer(x, w * s, (b - mean) * s + t), at inference"""
    require(_infers(norm), "it is training")
    by_column = layer.name != "Gemm" or g.main_opset < 29 or x.rank == 2
    require(by_column, "the columns of the Gemm are not the channels")
    s, t, mean, variance = (numbers.astype(np.float64) for numbers in given)
    with np.errstate(all="ignore"):
        scale = s / np.sqrt(variance + norm["epsilon"])
        offset = mean * scale
    is_finite = offset.size and np.isfinite(offset).all()
    require(is_finite, "it divides by zero, or a statistic is not finite")
    require(is_modest(offset), "the mean would cancel most digits of the product", rounding=True)
    bias = t - offset if b is None else _bias(g, layer, b) * scale + (t - offset)
    return _with_weights(layer, x, w, scale, b, bias)


def _with_weights(
    layer: Op, x: Tensor, w: Weight, scale: Numbers, b: Weight | None, bias: Numbers | None
) -> Tensor:
    """The layer with each output channel scaled, and with `bias` in the place of b."""
    require(layer.name != "BatchNormalization" or _infers(layer), "it is training")
    fine = w.dtype == x.dtype and w.dtype in (*PRECISE, ir.DataType.FLOAT16)
    require(fine, "the weight is too coarse", rounding=True)
    require(is_moderate(scale), "a factor is extreme", rounding=True)
    steep = layer.name == "InstanceNormalization" and layer["epsilon"] < _LEAST_EPSILON
    require(not steep, "on a flat channel, a huge mean would swallow the bias", rounding=True)
    if bias is not None and layer.name != "Gemm":
        bias = np.broadcast_to(bias, _output_layout(layer, x, w)[1])
    if scale.size > 1 and layer.name == "ConvTranspose":
        by_group = scale.reshape(layer["group"], -1, *[1] * (w.rank - 2))
        scale = by_group.repeat(w.shape[0] // layer["group"], axis=0)
    elif layer.name != "Gemm" or layer["transB"]:
        scale = scale.reshape(-1, *[1] * (w.rank - 1))
    return layer(x, scaled(w, scale), None if bias is None else new_bias(b, w, bias), beta=None)


@rule(
    lambda layer, x, step, w: layer(op.alone(by_constant(x, step)), w),
    name="FactorLayer",
    assumes="no_overflow",
    priority=Priority.FINISH,
    examples=examples(
        "t = Div(x, c) y = Conv<pads=[1,1]>(t, w, b)",
        "t = Mul(m, p) y = MatMul(t, a)",
        "t = Mul(m, p) y = MatMul(t, b)",
        "t = Mul(m, p) y = Gemm<transB=1>(t, a, b)",
    ),
)
def factor_layer(g: Graph, layer: _Product, x: Tensor, step: Affine, w: _Precise) -> Tensor:
    """Layer(x * s, w) = Layer(x, w * s), with a factor for each channel of x"""
    require(step.shift is None, "it adds a term")
    prefer(step.scale.size > 1, "the input is not scaled by channel")
    prefer(not _is_normalized(g, x), "a normalization is fused only with its scale")
    require(not layer["transA"], "the channels are the rows of x")
    require(w.rank >= 2 and x.rank >= 1, "an operand lacks an axis")
    in_x = 1 if layer.name == "Conv" else x.rank - 1
    in_w = 1 if layer.name == "Conv" or layer["transB"] else w.rank - 2
    require(x.shape[in_x] == w.shape[in_w], "the channels are grouped, or the factor may widen x")
    factors = _along(step.scale, x.rank, in_x, w.shape[in_w])
    require(is_moderate(factors), "a factor is extreme", rounding=True)
    require(not is_rounded(g, layer.output), "the last bit of the result matters", rounding=True)
    return layer(x, scaled(w, factors.reshape(-1, *[1] * (w.rank - in_w - 1))))


@rule(
    lambda conv, x, step, w, b=None: conv(op.alone(by_constant(x, step)), w, b),
    name="ShiftConv",
    assumes="no_overflow",
    priority=Priority.FINISH,
    examples=examples("t = Add(x, s) y = Conv(t, w, b)", "t = Sub(x, c) y = Conv<group=2>(t, h)"),
)
def shift_conv(
    g: Graph, conv: _Conv, x: Tensor, step: Affine, w: _Precise, b: Weight | None
) -> Tensor | None:
    """Conv(x + t, w, b) = Conv(x, w, b + the sum of w * t), without padding"""
    if step.shift is None or step.scales or not w.size:
        return None
    pads = conv["auto_pad"] not in ("NOTSET", "VALID") or any(conv["pads"] or ())
    require(not pads, "the term is not added to the padding")
    groups, depth = conv["group"], w.shape[1]
    require(x.rank == w.rank and x.shape[1] == groups * depth, "the term may widen x")
    term = np.broadcast_to(_along(step.shift, w.rank, 1, groups * depth), groups * depth)
    require(not is_rounded(g, conv.output), "the last bit of the result matters", rounding=True)
    kernels = w.numpy().reshape(groups, w.shape[0] // groups, depth, -1)
    parts = kernels.sum(-1, np.float64) * term.reshape(groups, 1, depth)
    require(is_modest(parts), "the term would cancel most digits of the product", rounding=True)
    bias = parts.sum(-1).reshape(-1) + (0 if b is None else _bias(g, conv, b))
    return conv(x, w, new_bias(b, w, bias))


@rule(
    lambda conv, x, s, t, w: conv(op.alone(by_constant(op.alone(by_constant(x, s)), t)), w),
    name="FactorPastShift",
    assumes="no_overflow",
    priority=Priority.FINISH,
    examples=examples("t = Mul(x, s) u = Add(t, c) y = Conv<group=2, pads=[1,1]>(u, h)"),
)
def factor_past_shift(
    g: Graph, conv: _Conv, x: Tensor, s: Affine, t: Affine, w: _Precise
) -> Tensor | None:
    """Conv(x * s + t, w) = Conv(x + t / s, w * s), for a number s"""
    if s.shift is not None or s.scale.size > 1 or t.shift is None or t.scales:
        return None
    factor = s.scale.item()
    fits = factor and is_moderate(factor) and is_modest(t.shift) and is_modest(t.shift / factor)
    require(fits, "the factor or the term is extreme", rounding=True)
    require(not is_rounded(g, conv.output), "the last bit of the result matters", rounding=True)
    return conv(affine(x, 1, t.shift / s.scale), scaled(w, factor))


@analysis.query
def _is_normalized(g: Graph, x: ir.Value) -> bool:
    cast = g.node_before(x, "Cast")
    quotient = g.node_before(cast.inputs[0] if cast else x, "Div")
    return quotient is not None and g.node_before(quotient.inputs[1], "Sqrt") is not None


def _infers(norm: Op) -> bool:
    """Whether a BatchNormalization uses its stored statistics, one of each for a channel."""
    return len(norm.node.outputs) == 1 and not norm["training_mode"] and norm["spatial"] != 0


def _bias(g: Graph, layer: Op, b: Any) -> Numbers:
    """What a layer adds."""
    numbers = analysis.read_numbers(g, b)
    if numbers is None:
        raise NoMatch("the bias is large, or not finite")
    return numbers * g.get_attribute(layer.node, "beta", 1)  # type: ignore[no-any-return]


def _output_layout(layer: Op, x: Tensor, w: Weight) -> tuple[int, int]:
    """The rank of a layer's output, and how many channels it has."""
    if layer.name == "Gemm":
        require(layer.output.rank == 2, "it is not of matrices")
        return 2, w.shape[0 if layer["transB"] else 1]
    if layer.name == "ConvTranspose":
        return w.rank, w.shape[1] * layer["group"]
    return w.rank if layer.name == "Conv" else x.rank, w.shape[0]


def _along(numbers: Numbers, rank: int, axis: int, size: int) -> Numbers:
    """A constant as a scalar or a vector, if it varies along that axis alone."""
    require(numbers.ndim <= rank > axis, "the constant raises the rank, or there are no channels")
    if numbers.size == 1:
        return numbers.reshape(())
    along = analysis.in_rank(numbers.shape, rank)[axis]
    require(along == numbers.size == size, "the constant does not go by channel")
    return numbers.reshape(-1)
