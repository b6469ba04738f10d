"""A rotation of pairs of features, in either of its two spellings.

With x1 and x2 the first and second members of the pairs, and `join` putting them back in place:
`x * cos + join(-x2, x1) * sin`, or `join(x1 * cos - x2 * sin, x2 * cos + x1 * sin)`.
"""

import dataclasses
from collections.abc import Iterator

import onnx_ir as ir

from onnxhone import Graph, require
from onnxhone.analysis import Shape
from onnxhone_fusions.formulas import other_operand
from onnxhone_fusions.rotary.features import Features, features_of, half_of, without_unit_axis
from onnxhone_fusions.rotary.tables import Table, read_table

_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


@dataclasses.dataclass
class Rotation:
    nodes: list[ir.Node]
    x: Features  # All that the result holds; the first `width` of them are rotated.
    width: int
    interleaved: bool
    cos: Table
    sin: Table
    result: ir.Value

    @property
    def shape(self) -> Shape:
        return (*self.x.shape[:-1], len(self.x.indices))


def read_rotation(g: Graph, join: ir.Node) -> Rotation | None:
    """The rotation that joins its halves by this Concat."""
    if len(join.inputs) not in (2, 3):
        return None
    first = g.node_before(without_unit_axis(g, join.inputs[0]), "Neg", "Sub")
    if first is None or g.get_axis(join) != g.get_rank(join.outputs[0]) - 1:
        return None
    require(g.get_type(join.outputs[0]) in _TYPES, "the operator does not take this type")
    rotation = (_by_whole if first.op_type == "Neg" else _by_halves)(g, join, first)
    return rotation and _with_rest(g, rotation)


def _by_whole(g: Graph, join: ir.Node, negation: ir.Node) -> Rotation | None:
    """x * cos + join(-x2, x1) * sin"""
    paired = _paired(g, join, half_of(g, join.inputs[1]), half_of(g, negation.inputs[0]))
    if paired is None or len(join.inputs) != 2:
        return None
    x, interleaved = paired
    shape = (*x.shape[:-1], len(x.indices))
    turned = _flattened(g, join.outputs[0], shape)
    by_sin = g.next_node(turned, "Mul")
    total = by_sin and g.next_node(by_sin.outputs[0], "Add")
    by_cos = total and by_sin and g.node_before(other_operand(total, by_sin.outputs[0]), "Mul")
    if by_sin is None or total is None or by_cos is None:
        return None
    require(g.get_shape(total.outputs[0]) == shape, "the tables may broadcast the input")
    for operand, factor in _both_ways(by_cos):
        if _same(features_of(g, operand), x):
            cos, sin = (
                read_table(g, table, shape, interleaved)
                for table in (factor, other_operand(by_sin, turned))
            )
            nodes = [negation, by_sin, by_cos, total]
            return Rotation(nodes, x, len(x.indices), interleaved, cos, sin, total.outputs[0])
    return None


def _by_halves(g: Graph, join: ir.Node, difference: ir.Node) -> Rotation | None:
    """join(x1 * cos - x2 * sin, x2 * cos + x1 * sin)"""
    total = g.node_before(without_unit_axis(g, join.inputs[1]), "Add")
    if total is None:
        return None
    terms = (*difference.inputs, *total.inputs)
    products = [node for term in terms if (node := g.node_before(term, "Mul"))]
    if len(products) != 4:
        return None
    crossed = [set(product.inputs) for product in products[2:]]
    for x1, cos in _both_ways(products[0]):
        for x2, sin in _both_ways(products[1]):
            if crossed not in ([{x2, cos}, {x1, sin}], [{x1, sin}, {x2, cos}]):
                continue
            if (paired := _paired(g, join, half_of(g, x1), half_of(g, x2))) is None:
                continue
            x, interleaved = paired
            halves = x1, x2, difference.outputs[0], total.outputs[0]
            require(all(g.same_shape(x1, half) for half in halves), "the tables may broadcast x")
            cos_table, sin_table = (Table.of_pairs(g, table, x1, x.shape) for table in (cos, sin))
            nodes = [*products, difference, total]
            rotation = Rotation(
                nodes, x, len(x.indices), interleaved, cos_table, sin_table, join.outputs[0]
            )
            return _extended(g, rotation, join) if len(join.inputs) == 3 else rotation
    return None


def _paired(
    g: Graph, join: ir.Node, x1: Features | None, x2: Features | None
) -> tuple[Features, bool] | None:
    """The features that `join` gives in the places of x1 and x2, and whether they interleave."""
    if x1 is None or x2 is None or x1[:2] != x2[:2] or not x1.indices:
        return None
    half = len(x1.indices)
    whole = range(x1.indices.start, x1.indices.start + 2 * half)
    given = {g.get_shape(value) for value in join.inputs[:2]}
    interleaved = given == {(*x1.shape[:-1], half, 1)}
    if interleaved and len(join.inputs) == 2:
        expected = whole[::2], whole[1::2]
    elif given == {(*x1.shape[:-1], half)}:
        expected = whole[:half], whole[half:]
    else:
        return None
    if (x1.indices, x2.indices) != expected:
        return None
    return x1._replace(indices=whole), interleaved


def _with_rest(g: Graph, rotation: Rotation) -> Rotation:
    """With the features that are passed on unrotated, if a Concat appends them."""
    result = _flattened(g, rotation.result, rotation.shape)
    concat = None if g.is_used_more_than_once(result) else g.next_node(result, "Concat")
    if concat is None or len(concat.inputs) != 2 or concat.inputs[0] is not result:
        return rotation
    return _extended(g, rotation, concat) or rotation


def _extended(g: Graph, rotation: Rotation, concat: ir.Node) -> Rotation | None:
    x, rest = rotation.x, features_of(g, concat.inputs[-1])
    if rest is None or g.get_axis(concat) != len(x.shape) - 1:
        return None
    whole = range(x.indices.start, x.indices.stop + len(rest.indices))
    if not _same(rest, x._replace(indices=whole[len(x.indices) :])):
        return None
    return dataclasses.replace(rotation, x=x._replace(indices=whole), result=concat.outputs[0])


def _flattened(g: Graph, value: ir.Value, shape: Shape) -> ir.Value | None:
    """`value`, or the Reshape of it that has this shape."""
    if g.get_shape(value) == shape:
        return value
    node = g.next_node(value, "Reshape")
    known = node is not None and g.has_shape(node.outputs[0])
    return node.outputs[0] if node and known and g.get_shape(node.outputs[0]) == shape else None


def _same(a: Features | None, b: Features) -> bool:
    return a is not None and a[:3] == b[:3]


def _both_ways(node: ir.Node) -> Iterator[tuple[ir.Value | None, ir.Value | None]]:
    a, b = node.inputs
    yield from ((a, b), (b, a))
