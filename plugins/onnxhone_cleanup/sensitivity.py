"""Readers that would magnify a difference in the last bit of a value, or in the sign of a zero."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_cleanup.reshapes import RESHAPING

_DISCONTINUOUS = (
    *("Floor", "Ceil", "Round", "Mod"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
# These take whole numbers to whole numbers, so a step may just as well come after them.
_PASSING = (
    *(*RESHAPING, "Transpose", "Identity", "Cast"),
    *("Abs", "Neg", "Relu", "Clip", "Min", "Max", "Add", "Sub", "Mul"),
)
_DEPTH = 3
_MOST_READERS = 4


def is_rounded(g: Graph, value: ir.Value) -> bool:
    """Whether a nearby reader would turn a difference in the last bit into a whole step."""
    for near in _passed_on(g, value):
        casts = (ir.DataType(g.get_attribute(cast, "to")) for cast in g.next_nodes(near, "Cast"))
        if g.next_nodes(near, *_DISCONTINUOUS) or any(to.is_integer() for to in casts):
            return True
    return False


def is_divisor(g: Graph, value: ir.Value) -> bool:
    """Whether a reader would turn the sign of a zero into that of an infinity."""
    return any(node.inputs[-1] is value for node in g.next_nodes(value, "Div", "Reciprocal"))


def _passed_on(g: Graph, value: ir.Value, depth: int = _DEPTH) -> Iterator[ir.Value]:
    yield value
    for node in g.next_nodes(value, *_PASSING)[:_MOST_READERS] if depth else ():
        if g.count_uses(node.outputs[0]) <= _MOST_READERS:
            yield from _passed_on(g, node.outputs[0], depth - 1)
