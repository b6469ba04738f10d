"""Arithmetic on the result of trees goes into their leaves."""

import math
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
from onnxhone_ml.steps import LARGEST_OFFSET, row_shape, scaling_before, width_of
from onnxhone_ml.trees.ensemble import Ensemble
from onnxhone_ml.trees.examples import stump
from onnxhone_ml.trees.sums import REGRESSORS, decides, summing
from onnxhone_ml.trees.writing import make_ensemble

_MOST_COLUMNS = 4  # That a table may have, beyond those of the tree.
_WIDEST = 16  # A value on the way, over the widest table.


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
    """The values that depend on the leaf alone, in order, with a row for each leaf."""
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
    (rows, _), (count, width) = g.get_shape(start), tables[start].shape
    y = node.outputs[0]
    shape = count, *row_shape(g, y)
    require(g.get_shape(y)[:1] == (rows,))
    prefer(math.prod(shape[1:]) <= _WIDEST * (width + _MOST_COLUMNS))
    if node.op_type in ops.RESHAPING:
        require(node.inputs[0] in tables)
        return next(tables[x] for x in node.inputs if x in tables).reshape(shape)
    if not (flow := flow_of(g, node, 0)) or flow.counts:
        raise NoMatch("it mixes rows")
    axes, inputs = {**flow.equal, **flow.broadcast}, list[Array | None]()
    for place, x in enumerate(node.inputs):
        axis = axes.get(place, -1)
        if x in tables:
            require(axis == 0)
            inputs.append(tables[x])
        elif axis == 0 and (number := g.get_uniform(x)) is not None:
            # AdaBoost's converter makes its ones in the shape of the scores.
            inputs.append(np.full((count, *row_shape(g, x)), number, g.get_type(x).numpy()))
        else:
            require((not x or g.is_constant(x)) and (axis < 0 or g.get_shape(x)[axis] == 1))
            inputs.append(g.get_computed_constant(x))
    (table,) = g.evaluate(node, inputs)
    require(table.shape == shape)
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
        readers = (reader for reader in g.next_nodes(value) if reader.op_type != "Shape")
        if is_read or any(reader not in nodes for reader in readers):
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
        is_small = abs(old.bias) + abs(step.offset) <= LARGEST_OFFSET * _reach(old, step.offset)
        require(is_small.all(), "the base values would cancel the digits", rounding=True)
        base = (old.bias - step.offset) * step.scale
        prefer(node.op_type != "TreeEnsemble" or not base.any(), "it has no base values")
        forest = replace(forest, weights=forest.weights * step.scale[forest.targets])
        new, x = replace(old, forest=forest, base=base), node.inputs[0]
        return MatchResult(self, [node, reader], lambda g, *_: make_ensemble(g, node, x, new, [y]))


def _reach(ensemble: Ensemble, offset: Array) -> Array:
    """For each target, a bound on the size of its result less the offset."""
    forest = ensemble.forest
    table, trees = forest.table(ensemble.width), forest.tree[forest.leaves]
    low, high = (np.full((len(forest.roots), ensemble.width), end) for end in (np.inf, -np.inf))
    np.minimum.at(low, trees, table)
    np.maximum.at(high, trees, table)
    total = np.mean if ensemble.aggregate == "AVERAGE" else np.sum
    return np.asarray(abs(total([low, high], 1) + ensemble.bias - offset).max(0))
