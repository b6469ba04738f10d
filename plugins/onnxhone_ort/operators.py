"""ONNX Runtime's own operators: those that this pack forms, and those in published models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from onnxhone import Graph, Operator, TensorInfo, op
from onnxhone.analysis import Flow
from onnxhone_ort import bodies, shapes
from onnxhone_ort.flows import FLOWS
from onnxhone_ort.shapes import Attributes, Inputs, ShapeRule, given
from onnxhone_ort.signatures import is_understood

DOMAIN = "com.microsoft"
ms = op.domain(DOMAIN)

# An output's element type: a fixed one, that of the input at a position, or that of an input if it
# is given and else a fixed one.
Type = ir.DataType | int | tuple[int, ir.DataType]
_FLOAT, _INT32, _UINT8 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.UINT8


def _element_type(inputs: Inputs, source: Type) -> ir.DataType | None:
    if isinstance(source, ir.DataType):
        return source
    position, default = source if isinstance(source, tuple) else (source, None)
    found = given(inputs, position)
    return default if found is None else found.dtype


def _operator(
    name: str,
    rule: ShapeRule,
    types: Sequence[Type] = (0, 0, 0),
    domain: str = DOMAIN,
    body: Callable[..., Any] | None = None,
) -> Operator:
    def infer(inputs: Inputs, attributes: Attributes) -> list[TensorInfo]:
        if not is_understood(name, inputs, attributes):
            return []
        pairs = zip(types, rule(inputs, attributes))
        return [TensorInfo(_element_type(inputs, source), shape) for source, shape in pairs]

    def flow(g: Graph, node: ir.Node, axis: int) -> Flow | None:
        understood = is_understood(name, node.inputs, node.attributes)
        return FLOWS[name](g, node, axis) if understood else None

    full_name = f"{domain}::{name}" if domain else name
    return Operator(full_name, infer, body=body, flow=flow if name in FLOWS else None)


# These run in float16 too.
_FLOATING = [
    _operator("Gelu", shapes.same, body=bodies.gelu),
    _operator("FastGelu", shapes.same, body=bodies.fast_gelu),
    _operator("BiasGelu", shapes.same, body=bodies.gelu),
    _operator("QuickGelu", shapes.same, body=bodies.quick_gelu),
    _operator("FusedMatMul", shapes.matmul(), body=bodies.fused_matmul),
    _operator("TransposeMatMul", shapes.matmul()),
    _operator("FusedGemm", shapes.matmul()),
    _operator("FusedConv", shapes.convolution(), body=bodies.fused_conv),
    _operator("RotaryEmbedding", shapes.same, body=bodies.rotary_embedding),
    _operator("MRotaryEmbedding", shapes.same),
    _operator("Attention", shapes.projecting_attention(past=4)),
    _operator("MultiHeadAttention", shapes.multi_head_attention, body=bodies.multi_head_attention),
    _operator(
        "GroupQueryAttention", shapes.group_query_attention, body=bodies.group_query_attention
    ),
    _operator("MoE", shapes.same),
    _operator("SimplifiedLayerNormalization", shapes.same, [1], domain=""),
    _operator("SkipLayerNormalization", shapes.skip_norm, [0, _FLOAT, _FLOAT, 0]),
    _operator("SkipSimplifiedLayerNormalization", shapes.skip_norm, [0, _FLOAT, _FLOAT, 0]),
    _operator("EmbedLayerNormalization", shapes.embed_norm, [2, _INT32, 2]),
    _operator("MatMulNBits", shapes.packed_matmul),
    _operator("GatherBlockQuantized", shapes.packed_gather, [2]),
]
_QUANTIZED = [
    _operator("MatMulBnb4", shapes.packed_matmul),
    _operator("QMoE", shapes.same),
    _operator("QuantizeLinear", shapes.same, [(2, _UINT8)]),
    _operator("DequantizeLinear", shapes.same, [1]),
    _operator("DynamicQuantizeLSTM", shapes.recurrence),
    _operator("DynamicQuantizeMatMul", shapes.matmul()),
    _operator("MatMulIntegerToFloat", shapes.matmul(), [2]),
    _operator("QGemm", shapes.matmul(right=3), [(8, _FLOAT)]),
    _operator("QAttention", shapes.projecting_attention(past=8), [2, 2]),
    _operator("QEmbedLayerNormalization", shapes.embed_norm, [_FLOAT, _INT32]),
    _operator("QLinearAdd", shapes.broadcast(0, 3)),
    _operator("QLinearMul", shapes.broadcast(0, 3)),
    _operator("QLinearWhere", shapes.broadcast(0, 1, 4), [1]),
    _operator("QLinearSigmoid", shapes.same),
    _operator("QLinearLeakyRelu", shapes.same),
    _operator("QLinearSoftmax", shapes.same),
    _operator("QLinearConcat", shapes.quantized_concat, [1]),
    _operator("QLinearConv", shapes.convolution(weights=3), [7]),
    _operator("QLinearAveragePool", shapes.pool),
    _operator("QLinearGlobalAveragePool", shapes.global_pool),
]
_FLOAT32 = {f"{DOMAIN}::GroupQueryAttention": (12, 13)}  # The scales of a quantized cache.
OPERATORS = [
    *(replace(o, float16=True, float32_inputs=_FLOAT32.get(o.name, ())) for o in _FLOATING),
    *_QUANTIZED,
]
