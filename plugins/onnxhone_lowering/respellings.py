"""An operator in a form that an engine lacks, by the same one in a plainer form."""

import itertools
from typing import Annotated, Any

import numpy as np

from onnxhone import (
    Graph,
    Priority,
    analysis,
    op,
    ops,
    prefer,
    require,
    rule,
)
from onnxhone.captures import Floating, Integral, Op, Scalar, Tensor, one_of, reshaped

_LOWER = Priority.LOWER


@rule(
    lambda x, *more: op.Mean(x, *more),
    priority=_LOWER,
    examples="g (float[2] x) => (y) { y = Mean(x) }",
)
def mean_as_sum(x: Floating, more: Any) -> Tensor:
    """Mean(xs) = Sum(xs) / len(xs)"""
    return op.Sum(x, *more) / (1 + len(more)) if more else x


@rule(
    lambda x, y: op.Pow(x, y),
    priority=_LOWER,
    examples="""g (float[2] x) => (y) <int64 n = {2}> { y = Pow(x, n) }""",
)
def pow_in_one_type(g: Graph, x: Floating, y: Tensor) -> Tensor:
    """x ** y = x ** Cast(y), where the type of x holds y exactly"""
    prefer(y.dtype != x.dtype, "they have one type")
    if (given := g.get_computed_constant(y)) is None:
        is_small = y.dtype.is_integer() and analysis.range_of(g, y).within(2 / float(x.dtype.eps))
        require(is_small or y.dtype.bitwidth < x.dtype.bitwidth >= 32, "y would be rounded")
        return op.Pow(x, op.Cast(y, to=x.dtype))
    require(np.abs(given).max(initial=0) <= 256, "the exponent is large")
    require((given.astype(x.dtype.numpy()) == given).all(), "the exponent would be rounded")
    return op.Pow(x, given.astype(x.dtype.numpy()))


@rule(
    lambda x, start, end: op.Shape(x, start=start, end=end),
    priority=_LOWER,
    min_opset=15,
    examples="g (float[2,N] x) => (y) { y = Shape<start = 1>(x) }",
)
def shape_then_slice(x: Tensor, start: Any, end: Any) -> Tensor:
    """Shape(x, start, end) = Shape(x)[start:end]"""
    prefer(start or end is not None, "it takes all sizes")
    return op.Shape(x)[start:end]


@rule(
    lambda f, x: f(x),
    priority=_LOWER,
    benefit=2,
    examples='<ir_version: 7, opset_import: ["": 11]> g (float[2,1,2] x) => (y) { y = Softmax(x) }',
)
def softmax_of_matrix(g: Graph, f: Annotated[Op, one_of(ops.SOFTMAXES)], x: Tensor) -> Tensor:
    """Before opset 13, Softmax(x, axis) = Reshape(Softmax(Flatten(x, axis)))"""
    require(g.main_opset < 13, "it works on one axis")
    prefer(f["axis"] % x.rank < x.rank - 1, "it is along the last axis")
    return reshaped(f(op.Flatten(x, axis=f["axis"] % x.rank), axis=1), x.shape)


@rule(
    lambda f, x: f(x),
    priority=_LOWER,
    benefit=0.75,
    assumes="non_empty",
    examples='<ir_version: 7, opset_import: ["": 11]> g (float[2,N,2] x) => (y) { y = Softmax(x) }',
)
def softmax_of_any_matrix(g: Graph, f: Annotated[Op, one_of(ops.SOFTMAXES)], x: Tensor) -> Tensor:
    """The same, where a Reshape without allowzero must be taken to mean its sizes"""
    require(g.main_opset < 13 and f["axis"] != -1, "it works on one axis")
    return op.Reshape(f(op.Flatten(x, axis=g.get_axis(f.node)), axis=-1), op.Shape(x))


