"""FusedMatMul, for products of two computed tensors. Quantizers would not find a weight in it."""

import math
from typing import Annotated, Any

import onnx_ir as ir

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.analysis import is_moderate, keeps_shape, read_affine
from onnxhone.captures import Tensor, extractor, where
from onnxhone_fusions import is_dequantized
from onnxhone_ort.operators import ms

_TYPES = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)

Computed = Annotated[
    Tensor,
    where(
        "computed matrices that are not quantized",
        lambda g, x: not g.is_constant(x) and g.get_rank(x) >= 2 and not is_dequantized(g, x),
    ),
]


@extractor("Mul", "Div")
def _scaled(g: Graph, node: ir.Node) -> tuple[ir.Value, float] | None:
    step = read_affine(g, node)
    if step is None or step.scale.size != 1 or not keeps_shape(g, step.x, *node.inputs):
        return None
    # Alpha would be rounded for float64, and in float16 a scale's place prevents overflow.
    require(g.get_type(step.x) == ir.DataType.FLOAT, "it is not in float32", rounding=True)
    return step.x, step.scale.item()


def _operand(x: Any, inner: Any, perm: Any, outer: Any) -> Any:
    """`x`, maybe scaled, maybe transposed, and maybe scaled again."""
    x = op.either(op.alone(_scaled(x, inner)), x)
    x = op.either(op.alone(op.Transpose(x, perm=perm)), x)
    return op.either(op.alone(_scaled(x, outer)), x)


@rule(
    lambda a, b, p, q, r, s, t, u, v: op.either(
        _scaled(product := _operand(a, r, p, s) @ _operand(b, t, q, u), v), product
    ),
    name="FusedMatMul",
    priority=Priority.FINISH + 1,  # Whatever a standard operator can take in has gone by then.
    assumes="no_overflow",
    examples="""g (float[1,2] a, float[2,2] b) => (float[1,2] y) <float c = {4}>
        { t = Transpose(b) p = MatMul(a, t) y = Div(p, c) }""",
)
def fused_matmul(
    a: Computed, b: Computed, p: Any, q: Any, r: Any, s: Any, t: Any, u: Any, v: Any
) -> Any:
    """alpha * MatMul(Transpose(a), Transpose(b)) = FusedMatMul(a, b), with any of the three"""
    factors = [factor for factor in (r, s, t, u, v) if factor is not None]
    prefer(p or q or factors, "there is nothing to take in")
    require(a.dtype in _TYPES, "there is no FusedMatMul of this type")
    for x, perm in (a, p), (b, q):
        swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        require(perm in (None, swap), "a Transpose moves other axes than the last two")
    alpha = math.prod(factors, start=1.0)
    require(alpha, "the kernel need not read what it multiplies by 0")
    require(is_moderate(alpha), "the scale is extreme", rounding=True)
    return ms.FusedMatMul(a, b, alpha=alpha, transA=int(bool(p)), transB=int(bool(q)))
