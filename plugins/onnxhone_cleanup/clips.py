"""Min, Max, Relu and Clip with constant bounds, merged."""

import functools
import math
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, require

_CLAMPING = ("Min", "Max", "Relu", "Clip")
_T = ir.DataType
# From which opset ONNX Runtime can clip each type.
_CLIP_SINCE = {_T.FLOAT: 0, _T.FLOAT16: 0} | dict.fromkeys(
    (_T.DOUBLE, _T.INT8, _T.UINT8, _T.INT32, _T.UINT32, _T.INT64, _T.UINT64), 12
)


class _Clamp(NamedTuple):
    x: ir.Value | None
    low: float
    high: float

    def __call__(self, number: float) -> float:
        return min(max(number, self.low), self.high)


def _read_clamp(g: Graph, node: ir.Node) -> _Clamp:
    x = node.inputs[0]
    if node.op_type == "Relu":
        return _Clamp(x, 0, math.inf)
    if node.op_type == "Clip":
        low, high = (g.get_constant_or_attribute(node, side) for side in ("min", "max"))
        require(low is not None and high is not None, "a bound is not constant")
    else:
        require(len(node.inputs) == 2, "it does not have two inputs")
        x, bound = node.inputs[::-1] if g.is_constant(x) else node.inputs
        number = g.get_constant_scalar(bound)
        require(not g.get_rank(bound) or g.get_rank(bound) <= g.get_rank(x), "it raises the rank")
        low, high = (number, math.inf) if node.op_type == "Max" else (-math.inf, number)
    require(low <= high, "a bound is NaN, or they are in the wrong order")
    return _Clamp(x, low, high)


class ClampClamp(PatternOptimization):
    """Two of Min, Max, Relu and Clip with constant bounds = one"""

    roots = _CLAMPING

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inner = next(filter(None, (g.node_before(v, *_CLAMPING) for v in node.inputs[:2])), None)
        if inner is None:
            return self.none(node, "the input is not bounded")
        first, second = _read_clamp(g, inner), _read_clamp(g, node)
        require(second.x is inner.outputs[0], "the bounded value is itself a bound")
        # Bounding the first range's ends is right for ranges that do not overlap, too.
        both = _Clamp(first.x, second(first.low), second(first.high))
        if both == first:
            return MatchResult(self, [node], lambda g, node: second.x)
        dtype = g.get_type(first.x)
        require(g.main_opset >= _CLIP_SINCE.get(dtype, math.inf), "no kernel clips this type")
        return MatchResult(self, [node, inner], functools.partial(self.apply, both))

    def apply(self, both: _Clamp, g: Builder, node: ir.Node, inner: ir.Node) -> ir.Node:
        x, low, high = both
        dtype = g.get_type(x)
        if (low, high) == (0, math.inf) and dtype.is_floating_point():
            return g.make_node("Relu", [x])
        # Where Clip has no bound, it still turns an infinity into the last finite number.
        if math.isinf(high) or math.isinf(low):
            require(low != high, "the result is infinite")
            require(g.main_opset >= 8, "this opset's Min and Max do not broadcast")
            return g.make_node(*(("Max", [x, low]) if high == math.inf else ("Min", [x, high])))
        return g.make_node("Clip", [x, low, high])


PATTERNS: list[PatternOptimization] = [ClampClamp()]
