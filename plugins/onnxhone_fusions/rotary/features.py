"""Which features of which tensor a value holds, however they were cut out."""

from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph
from onnxhone.analysis import Shape, cuts_of, spans
from onnxhone.ops import RESHAPING

_MOST_CUTS = 3


class Features(NamedTuple):
    """`indices` along the last axis of `source`, when that is given the `shape`."""

    source: ir.Value
    shape: Shape
    indices: range
    holders: dict[range, ir.Value]  # The values that were passed on the way from `source`.

    def cut(self, part: slice, holder: ir.Value) -> "Features":
        indices = self.indices[part]
        return self._replace(indices=indices, holders={**self.holders, indices: holder})


def features_of(g: Graph, value: ir.Value | None, budget: int = _MOST_CUTS) -> Features | None:
    """None if the last axis has no constant size."""
    shape = g.get_shape(value)
    if value is None or not shape or not isinstance(shape[-1], int):
        return None
    found = _cut(g, value) if budget else None
    if found is not None and (whole := features_of(g, found[0], budget - 1)) is not None:
        return whole.cut(found[1], value)
    return Features(value, shape, range(shape[-1]), {range(shape[-1]): value})


def half_of(g: Graph, value: ir.Value | None) -> Features | None:
    """As `features_of`, also for one member of pairs that have an axis of their own."""
    value = without_unit_axis(g, value)
    inner = g.node_before(value, "Squeeze", "Reshape")
    if inner is not None and _adds_unit_axis(g, value, inner.inputs[0]):
        value = inner.inputs[0]
    found = _member(g, value)
    if found is None:
        return features_of(g, value)
    pairs, member = found
    *leading, half, _ = g.get_shape(pairs)
    if not isinstance(half, int):
        return None
    shape, flat = (*leading, 2 * half), g.node_before(pairs, "Reshape")
    whole: Features | None = Features(pairs, shape, range(2 * half), {})
    if flat is not None and g.has_shape(flat.inputs[0]) and g.get_shape(flat.inputs[0]) == shape:
        whole = features_of(g, flat.inputs[0])
    return whole and whole._replace(indices=whole.indices[member::2])


def without_unit_axis(g: Graph, value: ir.Value | None) -> ir.Value | None:
    """What `value` was before it was given a last axis of size 1, if it was."""
    node = g.node_before(value, *RESHAPING)
    return node.inputs[0] if node and _adds_unit_axis(g, node.inputs[0], value) else value


def _adds_unit_axis(g: Graph, short: ir.Value | None, long: ir.Value | None) -> bool:
    known = g.has_shape(short) and g.has_shape(long)
    return known and (*g.get_shape(short), 1) == g.get_shape(long)


def _member(g: Graph, value: ir.Value | None) -> tuple[ir.Value, int] | None:
    """The tensor with a last axis of size 2 that `value` is one element of, and which."""
    node = g.node_before(value, "Gather", "Split", "Slice")
    pairs = node.inputs[0] if node else None
    if node is None or pairs is None or g.get_rank(pairs) < 4 or g.get_shape(pairs)[-1] != 2:
        return None
    if node.op_type == "Gather":
        index = node.inputs[1]
        picks_one = g.is_constant_scalar(index) and g.get_rank(index) <= 1
        if picks_one and g.get_axis(node) == g.get_rank(pairs) - 1:
            return pairs, g.get_constant_scalar(index) % 2
        return None
    found = _cut(g, value)
    members = range(2)[found[1]] if found else range(0)
    return (pairs, members[0]) if len(members) == 1 else None


def _cut(g: Graph, value: ir.Value | None) -> tuple[ir.Value | None, slice] | None:
    """The input of the Slice or Split along the last axis that gives `value`, and the part."""
    node = g.node_before(value, "Slice", "Split")
    if node is None or value is None:
        return None
    last = g.get_rank(value) - 1
    if node.op_type == "Slice":
        cuts = cuts_of(g, node)
    else:
        cuts = {(axis := g.get_axis(node)): spans(g, node.outputs, axis)[value.index() or 0]}
    bounds = cuts[last] if cuts.keys() == {last} else None
    if bounds is None or not all(isinstance(bound, int) for bound in bounds):
        return None
    return node.inputs[0], slice(*bounds)
