"""LayerNormalization, RMSNormalization and InstanceNormalization, formed from their arithmetic.

Each is formed with a scale of ones; `norm_weights` then takes the real scale and bias in. A group
norm becomes an InstanceNormalization between its two Reshapes, which more engines run.
"""

import functools
import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, Option, Priority, analysis, op, ops, prefer, require, rule
from onnxhone.captures import Extractor, Scalar, Tensor, clamp, extractor
from onnxhone_fusions import examples
from onnxhone_fusions.formulas import Narrow, other_operand, sole_user
from onnxhone_fusions.reductions import Axes, centered, has_at_most, lines_up, mean, mean_square

NORM_CHANNELS = Option(
    "norm_channels", 16, "the fewest channels for which a norm is formed between two Transposes"
)
_TINY = 512  # Elements. Starting a node then costs more than its work.

_fusion = functools.partial(rule, priority=Priority.FUSE, assumes="no_overflow")


@extractor(*ops.RESHAPING, shallow=True)
def _any_shape(g: Graph, node: ir.Node) -> Any:
    return node.inputs[:1]


def _cast(source: ir.DataType, target: ir.DataType) -> Extractor:
    def read(g: Graph, node: ir.Node) -> Any:
        is_it = (g.get_type(node.inputs[0]), g.get_type(node.outputs[0])) == (source, target)
        return node.inputs if is_it else None

    return extractor("Cast", shallow=True)(read)


# In float16, the squares are often summed in float32, as the operators do.
_widened = _cast(ir.DataType.FLOAT16, ir.DataType.FLOAT)
_narrowed = _cast(ir.DataType.FLOAT, ir.DataType.FLOAT16)


def _mean_square(x: Any, axes: Any) -> Tensor:
    x = op.optional(_widened(x))
    return op.either(mean(op.either(x * x, x**2), axes), mean_square(x, axes))


def _by_moments(x: Any, axes: Any) -> Tensor:
    difference = _mean_square(x, axes) - op.either((m := mean(x, axes)) * m, m**2)
    return op.optional(_any_shape(op.optional(clamp(difference, 0, math.inf))))


def _variance(x: Any, axes: Any) -> Tensor:
    d = centered(x, axes)
    return op.either(_mean_square(d, axes), _by_moments(x, axes), _by_moments(d, axes))


def _over_root(d: Any, variance: Any, epsilon: Any, deviation: Any, w: Any) -> tuple[Any, Any]:
    """d * w / sqrt(variance + epsilon), and the same without d. Either may lack w."""
    total = op.optional(_widened(variance)) + epsilon
    root = op.optional(_any_shape(op.either(op.Sqrt(total), total**0.5)))
    inverse = op.optional(
        _any_shape(op.either(op.Reciprocal(root), 1 / root, root**-1, total**-0.5))
    )
    root, inverse = (op.bind(deviation, op.optional(_narrowed(x))) for x in (root, inverse))
    gain = op.either(inverse, inverse * w, w / root)
    return op.either(op.optional(d * w) / root, d * gain, d * w * inverse), gain


def _standardized(
    x: Any, axes: Any, epsilon: Any, deviation: Any, w: Any, b: Any, k: Any, m: Any
) -> Tensor:
    """With TensorFlow's spelling, x * k + (b - m * k), where m is the mean."""
    d = op.optional(_widened(centered(x, axes)))
    plain, gain = _over_root(d, _variance(x, axes), epsilon, deviation, w)
    scaled, m = x * op.bind(k, gain), op.bind(m, mean(x, axes))
    return op.either(plain, scaled + op.either(b - m * k, -m * k, -(m * k)), scaled - m * k)


def _normalized(
    g: Graph,
    op_type: str,
    x: Tensor,
    out: Any,
    axes: Axes,
    epsilon: float,
    w: Any,
    b: Any,
    *statistics: Any,
) -> Tensor:
    """The operator, with the normalized axes moved to the end."""
    require(0 < epsilon < math.inf, "epsilon is not a positive number", rounding=True)
    aligned = all(value is None or lines_up(g, value, x, axes) for value in statistics)
    require(aligned, "a statistic broadcasts along other axes")
    perm = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    sizes: Any = [x.shape[axis] for axis in axes]
    require(all(g.at_least(size, 1) for size in sizes), "a normalized axis may be empty")
    y = op.Transpose(x, perm=perm) if (moves := perm != sorted(perm)) else x
    if op_type == "InstanceNormalization":
        others: Any = [x.shape[axis] for axis in perm[: -len(axes)]]
        require(
            len(others) == 2 and _is_fixed(others[1:]), "there is no batch and no fixed channels"
        )
        ones = np.ones(others[1], x.dtype.numpy())
        y = op.InstanceNormalization(y, ones, np.zeros_like(ones), epsilon=epsilon)
    else:
        require(_is_fixed(sizes), "the scale would have no fixed size")
        wide = g.at_least(sizes[0], g.get_option(NORM_CHANNELS)) or has_at_most(x.shape, _TINY)
        prefer(not moves or (len(axes) == 1 and wide), "the Transposes cost more than is saved")
        y = getattr(op, op_type)(
            y, np.ones(sizes, x.dtype.numpy()), axis=-len(axes), epsilon=epsilon
        )
    y = op.Transpose(y, perm=analysis.inverse(perm)) if moves else y
    y = y if out.dtype == x.dtype else op.Cast(y, to=out.dtype)
    y = y if w is None else y * w
    return y if b is None else y + b


