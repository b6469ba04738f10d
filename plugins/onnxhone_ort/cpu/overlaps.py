"""One long row as several that overlap, since the blocked kernel gives each thread whole rows."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, build, op, require


def reach_of(g: Graph, region: Sequence[ir.Node]) -> int:
    """How many positions to either side bear on a result, in signals that all have one length."""
    length, reach = g.get_shape(region[0].outputs[0])[2], dict[ir.Value | None, int]()
    for node in region:
        is_conv = node.op_type == "Conv"
        signals = list(filter(None, node.inputs[:1] if is_conv else node.inputs))
        require(g.get_shape(node.outputs[0])[2] == length, "the length changes")
        for x in signals:
            is_whole = g.get_shape(x)[-1:] == (length,) and g.get_rank(x) == 3
            require(is_whole or not (is_conv or varies(g, x)), "an operand is no such signal")
        own = _reach(g, node) if is_conv else 0
        reach[node.outputs[0]] = own + max(reach.get(x, 0) for x in signals)
    return max(reach.values())


def varies(g: Graph, x: ir.Value) -> bool:
    """Along the signal."""
    return g.get_shape(x)[-1:] not in ((), (1,))


def _reach(g: Graph, conv: ir.Node) -> int:
    (dilation,), pads = g.get_attribute(conv, "dilations"), g.get_attribute(conv, "pads") or [0]
    span = dilation * (g.get_shape(conv.inputs[1])[2] - 1)
    is_plain = g.get_attribute(conv, "strides") == [1] and sum(pads) == span
    require(is_plain, "a Conv has a stride, or no pads that keep the length")
    return int(max(pads))


class Rows:
    """Each holds its share of the signal, and `reach` more on both sides unless the signal ends.

    So the zeros that pad a row spoil only results outside its share.
    """

    def __init__(self, g: Builder, signal: ir.Value, count: int, reach: int) -> None:
        self._g, length = g, build(g, op.Shape(signal)[2:])
        self._share = share = build(g, op.Add(length, count - 1) / count)
        self._width = width = build(g, op.Min(op.Add(share, 2 * reach), length))
        earliest = (op.Max(op.Mul(share, row) - reach, [0]) for row in range(count))
        self._starts = [build(g, op.Min(start, op.Sub(length, width))) for start in earliest]

    def cut(self, image: ir.Value) -> Any:
        rows = (op.Slice(image, start, op.Add(start, self._width), [3]) for start in self._starts)
        return build(self._g, op.Concat(*rows, axis=2))

    def join(self, rows: ir.Value) -> Any:
        def share(row: int, start: ir.Value) -> Any:
            first = op.Mul(self._share, row) - start
            starts = op.Concat([row], first, axis=0)
            return op.Slice(rows, starts, op.Concat([row + 1], first + self._share, axis=0), [2, 3])

        return build(self._g, op.Concat(*(share(*one) for one in enumerate(self._starts)), axis=3))
