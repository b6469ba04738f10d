"""Flows through fused attention and rotary embeddings. A query needs all keys and values."""

import functools
import math
from collections.abc import Sequence

import onnx_ir as ir

from onnxhone import Builder, Graph
from onnxhone.analysis import END, make_reshape
from onnxhone.dims import Size
from onnxhone_demand.cutting import make_part
from onnxhone_demand.flow import Flow, Inputs, Rule, aligned, present
from onnxhone_demand.parts import Part, Window

_MASK, _PAST_KEY, _PAST_VALUE, _LENGTHS = 3, 4, 5, 6
_CACHE = (1, 2)  # The outputs that hold keys and values.


def _attention(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    rank, mask = g.get_rank(node.inputs[0]), present(node, _MASK)
    windowed = any(g.get_attribute(node, f"{s}_window_size", -1) >= 0 for s in ("left", "right"))
    if windowed or any(map(g.is_used, node.outputs[3:])):
        return None
    depth = 2 * _key_count(g, node)
    if part.axis == 0:
        if mask is not None and g.get_rank(mask) == 3:  # Runtimes differ on its first axis.
            return None
        batched = [p for p in (0, 1, 2, _PAST_KEY, _PAST_VALUE, _LENGTHS) if present(node, p)]
        return Flow(dict.fromkeys(batched, 0), aligned(g, node, [_MASK], 0, 4), depth)
    if part.axis != rank - 2:
        return None
    flow = Flow({0: part.axis}, aligned(g, node, [_MASK], 2, 4), depth, _CACHE)
    if not g.get_attribute(node, "is_causal"):
        return flow
    if present(node, _LENGTHS) or (mask is not None and not _takes_causality(g, node, mask)):
        return None
    return flow._replace(restate=functools.partial(_restate_causal, node, part))


def _past_count(g: Graph, node: ir.Node) -> Size:
    past = present(node, _PAST_KEY)
    return 0 if past is None else g.get_shape(past)[2]


def _key_count(g: Graph, node: ir.Node) -> Size:
    return _past_count(g, node) + g.get_shape(node.inputs[1])[-2]


def _takes_causality(g: Graph, node: ir.Node, mask: ir.Value) -> bool:
    """A mask with fewer columns than there are keys is padded, not broadcast."""
    dtype = g.get_type(mask)
    plain = dtype == ir.DataType.BOOL or dtype.is_floating_point()
    return plain and g.get_shape(mask)[-1:] == (_key_count(g, node),)


def _restate_causal(node: ir.Node, part: Part, g: Builder, inputs: Inputs) -> Sequence[ir.Value]:
    """`is_causal` goes by a query's place among the queries, so a mask has to take over."""
    queries, keys = (g.get_shape(x)[-2] for x in node.inputs[:2])
    last = range(queries - 1, queries) if isinstance(queries, int) else (-1,)
    if queries == keys and part.positions in (last, Window(-1, END)):
        # The last query sees every key.
        return g.remake(node, inputs, len(node.outputs), is_causal=None).outputs
    past = _past_count(g, node)
    places = make_reshape(g, _make_range(g, past, past + queries), [1, 1, queries, 1])
    places = make_part(g, places, Part(2, part.positions, part.batch))
    mask = g.make_node("LessOrEqual", [_make_range(g, 0, past + keys), places]).outputs[0]
    inputs = [*inputs, None] if len(inputs) <= _MASK else list(inputs)
    if (given := inputs[_MASK]) is not None and g.get_type(given) == ir.DataType.BOOL:
        mask = g.make_node("And", [mask, given]).outputs[0]
    elif given is not None:
        mask = g.make_node("Where", [mask, given, -math.inf]).outputs[0]
    inputs[_MASK] = mask
    return g.remake(node, inputs, len(node.outputs), is_causal=None).outputs


def _make_range(g: Builder, start: Size, stop: Size) -> ir.Value:
    return g.make_node("Range", [g.make_shape(size) for size in (start, stop, 1)]).outputs[0]


def _multi_head_attention(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    key, padding = present(node, 1), present(node, 4)
    if key is None or g.get_rank(node.inputs[0]) != 3 or g.get_attribute(node, "unidirectional"):
        return None
    if any(map(g.is_used, node.outputs[3:])):
        return None
    if part.axis > 1 or g.get_rank(key) > 4 or (padding is not None and g.get_rank(padding) != 2):
        return None
    depth = 2 * g.get_shape(key)[-2]
    if part.axis == 0:
        batched = [place for place in (0, 1, 2, 4, 6, 7) if present(node, place)]
        return Flow(dict.fromkeys(batched, 0), aligned(g, node, [5], 0, 4), depth)
    return Flow({0: 1}, aligned(g, node, [5], 2, 4), depth, _CACHE)


def _rotary(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    """The positions, or else the cosines and sines, have an entry for each token."""
    tokens = (0, g.get_rank(node.inputs[0]) - 2)
    if part.axis not in tokens:
        return None
    places = [1] if node.domain else [3] if present(node, 3) else [1, 2]
    # A single position is an offset, from which the operator counts.
    if node.domain and g.get_rank(node.inputs[1]) != 2:
        return None
    axis, size = tokens.index(part.axis), g.get_shape(node.inputs[0])[part.axis]
    if any(g.get_shape(node.inputs[place])[axis] != size for place in places):
        return None
    return Flow({0: part.axis} | dict.fromkeys(places, axis))


RULES: dict[str, Rule] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary,
    "com.microsoft::MultiHeadAttention": _multi_head_attention,
    "com.microsoft::RotaryEmbedding": _rotary,
}
