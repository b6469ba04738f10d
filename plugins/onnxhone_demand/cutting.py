"""Staging the nodes that take a part out of a value."""

import onnx_ir as ir

from onnxhone import Builder, Graph
from onnxhone.analysis import count, make_reshape
from onnxhone.dims import Size
from onnxhone_demand.parts import Computed, Part, Window


def can_cut(g: Graph, x: ir.Value) -> bool:
    """Slice and Gather take no packed type, and none of the floats of one byte."""
    if not g.has_type(x):
        return False
    dtype = g.get_type(x)
    if dtype in (ir.DataType.STRING, ir.DataType.BOOL):
        return True
    return dtype.bitwidth >= (16 if dtype.is_floating_point() else 8)


def make_part(g: Builder, x: ir.Value, part: Part) -> ir.Value:
    """A part of `x`. The axis stays, even if one position is left of it."""
    axis, positions = part.axis, part.positions
    if isinstance(positions, Computed):
        if part.batch is not None:
            return _make_per_item(g, x, axis, part.batch, positions.indices)
        indices = make_reshape(g, positions.indices, [positions.count])
        return g.make_node("Gather", [x, indices], axis=axis).outputs[0]
    # From an axis of symbolic size, only Gather gives a length that is known.
    static = isinstance(g.get_shape(x)[axis], int)
    if isinstance(positions, Window) or (
        static and isinstance(positions, range) and (positions.step == 1 or g.main_opset >= 10)
    ):
        steps = [positions.step] if positions.step > 1 else None
        return g.make_node(
            "Slice", [x, [positions.start], [positions.stop], [axis], steps]
        ).outputs[0]
    return g.make_node("Gather", [x, list(positions)], axis=axis).outputs[0]


def _make_per_item(g: Builder, x: ir.Value, axis: int, batch: int, indices: ir.Value) -> ir.Value:
    if batch < 0:
        x = make_reshape(g, x, (1,) * -batch + g.get_shape(x))
        axis, batch = axis - batch, 0
    shape, items = g.get_shape(x), item_count(g, indices)
    if shape[batch] != items:  # All items share x, so their rows become the batch.
        rows = g.make_node("Gather", [x, make_reshape(g, indices, [items])], axis=axis)
        perm = list(range(len(shape)))
        perm[axis], perm[batch] = batch, axis
        return g.make_node("Transpose", rows.outputs, perm=perm).outputs[0]
    column = make_reshape(g, indices, [items if a == batch else 1 for a in range(len(shape))])
    repeats = [1 if a in (axis, batch) else size for a, size in enumerate(shape)]
    if set(repeats) != {1}:
        column = g.make_node("Expand", [column, g.make_shape(repeats)]).outputs[0]
    return g.make_node("GatherElements", [x, column], axis=axis).outputs[0]


def item_count(g: Graph, indices: ir.Value) -> Size:
    return count(g.get_shape(indices))
