"""Activations, products and norms."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, op, require
from onnxhone_lowering.contrib.stage import filled, lowering
from onnxhone_ort import bodies

_FLOAT = ir.DataType.FLOAT
_EPSILON = 1e-12  # The default of the norms that hold a sum.


@lowering(
    "Gelu BiasGelu FastGelu QuickGelu",
    "g (float[2] x) => (y) { y = com.microsoft.BiasGelu(x, x) }",
    "g (float[2] x) => (y) { y = com.microsoft.FastGelu(x) }",
    "g (float[2] x) => (y) { y = com.microsoft.QuickGelu<alpha = 1.5>(x) }",
    assumes=["finite"],
)
def lower_contrib_gelu(g: Builder, node: ir.Node, x: Any, bias: Any = None) -> Any:
    """Gelu, BiasGelu, FastGelu and QuickGelu are their formulas"""
    x = op.Identity(x)
    if node.op_type == "QuickGelu":
        return bodies.quick_gelu(x, **g.get_attributes(node))
    return (bodies.fast_gelu if node.op_type == "FastGelu" else bodies.gelu)(x, bias)


@lowering(
    "FusedConv",
    """g (float[1,1,2] x, float[1,1,1] w) => (y)
    { y = com.microsoft.FusedConv<activation = "Relu">(x, w, "", x) }""",
    assumes=["finite", "non_empty"],
)
def lower_fused_conv(g: Builder, node: ir.Node, *inputs: Any) -> Any:
    """FusedConv(x, w, b, z) = f(Conv(x, w, b) + z)"""
    activation = g.get_attribute(node, "activation")
    require(not activation or activation in bodies.ACTIVATIONS, "its activation is unknown")
    return bodies.fused_conv(*inputs, **g.get_attributes(node))


@lowering(
    "FusedMatMul TransposeMatMul",
    """g (float[2,1] a, float[2,2] b) => (y)
    { y = com.microsoft.FusedMatMul<transA = 1, alpha = 0.5>(a, b) }""",
    assumes=["no_overflow"],
)
def lower_fused_matmul(g: Builder, node: ir.Node, *factors: Any) -> Any:
    """FusedMatMul(a, b) = alpha * MatMul(Transpose(a), Transpose(b)), with any of the three"""

    def operand(x: ir.Value, side: str) -> Any:
        order = list(range(g.get_rank(x)))
        require(len(order) >= 2, "a factor is a vector")
        if g.get_attribute(node, f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        if g.get_attribute(node, f"trans{side}"):
            order[-2:] = order[-1], order[-2]
        return x if order == sorted(order) else op.Transpose(x, perm=order)

    product, alpha = op.MatMul(*map(operand, factors, "AB")), g.get_attribute(node, "alpha", 1)
    return product if alpha == 1 else product * alpha


def _normalized(x: Any, dtype: ir.DataType, axes: list[int], epsilon: float, centred: bool) -> Any:
    """Kernels take the statistics in float32 at least."""
    wide = x if dtype.bitwidth >= 32 else op.Cast(x, to=_FLOAT)
    rest = op.Sub(wide, op.ReduceMean(wide, axes=axes)) if centred else wide
    y = op.Div(rest, op.Sqrt(op.ReduceMean(op.Mul(rest, rest), axes=axes) + epsilon))
    return y if dtype.bitwidth >= 32 else op.Cast(y, to=dtype)


@lowering(
    "::SimplifiedLayerNormalization",
    "g (float[1,2] x, float[2] s) => (y) { y = SimplifiedLayerNormalization<axis = -1>(x, s) }",
    assumes=["finite"],
)
def lower_simplified_norm(g: Builder, node: ir.Node, x: Any, scale: Any) -> Any:
    """SimplifiedLayerNormalization(x, scale) = x / Sqrt(Mean(x * x) + epsilon) * scale"""
    rank, dtype = g.get_rank(x), g.get_type(x)
    require(dtype == g.get_type(scale), "the scale has another type")
    axes = list(range(g.get_attribute(node, "axis", -1) % rank, rank))
    return _normalized(x, dtype, axes, g.get_attribute(node, "epsilon", 1e-5), False) * scale


_SKIP = """g (float[1,1,2] x, float[1,1,2] r, float[2] s, float[2] b) => (y, float[1,1,2] t)
    {{ y, "", "", t = com.microsoft.Skip{}LayerNormalization<epsilon = 0.5>(x, r, s, b) }}"""


@lowering(
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    _SKIP.format(""),
    _SKIP.format("Simplified"),
    assumes=["finite", "non_empty"],
)
def lower_skip_norm(g: Builder, node: ir.Node, x: Any, skip: Any, scale: Any, *rest: Any) -> Any:
    """A SkipLayerNormalization, simplified or not, is a norm of x + skip + bias"""
    centred = node.op_type == "SkipLayerNormalization"
    shift, bias = filled(rest if centred else [None, *rest], 2)
    require(g.get_type(x) == g.get_type(scale), "the scale has another type")
    if g.get_rank(skip) == 3 and g.get_shape(skip)[0] not in (1, batch := g.get_shape(x)[0]):
        skip = op.Slice(skip, [0], [batch], [0])  # The kernel reads no further.
    total = op.Add(x, skip) if bias is None else op.Add(x, skip) + bias
    epsilon = g.get_attribute(node, "epsilon", _EPSILON)
    y = _normalized(total, g.get_type(x), [-1], epsilon, centred) * scale
    return y if shift is None else y + shift, None, None, total


@lowering(
    "EmbedLayerNormalization",
    """g (float[2,2] words, float[3,2] places, float[2] s) => (y, int32[1] n)
    <int32[1,2] ids = {1, 0}, int32[1,2] m = {1, 0}> { y, n = com.microsoft.EmbedLayerNormalization
    <epsilon = 0.5>(ids, ids, words, places, words, s, s, m) }""",
    assumes=["finite"],
)
def lower_embed_norm(g: Builder, node: ir.Node, *inputs: Any) -> Any:
    """EmbedLayerNormalization is a norm of the embeddings of word, position and segment"""
    ids, segments, words, places, kinds, scale, shift, mask, positions = filled(inputs, 9)
    if positions is None:
        positions = op.Range(np.int64(0), g.make_shape(g.get_shape(ids)[1]), np.int64(1))
    total = op.Gather(words, ids) + op.Gather(places, positions)
    total = total if segments is None else total + op.Gather(kinds, segments)
    epsilon = g.get_attribute(node, "epsilon", _EPSILON)
    y = _normalized(total, g.get_type(words), [-1], epsilon, True) * scale + shift
    is_set = op.Mul(ids, 0) if mask is None else op.Cast(op.Equal(mask, 1), to=ir.DataType.INT32)
    return y, op.ReduceSum(is_set, axes=[1], keepdims=0), total
