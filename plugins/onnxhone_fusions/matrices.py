"""Linear layers. Gemm is formed only of matrices: Reshapes would hide a weight from quantizers."""

import functools
from typing import Any

import onnx_ir as ir

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.captures import Floating, Tensor

_finish = functools.partial(rule, priority=Priority.FINISH, min_opset=7)


def is_dequantized(g: Graph, value: ir.Value | None) -> bool:
    """Runtimes turn the reader of such a value into an integer kernel, if they recognize it."""
    return g.node_before(value, "DequantizeLinear", "com.microsoft::DequantizeLinear") is not None


@_finish(lambda a, b, c: a @ b + c)
def gemm(g: Graph, a: Floating, b: Tensor, c: Tensor) -> Tensor:
    """MatMul(a, b) + c = Gemm(a, b, c), for matrices"""
    require(a.rank == b.rank == 2, "an operand is not a matrix")
    fits = all(n in (1, size) for n, size in zip(c.shape[::-1], (b.shape[1], a.shape[0])))
    require(c.rank <= 2 and fits, "the addend may be larger than the product")
    prefer(not is_dequantized(g, a) and not is_dequantized(g, b), "the product is quantized")
    return op.Gemm(a, b, c)


@_finish(
    lambda x, w, p, q, bias: op.Transpose(op.optional(op.Transpose(x, perm=p) @ w + bias), perm=q)
)
def linear_between_transposes(
    x: Tensor, w: Tensor, p: list[int], q: list[int], bias: Any
) -> Tensor:
    """Transpose(Transpose(x) @ w + bias) = x @ w + bias, where the Transposes only reorder rows

    Fused attention leaves these around the projections of a block that puts the sequence first.
    """
    require(w.rank == 2, "the weight is not a matrix")
    require(bias is None or bias.rank <= 1, "the bias may differ between rows")
    require([p[axis] for axis in q] == sorted(p), "the Transposes do not cancel")
    require(p[-1] == len(p) - 1, "the features are moved")
    return x @ w if bias is None else x @ w + bias
