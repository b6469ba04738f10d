"""Softmax where its kernel, or the guard after it, is slow."""

from typing import Annotated

import onnx_ir as ir

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.analysis import in_rank
from onnxhone.captures import Tensor, where
from onnxhone_ort.cpu.layout import transposes_slowly

_LARGEST_STEP = 1e9  # Scores stay so small that adding them to the lowest number does not overflow.


@rule(
    lambda x, axis: op.Softmax(x, axis=axis),
    priority=Priority.ADAPT,
    min_opset=13,
    examples="g (float[1,2,N] x) => (float[1,2,N] y) { y = Softmax<axis = 1>(x) }",
)
def spell_inner_softmax(g: Graph, x: Tensor, axis: int) -> Tensor:
    """Softmax(x) = e / ReduceSum(e), with e = Exp(x - ReduceMax(x)), on an inner axis

    The kernel would transpose the tensor, there and back.
    """
    require(x.dtype == ir.DataType.FLOAT, "the steps would be rounded to 16 bits", rounding=True)
    prefer(transposes_slowly(g, *x.shape[axis:]), "the kernel is as fast")
    require(g.at_least(x.shape[axis], 1), "the axis may be empty")
    weights = op.Exp(x - op.ReduceMax(x, axes=[axis % x.rank]))
    return weights / op.ReduceSum(weights, axes=[axis % x.rank])


def _is_from_integers(g: Graph, x: ir.Value) -> bool:
    node = g.node_before(x, "Cast", "DequantizeLinear")
    if node is None or not g.get_type(node.inputs[0]).is_integer():
        return False
    return node.op_type == "Cast" or bool(
        abs(g.get_constant_scalar(node.inputs[1])) < _LARGEST_STEP
    )


Finite = Annotated[Tensor, where("integers times a moderate constant", _is_from_integers)]


@rule(
    lambda x, mask, axis: op.Where(op.IsNaN(w := op.Softmax(x + mask, axis=axis)), 0, w),
    priority=Priority.ADAPT,
    min_opset=13,
    examples=(
        """g (int8[2,2] x, float[1,2] m) => (float[2,2] y)
        <float z = {0}>
        { d = Cast<to = 1>(x) a = Add(d, m) w = Softmax<axis = -1>(a)
          n = IsNaN(w) y = Where(n, z, w) }""",
        """g (int8[2,2] x, float[1,2] m) => (y) <float z = {0}, float s = {0.5}>
        { d = DequantizeLinear(x, s) a = Add(d, m) w = Softmax<axis = -1>(a)
          n = IsNaN(w) y = Where(n, z, w) }""",
    ),
)
def guard_the_mask(x: Finite, mask: Tensor, axis: int) -> Tensor:
    """With finite x, Softmax(x + mask) is NaN where Softmax(mask) is, so the guard looks there

    That is done once for all heads and layers, and Mul is several times as fast as Where.
    """
    require(x.dtype == ir.DataType.FLOAT, "the sum may overflow", rounding=True)
    require(mask.rank and axis in (-1, max(x.rank, mask.rank) - 1), "it is not over the last axis")
    sizes = zip(reversed(x.shape), reversed(in_rank(mask.shape, x.rank)))
    prefer(any(own != 1 == theirs for own, theirs in sizes), "the mask is as large as the scores")
    blocked = op.IsNaN(op.Softmax(mask, axis=-1))
    weights = op.Softmax(x + op.Where(blocked, 0, mask), axis=-1)
    return weights * op.Cast(~blocked, to=x.dtype)