@rule(
    lambda f, x: f(x),
    priority=_LOWER,
    min_opset=22,
    examples="""<ir_version: 10, opset_import: ["": 22]> g (float[1,1,3] x) => (y)
    { y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x) }""",
)
def pool_without_idle_padding(f: Annotated[Op, one_of(ops.POOLS)], x: Tensor) -> Any:
    """A pool that drops the window which would start in its padding = one that pads less"""
    require(f["ceil_mode"] and f["auto_pad"] == "NOTSET", "it does not round up")
    pads, cuts = list(f["pads"]), [slice(None)] * x.rank
    for axis, (size, stride) in enumerate(zip(x.shape[2:], f["strides"])):
        reach = f["dilations"][axis] * (f["kernel_shape"][axis] - 1) + 1
        end, behind = size + pads[axis], x.rank - 2 + axis
        last = (end + pads[behind] - reach + stride - 1) // stride * stride
        if isinstance(size, int) and last >= end:
            needed = last - stride + reach - end
            pads[behind], cuts[axis + 2] = max(needed, 0), slice(needed if needed < 0 else None)
    prefer(pads != f["pads"] or any(cut.stop for cut in cuts), "it drops no window")
    return f(x[tuple(cuts)], pads=pads)


@rule(lambda f, x: f(x), priority=_LOWER, min_opset=13)
def softmax_on_last_axis(f: Annotated[Op, one_of(ops.SOFTMAXES)], x: Tensor) -> Tensor:
    """Softmax(x, axis) = Transpose(Softmax(Transpose(x))), along the last axis"""
    axis, order = f["axis"] % x.rank, list(range(x.rank))
    prefer(axis < x.rank - 1, "it is along the last axis")
    order[axis], order[-1] = order[-1], order[axis]
    return op.Transpose(f(op.Transpose(x, perm=order), axis=-1), perm=order)


@rule(
    lambda x, pads, **rest: op.AveragePool(x, pads=pads, count_include_pad=1, ceil_mode=0, **rest),
    priority=_LOWER,
)
def pool_of_padded(x: Tensor, pads: list[int], rest: dict[str, Any]) -> Tensor:
    """AveragePool(x, pads), which counts its padding = AveragePool(Pad(x, pads))"""
    require(any(pads) and rest.get("auto_pad", "NOTSET") == "NOTSET", "it does not pad by them")
    half = len(pads) // 2
    return op.AveragePool(op.Pad(x, pads=[0, 0, *pads[:half], 0, 0, *pads[half:]]), **rest)


@rule(
    lambda x, pads, axes, fill=None, **rest: op.Pad(x, pads, fill, axes, **rest),
    priority=_LOWER,
    examples="""g (float[2,2] x) => (y) <int64[2] p = {1, 2}, int64[1] a = {-1}>
    { y = Pad(x, p, , a) }""",
    min_opset=18,
)
def pad_every_axis(
    x: Tensor, pads: Tensor, axes: list[int], fill: Tensor | None, rest: dict[str, Any]
) -> Tensor:
    """Pad(x, pads, axes) = Pad(x, pads with zeros for the other axes)"""
    picks = np.full((2, x.rank), 2 * len(axes))
    picks[:, axes] = np.arange(2 * len(axes)).reshape(2, -1)
    return op.Pad(x, op.Gather(op.Concat(pads, [0], axis=0), picks.ravel()), fill, **rest)


@rule(lambda x, pads, fill=None: op.Pad(x, pads, fill), priority=_LOWER, min_opset=11)
def pad_then_crop(x: Tensor, pads: list[int], fill: Tensor | None) -> Tensor:
    """Pad(x) by some negative widths = a Slice of Pad(x) by the others"""
    prefer(min(pads, default=0) < 0, "no width is negative")
    cuts = [slice(max(-a, 0), b if b < 0 else None) for a, b in zip(pads, pads[x.rank :])]
    return op.Pad(x, np.maximum(pads, 0), fill)[tuple(cuts)]


