"""Softmax and LogSoftmax. Log(Softmax(x)) stays: it gives -inf where LogSoftmax gives a number."""

import functools
import math

import onnx_ir as ir

from onnxhone import Graph, Option, Priority, op, prefer, require, rule
from onnxhone.captures import Boolean, Floating, Scalar, Tensor
from onnxhone_fusions import examples
from onnxhone_fusions.formulas import Narrow
from onnxhone_fusions.reductions import Axes, has_at_most, lines_up, shifted, total

INNER_SOFTMAX_SIZE = Option(
    "inner_softmax_size", 512, "the most elements for which Softmax on an inner axis is formed"
)

_fusion = functools.partial(rule, priority=Priority.FUSE)


def _axis(g: Graph, x: Tensor, axes: Axes, sums: Tensor) -> int:
    require(len(axes) == 1, "the sum is along several axes")
    require(lines_up(g, sums, x, axes), "the sum broadcasts along other axes")
    pays = axes[0] == x.rank - 1 or has_at_most(x.shape, g.get_option(INNER_SOFTMAX_SIZE))
    prefer(pays, "on an inner axis, the operator is slower than its arithmetic")
    return axes[0]


@_fusion(
    lambda x, axes, sums: (e := op.Exp(shifted(x, axes))) / op.bind(sums, total(e, axes)),
    name="Softmax",
    examples=examples.SOFTMAX,
)
def softmax(g: Graph, x: Floating, axes: Axes, sums: Tensor) -> Tensor:
    """exp(x - max(x)) / sum(exp(x - max(x))) = Softmax(x)"""
    return op.Softmax(x, axis=_axis(g, x, axes, sums))


@_fusion(
    lambda x, axes, sums: (e := op.Exp(x)) / op.bind(sums, total(e, axes)),
    name="UnshiftedSoftmax",
    assumes="finite",
    examples=examples.UNSHIFTED,
)
def unshifted_softmax(g: Graph, x: Floating, axes: Axes, sums: Tensor) -> Tensor:
    """exp(x) / sum(exp(x)) = Softmax(x), which also has a result where exp(x) is out of range"""
    require(x.dtype != ir.DataType.FLOAT16, "ordinary values overflow in float16", rounding=True)
    return op.Softmax(x, axis=_axis(g, x, axes, sums))


@_fusion(
    lambda x, axes, sums: (s := shifted(x, axes)) - op.Log(op.bind(sums, total(op.Exp(s), axes))),
    name="LogSoftmax",
    examples=examples.LOG_SOFTMAX,
)
def log_softmax(g: Graph, x: Narrow, axes: Axes, sums: Tensor) -> Tensor:
    """x - max(x) - log(sum(exp(x - max(x)))) = LogSoftmax(x)"""
    return op.LogSoftmax(x, axis=_axis(g, x, axes, sums))


@_fusion(
    lambda x, axes, axis: op.Softmax(shifted(x, axes), axis=axis),
    name="SoftmaxShift",
    examples=examples.SHIFT,
)
def softmax_shift(x: Tensor, axes: Axes, axis: int) -> Tensor:
    """Softmax(x - max(x)) = Softmax(x)"""
    require(axes == (axis % x.rank,), "the maximum is along other axes")
    return op.Softmax(x, axis=axis)


@_fusion(
    lambda x, keep, fill, to, axis: op.Softmax(
        x * op.Cast(keep, to=to) + op.Cast(~keep, to=to) * fill, axis=axis
    ),
    assumes="finite",
    examples=examples.MASKED,
)
def masked_by_arithmetic(x: Floating, keep: Boolean, fill: Scalar, axis: int) -> Tensor:
    """Softmax(x * keep + fill * (1 - keep)) = Softmax(Where(keep, x, fill)), for finite scores"""
    require(math.isfinite(fill), "0 times the fill is NaN")
    return op.Softmax(op.Where(keep, x, fill), axis=axis)
