"""From the attributes of the three operators to an `Ensemble`, and back.

Where the specification is silent, the meaning is that of ONNX Runtime.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, NoMatch, require
from onnxhone_ml.domain import DOMAIN, Array, named
from onnxhone_ml.trees.forest import AT_MOST, BELOW, EQUAL, LEAF, Forest

Attributes = Mapping[str, Any]

ENSEMBLES = named("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
# TreeEnsemble has numbers where the others have these names.
_MODES = (*(f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")), "LEAF")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_TESTS = np.array([AT_MOST, BELOW, BELOW, AT_MOST, EQUAL, EQUAL, EQUAL, LEAF])
_NEGATED, _UNEQUAL, _MEMBER, _LEAF_MODE = (2, 3, 5), 5, 6, 7
_MODE_OF_TEST = np.array([_LEAF_MODE, 0, 1, 4])


@dataclass(frozen=True)
class Ensemble:
    forest: Forest
    width: int  # The number of targets or classes.
    base: Array
    aggregate: str = "SUM"
    transform: str = "NONE"
    labels: Array | None = None
    in_double: bool = False  # Whether the attributes may hold numbers that float32 lacks.

    @property
    def bias(self) -> Array:
        """What is added to each target."""
        require(self.base.size in (0, self.width), "there is no base value for each target")
        return self.base if self.base.size else np.zeros(self.width)

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, for which the votes give one score."""
        return self.labels is not None and self.width == 2 and not self.forest.votes[0].any()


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
    require(forest.roots.size, "it has no trees")
    targets, weights = forest.votes
    require(((targets >= 0) & (targets < found.width)).all(), "a vote is for no target")
    require(np.isfinite(weights).all() and np.isfinite(found.base).all(), "a weight is not finite")
    require(not np.isnan(forest.threshold[forest.splits]).any(), "a threshold is NaN")
    require((forest.feature[forest.splits] >= 0).all(), "a feature is negative")
    one_each = forest.targets.shape[1] == 1 and len(targets) == len(forest.leaves)
    require(found.width > 1 or one_each, "runtimes differ unless each leaf has one vote")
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
    numbers = {name: number for number, name in enumerate(_MODES) if number != _MEMBER}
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
        any(name.endswith("_as_tensor") for name in given),
    )


def _read_new(given: Attributes) -> Ensemble:
    count, votes = len(given["nodes_featureids"]), _integers(given, "leaf_targetids")

    def extended(splits: Any, leaves: Any) -> Array:
        return np.concatenate([np.broadcast_to(splits, count), np.broadcast_to(leaves, len(votes))])

    yes, no = (
        _integers(given, f"nodes_{side}nodeids") + count * _integers(given, f"nodes_{side}leafs")
        for side in ("true", "false")
    )
    modes = extended(_integers(given, "nodes_modes"), _LEAF_MODE)
    columns = [extended(column, 0) for column in (_numbers(given, "nodes_splits"), yes, no)]
    columns += [extended(-1, votes)[:, None], extended(0, _numbers(given, "leaf_weights"))[:, None]]
    forest = _forest(given, _integers(given, "tree_roots"), modes, *columns)
    forest = _with_members(forest, np.flatnonzero(modes == _MEMBER), given)
    require(forest.roots.size and len(forest.levels), "it has no trees")
    apart = all(
        (forest.tree[side] == forest.tree)[forest.splits].all() for side in (forest.yes, forest.no)
    )
    require(apart and len(set(forest.roots)) == len(forest.roots), "trees share nodes")
    return Ensemble(
        forest,
        given["n_targets"],
        np.zeros(0),
        _AGGREGATES[given.get("aggregate_function", 1)],
        _TRANSFORMS[given.get("post_transform", 0)],
        in_double=True,
    )


def _with_members(forest: Forest, tests: Array, given: Attributes) -> Forest:
    """A test of membership is a test of equality for each member, one after another."""
    values = _numbers(given, "membership_values")
    owners = np.cumsum(np.isnan(values))[~np.isnan(values)]
    require(len(set(owners)) == len(tests), "a set has no members")
    is_later = np.diff(owners, prepend=-1) == 0
    grown = forest.grown(tests[owners[is_later]])
    places = np.where(is_later, len(forest.test) + np.cumsum(is_later) - 1, tests[owners])
    grown.threshold[places] = values[~np.isnan(values)]
    grown.no[places[np.flatnonzero(is_later) - 1]] = places[is_later]
    return grown


