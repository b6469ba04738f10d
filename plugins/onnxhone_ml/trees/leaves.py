"""Arithmetic on the result of trees goes into their leaves."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Graph,
    MatchResult,
    NoMatch,
    PatternOptimization,
    Priority,
    ops,
    prefer,
    require,
)
from onnxhone.analysis import flow_of, is_moderate
from onnxhone_ml.domain import Array, example
from onnxhone_ml.steps import scaling_before, width_of
from onnxhone_ml.trees.attributes import make_ensemble
from onnxhone_ml.trees.examples import stump
from onnxhone_ml.trees.sums import REGRESSORS, decides, summing

_MOST_COLUMNS = 4  # That a table may have, beyond those of the tree.
_LARGEST_BASE = 256  # Over the largest weight. A sum beside a larger one has lost its digits.


class LeafTable(PatternOptimization):
    """f(Tree(x)) = Tree(x) with f of each leaf, for any f that treats each row by itself"""

    roots = REGRESSORS
    examples = example(
        f"""t = {stump()}(x) i = Cast<to = 7>(t)
        n = ml.LabelEncoder<keys_int64s = [1, 2], values_floats = [12.0, 40.0]>(i) y = Mul(t, n)"""
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        old, result = summing(g, node), node.outputs[0]
        if old is None or len(old.forest.roots) > 1:
            return self.none(node, "it is not one tree whose leaf is its result")
        dtype = g.get_type(result)
        tables = _spread(g, result, (old.forest.table(old.width) + old.bias).astype(dtype.numpy()))
        for value, table in reversed(tables.items()):
            is_matrix = width_of(g, value) and table.ndim == 2 and g.get_type(value) == dtype
            if value is result or not is_matrix or not np.isfinite(table).all():
                continue
            fits = table.shape[1] <= (
                1 if node.op_type == "TreeEnsemble" else old.width + _MOST_COLUMNS
            )
            if fits and (region := _region(g, value, tables)):
                break
        else:
            return self.none(
                node, "no later matrix depends on its leaf alone, and is all that is read"
            )
        forest = old.forest.with_table(table)
        new = replace(old, forest=forest, width=table.shape[1], base=np.zeros(0))
        x = node.inputs[0]
        return MatchResult(self, region, lambda g, *_: make_ensemble(g, node, x, new, [value]))


def _spread(g: Graph, start: ir.Value, table: Array) -> dict[ir.Value, Array]:
    """The values that depend on the leaf alone, in order, as if each row had reached another leaf."""
    tables, reached = {start: table}, [start]
    for value in reached:
        for node in g.next_nodes(value):
            if len(node.outputs) == 1 and (y := node.outputs[0]) not in tables:
                try:
                    tables[y] = _evaluated(g, node, tables, start)
                except NoMatch:
                    continue
                reached.append(y)
    return tables


def _evaluated(g: Graph, node: ir.Node, tables: dict[ir.Value, Array], start: ir.Value) -> Array:
    places = {i for i, value in enumerate(node.inputs) if value in tables}
    require(all(i in places or not v or g.is_constant(v) for i, v in enumerate(node.inputs)))
    inputs = [tables[v] if v and v in tables else g.get_computed_constant(v) for v in node.inputs]
    # AdaBoost's converter makes its ones by the shape of the scores.
    if node.op_type == "Shape":
        require(g.next_node(node.outputs[0], "ConstantOfShape") and not node.attributes)
    if node.op_type in ("Shape", "ConstantOfShape"):
        source = g.node_before(node.inputs[0], "Shape")
        require(source or node.op_type == "Shape")
        return np.array(inputs[0].shape) if source is None else g.evaluate(node, inputs)[0]  # type: ignore[union-attr]
    shape, count = g.get_shape(node.outputs[0]), len(tables[start])
    require(shape[:1] == g.get_shape(start)[:1] and all(isinstance(n, int) for n in shape[1:]))
    if node.op_type in ops.RESHAPING:
        require(places == {0})
        return np.reshape(inputs[0], (count, *shape[1:]))  # type: ignore[arg-type]
    flow = flow_of(g, node, 0)
    require(flow and not flow.counts)
    assert flow is not None
    axes = {**flow.equal, **flow.broadcast}
    for place, value in enumerate(node.inputs):
        axis = axes.get(place, -1)
        require(axis == 0 if place in places else axis < 0 or g.get_shape(value)[axis] == 1)
    (table,) = g.evaluate(node, inputs)
    require(table.shape == (count, *shape[1:]))
    return table


def _region(g: Graph, last: ir.Value, tables: dict[ir.Value, Array]) -> list[ir.Node] | None:
    """The nodes from the tree to a value, unless something else reads what lies between."""
    values, nodes = [last], dict[ir.Node, None]()
    for value in values:
        node = value.producer()
        if node is not None and node not in nodes:
            nodes[node] = None
            values += [v for v in node.inputs if v is not None and v in tables]
    for value in values[1:]:
        is_read = g.is_output(value) or g.is_used_by_subgraph(value)
        if is_read or any(reader not in nodes for reader in g.next_nodes(value)):
            return None
    return list(nodes)[::-1]


class ScaledLeaves(PatternOptimization):
    """Trees(x) * s + t = Trees(x) with other leaves and base values"""

    roots = REGRESSORS
    priority = Priority.FUSE
    assumes = "no_overflow"
    examples = example(f"t = {stump()}(x) y = Mul(t, s)", constants="float s = {3}")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        reader = g.next_node(node.outputs[0])
        step = scaling_before(g, reader.outputs[0]) if reader and reader.outputs else None
        old = summing(g, node) if step else None
        if step is None or old is None:
            return self.none(node, "no constant scales or shifts a sum of its leaves")
        y, forest = step.node.outputs[0], old.forest
        require(not decides(g, y), "the last bit of the result matters", rounding=True)
        require(is_moderate(step.scale), "a factor is extreme", rounding=True)
        peak = np.abs(forest.weights).max() * len(forest.roots)
        is_modest = not step.offset.any() or np.abs(old.bias).max() <= _LARGEST_BASE * peak
        require(is_modest, "the base values would cancel", rounding=True)
        base = (old.bias - step.offset) * step.scale
        prefer(node.op_type != "TreeEnsemble" or not base.any(), "it has no base values")
        forest = replace(forest, weights=forest.weights * step.scale[forest.targets])
        new, x = replace(old, forest=forest, base=base), node.inputs[0]
        return MatchResult(self, [node, reader], lambda g, *_: make_ensemble(g, node, x, new, [y]))
