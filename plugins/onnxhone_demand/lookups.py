"""Reads at positions that are computed, as of the last token before the padding of each text."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxhone import Builder, Graph, NoMatch, ops, prefer, require
from onnxhone.analysis import count, make_reshape
from onnxhone.dims import Size
from onnxhone_demand.parts import Computed, Part
from onnxhone_demand.readers import Reader

_MOST_ITEMS = 1 << 12  # Of a constant that may count the items of a batch.


def lookup_of(g: Graph, node: ir.Node) -> Reader:
    """A Gather, GatherElements or GatherND as a reader. Ends the match if it is none."""
    x, indices = node.inputs
    assert x is not None and indices is not None
    if node.op_type == "GatherND":
        return _pairs(g, node, x, indices)
    if node.op_type == "GatherElements":
        return _elements(g, node, x, indices)
    prefer(not g.is_constant(indices), "the indices are constant")
    if (reader := _flattened(g, node, indices)) is not None:
        return reader
    number = count(g.get_shape(indices))
    if not isinstance(number, int) or not number:
        raise NoMatch("the number of indices is not known")
    return _reader(g, [node], Part(g.get_axis(node), Computed(indices, number)))


def _reader(g: Graph, nodes: Sequence[ir.Node], part: Part) -> Reader:
    source, shape = nodes[0].inputs[0], g.get_shape(nodes[-1].outputs[0])
    assert source is not None

    def finish(g: Builder, y: ir.Value) -> Sequence[ir.Value]:
        return [make_reshape(g, y, shape)]

    return Reader(nodes, source, part, finish)


def _per_item(g: Graph, nodes: Sequence[ir.Node], indices: ir.Value | None, axis: int) -> Reader:
    """`x[arange(batch), indices]`, where `axis` is the one that the indices select from."""
    assert indices is not None
    require(g.main_opset >= 11, "this opset has no GatherElements")
    items, shape = g.get_shape(nodes[0].inputs[0])[0], g.get_shape(indices)
    require(shape[:1] == (items,) and set(shape[1:]) <= {1}, "an item has several indices")
    return _reader(g, nodes, Part(axis, Computed(indices), None if items == 1 else 0))


def _pairs(g: Graph, node: ir.Node, x: ir.Value, indices: ir.Value) -> Reader:
    batch_dims = g.get_attribute(node, "batch_dims", 0)
    if batch_dims == 1:
        return _per_item(g, [node], indices, 1)
    items, pairs = g.get_shape(x)[0], g.node_before(indices, "Concat")
    require(not batch_dims and g.get_shape(indices) == (items, 2), "an item has no pair of indices")
    require(pairs and len(pairs.inputs) == 2 and g.get_axis(pairs) == 1, "the pairs are not known")
    assert pairs is not None
    require(_counts(g, pairs.inputs[0], items, 1), "the first indices do not count the items")
    return _per_item(g, [node], pairs.inputs[1], 1)


def _elements(g: Graph, node: ir.Node, x: ir.Value, indices: ir.Value) -> Reader:
    axis, shape = g.get_axis(node), g.get_shape(x)
    row = (*shape[:axis], 1, *shape[axis + 1 :])
    require(axis and g.get_shape(indices) == row, "it does not take one row of each item")
    repeat = g.node_before(indices, *ops.REPEATING)
    column = repeat.inputs[0] if repeat else indices
    require(g.get_rank(column) == len(shape), "the indices may differ along another axis")
    return _per_item(g, [node], column, axis)


def _flattened(g: Graph, node: ir.Node, indices: ir.Value) -> Reader | None:
    """`x.flatten(0, 1)[arange(batch) * length + i]`, as the TorchScript exporter writes it."""
    flatten, add = g.node_before(node.inputs[0], *ops.RESHAPING), g.node_before(indices, "Add")
    if flatten is None or add is None or g.is_used_more_than_once(node.inputs[0]):
        return None
    shape = g.get_shape(flatten.inputs[0])
    if len(shape) < 2 or g.get_axis(node) or g.get_shape(indices) != shape[:1]:
        return None
    if g.get_shape(node.inputs[0]) != (shape[0] * shape[1], *shape[2:]):
        return None
    for offsets, positions in (add.inputs, add.inputs[::-1]):
        # Any other index would reach into the next item or the one before.
        if _is_below(g, positions, shape[1]) and _counts(g, offsets, shape[0], shape[1]):
            return _per_item(g, [flatten, node], positions, 1)
    return None


def _is_below(g: Graph, value: ir.Value | None, size: Size) -> bool:
    """Whether each element is one of 0 to size - 1."""
    if (search := g.node_before(value, "ArgMax", "ArgMin")) is not None:
        return g.get_shape(search.inputs[0])[g.get_axis(search)] == size
    mod = g.node_before(value, "Mod")
    if mod is None or g.get_attribute(mod, "fmod"):
        return False
    return g.get_symbolic_value(mod.inputs[1]) in (size, (size,))


def _counts(g: Graph, value: ir.Value | None, items: Size, step: Size) -> bool:
    """Whether the elements of a value are 0, step, 2 * step and so on, one for each item."""
    if count(g.get_shape(value)) != items:
        return False
    if g.is_constant(value) and isinstance(items, int) and items <= _MOST_ITEMS:
        found = g.get_computed_constant(value)
        return found is not None and found.ravel().tolist() == [i * step for i in range(items)]
    if (reshape := g.node_before(value, *ops.RESHAPING)) is not None:
        return _counts(g, reshape.inputs[0], items, step)
    if (run := g.node_before(value, "Range")) is not None:
        return [g.get_symbolic_value(bound) for bound in run.inputs[::2]] == [0, step]
    product = g.node_before(value, "Mul")
    return product is not None and any(
        g.get_symbolic_value(factor) in (step, (step,)) and _counts(g, other, items, 1)
        for other, factor in (product.inputs, product.inputs[::-1])
    )
