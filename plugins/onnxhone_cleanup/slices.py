"""Slices with constant bounds, which compose without knowing the size of the axis."""

from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph, op, prefer, require, rule
from onnxhone.analysis import END
from onnxhone.captures import Tensor, extractor

_INT32_MAX = 2**31 - 1  # Exporters write this for "to the end", too.


class Bounds(NamedTuple):
    """As a Slice states them: negative ones count from the end, and any may be out of range."""

    start: int
    stop: int
    step: int


@extractor("Slice", shallow=True)
def bounded(g: Graph, node: ir.Node) -> tuple[ir.Value | None, dict[int, Bounds]]:
    """`bounded(x, bounds)`: a Slice with constant `Bounds` for each axis that it names."""
    names = "axes", "starts", "ends", "steps"
    operands = [g.get_constant_or_attribute(node, name) for name in names]
    require(None not in operands, "the bounds are not constant")
    shape, found = g.get_shape(node.inputs[0]), {}
    for axis, start, stop, step in zip(*operands):
        if step > 0 and isinstance(size := shape[axis], int):
            start, stop, _ = slice(start, stop).indices(size)
        found[axis % len(shape)] = Bounds(start, END if stop >= _INT32_MAX else stop, step)
    return node.inputs[0], found


def _composed(first: Bounds, second: Bounds) -> Bounds:
    require(first.step > 0 and second.step > 0, "a Slice goes backwards")
    require(first.start >= 0 and second.start >= 0, "a start is counted from the end")
    if second.stop == END:
        stop = first.stop
    elif second.stop >= 0:
        require(first.stop >= 0, "the stops are counted from different ends")
        stop = min(first.stop, first.start + second.stop * first.step)
    else:
        require(first.step == 1, "the last position of the first Slice is not known")
        require(first.stop < 0 or first.stop == END, "the stops are counted from different ends")
        stop = max(min(first.stop, 0) + second.stop, -END)
    start, step = first.start + second.start * first.step, first.step * second.step
    require(step < _INT32_MAX, "the step is too large")
    return Bounds(min(start, END), stop, step)


@rule(
    lambda x, a, b: bounded(op.alone(bounded(x, a)), b),
    name="SliceSlice",
    examples="""g (float[N] x) => (y) <int64[1] a = {1}, int64[1] b = {-1}>
    { t = Slice(x, a, b) y = Slice(t, a, b) }""",
)
def slice_slice(x: Tensor, a: dict[int, Bounds], b: dict[int, Bounds]) -> Tensor:
    """x[a:b][c:d] = one Slice of x"""
    merged = a | b | {axis: _composed(a[axis], b[axis]) for axis in a if axis in b}
    prefer(merged, "no axis is cut")
    starts, stops, steps = map(list, zip(*merged.values()))
    return op.Slice(x, starts, stops, list(merged), steps)


@rule(
    lambda x, cuts, axes: op.Squeeze(op.alone(bounded(x, cuts)), axes=axes),
    name="SqueezeSlice",
    examples="""g (float[N] x) => (y) <int64[1] a = {-2}, int64[1] b = {-1}, int64[1] c = {0}>
    { t = Slice(x, a, b) y = Squeeze(t, c) }""",
)
def squeeze_slice(g: Graph, x: Tensor, cuts: dict[int, Bounds], axes: list[int]) -> Tensor:
    """Squeeze(x[i:i+1]) = Gather(x, i)"""
    require(len(cuts) == 1, "the Slice cuts several axes")
    axis, (start, stop, step) = next(iter(cuts.items()))
    require(axes in ([axis], [axis - x.rank]), "other axes are squeezed")
    require(step == 1 and stop == (start + 1 or END), "the Slice may take another position")
    require(start >= 0 or g.main_opset >= 11, "this opset has no negative indices")
    return op.Gather(x, start, axis=axis)
