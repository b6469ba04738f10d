"""Ensembles of one input that are summed or averaged become one."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    build,
    op,
    ops,
    prefer,
    require,
)
from onnxhone_ml.domain import example
from onnxhone_ml.trees.ensemble import Ensemble
from onnxhone_ml.trees.examples import stump
from onnxhone_ml.trees.forest import joined
from onnxhone_ml.trees.sums import REGRESSORS, decides, summing
from onnxhone_ml.trees.writing import make_ensemble

_TWO = f"a = {stump(0)}(x) b = {stump(1, '4.0, -8.0')}(x)"
_ROW = "float[1,2] x"


class SummedTrees(PatternOptimization):
    """Trees(x) + Trees(x) = one ensemble of all the trees"""

    roots = REGRESSORS
    min_opset = 8
    assumes = "no_overflow"
    examples = example(f"{_TWO} y = Add(a, b)", _ROW), example(f"{_TWO} y = Sum(a, x, b)", _ROW)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if matched and node in matched[-1].nodes:
            return None
        total = node.outputs[0]
        while (reader := _only_reader(g, total, "Add", "Sum")) is not None:
            total = reader.outputs[0]
        additions, terms = g.shared(total, _terms)
        parts = [tree for term in terms if (tree := _like(g, term, node))]
        if len(parts) < 2:
            return self.none(node, "no other ensemble of its input is added to it")
        given = {part.outputs[0] for part in parts}
        others = [term for term in terms if term not in given]
        partial = {addition.outputs[0] for addition in additions}
        leans_left = all(partial.isdisjoint(addition.inputs[1:]) for addition in additions)
        in_order = leans_left and given == set(terms[: len(parts)])
        new = _merged(g, parts, total, in_order)

        def apply(g: Builder, *_: ir.Node) -> None:
            merged = make_ensemble(g, node, node.inputs[0], new, 1).outputs[0]
            g.replace(total, g.make_node("Sum", [merged, *others]).outputs[0] if others else merged)

        return MatchResult(self, [*parts, *additions], apply, benefit=1)


class AveragedTrees(PatternOptimization):
    """The mean or sum of several Trees(x) along a new axis = one ensemble of them all"""

    roots = REGRESSORS
    assumes = "no_overflow"
    examples = (
        example(f"{_TWO} y = Mean(a, b)", _ROW),
        example(
            f"{_TWO} c = Concat<axis = 1>(a, b) y = ReduceMean(c, i)",
            _ROW,
            constants="int64[1] i = {1}",
        ),
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if matched and node in matched[-1].nodes:
            return None
        result = node.outputs[0]
        view = _only_reader(g, result, *ops.RESHAPING)
        last = stack = _only_reader(g, view.outputs[0] if view else result, "Concat", "Mean")
        if stack is not None and stack.op_type == "Concat":
            last = _only_reader(g, stack.outputs[0], "ReduceMean", "ReduceSum")
        if stack is None or last is None:
            return self.none(node, "it is not one of several that are averaged")
        require(all(g.same_shape(part, stack.inputs[0]) for part in stack.inputs), "shapes differ")
        if last is not stack:
            axis, shape = g.get_axis(stack), g.get_shape(stack.inputs[0])
            axes = [a % len(shape) for a in g.get_constant_or_attribute(last, "axes") or ()]
            require(shape[axis] == 1 and axes == [axis], "it is not reduced along the new axis")
        views = [g.node_before(part, *ops.RESHAPING) for part in stack.inputs]
        found = [_like(g, v.inputs[0] if v else part, node) for v, part in zip(views, stack.inputs)]
        parts, y = [part for part in found if part], last.outputs[0]
        require(len(parts) == len(found), "another part is no ensemble of its input")
        is_alone = not any(map(g.is_used_more_than_once, stack.inputs))
        prefer(is_alone, "something else reads a part")
        # The runtime reduces a later axis in another order.
        new = _merged(g, parts, y, in_order=last is stack or not g.get_axis(stack))
        divides = last.op_type != "ReduceSum"
        if divides and len(new.forest.roots) == len(parts) and not new.base.any():
            new, divides = replace(new, aggregate="AVERAGE"), False

        def apply(g: Builder, *_: ir.Node) -> None:
            merged: Any = make_ensemble(g, node, node.inputs[0], new, 1).outputs[0]
            merged = op.Div(merged, len(parts)) if divides else merged
            if not g.same_shape(y, result):
                sizes = [n if isinstance(n, int) else -1 for n in g.get_shape(y)]
                require(sizes.count(-1) <= 1 and 0 not in sizes, "the shape is not known")
                merged = op.Reshape(merged, sizes)
            g.replace(y, build(g, merged))

        return MatchResult(self, [*parts, *views, stack, last], apply, benefit=1)


def _only_reader(g: Graph, value: ir.Value, *op_types: str) -> ir.Node | None:
    return None if g.is_used_more_than_once(value) else g.next_node(value, *op_types)


def _terms(g: Graph, total: ir.Value) -> tuple[list[ir.Node], list[ir.Value]]:
    """The nodes of a sum, and what they add from left to right."""
    additions, terms, pending = list[ir.Node](), list[ir.Value](), [total]
    while pending:
        value = pending.pop()
        node = g.node_before(value, "Add", "Sum")
        if node is None or (value is not total and g.is_used_more_than_once(value)):
            terms.append(value)
        else:
            additions.append(node)
            pending += [term for term in reversed(node.inputs) if term is not None]
    return additions, terms


def _like(g: Graph, value: ir.Value | None, model: ir.Node) -> ir.Node | None:
    """The node that gives a value, if it can join `model` and nothing else reads it."""
    node = g.node_before(value, *REGRESSORS)
    if node is None or g.is_used_more_than_once(value) or not summing(g, node):
        return None
    fits = node.inputs[0] is model.inputs[0] and g.same_shape(value, model.outputs[0])
    return node if fits and node.op_type == model.op_type else None


def _merged(g: Graph, nodes: list[ir.Node], y: ir.Value, in_order: bool) -> Ensemble:
    parts = [part for node in nodes if (part := summing(g, node))]
    # Then the ensemble does the same additions.
    is_exact = in_order and g.get_type(nodes[0].inputs[0]) == g.get_type(y)
    is_exact = is_exact and all(len(part.forest.roots) == 1 for part in parts[1:])
    is_exact = is_exact and all(part.aggregate == "SUM" and not part.base.any() for part in parts)
    require(is_exact or not decides(g, y), "the last bit of the sum matters", rounding=True)
    forests = [
        replace(part.forest, weights=part.forest.weights / len(part.forest.roots))
        if part.aggregate == "AVERAGE"
        else part.forest
        for part in parts
    ]
    base = np.sum([part.bias for part in parts], 0)
    return Ensemble(joined(forests), parts[0].width, base if base.any() else base[:0])
