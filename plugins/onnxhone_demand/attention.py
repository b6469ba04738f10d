"""Some queries of causal attention, which must be told where they stood."""

import functools
import math
from collections.abc import Sequence

import onnx_ir as ir

from onnxhone import Builder, Graph
from onnxhone.analysis import END, flow_of, make_reshape
from onnxhone.dims import Size
from onnxhone_demand.cutting import make_part
from onnxhone_demand.flow import Inputs, Rule, Step
from onnxhone_demand.parts import Part, Window

_MASK, _PAST_KEY, _LENGTHS = 3, 4, 6


def _attention(g: Graph, node: ir.Node, part: Part) -> Step | None:
    flow, mask = flow_of(g, node, part.axis), _operand(node, _MASK)
    if flow is None or not flow.counts:
        return flow and Step(flow)
    if _operand(node, _LENGTHS) or (mask is not None and not _takes_causality(g, node, mask)):
        return None
    return Step(flow, restate=functools.partial(_restate_causal, node, part))


def _operand(node: ir.Node, place: int) -> ir.Value | None:
    return node.inputs[place] if place < len(node.inputs) else None


def _past_count(g: Graph, node: ir.Node) -> Size:
    past = _operand(node, _PAST_KEY)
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


RULES: dict[str, Rule] = {"Attention": _attention}
