"""Ensembles in standard operators. All trees go down a level at a time, as in Hummingbird."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import NoMatch, op, require
from onnxhone_ml import scores
from onnxhone_ml.domain import Array
from onnxhone_ml.trees.ensemble import Ensemble
from onnxhone_ml.trees.forest import AT_MOST, BELOW, EQUAL, LEAF, Forest
from onnxhone_ml.trees.reading import read

_INDEX = ir.DataType.INT32


def tree_ensemble(x: Any, **attributes: Any) -> Any:
    ensemble = read("TreeEnsemble", attributes)
    require(x.dtype != ir.DataType.FLOAT16, "runtimes differ on the precision of its sums")
    is_swapped = ensemble.transform in ("SOFTMAX", "LOGISTIC")
    require(not is_swapped, "ONNX Runtime takes each of SOFTMAX and LOGISTIC for the other")
    return scores.transformed(_aggregated(x, ensemble), ensemble.transform, ensemble.width, x.dtype)


def regressor(x: Any, **attributes: Any) -> Any:
    ensemble = read("TreeEnsembleRegressor", attributes)
    raw = _in_float(x, _aggregated(x, ensemble))
    return scores.transformed(raw, ensemble.transform, ensemble.width)


def classifier(x: Any, **attributes: Any) -> Any:
    ensemble = read("TreeEnsembleClassifier", attributes)
    labels, forest, transform = ensemble.labels, ensemble.forest, ensemble.transform
    if labels is None:
        raise NoMatch("it has no labels")
    if ensemble.is_binary:
        raw, is_probability = _aggregated(x, replace(ensemble, width=1)), forest.votes[1].min() >= 0
        label = scores.second_if(labels, raw > (0.5 if is_probability else 0))
        return label, scores.both_classes(_in_float(x, raw), transform, is_probability)
    require(ensemble.width > 2, "runtimes differ on two classes with a score each")
    require(ensemble.base.size or _best_has_a_vote(ensemble), "a class may get no vote")
    raw = _aggregated(x, ensemble)
    return scores.best(labels, raw), scores.transformed(
        _in_float(x, raw), transform, ensemble.width
    )


def _best_has_a_vote(ensemble: Ensemble) -> bool:
    """In the runtime a class without a vote cannot win, though its score of 0 may be the best."""
    forest = ensemble.forest
    is_positive = forest.votes[1].min() >= 0 and forest.weights[forest.leaves].any(1).all()
    return bool(is_positive) or ensemble.votes_for_all


def _in_float(x: Any, raw: Any) -> Any:
    return op.Cast(raw, to=scores.FLOAT) if x.dtype == ir.DataType.DOUBLE else raw


def _aggregated(x: Any, ensemble: Ensemble) -> Any:
    require(x.rank in (1, 2), "its input is no matrix")
    fits = not isinstance(x.shape[-1], int) or ensemble.forest.feature.max() < x.shape[-1]
    require(fits, "a feature does not exist")
    is_double = x.dtype == ir.DataType.DOUBLE
    dtype, width = np.float64 if is_double else np.float32, ensemble.width
    forest = _with_closed_zeros(_without_equality(ensemble.forest))
    rows = x if is_double else scores.in_float(x)
    leaf = _leaves(rows if x.rank == 2 else op.Unsqueeze(rows, axes=[0]), forest, dtype)
    (targets, weights), trees = forest.votes, forest.tree[forest.leaves]
    is_summed = ensemble.aggregate in ("SUM", "AVERAGE")
    target_of = np.zeros(len(forest.roots), int)
    if is_own := forest.targets.shape[1] == 1 and len(targets) == len(trees):
        target_of[trees] = targets
        is_own = np.array_equal(target_of[trees], targets)
    if is_summed and is_own and width > 1:  # In boosting, each tree votes for one class.
        total = op.Gather(weights.astype(dtype), leaf) @ np.eye(width, dtype=dtype)[target_of]
    else:
        voted = np.sort(forest.targets[forest.leaves])
        each_once = voted.shape[1] == width and (voted == np.arange(width)).all()
        require(is_summed or each_once, "a leaf lacks a vote")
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


def _with_closed_zeros(forest: Forest) -> Forest:
    """x > 0 would be x >= a subnormal number, which engines read as 0. So NaN is split off."""
    is_open = np.where(forest.missing, forest.test == AT_MOST, forest.test == BELOW)
    tests = np.flatnonzero(is_open & (forest.threshold == 0))
    grown, seconds = forest.grown(tests), len(forest.test) + np.arange(len(tests))
    missing, yes, no = forest.missing[tests], forest.yes[tests], forest.no[tests]
    own, other = np.where(missing, yes, no), np.where(missing, no, yes)
    grown.missing[tests] = ~missing
    grown.yes[tests], grown.no[tests] = (
        np.where(missing, yes, seconds),
        np.where(missing, seconds, no),
    )
    grown.test[seconds], grown.threshold[seconds], grown.missing[seconds] = AT_MOST, np.inf, False
    grown.yes[seconds], grown.no[seconds] = other, own
    return grown


def _leaves(x: Any, forest: Forest, dtype: Any) -> Any:
    """For each row and tree, the place in `forest.leaves` of the leaf that it reaches."""
    is_negated, bound, failing, passing = _comparisons(forest, dtype)
    read, column = np.unique(2 * forest.feature + is_negated, return_inverse=True)
    x = op.Gather(x, read // 2, axis=1)
    if is_negated.any():
        x = x * np.where(read % 2, -1, 1).astype(dtype)
    # A node is known by twice its number, to which the comparison adds 0 or 1.
    children = np.stack([failing, passing], 1).ravel()
    columns, bounds = column.repeat(2).astype(np.int32), bound.repeat(2)
    onward = (2 * children).astype(np.int32)
    last = (
        np.searchsorted(forest.leaves, children).clip(max=len(forest.leaves) - 1).astype(np.int32)
    )
    roots = forest.roots
    passes = scores.at_least(op.Gather(x, column[roots], axis=1), bound[roots])
    way = op.Cast(passes, to=_INDEX) + (2 * roots).astype(np.int32)
    columns, bounds, onward = map(_once, (columns, bounds, onward))
    for _ in forest.levels[2:]:
        node = op.Gather(onward, way)
        feature = op.GatherElements(x, op.Gather(columns, node), axis=1)
        passes = scores.at_least(feature, op.Gather(bounds, node))
        way = op.Cast(passes, to=_INDEX) + node
    return op.Gather(last, way)


def _once(table: Array) -> Any:
    """An array would become a constant of its own at each use."""
    return op.Constant(value=table)


def _comparisons(forest: Forest, dtype: Any) -> tuple[Array, Array, Array, Array]:
    """Each split as `x >= bound` or, where it is negated, as `-x >= bound`. NaN fails both."""
    is_negated = ~forest.missing & (forest.test != LEAF)
    at = np.where(is_negated, -forest.threshold, forest.threshold).astype(dtype)
    is_strict = np.where(is_negated, forest.test == BELOW, forest.test == AT_MOST)
    bound = np.where(is_strict, np.where(at == np.inf, np.nan, np.nextafter(at, dtype(np.inf))), at)
    # Engines read a subnormal number as 0, which would then pass.
    tiny = np.finfo(dtype).tiny
    bound = np.where((bound > 0) & (bound < tiny), tiny, bound).astype(dtype)
    turned = forest.turned(is_negated)
    return is_negated, bound, turned.yes, turned.no
