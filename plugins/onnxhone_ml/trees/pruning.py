"""Splits and votes that make no difference."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, Priority, prefer, require
from onnxhone_ml.domain import Array, example
from onnxhone_ml.trees.ensemble import ENSEMBLES, Ensemble
from onnxhone_ml.trees.examples import stump, voting_stump
from onnxhone_ml.trees.forest import AT_MOST, BELOW, EQUAL, LEAF, Forest
from onnxhone_ml.trees.reading import ensemble_of
from onnxhone_ml.trees.writing import make_ensemble


class IdleSplits(PatternOptimization):
    """A split that no input takes both ways, or whose sides are alike, is one of its sides"""

    roots = ENSEMBLES
    priority = Priority.FINISH
    examples = example(f"y = {stump(weights='2.0, 2.0')}(x)")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        old = ensemble_of(g, node)
        forest = _pruned(old.forest)
        prefer(len(forest.splits) < len(old.forest.splits), "each split makes a difference")
        return _restated(self, node, old, forest)


class IdleVotes(PatternOptimization):
    """A vote of 0 in a sum is none"""

    roots = ENSEMBLES
    priority = Priority.FINISH
    examples = example(f"y, p = {voting_stump('1.0, 0.0, 0.0, 0.0, 0.5, 0.5')}(x)", results="y, p")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        old = ensemble_of(g, node)
        forest, weights = old.forest, old.forest.weights[old.forest.leaves]
        idle = (forest.weights == 0) & (forest.targets >= 0) & forest.weights.any(1, keepdims=True)
        prefer(idle[forest.leaves].any(), "no vote is 0")
        require(old.aggregate in ("SUM", "AVERAGE"), "the votes are not summed")
        prefer(old.labels is not None or not old.base.any(), "a base value needs a vote")
        # A class without a vote cannot win, even against negative scores.
        may_win = old.width < 3 or (weights < 0).any() or not weights.any(1).all()
        require(old.labels is None or not may_win, "a class might win by a vote of 0")
        return _restated(
            self, node, old, replace(forest, targets=np.where(idle, -1, forest.targets))
        )


def _restated(
    pattern: PatternOptimization, node: ir.Node, old: Ensemble, new: Forest
) -> MatchResult:
    def reading(forest: Forest) -> tuple[int, bool]:
        targets, weights = forest.votes
        return len(np.unique(targets)), bool((weights < 0).any())

    if old.labels is not None and old.width <= 2:
        require(reading(new) == reading(old.forest), "the runtime would read the scores otherwise")
    ensemble = replace(old, forest=new)
    return MatchResult(
        pattern, [node], lambda g, _: make_ensemble(g, node, node.inputs[0], ensemble, node.outputs)
    )


def _pruned(forest: Forest) -> Forest:
    dead, heir = _unreachable(forest), np.arange(len(forest.test))
    pruned = replace(forest, yes=forest.yes.copy(), no=forest.no.copy())
    for level in reversed(forest.levels):
        splits = level[forest.test[level] != LEAF]
        yes, no = heir[forest.yes[splits]], heir[forest.no[splits]]
        pruned.yes[splits], pruned.no[splits] = yes, no
        takes_yes = dead[forest.no[splits]] | pruned.alike(yes, no)
        heir[splits] = np.where(takes_yes, yes, np.where(dead[forest.yes[splits]], no, splits))
    return replace(pruned, roots=heir[forest.roots])


def _unreachable(forest: Forest) -> Array:
    """For each node, whether the splits above it contradict its parent's, for NaN too."""
    count, splits = len(forest.test), forest.splits
    require(forest.parents.max() == 1, "a subtree is shared")
    yes, no, test = forest.yes[splits], forest.no[splits], forest.test[splits]
    at = forest.threshold[splits]
    parent = np.full(count, -1)
    parent[yes] = parent[no] = splits
    # What the parent's feature may be, on the way to each node.
    low, high, nan = np.full(count, -np.inf), np.full(count, np.inf), np.ones(count, bool)
    low[yes] = np.where(test == EQUAL, at, -np.inf)
    high[yes] = np.where(test == BELOW, np.nextafter(at, -np.inf), at)
    low[no] = np.select([test == AT_MOST, test == BELOW], [np.nextafter(at, np.inf), at], -np.inf)
    nan[yes], nan[no] = forest.missing[splits], ~forest.missing[splits]

    least, most, may_be_nan = low.copy(), high.copy(), nan.copy()
    nodes = np.flatnonzero(parent >= 0)
    above = parent[nodes]
    while (going := parent[above] >= 0).any():
        nodes, above = nodes[going], above[going]
        same = forest.feature[parent[nodes]] == forest.feature[parent[above]]
        own, other = nodes[same], above[same]
        least[own], most[own] = (
            np.maximum(least[own], low[other]),
            np.minimum(most[own], high[other]),
        )
        may_be_nan[own] &= nan[other]
        above = parent[above]
    return (least > most) & ~may_be_nan
