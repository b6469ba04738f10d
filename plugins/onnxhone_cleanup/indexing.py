"""Gathers, scatters and comparisons whose indices are a regular grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, op, require, rule
from onnxhone_cleanup.cuts import Cut, make_slice
from onnxhone_cleanup.grids import box_of, grid_of, run_of
from onnxhone_cleanup.reshapes import make_reshape
from onnxhone_cleanup.weights import is_embedding

# The nodes that build a grid outnumber what this many scatters gain by becoming Slice and Concat.
_FEW_SCATTERS = 4


def _shortening(g: Graph, x: ir.Value | None, cuts: Mapping[int, Cut]) -> dict[int, Cut]:
    return {axis: cut for axis, cut in cuts.items() if cut != (0, g.get_shape(x)[axis], 1)}


class GatherSlice(PatternOptimization):
    """Gather or GatherND of evenly spaced positions = a Slice, reshaped"""

    roots = ("Gather", "GatherND")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        x, indices = node.inputs
        if g.get_symbolic_value(x) is not None:
            return self.none(node, "it picks sizes")
        if is_embedding(g, x):
            return self.none(node, "quantizers need the Gather")
        source, shape = g.get_shape(x), g.get_shape(node.outputs[0])
        if node.op_type == "Gather":
            run = run_of(g, indices, source[g.get_axis(node)])
            box = None if run is None else {g.get_axis(node): run}
        else:
            box = None if g.get_attribute(node, "batch_dims") else box_of(g, indices, source)
        if box is None:
            return self.none(node, "the indices are not evenly spaced, or may be out of range")
        cuts = _shortening(g, x, box)
        # A Slice or a Squeeze is no fewer nodes, but other patterns see through it.
        ranks = (1,) if cuts else (0, 1)
        one_node = (
            node.op_type == "Gather" and g.is_constant(indices) and g.get_rank(indices) in ranks
        )
        return MatchResult(
            self,
            [node],
            lambda g, _: make_reshape(g, make_slice(g, x, cuts), shape),
            only_if_smaller=not one_node,
        )


def _has_few_users(g: Graph, value: ir.Value) -> bool:
    users = g.next_nodes(value)
    return len(users) <= _FEW_SCATTERS and all(user.op_type == "ScatterND" for user in users)


class ScatterConcat(PatternOptimization):
    """ScatterND into x[a:b] = Concat(x[:a], updates, x[b:]); into all of x, the updates"""

    roots = ("ScatterND",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        x, indices, updates = node.inputs
        assert indices is not None and updates is not None
        require(g.get_attribute(node, "reduction", "none") == "none", "it reduces")
        shape = g.get_shape(x)
        box = box_of(g, indices, shape)
        require(box is not None, "the indices are not a block, or may be out of range")
        cuts = _shortening(g, x, box or {})
        if not cuts:
            return MatchResult(self, [node], lambda g, _: make_reshape(g, updates, shape))
        require(len(cuts) == 1, "the block is short along several axes")
        ((axis, (start, stop, step)),) = cuts.items()
        require(step == 1, "the positions are not adjacent")

        def apply(g: Builder, node: ir.Node) -> ir.Node:
            parts = [make_reshape(g, updates, [*shape[:axis], stop - start, *shape[axis + 1 :]])]
            if start != 0:
                parts.insert(0, make_slice(g, x, {axis: Cut(0, start)}))
            if stop != shape[axis]:
                parts.append(make_slice(g, x, {axis: Cut(stop, shape[axis])}))
            return g.make_node("Concat", parts, axis=axis)

        pays = (
            g.node_before(indices, "Concat") is not None
            and (start == 0 or stop == shape[axis])
            and g.shared(indices, _has_few_users)
        )
        return MatchResult(self, [node], apply, only_if_smaller=not pays)


@rule(lambda x, i, old, new: op.ScatterND(op.ScatterND(x, i, old), i, new))
def scatter_scatter(x: Any, i: Any, new: Any) -> Any:
    """Of two ScatterNDs to the same positions, only the later one counts"""
    return op.ScatterND(x, i, new)


class GridComparison(PatternOptimization):
    """Range(0, n) >= 0 is true throughout, and so on for any grid that stays on one side"""

    roots = ("GreaterOrEqual", "Less", "LessOrEqual", "Greater")
    min_opset = 11

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        # Each comparison is `high >= low` or its negation.
        high, low = node.inputs[:: 1 if node.op_type in ("GreaterOrEqual", "Less") else -1]
        if not g.is_constant_scalar(low) or (grid := grid_of(g, high)) is None:
            return self.none(node, "it does not compare a grid with a number")
        rises = all(g.at_least(stride, 0) for stride in grid.strides)
        require(rises and g.at_least(grid.offset, g.get_constant_scalar(low)), "it may be below")
        truth, shape = np.array(node.op_type.endswith("OrEqual")), g.get_shape(node.outputs[0])
        return MatchResult(
            self,
            [node],
            lambda g, _: g.make_node("Expand", [truth, g.make_shape(shape)]),
            only_if_smaller=True,
        )


PATTERNS: list[PatternOptimization] = [
    GatherSlice(),
    ScatterConcat(),
    scatter_scatter,
    GridComparison(),
]
