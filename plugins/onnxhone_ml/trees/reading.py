"""From attributes to an `Ensemble`. Where the specification is silent, as in ONNX Runtime."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, NoMatch, require
from onnxhone_ml.domain import Array
from onnxhone_ml.trees.ensemble import AGGREGATES, MODES, TRANSFORMS, Ensemble, require_agreed
from onnxhone_ml.trees.forest import AT_MOST, BELOW, EQUAL, LEAF, Forest

Attributes = Mapping[str, Any]

_TESTS = np.array([AT_MOST, BELOW, BELOW, AT_MOST, EQUAL, EQUAL, EQUAL, LEAF])
_NEGATED, _UNEQUAL, _MEMBER, _LEAF_MODE = (2, 3, 5), 5, 6, 7
_MOST_MEMBERS = 30  # And the largest. For another set, the runtime cuts its input to an integer.


def ensemble_of(g: Graph, node: ir.Node) -> Ensemble:
    return g.shared(node.outputs[0], _read_producer)


def _read_producer(g: Graph, value: ir.Value) -> Ensemble:
    node = value.producer()
    assert node is not None
    return read(node.op_type, g.get_attributes(node))


def read(op_type: str, given: Attributes) -> Ensemble:
    try:
        found = _read_new(given) if op_type == "TreeEnsemble" else _read_old(given)
    except (LookupError, ValueError) as error:
        raise NoMatch("its attributes do not fit together") from error
    forest = found.forest
    targets, weights = forest.votes
    require(((targets >= 0) & (targets < found.width)).all(), "a vote is for no target")
    require(np.isfinite(weights).all() and np.isfinite(found.base).all(), "a weight is not finite")
    require(not np.isnan(forest.threshold[forest.splits]).any(), "a threshold is NaN")
    require((forest.feature[forest.splits] >= 0).all(), "a feature is negative")
    require_agreed(found)
    if found.labels is not None and found.width <= 2:
        is_reached = np.count_nonzero(forest.targets >= 0) == len(targets)
        require(is_reached, "a leaf that no root leads to changes how the runtime reads the scores")
    return found


def _numbers(given: Attributes, name: str) -> Array:
    return np.asarray(given.get(f"{name}_as_tensor", given.get(name, ())), np.float64).ravel()


def _integers(given: Attributes, name: str) -> Array:
    return np.asarray(given.get(name, ()), np.int64)


def _forest(given: Attributes, roots: Array, modes: Array, *columns: Array) -> Forest:
    """Leaves may come after the nodes that the attributes list."""
    threshold, yes, no, targets, weights = columns
    feature, missing, own = np.zeros_like(yes), np.zeros(len(yes), bool), np.arange(len(yes))
    listed = len(given["nodes_featureids"])
    feature[:listed] = given["nodes_featureids"]
    if (tracks := _integers(given, "nodes_missing_value_tracks_true")).size:
        missing[:listed] = tracks == 1
    test = _TESTS[modes]
    yes, no = np.where(test == LEAF, own, yes), np.where(test == LEAF, own, no)
    feature[test == LEAF], threshold = 0, np.where(test == LEAF, 0, threshold)
    missing = (missing | (modes == _UNEQUAL)) & (test != LEAF)
    forest = Forest(roots, test, feature, threshold, missing, yes, no, targets, weights)
    return forest.turned(np.isin(modes, _NEGATED))


def _read_old(given: Attributes) -> Ensemble:
    names = given.get("classlabels_strings") or given.get("classlabels_int64s")
    prefix = "class" if names else "target"
    numbers = {name: number for number, name in enumerate(MODES) if number != _MEMBER}
    modes = np.array([numbers[mode] for mode in given["nodes_modes"]], np.int64)
    trees = _integers(given, "nodes_treeids")
    keys = (trees << 32) + _integers(given, "nodes_nodeids")
    order, roots = np.argsort(keys), np.flatnonzero(np.diff(trees, prepend=trees[0] - 1))
    require(np.diff(keys[order]).all(), "two nodes have one number")
    require(len(roots) == len(set(trees[roots])), "the nodes of a tree are not listed together")

    def place(trees: Array, name: str, wanted: Any = True) -> Array:
        sought = (trees << 32) + _integers(given, name)
        found: Array = order[np.searchsorted(keys[order], sought).clip(max=len(keys) - 1)]
        require(not ((keys[found] != sought) & wanted).any(), "a node does not exist")
        return found

    yes, no = (
        place(trees, f"nodes_{side}nodeids", modes != _LEAF_MODE) for side in ("true", "false")
    )
    voters = place(_integers(given, f"{prefix}_treeids"), f"{prefix}_nodeids")
    require((modes[voters] == _LEAF_MODE).all(), "a split has a vote")
    by_voter = np.argsort(voters, kind="stable")
    voters = voters[by_voter]
    ranks = np.arange(len(voters)) - np.searchsorted(voters, voters)
    targets = np.full((len(keys), ranks.max() + 1), -1)
    weights = np.zeros(targets.shape)
    targets[voters, ranks] = _integers(given, f"{prefix}_ids")[by_voter]
    weights[voters, ranks] = _numbers(given, f"{prefix}_weights")[by_voter]
    return Ensemble(
        _forest(given, roots, modes, _numbers(given, "nodes_values"), yes, no, targets, weights),
        len(names) if names else given["n_targets"],
        _numbers(given, "base_values"),
        given.get("aggregate_function", "SUM"),
        given.get("post_transform", "NONE"),
        np.array(names, object if "classlabels_strings" in given else np.int64) if names else None,
    )


def _read_new(given: Attributes) -> Ensemble:
    count, votes = len(given["nodes_featureids"]), _integers(given, "leaf_targetids")

    def extended(splits: Any, leaves: Any) -> Array:
        return np.concatenate([np.broadcast_to(splits, count), np.broadcast_to(leaves, len(votes))])

    yes, no = (
        _integers(given, f"nodes_{side}nodeids")
        + count * (_integers(given, f"nodes_{side}leafs") != 0)
        for side in ("true", "false")
    )
    modes = extended(_integers(given, "nodes_modes"), _LEAF_MODE)
    columns = [extended(column, 0) for column in (_numbers(given, "nodes_splits"), yes, no)]
    columns += [extended(-1, votes)[:, None], extended(0, _numbers(given, "leaf_weights"))[:, None]]
    require(min(yes.min(), no.min(), *given["tree_roots"]) >= 0, "a node does not exist")
    forest = _forest(given, _integers(given, "tree_roots"), modes, *columns)
    forest = _with_members(forest, np.flatnonzero(modes == _MEMBER), given)
    require(forest.roots.size, "it has no trees")
    apart = all(
        (forest.tree[side] == forest.tree)[forest.splits].all() for side in (forest.yes, forest.no)
    )
    require(apart and len(set(forest.roots)) == len(forest.roots), "trees share nodes")
    return Ensemble(
        forest,
        given["n_targets"],
        np.zeros(0),
        AGGREGATES[given.get("aggregate_function", 1)],
        TRANSFORMS[given.get("post_transform", 0)],
    )


def _with_members(forest: Forest, tests: Array, given: Attributes) -> Forest:
    """A test of membership is a test of equality for each member, one after another."""
    values = _numbers(given, "membership_values")
    owners = np.cumsum(np.isnan(values))[~np.isnan(values)]
    require(len(set(owners)) == len(tests), "a set has no members")
    is_small = not ((values < 0) | (values > _MOST_MEMBERS)).any()
    is_small = is_small and np.bincount(owners).max(initial=0) <= _MOST_MEMBERS
    require(is_small, "runtimes differ on whether a large set holds a fraction of its member")
    is_later = np.diff(owners, prepend=-1) == 0
    grown = forest.grown(tests[owners[is_later]])
    places = np.where(is_later, len(forest.test) + np.cumsum(is_later) - 1, tests[owners])
    grown.threshold[places] = values[~np.isnan(values)]
    grown.no[places[np.flatnonzero(is_later) - 1]] = places[is_later]
    return grown
