"""Upsampling last: convolutions at the low resolution, which keep the blocked layout."""

from typing import Annotated, Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, Priority, op, ops, prefer, require, rule
from onnxhone.analysis import is_rounded
from onnxhone.captures import Op, Tensor, Weight, one_of
from onnxhone_ort.cpu.layout import BLOCK

_Conv: TypeAlias = Annotated[Op, one_of("Conv")]
_Transposed: TypeAlias = Annotated[Op, one_of("ConvTranspose")]
_Unary: TypeAlias = Annotated[Op, one_of(ops.UNARY)]
_MANY_CHANNELS = 64  # With fewer, interleaving the results takes longer than the work saved.
# A window of 3 on doubled pixels covers two: for the position before a pixel, and for its first.
_TAPS = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], np.float32)


def _block(f: Op, w: Weight) -> int:
    """The side of the square that a ConvTranspose makes of each pixel."""
    require(w.rank == 4 and w.dtype == ir.DataType.FLOAT, "it is not of float32 images")
    require({*w.shape[2:], *f["strides"]} == {w.shape[2]}, "its windows overlap, or are no squares")
    is_plain = f["group"] == 1 and {*f["dilations"]} == {1} and not f["output_shape"]
    is_whole = not any([*(f["pads"] or ()), *(f["output_padding"] or ())])
    require(is_plain and is_whole, "it has groups, dilations or padding")
    return w.shape[2]


def _tiled(bias: Weight | None, times: int) -> Weight | None:
    return bias and bias.moved(lambda array: np.tile(array, times))


def _convolved(x: Any, filters: Tensor, bias: Weight | None, **window: Any) -> Tensor:
    """The runtime computes such filters as it loads the model, so the file does not grow.

    It then takes in the bias too. Its quantizer would fail on one beside computed filters.
    """
    y = op.Conv(x, filters, **window)
    return y if bias is None else y + bias.reshape(-1, 1, 1)


