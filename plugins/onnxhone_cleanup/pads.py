"""Padding with a constant: merged, or cut off again."""

import math
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, require
from onnxhone_cleanup.cuts import Cut, cuts_of, make_slice

Widths = list[tuple[int, int]]  # For each axis, how much is added before and after.


def widths_of(g: Graph, pad: ir.Node, rank: int | None = None) -> Widths:
    """What a Pad adds. Ends the match unless it only adds, and a constant at that."""
    require(g.get_attribute(pad, "mode") == "constant", "it does not pad with a constant")
    rank = rank or g.get_rank(pad.inputs[0])
    pads = g.get_constant_or_attribute(pad, "pads")
    axes = g.get_constant_or_attribute(pad, "axes") if any(pad.inputs[3:]) else range(rank)
    require(pads is not None and axes is not None, "the pads are not constant")
    require(min(pads, default=0) >= 0, "it also crops")
    widths = [(0, 0)] * rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        widths[axis] = before, after
    return widths


def flat_pads(widths: Widths) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in widths]


def _pad_like(g: Builder, pad: ir.Node, x: ir.Value | None, widths: Widths) -> ir.Value | None:
    if not any(flat_pads(widths)):
        return x
    attributes = {name: value for name, value in g.get_attributes(pad).items() if name != "pads"}
    return g.make_node("Pad", [x, flat_pads(widths), *pad.inputs[2:3]], **attributes).outputs[0]


def _same_number(a: Any, b: Any) -> bool:
    return a is not None and a == b and (a != 0 or math.copysign(1, a) == math.copysign(1, b))


class PadPad(PatternOptimization):
    """Two Pads with the same constant are one"""

    roots = ("Pad",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inner = g.node_before(node.inputs[0], "Pad")
        if inner is None:
            return self.none(node, "the input is not padded")
        fills = (g.get_constant_or_attribute(pad, "constant_value") for pad in (inner, node))
        require(_same_number(*fills), "the constants may differ")
        widths = [(a + c, b + d) for (a, b), (c, d) in zip(widths_of(g, inner), widths_of(g, node))]
        return MatchResult(
            self, [inner, node], lambda g, *_: _pad_like(g, node, inner.inputs[0], widths)
        )


class SlicePad(PatternOptimization):
    """A Slice of Pad(x) = a narrower Pad of x, or a Slice of x"""

    roots = ("Slice",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        pad = g.node_before(node.inputs[0], "Pad")
        if pad is None:
            return self.none(node, "the input is not padded")
        x, widths, cuts = pad.inputs[0], widths_of(g, pad), {}
        for axis, (start, stop, step) in cuts_of(g, node).items():
            size, before = g.get_shape(x)[axis], widths[axis][0]
            left, right = before - start, stop - before - size
            if g.at_least(0, left) and g.at_least(0, right) and g.at_least(stop, before):
                widths[axis], cuts[axis] = (0, 0), Cut(-left, size + right, step)
            elif isinstance(left, int) and isinstance(right, int) and min(left, right) >= 0:
                require(step == 1, "it skips some of the padding")
                widths[axis] = left, right
            else:
                return self.none(node, "it may take padding and only some of the data")
        pads_still = any(flat_pads(widths))
        return MatchResult(
            self,
            [pad if pads_still else None, node],
            lambda g, *_: _pad_like(g, pad, make_slice(g, x, cuts), widths),
            only_if_smaller=True,
        )


PATTERNS: list[PatternOptimization] = [PadPad(), SlicePad()]
