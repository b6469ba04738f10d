"""Padding with a constant: merged, cut off again, or spelled as a Concat."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_cleanup.cuts import Cut, cuts_of, make_slice

Widths = list[tuple[int, int]]  # For each axis, how much is added before and after.
_FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)


def _widths(g: Graph, pad: ir.Node) -> Widths:
    require(g.get_attribute(pad, "mode") == "constant", "it does not pad with a constant")
    pads, axes = (g.get_constant_or_attribute(pad, name) for name in ("pads", "axes"))
    require(pads is not None and axes is not None, "the pads are not constant")
    require(min(pads, default=0) >= 0, "it also crops")
    widths = [(0, 0)] * g.get_rank(pad.inputs[0])
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        widths[axis] = before, after
    return widths


def _pads(widths: Widths) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in widths]


def _pad_like(g: Builder, pad: ir.Node, x: ir.Value | None, widths: Widths) -> ir.Value | None:
    if not any(_pads(widths)):
        return x
    attributes = {name: value for name, value in g.get_attributes(pad).items() if name != "pads"}
    return g.make_node("Pad", [x, _pads(widths), *pad.inputs[2:3]], **attributes).outputs[0]


def _same_number(a: Any, b: Any) -> bool:
    return a is not None and a == b and (a != 0 or math.copysign(1, a) == math.copysign(1, b))


class PadPad(PatternOptimization):
    """Two Pads with the same constant are one"""

    roots = ("Pad",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        inner = g.node_before(node.inputs[0], "Pad")
        if inner is None:
            return self.none(node, "the input is not padded")
        name = "constant_value" if g.main_opset >= 11 else "value"
        fills = (g.get_constant_or_attribute(pad, name) for pad in (inner, node))
        require(_same_number(*fills), "the constants may differ")
        widths = [(a + c, b + d) for (a, b), (c, d) in zip(_widths(g, inner), _widths(g, node))]
        return MatchResult(
            self, [inner, node], lambda g, *_: _pad_like(g, node, inner.inputs[0], widths)
        )


class SlicePad(PatternOptimization):
    """A Slice of Pad(x) = a narrower Pad of x, or a Slice of x"""

    roots = ("Slice",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        pad = g.node_before(node.inputs[0], "Pad")
        if pad is None:
            return self.none(node, "the input is not padded")
        x, widths, cuts = pad.inputs[0], _widths(g, pad), {}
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
        pads_still = any(_pads(widths))
        return MatchResult(
            self,
            [pad if pads_still else None, node],
            lambda g, *_: _pad_like(g, pad, make_slice(g, x, cuts), widths),
            only_if_smaller=True,
        )


class ConcatPad(PatternOptimization):
    """Concat(c, x, c) = Pad(x), when the borders are filled with one number at run time"""

    roots = ("Concat",)
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        if len(node.inputs) > 3 or g.get_type(node.outputs[0]) not in _FLOATS:
            return self.none(node, "it has too many parts, or is not of floats")
        fills = [g.get_uniform(part) for part in node.inputs]
        if fills.count(None) != 1:
            return self.none(node, "not all parts but one are filled with a number")
        middle, axis, dtype = fills.index(None), g.get_axis(node), g.get_type(node.outputs[0])
        x, numbers = node.inputs[middle], [fill for fill in fills if fill is not None]
        require(numbers and all(_same_number(n, numbers[0]) for n in numbers), "the numbers differ")
        require(g.main_opset >= 11 or dtype == ir.DataType.FLOAT, "the attribute is a float32")
        shape, joined = g.get_shape(x), g.get_shape(node.outputs[0])
        require(
            all(a == b for i, (a, b) in enumerate(zip(shape, joined)) if i != axis), "it widens"
        )
        lengths: list[Any] = [g.get_shape(part)[axis] for part in node.inputs]
        widths = [(0, 0)] * len(shape)
        widths[axis] = sum(lengths[:middle]), sum(lengths[middle + 1 :])
        require(all(isinstance(width, int) for width in widths[axis]), "a border's width varies")
        operands = [x, _pads(widths), np.array(numbers[0], dtype.numpy())]
        return MatchResult(
            self, [node], lambda g, _: g.make_node("Pad", operands), only_if_smaller=True
        )


PATTERNS: list[PatternOptimization] = [PadPad(), SlicePad(), ConcatPad()]
