"""The cosines and sines of a rotation. Kernels take one of each for a pair of features."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, require
from onnxhone.analysis import Shape, in_rank, make_reshape
from onnxhone.ops import REPEATING, RESHAPING
from onnxhone_fusions.attention.heads import LONGEST_CHAIN
from onnxhone_fusions.formulas import scaling

_POINTWISE = ("Cos", "Sin", "Cast")


class Table(NamedTuple):
    value: ir.Value
    shape: Shape  # With the rank of the rotated tensor, and one entry for each pair.
    step: int = 0  # Where `value` has each entry twice: 2 if side by side, 1 if in two halves.

    @staticmethod
    def of_pairs(g: Graph, value: ir.Value | None, half: ir.Value | None, x: Shape) -> "Table":
        """The table that multiplies `half`, one member of each pair of a tensor of shape `x`."""
        assert value is not None
        shape = in_rank(g.get_shape(value), g.get_rank(half))[: len(x)]
        require(shape[-1] == g.get_shape(half)[len(x) - 1], "the table is broadcast over the pairs")
        return Table(value, shape)


def read_table(g: Graph, value: ir.Value | None, x: Shape, interleaved: bool) -> Table:
    """The table that multiplies all of a tensor of shape `x`."""
    assert value is not None
    *leading, width = in_rank(g.get_shape(value), len(x))
    require(width == x[-1], "the table is broadcast over the features")
    origin = value
    for _ in range(LONGEST_CHAIN):
        if (earlier := _with_same_columns(g, origin)) is None:
            break
        origin = earlier
    doubled = _doubles_each(g, origin) if interleaved else _doubles_all(g, origin)
    require(doubled, "the members of a pair may not have the same angle")
    return Table(value, (*leading, width // 2), 2 if interleaved else 1)


def make_table(g: Builder, table: Table, shape: Shape) -> ir.Value:
    """One entry for each pair, in `shape`."""
    value = _halved(g, table.value, table.step, LONGEST_CHAIN) if table.step else table.value
    return make_reshape(g, value, shape)


def _halved(g: Builder, value: ir.Value, step: int, budget: int) -> ir.Value:
    """Every other column, or the first half. Angles are halved before their cosines are taken."""
    *leading, width = g.get_shape(value)
    node, earlier = g.node_before(value), _with_same_columns(g, value) if budget else None
    if node is not None and earlier is not None:
        if node.op_type in RESHAPING:
            return make_reshape(g, _halved(g, earlier, step, budget - 1), [*leading, width // 2])
        if node.op_type in _POINTWISE or scaling(g, node):
            half = _halved(g, earlier, step, budget - 1)
            inputs = [half if operand is earlier else operand for operand in node.inputs]
            return g.remake(node, inputs).outputs[0]
    if (single := (_twice if step == 1 else _each_twice)(g, value)) is not None:
        return make_reshape(g, single, [*leading, width // 2])
    stop = width // 2 * step
    return g.make_node("Slice", [value, [0], [stop], [len(leading)], [step]]).outputs[0]


def _with_same_columns(g: Graph, value: ir.Value) -> ir.Value | None:
    """The value before, if columns that are equal in it are equal in `value` too."""
    node = g.node_before(value)
    if node is None or node.domain or not node.inputs:
        return None
    found = scaling(g, node)
    earlier = found[0] if found else node.inputs[0]
    if not g.has_shape(earlier) or g.get_shape(earlier)[-1:] != g.get_shape(value)[-1:]:
        return None
    last = g.get_rank(earlier) - 1
    if node.op_type == "Transpose":
        kept = g.get_attribute(node, "perm")[-1] == last
    elif node.op_type == "Gather":
        kept = g.get_axis(node) != last
    elif node.op_type == "Slice":
        axes = g.get_constant_or_attribute(node, "axes")
        kept = axes is not None and not {-1, last} & set(axes)
    else:
        kept = found is not None or node.op_type in (*_POINTWISE, *RESHAPING, *REPEATING)
    return earlier if kept else None


def _doubles_all(g: Graph, value: ir.Value) -> bool:
    if (array := g.get_computed_constant(value)) is not None:
        first, second = np.split(array, 2, axis=-1)
        return np.array_equal(first, second)
    return _twice(g, value) is not None


def _doubles_each(g: Graph, value: ir.Value) -> bool:
    if (array := g.get_computed_constant(value)) is not None:
        return np.array_equal(array[..., ::2], array[..., 1::2])
    node = g.node_before(value, "Gather")
    if node is None:
        return _each_twice(g, value) is not None
    table, indices = node.inputs
    listed = g.is_constant(indices) and g.get_rank(indices) == 1
    along_columns = listed and g.get_axis(node) == g.get_rank(table) - 1
    return indices is not None and along_columns and _doubles_each(g, indices)


def _each_twice(g: Graph, value: ir.Value) -> ir.Value | None:
    """The tensor with a last axis of size 1 whose elements `value` holds twice each."""
    flat = g.node_before(value, "Reshape")
    pairs = flat.inputs[0] if flat else None
    if pairs is None or not g.has_shape(pairs) or g.get_shape(pairs)[-1:] != (2,):
        return None
    expand = g.node_before(pairs, "Expand")
    single = expand.inputs[0] if expand else _twice(g, pairs)
    fits = g.has_shape(single) and g.get_shape(single) == (*g.get_shape(pairs)[:-1], 1)
    return single if fits else None


def _twice(g: Graph, value: ir.Value) -> ir.Value | None:
    """What `value` holds twice in a row along its last axis."""
    node = g.node_before(value, "Concat", "Tile")
    if node is None or not g.has_shape(half := node.inputs[0]) or not g.get_rank(half):
        return None
    *leading, width = g.get_shape(half)
    repeats = node.op_type == "Tile" or list(node.inputs) == [half, half]
    return half if repeats and g.get_shape(value) == (*leading, 2 * width) else None