@rule(
    lambda first, f, second, x, v, w, a=None, b=None: second(
        op.alone(op.optional(f(op.alone(first(x, v, a))))), w, b
    ),
    name="TransposedPair",
    priority=Priority.ADAPT,
    assumes=("non_empty", "finite"),
    examples="""g (float[1,1,1,2] x) => (y) <float[1,2,2,2] v = {1, -2, 3, 4, 5, 6, -7, 8},
        float[2,1,2,2] w = {2, 1, 4, 3, -1, 5, 7, 6}, float[2] a = {1, -2}, float[1] b = {5}> {
        t = ConvTranspose<strides = [2, 2]>(x, v, a) r = Relu(t)
        y = ConvTranspose<strides = [2, 2]>(r, w, b) }""",
)
def transposed_pair(
    first: _Transposed,
    f: _Unary | None,
    second: _Transposed,
    x: Tensor,
    v: Weight,
    w: Weight,
    a: Weight | None,
    b: Weight | None,
) -> Tensor:
    """ConvTranspose(f(ConvTranspose(x))) = DepthToSpace(Conv(f(Conv(x)))), with no overlap

    The places in each block are channels until the end, as in the head of a text detector.
    """
    inner, outer = _block(first, v), _block(second, w)
    prefer(not v.shape[0] % BLOCK, "the channels do not fill their blocks")
    prefer(w.shape[1] * outer**2 <= BLOCK, "the zeros among so many filters would cost more")
    # Each place in a large block has its own filters, and reads one place in a small block.
    rows, columns = np.indices((inner * outer,) * 2).reshape(2, -1)
    own = w.transpose(2, 3, 1, 0)[rows % outer, columns % outer][:, :, None]
    read = np.eye(inner**2, dtype=np.float32)[rows // outer * inner + columns // outer]
    filters = op.Reshape(op.Mul(own, read[:, None, :, None]), [-1, inner**2 * w.shape[0], 1, 1])
    y = op.Conv(x, v.transpose(2, 3, 1, 0).reshape(-1, v.shape[0], 1, 1), _tiled(a, inner**2))
    y = _convolved(f(y) if f else y, filters, _tiled(b, len(rows)))
    return op.DepthToSpace(y, blocksize=inner * outer)


def _halved(g: Graph, x: ir.Value | None) -> Any:
    """What gives x if each pixel is doubled on both axes, or None."""
    node = g.node_before(x, "Resize")
    if node is None or g.is_used_more_than_once(x) or "axes" in node.attributes:
        return None
    names = "mode", "coordinate_transformation_mode", "nearest_mode"
    mode, places, rounding = (g.get_attribute(node, name) for name in names)
    is_centred = places.endswith("half_pixel") and rounding.startswith("round")
    if mode != "nearest" or not (is_centred or (places, rounding) == ("asymmetric", "floor")):
        return None
    source, scales = node.inputs[0], g.get_constant_or_attribute(node, "scales")
    for factor in 2, 4, 8, 16:
        wanted = [1, 1, factor, factor]
        sizes = tuple(size * times for size, times in zip(g.get_shape(source), wanted))
        if scales == wanted if scales else sizes == g.get_shape(x):
            rest = np.array([1, 1, factor / 2, factor / 2], np.float32)
            how = dict(zip(names, (mode, places, rounding)))
            return op.Resize(source, rest[:0], rest, **how) if factor > 2 else source
    return None


def _joined(parts: list[Any]) -> Any:
    return op.Concat(*parts, axis=1) if parts[1:] else parts[0]


def _example(factor: int, channels: int, nodes: str) -> str:
    weight = ", ".join(map(str, range(9 * channels)))
    return f"""g (float[1,1,1,2] x, float[1,1,4,8] z) => (y) <float[1] b = {{3}},
        float[4] s = {{1, 1, {factor}, {factor}}}, float[1,{channels},3,3] w = {{{weight}}}>
        {{ {nodes} y = Conv<pads = [1, 1, 1, 1]>(u, w, b) }}"""


@rule(
    lambda f, x, w, b=None: f(x, w, b),
    name="ConvBeforeResize",
    priority=Priority.ADAPT,
    min_opset=11,
    assumes=("non_empty", "finite"),
    examples=(
        _example(2, 1, "u = Resize(x, , s)"),
        _example(
            4,
            2,
            """r = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
            (x, , s) u = Concat<axis = 1>(z, r)""",
        ),
    ),
)
def conv_before_resize(g: Graph, f: _Conv, x: Tensor, w: Weight, b: Weight | None) -> Tensor:
    """Conv(Resize(x)) = DepthToSpace(Conv(x)), for a window of 3 by 3 on repeated pixels

    Each result then takes 4 products in place of 9. Other parts of a Concat keep their Conv.
    """
    require(w.shape[2:] == (3, 3) and f["pads"] == [1] * 4, "its window is not 3 by 3, and padded")
    concat = None if g.is_used_more_than_once(x) else g.node_before(x, "Concat")
    parts = concat.inputs if concat and g.get_axis(concat) == 1 else [f.node.inputs[0]]
    halves = [_halved(g, part) for part in parts]
    require(any(half is not None for half in halves), "no part of its input has repeated pixels")
    require({f["group"], *f["strides"], *f["dilations"]} == {1}, "it has groups, or skips pixels")
    is_fine = w.dtype == ir.DataType.FLOAT and not is_rounded(g, f.output)
    require(is_fine, "the sums of the weights would be rounded", rounding=True)
    widths: list[Any] = [g.get_shape(part)[1] for part in parts]
    require(all(isinstance(width, int) for width in widths), "the channels are not known")
    is_low = np.repeat([half is not None for half in halves], widths)
    prefer(is_low.sum() >= _MANY_CHANNELS, "few channels are repeated")
    sums = np.einsum("ptk,qul->pqkltu", _TAPS, _TAPS).reshape(4, 9, 4).astype(w.dtype.numpy())
    filters = op.Reshape(op.MatMul(w[:, is_low].reshape(-1, 9), sums), [4 * w.shape[0], -1, 2, 2])
    source = _joined([half for half in halves if half is not None])
    phases = _convolved(source, filters, _tiled(b, 4), pads=[1] * 4)
    y = op.Slice(op.DepthToSpace(phases, blocksize=2), [1, 1], [-1, -1], [2, 3])
    others = [part for part, half in zip(parts, halves) if half is None]
    return f(_joined(others), w[:, ~is_low], None) + y if others else y
