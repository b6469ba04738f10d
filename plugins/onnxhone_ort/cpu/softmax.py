"""Softmax where its kernel, or the guard after it, is slow."""

from typing import Annotated, Any

import onnx_ir as ir

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.analysis import in_rank
from onnxhone.captures import Constant, Tensor, where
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
    blocked = op.IsNaN(op.ReduceSum(op.Softmax(mask, axis=-1), axes=[-1]))
    weights = op.Softmax(x + op.Where(blocked, 0, mask), axis=-1)
    return weights * op.Cast(~blocked, to=x.dtype)


def _pair(x: Any, scale: Any, zero: Any) -> Any:
    return op.DequantizeLinear(op.alone(op.QuantizeLinear(op.alone(x), scale, zero)), scale, zero)


@rule(
    lambda w, flags, keep, s, z, v, t, u: _pair(
        op.alone(_pair(w * op.bind(keep, op.Cast(flags, to=ir.DataType.FLOAT)), s, z)) @ v, t, u
    ),
    priority=Priority.ADAPT,
    quantized=True,
    assumes=("finite", "non_empty"),
    examples="""g (float[2,3] w, bool[2,1] f, float[3,1] v) => (float[2,1] y)
        <float s = {0.5}, uint8 z = {3}> { k = Cast<to = 1>(f) m = Mul(w, k)
        q = QuantizeLinear(m, s, z) d = DequantizeLinear(q, s, z) p = MatMul(d, v)
        r = QuantizeLinear(p, s, z) y = DequantizeLinear(r, s, z) }""",
)
def guard_the_product(
    g: Graph,
    w: Tensor,
    flags: Tensor,
    keep: Tensor,
    s: Constant,
    z: Constant,
    v: Tensor,
    t: Constant,
    u: Constant,
) -> Any:
    """pair(pair(w * keep) @ v) = pair(pair(w) @ v) * keep, for a 0 or 1 in each row

    A pair of QuantizeLinear and DequantizeLinear keeps 0, and the product is the smaller tensor.
    """
    require(flags.dtype == ir.DataType.BOOL, "the factor may be other than 0 or 1")
    require(keep.shape[-1:] == (1,) and min(w.rank, v.rank) > 1, "it is no factor of whole rows")
    require(s.size == t.size == 1 and s.all() and t.all(), "a scale is 0, or differs along an axis")
    prefer(not g.at_least(v.shape[-1], w.shape[-1]), "the product is as large")
    weights = op.DequantizeLinear(op.QuantizeLinear(w, s, z), s, z)
    return op.DequantizeLinear(op.QuantizeLinear(weights @ v, t, u), t, u) * keep
