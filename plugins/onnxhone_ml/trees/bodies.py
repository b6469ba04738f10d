"""Ensembles in standard operators. All trees go down a level at a time, as in Hummingbird."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import op, require
from onnxhone_ml import scores
from onnxhone_ml.domain import Array
from onnxhone_ml.trees.attributes import Ensemble, read
from onnxhone_ml.trees.forest import AT_MOST, BELOW, EQUAL, LEAF, Forest

_INDEX = ir.DataType.INT32


def tree_ensemble(x: Any, **attributes: Any) -> Any:
    ensemble = read("TreeEnsemble", attributes)
    require(x.dtype != ir.DataType.FLOAT16, "runtimes differ on the precision of its sums")
    return scores.transformed(_aggregated(x, ensemble), ensemble.transform, ensemble.width)


def regressor(x: Any, **attributes: Any) -> Any:
    ensemble = read("TreeEnsembleRegressor", attributes)
    raw = _in_float(x, _aggregated(x, ensemble))
    return scores.transformed(raw, ensemble.transform, ensemble.width)


def classifier(x: Any, **attributes: Any) -> Any:
    ensemble = read("TreeEnsembleClassifier", attributes)
    labels, forest, transform = ensemble.labels, ensemble.forest, ensemble.transform
    require(labels is not None, "it has no labels")
    assert labels is not None
    targets, weights = forest.votes
    if ensemble.is_binary:
        raw, is_probability = _aggregated(x, replace(ensemble, width=1)), not (weights < 0).any()
        label = scores.second_if(labels, raw > (0.5 if is_probability else 0))
        return label, scores.both_classes(_in_float(x, raw), transform, is_probability)
    require(ensemble.width > 2, "runtimes differ on two classes with a score each")
    # A class without a vote cannot win. That is of no account if it would not have won.
    voters = np.nonzero(forest.targets[forest.leaves] >= 0)[0]
    pairs = np.unique(voters * ensemble.width + targets)
    trees = forest.tree[forest.leaves]
    counts = np.zeros((len(forest.roots), ensemble.width), int)
    np.add.at(counts, (trees[pairs // ensemble.width], pairs % ensemble.width), 1)
    all_vote = (counts == np.bincount(trees)[:, None]).any(0).all()
    wins = (weights >= 0).all() and forest.weights[forest.leaves].any(1).all()
    require(ensemble.base.size or all_vote or wins, "a class may get no vote")
    raw = _aggregated(x, ensemble)
    return scores.best(labels, raw), scores.transformed(
        _in_float(x, raw), transform, ensemble.width
    )


def _in_float(x: Any, raw: Any) -> Any:
    return op.Cast(raw, to=scores.FLOAT) if x.dtype == ir.DataType.DOUBLE else raw


def _aggregated(x: Any, ensemble: Ensemble) -> Any:
    require(x.rank == 2 and isinstance(x.shape[1], int), "the number of features is not known")
    require(ensemble.forest.feature.max() < x.shape[1], "a feature does not exist")
    is_double = x.dtype == ir.DataType.DOUBLE
    dtype, width = np.float64 if is_double else np.float32, ensemble.width
    forest = _without_equality(ensemble.forest)
    leaf = _leaves(x if is_double else scores.in_float(x), x.shape[1], forest, dtype)
    (targets, weights), trees = forest.votes, forest.tree[forest.leaves]
    is_summed = ensemble.aggregate in ("SUM", "AVERAGE")
    target_of = np.zeros(len(forest.roots), int)
    if is_own := forest.targets.shape[1] == 1 and len(targets) == len(trees):
        target_of[trees] = targets
        is_own = np.array_equal(target_of[trees], targets)
    if is_summed and is_own and width > 1:  # In boosting, each tree votes for one class.
        total = op.Gather(weights.astype(dtype), leaf) @ np.eye(width, dtype=dtype)[target_of]
    else:
        each_once = (np.sort(forest.targets[forest.leaves]).tolist(), list(range(width)))
        require(
            is_summed or all(row == each_once[1] for row in each_once[0]), "a leaf lacks a vote"
        )
        reduce = {"MIN": op.ReduceMin, "MAX": op.ReduceMax}.get(ensemble.aggregate, op.ReduceSum)
        # With the trees first, engines add them in their order, so ties fall as they did.
        votes = op.Gather(forest.table(width).astype(dtype), op.Transpose(leaf, perm=[1, 0]))
        total = reduce(votes, axes=[0], keepdims=0)
    total = total / len(forest.roots) if ensemble.aggregate == "AVERAGE" else total
    return total + ensemble.bias.astype(dtype) if ensemble.bias.any() else total


def _without_equality(forest: Forest) -> Forest:
    """x == t is x <= t, and then not x < t."""
    tests = np.flatnonzero(forest.test == EQUAL)
    grown, seconds = forest.grown(tests), len(forest.test) + np.arange(len(tests))
    grown.test[tests], grown.yes[tests] = AT_MOST, seconds
    grown.test[seconds], grown.missing[seconds] = BELOW, False
    grown.yes[seconds], grown.no[seconds] = forest.no[tests], forest.yes[tests]
    return grown


def _leaves(x: Any, width: int, forest: Forest, dtype: Any) -> Any:
    """For each row and tree, the place in `forest.leaves` of the leaf that it reaches."""
    column, bound, failing, passing = _comparisons(forest, width, dtype)
    if (column >= width).any():
        x = op.Concat(x, -x, axis=1)
    # A node is known by twice its number, to which the comparison adds 0 or 1.
    children = np.stack([failing, passing], 1).ravel()
    columns, bounds = column.repeat(2).astype(np.int32), bound.repeat(2)
    onward = (2 * children).astype(np.int32)
    last = (
        np.searchsorted(forest.leaves, children).clip(max=len(forest.leaves) - 1).astype(np.int32)
    )
    roots = forest.roots
    passes = op.Gather(x, column[roots], axis=1) >= bound[roots]
    way = op.Cast(passes, to=_INDEX) + (2 * roots).astype(np.int32)
    columns, bounds, onward = map(_once, (columns, bounds, onward))
    for _ in forest.levels[2:]:
        node = op.Gather(onward, way)
        passes = op.GatherElements(x, op.Gather(columns, node), axis=1) >= op.Gather(bounds, node)
        way = op.Cast(passes, to=_INDEX) + node
    return op.Gather(last, way)


def _once(table: Array) -> Any:
    """An array would become a constant of its own at each use."""
    return op.Constant(value=table)


def _comparisons(forest: Forest, width: int, dtype: Any) -> tuple[Array, Array, Array, Array]:
    """Each split as `x[column] >= bound`, which NaN fails. Columns from `width` on are those of -x."""
    is_negated = ~forest.missing & (forest.test != LEAF)
    at = np.where(is_negated, -forest.threshold, forest.threshold).astype(dtype)
    is_strict = np.where(is_negated, forest.test == BELOW, forest.test == AT_MOST)
    bound = np.where(is_strict, np.where(at == np.inf, np.nan, np.nextafter(at, dtype(np.inf))), at)
    # Engines read a subnormal number as 0, which would then pass.
    tiny = np.finfo(dtype).tiny
    bound = np.where((bound > 0) & (bound < tiny), tiny, bound).astype(dtype)
    turned = forest.turned(is_negated)
    return forest.feature + width * is_negated, bound, turned.yes, turned.no
