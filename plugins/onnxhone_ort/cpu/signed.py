"""Keeping the runtime's optimizer from failing on signed 8-bit activations.

Each form either says what the runtime would have written itself, or keeps it from a fusion. None
changes a type: unsigned bytes can saturate, and some engines take only signed ones.
"""

import functools
import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    Priority,
    op,
    prefer,
    require,
    rule,
)
from onnxhone.analysis import query
from onnxhone.captures import Floating, Tensor
from onnxhone_backends import CROSSED, requantized_after, requantized_in_gemm
from onnxhone_ort.cpu.kernels import gets_integer_gemm, is_made_unsigned, wide_factor

_LAST = Priority.ADAPT + 1  # The other forms may leave nothing to mend.
_mend = functools.partial(rule, priority=_LAST)
_LEVELS = 255  # The most steps between a byte and its zero point.
# In these, rounding a product and a quotient moves no number by half a step.
_ROUND_TRIP_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_HEAD = '<ir_version: 10, opset_import: ["": 21]> g '


class PairAfterMove(PatternOptimization):
    """y = Dequantize(Quantize(y, s, z), s, z), for y of the elements of Dequantize(q, s, z)

    The runtime adds no pair of its own where there is one.
    """

    roots = CROSSED
    priority = _LAST
    examples = (
        _HEAD
        + """(int8[1,2] q) => (float[2,1] y) <float s = {0.5}, int8 z = {-3}>
        { d = DequantizeLinear(q, s, z) y = Transpose(d) }"""
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        source = requantized_after(g, node)
        if source is None:
            return self.none(node, "the runtime does not quantize it wrongly")
        dtype = g.get_type(source.inputs[1])
        require(dtype in _ROUND_TRIP_TYPES and dtype == g.get_type(source.outputs[0]), "it rounds")
        limits, step = np.finfo(dtype.numpy()), abs(g.get_constant_scalar(source.inputs[1]))
        require(0 < step <= float(limits.max) / _LEVELS, "the steps vanish or overflow")
        return MatchResult(self, [node], functools.partial(self.apply, source))

    def apply(self, source: ir.Node, g: Builder, node: ir.Node) -> None:
        scale, zero = [*source.inputs, None][1:3]
        shape: Any = g.get_shape(scale)
        zero = zero or g.make_initializer("zero_point", np.zeros(shape, np.int8))
        moved, *others = g.remake(node, node.inputs, len(node.outputs)).outputs
        steps = g.make_node("QuantizeLinear", [moved, scale, zero]).outputs[0]
        g.make_node("DequantizeLinear", [steps, scale, zero], node.outputs[:1])
        for old, new in zip(node.outputs[1:], others):
            if g.is_used(old):
                g.replace(old, new)


_LINEAR = (
    _HEAD
    + """(float[1,1,2] x) => (float[1,1,1] y)
    <float s = {0.5}, int8 z = {-3}, int8[2,1] v = {127, 100}, float[1] b = {1}> {
    q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(v, s, z)
    p = MatMul(d, w) y = Add(p, b) }"""
)


@query
def _comes_first(g: Graph, out: ir.Value, bias: ir.Value) -> bool:
    """The order is kept: OpenCV follows first inputs to guess whether a later pool is in int8."""
    node = g.node_before(out)
    return node is not None and node.inputs[0] is bias


@_mend(lambda x, w, product, bias: op.bind(product, x @ w) + bias, min_opset=8, examples=_LINEAR)
def bias_by_sum(g: Graph, out: Tensor, product: Floating, bias: Tensor) -> Tensor:
    """x @ w + bias = Sum(x @ w, bias), of which the runtime makes no Gemm between Reshapes"""
    prefer(requantized_in_gemm(g, product, bias), "the runtime does not quantize it wrongly")
    return op.Sum(bias, product) if _comes_first(g, out, bias) else op.Sum(product, bias)


@_mend(
    lambda x, s, z, steps, t, w, product, bias, u=None: (
        op.bind(product, op.DequantizeLinear(op.bind(steps, op.QuantizeLinear(x, s, z)), t, u) @ w)
        + bias
    ),
    quantized=True,
    assumes="non_empty",
    examples=_LINEAR,
)
def pair_of_rows(
    g: Graph,
    out: Tensor,
    x: Tensor,
    s: Tensor,
    z: Tensor,
    steps: Tensor,
    t: Tensor,
    u: Any,
    w: Tensor,
    product: Tensor,
    bias: Tensor,
) -> Tensor:
    """pair(x) @ w + bias = Reshape(pair(Reshape(x, [rows, features])) @ w + bias)

    This keeps the Gemm in float32 that the runtime makes below opset 21. Before a Sum it would
    choose an integer kernel, which saturates on these weights.
    """
    prefer(requantized_in_gemm(g, product, bias), "the runtime does not quantize it wrongly")
    prefer(is_made_unsigned(g, steps) and wide_factor(g, w), "no kernel could saturate")
    prefer(not gets_integer_gemm(g, out, w, bias), "the Gemm would be an integer kernel too")
    require(g.is_constant_scalar(s) and g.is_constant_scalar(t), "a scale differs along an axis")
    require(w.rank == 2 and bias.shape[:-1] in ((), (1,)), "a weight or the bias differs by row")
    require(all(x.shape) and all(out.shape), "a Reshape takes a size of 0 from its input")
    rows = op.Reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
    flat = op.DequantizeLinear(op.QuantizeLinear(rows, s, z), t, u) @ w
    return op.Reshape(bias + flat if _comes_first(g, out, bias) else flat + bias, list(out.shape))


@_mend(
    lambda x, s, z, dtype, **rest: op.QuantizeLinear(x, s, z, output_dtype=dtype, **rest),
    quantized=True,
    examples=_HEAD
    + """(float[2] x) => (int8[2] y) <float s = {0.5}, int8 z = {-3}>
    { y = QuantizeLinear<output_dtype = 3>(x, s, z) }""",
)
def unstated_type(x: Tensor, s: Tensor, z: Tensor, dtype: int, rest: Any) -> Tensor:
    """Quantize(x, s, z, output_dtype=int8) = Quantize(x, s, z)

    Once a pair is left with one reader, the runtime makes z unsigned and forgets the attribute.
    """
    prefer(dtype == ir.DataType.INT8, "it does not state that it gives signed bytes")
    return op.QuantizeLinear(x, s, z, **rest)