@rule(
    lambda x, axes, scales=None, sizes=None, **rest: op.Resize(
        x, None, scales, sizes, axes=axes, **rest
    ),
    priority=_LOWER,
    examples="""g (float[2,2] x) => (y) <float[1] s = {2}> { y = Resize<axes = [1]>(x, , s) }""",
    min_opset=18,
)
def resize_every_axis(
    g: Graph,
    out: Tensor,
    x: Tensor,
    axes: list[int],
    scales: Tensor | None,
    sizes: Tensor | None,
    rest: dict[str, Any],
) -> Tensor:
    """Resize(x, axes) = Resize(x) on every axis, by 1 on the others"""
    node = g.node_before(out)
    prefer(node is not None and "axes" in node.attributes, "it has no axes")
    require(rest.get("keep_aspect_ratio_policy", "stretch") == "stretch", "the axes are coupled")
    require((scales is None) != (sizes is None), "it has both scales and sizes")
    require(all(v is None or v.rank == 1 for v in (scales, sizes)), "they are no vector")
    rest = {"mode": "nearest"} | rest
    picks = np.arange(x.rank)
    picks[axes] = x.rank + np.arange(len(axes))
    if sizes is not None:
        return op.Resize(
            x, None, None, op.Gather(op.Concat(op.Shape(x), sizes, axis=0), picks), **rest
        )
    ones = np.ones(x.rank, np.float32)
    return op.Resize(x, None, op.Gather(op.Concat(ones, scales, axis=0), picks), **rest)


@rule(
    lambda x, scale, axis, bias=None, **rest: op.LayerNormalization(
        x, scale, bias, axis=axis, **rest
    ),
    priority=_LOWER,
    examples="""g (float[2,2] x, float[1] s) => (y) { y = LayerNormalization(x, s) }""",
    min_opset=17,
    assumes="no_overflow",
)
def norm_with_full_weights(
    x: Tensor, scale: Tensor, bias: Tensor | None, axis: int, rest: dict[str, Any]
) -> Tensor:
    """LayerNormalization(x, scale, bias) = LayerNormalization(x, ones) * scale + bias"""
    shape: Any = x.shape[axis:]
    require(all(isinstance(size, int) for size in shape), "the normalized sizes are not fixed")
    given = [scale] if bias is None else [scale, bias]
    prefer(any(weight.shape != shape for weight in given), "the weights have those sizes")
    ones = np.ones(shape, x.dtype.numpy())
    scaled: Tensor = op.LayerNormalization(x, ones, axis=axis, **rest) * scale
    return scaled if bias is None else scaled + bias


@rule(lambda x, half, f, u, gate: x * (half * op.bind(gate, f(u) + 1)), priority=_LOWER)
def gelu_halved_last(
    x: Floating, half: Scalar, f: Annotated[Op, one_of("Erf", "Tanh")], gate: Tensor
) -> Tensor:
    """x * (0.5 * (1 + f(u))) = (x * 0.5) * (1 + f(u)), for Erf or Tanh"""
    require(half == 0.5, "the factor is not a half")
    return x * half * gate


@rule(lambda x, u, e: x * (op.bind(e, op.Erf(u)) + 1), priority=_LOWER, assumes="finite")
def gelu_multiplied_out(x: Floating, e: Tensor) -> Tensor:
    """x * (Erf(u) + 1) = x * Erf(u) + x"""
    return x * e + x


