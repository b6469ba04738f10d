"""Toom-Cook's method for wide one-dimensional convolutions, which Winograd's is for images.

Its rounding errors are larger, and follow the largest input of a tile, so it is an option.
"""

from typing import Annotated, Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, Option, Priority, op, prefer, require, rule
from onnxhone.analysis import is_rounded
from onnxhone.captures import Op, Tensor, Weight, one_of

TOOM_COOK = Option("toom_cook", False, "wide Conv1d with fewer products and more rounding")

_TILE = 4  # Results that are computed together.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # And infinity. More would cost too many digits.
_MANY_CHANNELS = 128  # With fewer, the transforms take longer than the products that they save.
_MOST_LEFT = 0.75  # Of the multiplications.


def _transforms(taps: int) -> tuple[Any, Any, Any]:
    """B, G and A, with which a tile of the correlation is `(B @ x) * (G @ w) @ A`."""
    if taps == 1:
        return np.eye(_TILE), np.ones((_TILE, 1)), np.eye(_TILE)
    count = _TILE + taps - 1

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(_POINTS[: count - 1], terms, True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(count)).T, evaluation(taps), evaluation(_TILE)


def _strided(width: int, stride: int) -> list[Any]:
    """The same for a stride, whose phases are correlations of their own."""
    inputs, taps, phases = np.eye(stride * (_TILE - 1) + width), np.eye(width), []
    for phase in range(stride):
        b, g, a = _transforms(len(own := taps[phase::stride]))
        phases.append((b @ inputs[phase::stride], g @ own, a))
    return [np.vstack(matrices).astype(np.float32) for matrices in zip(*phases)]


@rule(
    lambda f, x, w, b=None: f(x, w, b),
    name="ToomCook",
    priority=Priority.ADAPT,
    benefit=1000,  # Before a region of Conv1dAs2d takes it.
    min_opset=10,
    assumes=("non_empty", "finite"),
    tolerance=1e-4,
    examples=[
        f"""g (float[1,2,N] x) => (y) <float[1,2,3] w = {{1, 2, -1, 3, 5, -2}}, float[1] b = {{4}}>
        {{ y = Conv<pads = [2, 1], strides = [{stride}]>(x, w, b) }}"""
        for stride in (1, 2)
    ],
)
def toom_cook(
    g: Graph, f: Annotated[Op, one_of("Conv")], x: Tensor, w: Weight, b: Weight | None
) -> Tensor:
    """Conv(x, w) = MatMul of both at a few points, interpolated, with 4 results from each tile"""
    prefer(g.get_option(TOOM_COOK), "the option onnxruntime-cpu.toom_cook is off")
    require(w.rank == 3 and w.dtype == ir.DataType.FLOAT, "it is not of float32 signals")
    is_plain = f["group"] == 1 and f["dilations"] == [1] and f["auto_pad"] == "NOTSET"
    require(is_plain, "it has groups, dilations or automatic padding")
    (filters, channels, width), (stride,), (before, after) = w.shape, f["strides"], f["pads"]
    require(stride < width <= stride * (len(_POINTS) + 2 - _TILE), "its window is narrow or wide")
    require(not is_rounded(g, f.output), "the last bit of the result matters", rounding=True)
    prefer(min(filters, channels) >= _MANY_CHANNELS, "it has few channels")
    inputs, taps, results = _strided(width, stride)
    prefer(len(taps) <= _MOST_LEFT * _TILE * width, "it would save few multiplications")
    window = {"strides": [1, stride * _TILE], "pads": [0, before, 0, after + stride * (_TILE - 1)]}
    points = op.Conv(op.Unsqueeze(x, axes=[1]), inputs[:, None, None], **window)
    # The runtime transforms the weight as it loads the model, so the file does not grow.
    weights = op.Reshape(op.MatMul(taps, w.reshape(-1, width).T), [-1, filters, channels])
    tiles = op.Transpose(op.Reshape(weights @ points, [0, 0, -1]), perm=[0, 2, 1]) @ results
    length = (op.Shape(x)[2:] + (before + after + stride - width)) / stride
    y = op.Slice(op.Reshape(tiles, [0, filters, -1]), [0], length, [2])
    return y if b is None else y + b.reshape(-1, 1)
