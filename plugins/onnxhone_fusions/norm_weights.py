"""A fused normalization takes in the scale, the bias, the Reshapes and the Casts around it."""

import functools
from typing import Annotated, Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, Priority, analysis, op, prefer, require, rule
from onnxhone.captures import Op, Tensor, Weight, one_of, reshaped
from onnxhone_fusions import examples
from onnxhone_fusions.formulas import Narrow

_FLOAT, _FLOAT16 = ir.DataType.FLOAT, ir.DataType.FLOAT16
_Norm = Annotated[Op, one_of("LayerNormalization", "RMSNormalization", "InstanceNormalization")]
_Biased = Annotated[Op, one_of("LayerNormalization", "InstanceNormalization")]
_OfRows = Annotated[Op, one_of("LayerNormalization", "RMSNormalization")]

_fusion = functools.partial(rule, priority=Priority.FUSE)


def _as_weight(g: Graph, f: Op, c: Tensor, perm: list[int] | None) -> Any:
    """An operand of the norm's result, transposed by `perm`, in the shape of the norm's weights."""
    x, w = f.inputs[:2]
    require(w.dtype == x.dtype, "the types are mixed")
    require(c.rank <= x.rank, "the operand raises the rank")
    axes = [1] if f.name == "InstanceNormalization" else range(g.get_axis(f.node), x.rank)
    sizes: Any = tuple(x.shape[axis] for axis in axes)
    require(all(isinstance(n, int) and n for n in sizes), "the weights have no fixed size")
    order = perm or range(x.rank)
    wanted = tuple(x.shape[axis] if axis in axes else 1 for axis in order)
    fits = analysis.in_rank(c.shape, x.rank) == wanted and [a for a in order if a in axes] == [
        *axes
    ]
    require(fits or g.is_constant_scalar(c), "the operand varies along other axes than the weights")
    if not g.is_constant(c):
        return c if c.shape == sizes else op.Reshape(c, list(sizes))
    weight = Weight.of(g, c)
    require(np.isfinite(weight.numpy()).all(), "the operand is not finite")
    return weight if c.shape == sizes else weight.moved(lambda array: np.resize(array, sizes))


def _merging(g: Graph, weight: Tensor, operand: Any) -> Weight:
    """A weight that is to be combined with an operand."""
    require(isinstance(operand, Weight), "the operand is not constant")
    require(weight.dtype == _FLOAT, "float16 would round the new weight", rounding=True)
    return Weight.of(g, weight)


def _scaled(g: Graph, f: Op, x: Tensor, w: Tensor, b: Tensor | None, c: Any) -> Tensor:
    bias = b if b is None or g.get_uniform(b) == 0 else _merging(g, b, c) * c
    return f(x, c if g.get_uniform(w) == 1 else _merging(g, w, c) * c, bias)


@_fusion(
    lambda f, x, w, c, perm, b=None: op.optional(op.Transpose(f(x, w, b), perm=perm)) * c,
    name="NormScale",
    examples=examples.SCALED,
    assumes="finite",  # A kernel may distribute the scale over x and its mean.
)
def norm_scale(g: Graph, f: _Norm, x: Narrow, w: Tensor, b: Any, c: Tensor, perm: Any) -> Tensor:
    """Norm(x, scale, bias) * c = Norm(x, scale * c, bias * c)"""
    y = _scaled(g, f, x, w, b, _as_weight(g, f, c, perm))
    return op.Transpose(y, perm=perm) if perm else y


@_fusion(
    lambda f, x, w, c, d, b=None: ((n := f(x, w, b)) * c, n * d),
    name="SharedNormScales",
    assumes="no_overflow",
    examples=examples.SHARED,
)
def shared_norm_scales(g: Graph, f: _Norm, x: Narrow, w: Tensor, b: Any, c: Any, d: Any) -> Any:
    """Norm(x) * a, Norm(x) * b = Norm(x, a), Norm(x, b)

    Two norms of one input, as in a block with parallel branches, share their arithmetic once equal
    nodes are merged. With more than two, sharing is faster than a kernel for each.
    """
    prefer(g.count_uses(f.output) == 2, "two Muls are not the only users")
    prefer(g.is_constant(c) and g.is_constant(d), "a scale is not constant")
    return tuple(_scaled(g, f, x, w, b, _as_weight(g, f, scale, None)) for scale in (c, d))


@_fusion(
    lambda f, x, w, c, perm, b=None: op.optional(op.Transpose(f(x, w, b), perm=perm)) + c,
    name="NormBias",
    examples=examples.SHIFTED,
)
def norm_bias(g: Graph, f: _Biased, x: Narrow, w: Tensor, b: Any, c: Tensor, perm: Any) -> Tensor:
    """Norm(x, scale, bias) + c = Norm(x, scale, bias + c)"""
    term = _as_weight(g, f, c, perm)
    y = f(x, w, term if b is None or g.get_uniform(b) == 0 else _merging(g, b, term) + term)
    return op.Transpose(y, perm=perm) if perm else y


@_fusion(
    lambda f, x, w, inner, outer, b=None: reshaped(f(reshaped(x, inner), w, b), outer),
    examples=examples.RESHAPED,
)
def norm_between_reshapes(
    g: Graph, f: _OfRows, x: Tensor, w: Weight, b: Weight | None, inner: Any, outer: Any
) -> Tensor:
    """Reshape(Norm(Reshape(x))) = Norm(x), where the Reshapes keep the rows and cancel"""
    row = inner[g.get_axis(f.node) :]
    require(x.shape == outer, "the Reshapes do not cancel")
    require(outer and outer[-1] == analysis.count(row), "the rows are others")
    require(all(v is None or v.shape == row for v in (w, b)), "a weight is broadcast")
    return f(x, w.reshape(-1), b and b.reshape(-1), axis=-1)


@_fusion(
    lambda x, w, b, p, q, epsilon: op.Transpose(
        op.InstanceNormalization(op.Transpose(x, perm=p), w, b, epsilon=epsilon), perm=q
    ),
    assumes="no_overflow",
    examples=examples.TRANSPOSED,
)
def instance_norm_between_transposes(
    x: Tensor, w: Tensor, b: Tensor, p: list[int], q: list[int], epsilon: float
) -> Tensor:
    """InstanceNormalization does not depend on the order of the axes after the channels"""
    require(p[:2] == [0, 1], "the batch or the channels move")
    return op.Transpose(op.InstanceNormalization(x, w, b, epsilon=epsilon), perm=[p[i] for i in q])


@_fusion(
    lambda f, x, w, b=None: op.Cast(f(op.shared(op.Cast(x, to=_FLOAT)), w, b), to=_FLOAT16),
    name="HalfPrecisionNorm",
    examples=examples.HALF,
)
def half_precision_norm(g: Graph, f: _OfRows, x: Tensor, w: Tensor, b: Any) -> Tensor:
    """Cast(Norm(Cast(x, float32)), float16) = Norm(x), which works in float32 by itself"""
    require(x.dtype == _FLOAT16, "the input has another type")
    require(f["stash_type"] == _FLOAT, "it works in another type", rounding=True)
    return f(x, _narrowed(g, w), None if b is None else _narrowed(g, b))


def _narrowed(g: Graph, weight: Tensor) -> Any:
    cast = g.node_before(weight, "Cast")
    if cast is not None and g.get_type(cast.inputs[0]) == _FLOAT16:
        return cast.inputs[0]
    wide = Weight.of(g, weight)
    narrow = Weight(wide.name, _FLOAT16, wide.shape, wide.numpy)
    require(np.array_equal(narrow.numpy(), wide.numpy()), "float16 would round it", rounding=True)
    return narrow
