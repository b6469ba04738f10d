"""Distances to stored points, which converters measure one point at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    NoMatch,
    Option,
    PatternOptimization,
    Priority,
    build,
    op,
    ops,
    prefer,
    require,
)
from onnxhone_ml.domain import Array, example
from onnxhone_ml.steps import width_of

_DOUBLE = ir.DataType.DOUBLE
# Of the points, whose size each row takes once more if they are broadcast.
_MOST_ELEMENTS = 1 << 20
_SAMPLE = 32
# The square of the points' radius, over that of the gap to a neighbour. Within it, float64 keeps
# all the digits of float32.
_WIDEST = 2.0**29
_WIDEST_IN_FLOAT = 2.0**10  # Within it, an engine that takes float64 for float32 keeps 14 bits.
_FLATTEST = 2.0**14  # The same times the factor in an exponent, in float64.

FLOAT64 = Option("float64", False, "whether the engine computes float64 in full, not as float32")

_EXAMPLE = example(
    """same, y = Scan<num_scan_inputs = 1, body = step (float[2,2] state, float[2] point)
    => (float[2,2] next, float[2] far) <int64[1] one = {1}> { next = Identity(state)
    gap = Sub(state, point) far = ReduceSumSquare<keepdims = 0>(gap, one) }>(x, points)""",
    constants="float[3,2] points = {1, 2, -1, 0.5, 3, 0}",
)


@dataclass(frozen=True)
class _Scan:
    """`result[m, n]` is what `steps` make of `x[n] - points[m]`. One reduces the features."""

    x: ir.Value
    points: ir.Value
    result: ir.Value
    steps: list[ir.Node]


def _read(g: Graph, node: ir.Node) -> _Scan:
    require(len(node.inputs) == len(node.outputs) == 2, "it has not one state and one sequence")
    given = g.get_attributes(node)
    is_plain = not any(any(given[name]) for name in given if name.startswith("scan_"))
    is_plain = is_plain and given["num_scan_inputs"] == 1
    require(is_plain, "it does not run forwards along the first axis")
    (x, points), body = node.inputs, node.attributes["body"].value
    require(width_of(g, x) and width_of(g, x) == width_of(g, points), "it is not of two matrices")
    prefer(not g.is_used(node.outputs[0]), "its state is read")
    require(len(body.inputs) == len(body.outputs) == 2, "its body does not fit it")
    (state, point), (kept, far) = body.inputs, body.outputs
    require(_source(kept) is state, "its state changes")
    steps: list[ir.Node] = []
    while (step := _source(far).producer()) and step.graph is body and not step.domain:
        steps.insert(0, step)
        if {_source(value) for value in step.inputs} == {state, point}:
            break
        require(_treats_rows_alike(g, step), "its body measures no distance")
        far = step.inputs[0]
    is_gap = steps and steps[0].op_type == "Sub" and _source(steps[0].inputs[0]) is state
    reductions = sum(step.op_type in ops.REDUCTIONS for step in steps)
    require(is_gap and reductions == 1, "its body measures no distance")
    assert x is not None and points is not None
    return _Scan(x, points, node.outputs[1], steps[1:])


def _treats_rows_alike(g: Graph, step: ir.Node) -> bool:
    if step.op_type in ops.REDUCTIONS:
        axes = g.get_constant_or_attribute(step, "axes")
        return axes in ([1], [-1]) and not g.get_attribute(step, "keepdims")
    if step.op_type == "Pow":
        return g.is_constant_scalar(step.inputs[1]) and g.get_rank(step.inputs[1]) < 2
    return step.op_type in ("Abs", "Sqrt")


def _source(value: Any) -> Any:
    while (node := value and value.producer()) and node.op_type == "Identity" and not node.domain:
        value = node.inputs[0]
    return value


def _squared_distances(x: Any, points: Any, centre: Array) -> Any:
    """`|x - p|²` by one product. It errs as the squared distance from the centre does."""
    x, points = op.Sub(x, centre), op.Sub(points, centre)
    # Both lengths are further columns, since tract has no Gemm with a bias in float64.
    left = op.Concat(op.Pad(x, [0, 0, 0, 1], 1), op.ReduceSum(x * x, axes=[1]), axis=1)
    right = op.Concat(points * -2, op.ReduceSum(points * points, axes=[1]), axis=1)
    right = op.Pad(right, [0, 0, 0, 1], 1)
    return op.MatMul(left, op.Transpose(right, perm=[1, 0]))


def spread(points: Array) -> tuple[Array, float]:
    """The centre of some points, and the square of their radius."""
    centre = points.mean(0, np.float64).astype(points.dtype)
    return centre, float(np.square(points - centre, dtype=np.float64).sum(1).max())


class DistancesByProduct(PatternOptimization):
    """A Scan of |x - p|² over the points p = |x|² + |p|² - 2 x @ p, in float64"""

    roots = ("Scan",)
    min_opset = 9
    assumes = "finite"
    examples = (_EXAMPLE,)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        scan = _read(g, node)
        require([step.op_type for step in scan.steps] == ["ReduceSumSquare"], "it is not Euclidean")
        points, dtype = g.get_computed_constant(scan.points), g.get_type(scan.x)
        if points is None or not points.size or dtype not in (ir.DataType.FLOAT, _DOUBLE):
            return self.none(node, "the points are not constant floats")
        require(np.isfinite(points).all(), "a point is not finite")
        centre, radius = spread(points)
        if dtype == _DOUBLE:
            is_kept = radius * abs(_exponent(g, scan.result)) <= _FLATTEST
        else:
            widest = _WIDEST if g.get_option(FLOAT64) else _WIDEST_IN_FLOAT
            is_kept = radius <= widest * _least_gap(points)
        require(is_kept, "the product would cancel the digits of a short distance", rounding=True)
        x, stored = (
            v if dtype == _DOUBLE else op.Cast(v, to=_DOUBLE) for v in (scan.x, scan.points)
        )
        squares = _squared_distances(x, stored, centre.astype(np.float64))
        squares = abs(squares if dtype == _DOUBLE else op.Cast(squares, to=dtype))
        result = op.Transpose(squares, perm=[1, 0])
        return MatchResult(self, [node], lambda g, _: g.replace(scan.result, build(g, result)))


def _least_gap(points: Array) -> float:
    """The least squared distance from one of a sample of the points to another."""
    sample = points[:: max(1, len(points) // _SAMPLE)].astype(np.float64)
    gaps = (np.square(points - point).sum(1) for point in sample)
    return min(float(some[some > 0].min(initial=np.inf)) for some in gaps)


def _exponent(g: Graph, y: ir.Value) -> float:
    """The factor in `Exp(y * factor)`, if that is all that reads y."""
    factor = 1.0
    while not g.is_used_more_than_once(y) and (
        node := g.next_node(y, "Exp", "Mul", "Neg", "Transpose")
    ):
        if node.op_type == "Exp":
            return factor
        if node.op_type == "Mul":
            factor *= g.get_constant_scalar(node.inputs[node.inputs[0] is y])
        y = node.outputs[0]
    raise NoMatch("in float64 the product would cancel the digits of a short distance")


class LowerDistances(PatternOptimization):
    """A Scan of distances to each point = the same on all points at once, by broadcasting"""

    roots = ("Scan",)
    priority = Priority.LOWER
    min_opset = 9
    examples = (_EXAMPLE,)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        scan = _read(g, node)
        count, width = g.get_shape(scan.points)
        prefer(g.at_least(_MOST_ELEMENTS, count * width), "each row would take much memory")

        def apply(g: Builder, _: ir.Node) -> None:
            y: Any = op.Sub(op.Unsqueeze(scan.x, axes=[1]), scan.points)
            for step in scan.steps:
                if step.op_type == "ReduceSumSquare":  # Engines lack it from opset 18 on.
                    y = op.ReduceSum(y * y, axes=[2], keepdims=0)
                elif step.op_type in ops.REDUCTIONS:
                    y = getattr(op, step.op_type)(y, axes=[2], keepdims=0)
                else:
                    y = getattr(op, step.op_type)(y, *map(g.get_computed_constant, step.inputs[1:]))
            g.replace(scan.result, build(g, op.Transpose(y, perm=[1, 0])))

        # Unrolling, whose benefit is 1, would copy the body for each point.
        return MatchResult(self, [node], apply, benefit=2)