def _is_fixed(sizes: analysis.Shape) -> bool:
    return all(isinstance(size, int) and size > 0 for size in sizes)


@analysis.query
def _is_instance_norm(g: Graph, x: ir.Value, axes: Axes, scale: Any, out: ir.Value) -> bool:
    """Where a layer norm would do as well, the scale that follows tells which one was meant."""
    shape = g.get_shape(x)
    others = [size for axis, size in enumerate(shape) if axis not in axes]
    if len(others) != 2 or 0 in axes or not _is_fixed(others[1:]):
        return False
    if not _is_fixed([shape[axis] for axis in axes]):
        return True
    if scale is None and (mul := sole_user(g, out, "Mul")) is not None:
        scale = other_operand(mul, out)
    if g.has_shape(scale) and set(sizes := g.get_shape(scale)) - {1}:
        sizes = analysis.in_rank(sizes, len(shape))[-len(shape) :]
        return any(sizes[axis] != shape[axis] for axis in axes)
    return len(axes) > 1 or bool(g.node_before(x, "Reshape") and sole_user(g, out, "Reshape"))


@_fusion(_standardized, name="LayerNormalization", min_opset=17, examples=examples.NORM)
def layer_norm(
    g: Graph,
    x: Narrow,
    axes: Axes,
    epsilon: Scalar,
    deviation: Any,
    w: Any,
    b: Any,
    m: Any,
    out: Any,
) -> Tensor:
    """(x - mean(x)) / sqrt(variance(x) + epsilon) = LayerNormalization(x)"""
    prefer(not _is_instance_norm(g, x, axes, w, out), "it is an instance norm")
    require(m is None or w is None or analysis.range_of(g, w).known, "an infinite scale cancels")
    return _normalized(g, "LayerNormalization", x, out, axes, epsilon, w, b, deviation, m)


@_fusion(_standardized, name="InstanceNormalization", assumes="finite", examples=examples.NORM)
def instance_norm(
    g: Graph,
    x: Narrow,
    axes: Axes,
    epsilon: Scalar,
    deviation: Any,
    w: Any,
    b: Any,
    m: Any,
    out: Any,
) -> Tensor:
    """(x - mean(x)) / sqrt(variance(x) + epsilon), for each channel = InstanceNormalization(x)"""
    prefer(_is_instance_norm(g, x, axes, w, out), "the statistics are not those of each channel")
    return _normalized(g, "InstanceNormalization", x, out, axes, epsilon, w, b, deviation, m)


@_fusion(
    lambda x, axes, epsilon, deviation, w: _over_root(
        x, _mean_square(x, axes), epsilon, deviation, w
    )[0],
    name="RMSNormalization",
    min_opset=23,
    examples=examples.RMS_NORM,
)
def rms_norm(
    g: Graph, x: Narrow, axes: Axes, epsilon: Scalar, deviation: Any, w: Any, out: Any
) -> Tensor:
    """x / sqrt(mean(x * x) + epsilon) = RMSNormalization(x)"""
    return _normalized(g, "RMSNormalization", x, out, axes, epsilon, w, None, deviation)


@_fusion(
    lambda x, w, b, axes, epsilon, momentum: op.BatchNormalization(
        x, w, b, mean(x, axes), _variance(x, axes), epsilon=epsilon, momentum=momentum
    ),
    min_opset=17,
    aliases="LayerNormalization",
    examples=examples.BATCH_NORM,
)
def batch_norm_of_rows(
    g: Graph, x: Narrow, w: Any, b: Any, axes: Axes, epsilon: float, out: Any
) -> Tensor:
    """BatchNormalization(x, 1, 0, mean(x), variance(x)) = LayerNormalization(x), in a batch of 1"""
    require(g.get_uniform(w) == 1 and g.get_uniform(b) == 0, "each row has a scale or a bias")
    require(x.shape[0] == 1, "the statistics span a batch")
    require(x.rank > 2 and {0, *axes} == set(range(x.rank)) - {1}, "they are not those of each row")
    return _normalized(
        g, "LayerNormalization", x, out, tuple(range(2, x.rank)), epsilon, None, None
    )
