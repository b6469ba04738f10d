"""Convolutions and pools."""

from typing import Annotated, Any

from onnxhone import analysis, op, ops, prefer, require
from onnxhone.captures import Op, Tensor, one_of, reshaped
from onnxhone_lowering.elements import Real
from onnxhone_lowering.stage import SECOND_CHOICE, lowering

_PER_AXIS = {
    "kernel_shape": 1,
    "strides": 1,
    "dilations": 1,
    "output_padding": 0,
    "output_shape": 1,
}


def _with_a_row(window: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a window on one axis, for an image of one row."""
    changed = {key: [unit, *window[key]] for key, unit in _PER_AXIS.items() if key in window}
    if "pads" in window:
        changed["pads"] = [0, window["pads"][0], 0, window["pads"][1]]
    return window | changed


def _as_image(x: Tensor) -> Tensor:
    return op.Unsqueeze(x, axes=[2])


@lowering(
    lambda x, w, b=None, **window: op.Conv(x, w, b, **window),
    examples="g (float[1,1,3] x, float[2,1,2] w) => (y) { y = Conv<pads = [1, 0]>(x, w) }",
)
def conv_as_image(x: Tensor, w: Tensor, b: Tensor | None, window: dict[str, Any]) -> Tensor:
    """A Conv along one axis = a Conv on an image of one row"""
    require(x.rank == 3, "it has another number of axes")
    return op.Squeeze(op.Conv(_as_image(x), _as_image(w), b, **_with_a_row(window)), axes=[2])


@lowering(
    lambda x, w, b=None, **window: op.Conv(x, w, b, **window),
    benefit=SECOND_CHOICE,
    assumes="no_overflow",
    examples="g (float[1,3,2] x, float[2,3,2] w) => (y) { y = Conv(x, w) }",
)
def conv_of_whole_vectors(x: Tensor, w: Tensor, b: Tensor | None, window: dict[str, Any]) -> Tensor:
    """Conv(x, w) = Conv of both with channels of zeros, up to a multiple of 4"""
    require(window.get("group", 1) == 1, "it has groups")
    channels = w.shape[1]
    require(isinstance(channels, int), "the number of channels is not fixed")
    prefer(channels % 4, "its channels fill vectors already")
    pads = [0] * (x.rank + 1) + [-channels % 4] + [0] * (x.rank - 2)
    return op.Conv(op.Pad(x, pads=pads), op.Pad(w, pads=pads), b, **window)


@lowering(
    lambda f, x: f(x),
    assumes="no_nan",
    examples="g (float[1,1,3] x) => (y) { y = MaxPool<kernel_shape = [2], pads = [1, 0]>(x) }",
)
def pool_as_image(f: Annotated[Op, one_of(ops.POOLS)], x: Tensor) -> Tensor:
    """A pool along one axis = a pool on an image of one row"""
    require(x.rank == 3, "it has another number of axes")
    require(len(f.node.outputs) == 1, "it gives indices too")
    stated = {key: f[key] for key in f.node.attributes}
    return op.Squeeze(f(_as_image(x), **_with_a_row(stated)), axes=[2])


def _spread(x: Any, shape: list[Any], axis: int, stride: int) -> Any:
    """With `stride - 1` zeros after each element of an axis."""
    rank = len(shape) + 1
    pads = [0] * rank + [(stride - 1) * (place == axis + 1) for place in range(rank)]
    shape[axis] *= stride
    return reshaped(op.Pad(op.Unsqueeze(x, axes=[axis + 1]), pads=pads), list(shape))


@lowering(
    lambda x, w, b=None, **window: op.ConvTranspose(x, w, b, **window),
    min_opset=10,
    assumes=("finite", "non_empty"),
    examples=(
        """g (float[1,1,2] x, float[1,2,3] w, float[2] b) => (y)
        { y = ConvTranspose<strides = [2], pads = [1, 0]>(x, w, b) }""",
        """g (float[1,2,1,2] x, float[2,1,2,1] w) => (y)
        { y = ConvTranspose<strides = [1, 3], group = 2, output_padding = [0, 1]>(x, w) }""",
    ),
)
def lower_conv_transpose(x: Real, w: Tensor, b: Tensor | None, window: dict[str, Any]) -> Tensor:
    """ConvTranspose(x, w) = Conv(x with zeros between its elements, w mirrored)"""
    padding, count = window.get("auto_pad", "NOTSET"), x.rank - 2
    require(padding in ("NOTSET", "VALID") and "output_shape" not in window, "its pads are implied")
    channels, each, *kernel = w.shape
    require(all(isinstance(size, int) for size in w.shape), "the sizes of its weights are free")
    strides, dilations = (window.get(key, [1] * count) for key in ("strides", "dilations"))
    pads = (padding == "NOTSET" and window.get("pads")) or [0] * 2 * count
    group, extras = window.get("group", 1), window.get("output_padding", [0] * count)
    spread, shape, before, after = x, list(x.shape), [], []
    for axis, stride in enumerate(strides):
        spread = _spread(spread, shape, axis + 2, stride) if stride > 1 else spread
        reach = dilations[axis] * (kernel[axis] - 1)
        before.append(reach - pads[axis])
        after.append(reach - pads[axis + count] + extras[axis] - (stride - 1))
    grouped = reshaped(w, [group, channels // group, each, analysis.count(kernel)])
    turned = op.Transpose(grouped, perm=[0, 2, 1, 3])[..., ::-1]
    weights = op.Reshape(turned, [group * each, channels // group, *kernel])
    widths = [max(width, 0) for width in (*before, *after)]
    y = op.Conv(
        spread, weights, b, pads=widths, dilations=dilations, group=group, kernel_shape=kernel
    )
    cuts = [slice(max(-a, 0), z if z < 0 else None) for a, z in zip(before, after)]
    return y[(..., *cuts)] if min(*before, *after) < 0 else y
