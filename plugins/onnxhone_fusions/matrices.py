"""Linear layers.

Gemm is formed from matrices only: Reshapes around it would hide a weight from quantizers.
"""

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


@rule(
    lambda x, w, p, q, bias=None: op.Transpose(
        op.either(product := op.MatMul(op.Transpose(x, perm=p), w), product + bias), perm=q
    ),
    priority=Priority.FINISH,
    min_opset=7,
)
def linear_between_transposes(
    g: Graph, x: Any, w: Any, p: list[int], q: list[int], bias: Any = None
) -> Any:
    """Transpose(Transpose(x) @ w + bias) = x @ w + bias, where the Transposes only reorder rows

    Fused attention leaves these around the projections of a block that puts the sequence first.
    """
    axes = list(range(len(p)))
    require(g.get_rank(w) == 2, "the weight is not a matrix")
    require(bias is None or g.get_rank(bias) <= 1, "the bias may differ between rows")
    require(len(q) == len(p) and [p[axis] for axis in q] == axes, "the Transposes do not cancel")
    require(p[-1] == axes[-1], "the features are moved")
    return op.MatMul(x, w) if bias is None else op.MatMul(x, w) + bias


PATTERNS: list[PatternOptimization] = [gemm, linear_between_transposes]