@rule(
    lambda x, roi=None, scales=None, sizes=None, **rest: op.Resize(x, roi, scales, sizes, **rest),
    priority=_LOWER,
    examples="""g (float[1,1,2] x) => (y) <float[3] s = {1, 1, 2}> { y = Resize(x, , s) }""",
    min_opset=11,
    assumes="finite",  # An infinity that has no weight gives NaN in some kernels only.
)
def resize_as_image(
    g: Graph,
    out: Tensor,
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    rest: dict[str, Any],
) -> Tensor:
    """Resize(x) of rank 3 = Squeeze(Resize(x as an image of one row))"""
    require(x.rank == 3, "the rank is not 3")
    if sizes is None:
        factors = g.get_computed_constant(scales)
        require(factors is not None and factors[:2].tolist() == [1, 1], "it may scale other axes")
    else:
        require(out.shape[:2] == x.shape[:2], "it may resize other axes too")
    require(rest.pop("axes", None) in (None, [0, 1, 2]), "it names its axes")
    require(rest.get("keep_aspect_ratio_policy", "stretch") == "stretch", "the axes are coupled")
    require(rest.get("coordinate_transformation_mode") != "tf_crop_and_resize", "it also crops")

    def with_one(given: Any) -> Tensor:
        return op.Gather(op.Concat(given, np.ones(1, given.dtype.numpy()), axis=0), [0, 1, 3, 2])

    operands = (with_one(scales), None) if sizes is None else (scales, with_one(sizes))
    image = op.Resize(op.Unsqueeze(x, axes=[2]), roi, *operands, **{"mode": "nearest"} | rest)
    return op.Squeeze(image, axes=[2])


@rule(
    lambda x, axis, start, stop, step: op.Gather(x, op.Range(start, stop, step), axis=axis),
    priority=_LOWER,
    min_opset=11,
    assumes="no_overflow",
)
def gather_by_rising_range(
    x: Tensor, axis: int, start: Integral, stop: Tensor, step: int
) -> Tensor:
    """x[Range(a, b, -s)] = x[-Range(-a, -b, s)]"""
    require(-(2**31) < step < 0, "the Range does not count down")
    return op.Gather(x, -op.Range(-start, -stop, -step), axis=axis)


@rule(
    lambda start, stop, step: op.Range(start, stop, step),
    priority=_LOWER,
    examples="""g (float[N] x) => (y) <int64 back = {-1}>
    { n = Size(x) y = Range(n, back, back) }""",
    min_opset=11,
    assumes="no_overflow",
)
def rising_range(g: Graph, start: Integral, stop: Tensor, step: int) -> Tensor:
    """Range(a, b, -s) = -Range(-a, -b, s)"""
    require(-(2**31) < step < 0, "the Range does not count down")
    ends: list[Any] = [g.get_symbolic_value(end) for end in (start, stop)]
    require(all(end is not None for end in ends), "an end may be any number")
    numbers = [n for end in ends for n in np.ravel(np.array(end, object)) if isinstance(n, int)]
    require(all(abs(n) < 2**20 for n in numbers), "an end is so large that it may overflow")
    return -op.Range(-start, -stop, -step)


@rule(lambda c, x, y: op.Where(c, x, y), priority=_LOWER, min_opset=9, benefit=2)
def where_of_expanded(c: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Where(c, x, y) = Where(c, x, Expand(y, the shape of x))"""
    sizes = itertools.zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1)
    prefer(any(of_y == 1 != of_x for of_x, of_y in sizes), "y is as large already")
    return op.Where(c, x, op.Expand(y, op.Shape(x)))


@rule(
    lambda x, axis, count: op.Split(x, axis=axis, num_outputs=count, outputs=...),
    name="SplitByLengths",
    priority=_LOWER,
    min_opset=18,
    examples="g (float[5] x) => (float[3] a, float[2] b) { a, b = Split<num_outputs = 2>(x) }",
)
def split_by_lengths(x: Tensor, axis: int, count: int) -> Any:
    """Split(x) into a number of parts = Split(x) by their lengths"""
    part = (x.shape[axis] + count - 1) // count
    lengths = [*[part] * (count - 1), x.shape[axis] - part * (count - 1)]
    return op.Split(x, lengths, axis=axis, outputs=count)


@rule(
    lambda shape, value: op.ConstantOfShape(shape, value=value),
    priority=_LOWER,
    min_opset=9,
    examples="g (float[N] x) => (y) { s = Shape(x) y = ConstantOfShape<value = float[1] {2}>(s) }",
)
def fill_by_expand(shape: Tensor, value: Any) -> Tensor:
    """ConstantOfShape(shape, c) = Expand(c, shape)"""
    return op.Expand(value.reshape(()), shape)
