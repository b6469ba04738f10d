"""Slices with constant bounds, which compose without knowing the size of the axis."""

from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, require
from onnxhone_cleanup.cuts import END

_INT32_MAX = 2**31 - 1  # Exporters write this for "to the end", too.


class Bounds(NamedTuple):
    """As a Slice states them: negative ones count from the end, and any may be out of range."""

    start: int
    stop: int
    step: int


def _bounds(g: Graph, node: ir.Node) -> dict[int, Bounds]:
    names = "axes", "starts", "ends", "steps"
    operands = [g.get_constant_or_attribute(node, name) for name in names]
    require(None not in operands, "the bounds are not constant")
    shape, found = g.get_shape(node.inputs[0]), {}
    for axis, start, stop, step in zip(*operands):
        if step > 0 and isinstance(size := shape[axis], int):
            start, stop, _ = slice(start, stop).indices(size)
        found[axis % len(shape)] = Bounds(start, END if stop >= _INT32_MAX else stop, step)
    return found


def _composed(first: Bounds, second: Bounds) -> Bounds:
    require(first.step > 0 and second.step > 0, "a Slice goes backwards")
    require(first.start >= 0 and second.start >= 0, "a start is counted from the end")
    if second.stop == END:
        stop = first.stop
    elif second.stop >= 0:
        require(first.stop >= 0, "the stops are counted from different ends")
        stop = min(first.stop, first.start + second.stop * first.step)
    else:
        require(first.step == 1, "the last position of the first Slice is not known")
        require(first.stop < 0 or first.stop == END, "the stops are counted from different ends")
        stop = max(min(first.stop, 0) + second.stop, -END)
    start, step = first.start + second.start * first.step, first.step * second.step
    require(step < _INT32_MAX, "the step is too large")
    return Bounds(min(start, END), stop, step)


class SliceSlice(PatternOptimization):
    """x[a:b][c:d] = one Slice of x"""

    roots = ("Slice",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inner = g.node_before(node.inputs[0], "Slice")
        if inner is None or g.is_used_more_than_once(node.inputs[0]):
            return self.none(node, "the input is not a Slice of its own")
        merged = _bounds(g, inner)
        for axis, bounds in _bounds(g, node).items():
            merged[axis] = _composed(merged[axis], bounds) if axis in merged else bounds
        require(merged, "no axis is cut")
        starts, stops, steps = map(list, zip(*merged.values()))
        operands = [inner.inputs[0], starts, stops, list(merged), steps]
        return MatchResult(self, [inner, node], lambda g, *_: g.make_node("Slice", operands))


class SqueezeSlice(PatternOptimization):
    """Squeeze(x[i:i+1]) = Gather(x, i)"""

    roots = ("Squeeze",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inner = g.node_before(node.inputs[0], "Slice")
        if inner is None or g.is_used_more_than_once(node.inputs[0]):
            return self.none(node, "the input is not a Slice of its own")
        x, cuts = inner.inputs[0], _bounds(g, inner)
        require(len(cuts) == 1, "the Slice cuts several axes")
        ((axis, (start, stop, step)),) = cuts.items()
        squeezed = g.get_constant_or_attribute(node, "axes")
        require(squeezed in ([axis], [axis - g.get_rank(x)]), "other axes are squeezed")
        require(step == 1 and stop == (start + 1 or END), "the Slice may take another position")
        require(start >= 0 or g.main_opset >= 11, "this opset has no negative indices")
        return MatchResult(
            self, [inner, node], lambda g, *_: g.make_node("Gather", [x, start], axis=axis)
        )


PATTERNS: list[PatternOptimization] = [SliceSlice(), SqueezeSlice()]