def make_ensemble(
    g: Builder, like: ir.Node, x: ir.Value, ensemble: Ensemble, outputs: Any
) -> ir.Node:
    """Stage an ensemble, with an operator of the same opset as `like`."""
    forest = ensemble.forest
    is_lone = forest.parents[forest.no[forest.splits]] == 1
    require(is_lone.all() or like.op_type == "TreeEnsemble", "the runtime shares no false side")
    if like.op_type == "TreeEnsemble":
        op_type, attributes = like.op_type, _new_attributes(ensemble, g.get_type(x).numpy())
    else:
        op_type = "TreeEnsembleRegressor" if ensemble.labels is None else like.op_type
        attributes = _old_attributes(ensemble, g.get_type(x) == ir.DataType.DOUBLE)
    return g.make_node(op_type, [x], outputs, domain=DOMAIN, **attributes)


def _tracks(missing: Array) -> list[int] | None:
    return missing.astype(int).tolist() if missing.any() else None


def _old_attributes(ensemble: Ensemble, is_double: bool) -> dict[str, Any]:
    forest, labels = ensemble.forest, ensemble.labels
    nodes = np.flatnonzero(forest.tree >= 0)
    nodes = nodes[np.lexsort((~np.isin(nodes, forest.roots), forest.tree[nodes]))]
    trees, number = forest.tree[nodes], np.zeros_like(forest.tree)
    number[nodes] = np.arange(len(nodes)) - np.searchsorted(trees, trees)
    rows, ranks = np.nonzero(forest.targets[nodes] >= 0)
    voters, is_split = nodes[rows], forest.test[nodes] != LEAF
    prefix = "target" if labels is None else "class"
    integers = {
        "nodes_treeids": trees,
        "nodes_nodeids": number[nodes],
        "nodes_featureids": forest.feature[nodes],
        "nodes_truenodeids": number[forest.yes[nodes]] * is_split,
        "nodes_falsenodeids": number[forest.no[nodes]] * is_split,
        "nodes_modes": np.array(_MODES, object)[_MODE_OF_TEST[forest.test[nodes]]],
        f"{prefix}_treeids": forest.tree[voters],
        f"{prefix}_nodeids": number[voters],
        f"{prefix}_ids": forest.targets[voters, ranks],
    }
    found: dict[str, Any] = {name: array.tolist() for name, array in integers.items()}
    found["nodes_missing_value_tracks_true"] = _tracks(forest.missing[nodes])
    reals = {
        "nodes_values": forest.threshold[nodes],
        f"{prefix}_weights": forest.weights[voters, ranks],
    }
    if ensemble.base.size:
        reals["base_values"] = ensemble.base
    if is_double and ensemble.in_double:
        found |= {f"{name}_as_tensor": array for name, array in reals.items()}
    else:
        with np.errstate(over="ignore"):
            found |= {name: array.astype(np.float32) for name, array in reals.items()}
        is_exact = np.array_equal(found["nodes_values"], reals["nodes_values"])
        require(is_exact, "a threshold needs float64, which the attributes do not hold")
        require(np.isfinite(found[f"{prefix}_weights"]).all(), "a weight overflows")
    if labels is None:
        found |= {"n_targets": ensemble.width, "aggregate_function": ensemble.aggregate}
    else:
        found[f"classlabels_{'strings' if labels.dtype == object else 'int64s'}"] = labels.tolist()
    return found | {"post_transform": ensemble.transform}


def _new_attributes(ensemble: Ensemble, dtype: Any) -> dict[str, Any]:
    forest = ensemble.forest
    require(not ensemble.base.any(), "TreeEnsemble has no base values")
    require(len(forest.votes[0]) == len(forest.leaves), "TreeEnsemble has one vote in a leaf")
    # A tree of one leaf is a split with that leaf on both sides.
    splits = np.concatenate([forest.splits, forest.roots[forest.test[forest.roots] == LEAF]])
    as_split, as_leaf = np.zeros_like(forest.tree), np.zeros_like(forest.tree)
    as_split[splits], as_leaf[forest.leaves] = np.arange(len(splits)), np.arange(len(forest.leaves))
    found: dict[str, Any] = {
        "tree_roots": as_split[forest.roots].tolist(),
        "nodes_featureids": forest.feature[splits].tolist(),
        "nodes_modes": _MODE_OF_TEST[np.maximum(forest.test[splits], AT_MOST)].astype(np.uint8),
        "nodes_splits": forest.threshold[splits].astype(dtype),
        "nodes_missing_value_tracks_true": _tracks(forest.missing[splits]),
        "leaf_targetids": forest.votes[0].tolist(),
        "leaf_weights": forest.votes[1].astype(dtype),
        "n_targets": ensemble.width,
        "aggregate_function": _AGGREGATES.index(ensemble.aggregate),
        "post_transform": _TRANSFORMS.index(ensemble.transform),
    }
    for side, children in ("true", forest.yes[splits]), ("false", forest.no[splits]):
        is_leaf = forest.test[children] == LEAF
        found[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        found[f"nodes_{side}nodeids"] = np.where(
            is_leaf, as_leaf[children], as_split[children]
        ).tolist()
    return found
