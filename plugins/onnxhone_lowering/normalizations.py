"""Normalizations. Their statistics are taken in float32 at least, as kernels take them."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Graph, op, require
from onnxhone.captures import Tensor
from onnxhone_lowering.elements import Real, cast, is_finite, widened
from onnxhone_lowering.positions import unsqueezed
from onnxhone_lowering.stage import lowering

_LEAST_EPSILON = 1e-9


def _by_root_mean_square(x: Any, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor]:
    root = op.Sqrt(op.ReduceMean(op.Mul(x, x), axes=list(axes)) + epsilon)
    return op.Div(x, root), root


def standardized(
    x: Any, dtype: ir.DataType, axes: Sequence[int], epsilon: float
) -> tuple[Any, Tensor, Tensor]:
    """(x - mean) / deviation in the type of x; and the mean and the deviation in the wide type."""
    wide = cast(x, dtype, widened(dtype))
    mean = op.ReduceMean(wide, axes=list(axes))
    y, deviation = _by_root_mean_square(op.Sub(wide, mean), axes, epsilon)
    return cast(y, widened(dtype), dtype), mean, deviation


def last_axes(g: Graph, x: Any, axis: int) -> range:
    return range(axis if axis < 0 else axis - g.get_rank(x), 0)


@lowering(
    lambda x, scale, axis, epsilon, stash, bias=None: op.LayerNormalization(
        x, scale, bias, axis=axis, epsilon=epsilon, stash_type=stash, outputs=...
    ),
    name="LowerLayerNormalization",
    assumes="finite",
    examples=(
        "g (float[2,2] x, float[2] s, float[2] b) => (y) { y = LayerNormalization(x, s, b) }",
        "g (float[1,2,2] x, float[2,2] s) => (y, m, r)"
        "{ y, m, r = LayerNormalization<axis = 1, epsilon = 0.5>(x, s) }",
    ),
)
def lower_layer_normalization(
    g: Graph, x: Real, scale: Tensor, bias: Tensor | None, axis: Any, epsilon: Any, stash: Any
) -> Any:
    """LayerNormalization(x, scale, bias) = (x - mean) / Sqrt(variance + epsilon) * scale + bias"""
    y, mean, deviation = standardized(x, x.dtype, last_axes(g, x, axis), epsilon)
    statistics = (cast(v, widened(x.dtype), ir.DataType(stash)) for v in (mean, 1 / deviation))
    return [y * scale if bias is None else y * scale + bias, *statistics]


@lowering(
    lambda x, scale, axis, epsilon, stash: op.RMSNormalization(
        x, scale, axis=axis, epsilon=epsilon, stash_type=stash
    ),
    min_opset=11,
    assumes="no_overflow",
)
def lower_rms_normalization(g: Graph, x: Real, scale: Real, axis: Any, epsilon: Any) -> Any:
    """RMSNormalization(x, scale) = x / Sqrt(Mean(x * x) + epsilon) * scale"""
    wide = widened(x.dtype)
    y, _ = _by_root_mean_square(cast(x, x.dtype, wide), last_axes(g, x, axis), epsilon)
    return cast(cast(y, wide, x.dtype), x.dtype, scale.dtype) * scale


@lowering(
    lambda x, axes: op.MeanVarianceNormalization(x, axes=axes),
    min_opset=9,
    assumes="finite",
    examples="g (float[2,1,1,2] x) => (y) { y = MeanVarianceNormalization(x) }",
)
def lower_mean_variance_normalization(x: Real, axes: list[int]) -> Any:
    """MeanVarianceNormalization(x) = (x - mean) / (deviation + 1e-9)

    Its function body takes the variance as a difference of squares, which cancels.
    """
    wide = cast(x, x.dtype, widened(x.dtype))
    centred = wide - op.ReduceMean(wide, axes=axes)
    deviation = op.Sqrt(op.ReduceMean(centred * centred, axes=axes))
    return cast(centred / (deviation + 1e-9), widened(x.dtype), x.dtype)


def _per_channel(vector: Tensor, rank: int) -> Any:
    return unsqueezed(vector, range(1, rank - 1))


@lowering(
    lambda x, scale, bias, epsilon: op.InstanceNormalization(x, scale, bias, epsilon=epsilon),
    assumes="finite",
)
def lower_instance_normalization(
    g: Graph, x: Real, scale: Tensor, bias: Tensor, epsilon: Any
) -> Any:
    """InstanceNormalization standardizes each channel of each sample, then scales and shifts it"""
    require(x.rank > 2, "there is no axis to normalize")
    require(not g.is_constant(scale) or is_finite(g, scale), "the scale is not finite")
    # With a smaller one, a flat channel comes out as the kernel happens to round it.
    require(epsilon >= _LEAST_EPSILON, "epsilon is tiny", rounding=True)
    wide = widened(x.dtype)
    _, mean, deviation = standardized(x, x.dtype, range(2, x.rank), epsilon)
    scale, bias = (_per_channel(cast(v, x.dtype, wide), x.rank) for v in (scale, bias))
    # One factor and one shift for a channel, as in kernels: that spares a pass over x.
    factor = 1 / deviation * scale
    return cast(cast(x, x.dtype, wide) * factor + (bias - mean * factor), wide, x.dtype)


@lowering(
    lambda x, scale, bias, mean, variance, epsilon, momentum: op.BatchNormalization(
        x, scale, bias, mean, variance, epsilon=epsilon, momentum=momentum
    ),
    assumes="finite",
)
def lower_batch_normalization(
    g: Graph,
    x: Real,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: Any,
    out: Tensor,
) -> Any:
    """BatchNormalization(x) = (x - mean) * (scale / Sqrt(variance + epsilon)) + bias"""
    node = g.node_before(out)
    require(node is not None and len(node.outputs) == 1, "it is in training mode")
    dtype, wide = x.dtype, widened(x.dtype)
    scale, bias, mean, variance = (
        _per_channel(cast(v, v.dtype, wide), x.rank) for v in (scale, bias, mean, variance)
    )
    y = (cast(x, dtype, wide) - mean) * (scale / op.Sqrt(variance + epsilon)) + bias
    return cast(y, wide, dtype)
