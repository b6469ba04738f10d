"""Gemm, formed from matrices only: Reshapes around it would hide a weight from quantizers."""

from typing import Any

import onnx_ir as ir

from onnxhone import Graph, PatternOptimization, Priority, op, require, rule

_TYPES = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)


def is_dequantized(g: Graph, value: ir.Value | None) -> bool:
    """Runtimes turn the reader of such a value into an integer kernel, if they recognize it."""
    return g.node_before(value, "DequantizeLinear", "com.microsoft::DequantizeLinear") is not None


@rule(lambda a, b, c: op.MatMul(a, b) + c, priority=Priority.FINISH, min_opset=7)
def gemm(g: Graph, a: Any, b: Any, c: Any) -> Any:
    """MatMul(a, b) + c = Gemm(a, b, c), for matrices"""
    require(g.get_rank(a) == g.get_rank(b) == 2, "an operand is not a matrix")
    require(g.get_type(a) in _TYPES, "ONNX Runtime has no Gemm of this type")
    product, bias = (g.get_shape(a)[0], g.get_shape(b)[1]), g.get_shape(c)
    require(
        len(bias) <= 2 and all(n in (1, size) for n, size in zip(bias[::-1], product[::-1])),
        "the addend may be larger than the product",
    )
    require(not is_dequantized(g, a) and not is_dequantized(g, b), "the product is quantized")
    return op.Gemm(a, b, c)


PATTERNS: list[PatternOptimization] = [gemm]
