"""From an `Ensemble` to a node."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, require
from onnxhone_ml.domain import DOMAIN, Array
from onnxhone_ml.trees.ensemble import AGGREGATES, MODES, TRANSFORMS, Ensemble, require_agreed
from onnxhone_ml.trees.forest import AT_MOST, LEAF

_MODE_OF_TEST = np.array([MODES.index(m) for m in ("LEAF", "BRANCH_LEQ", "BRANCH_LT", "BRANCH_EQ")])
_WITH_TENSORS = 3  # The first opset whose attributes can hold float64.


def make_ensemble(
    g: Builder, like: ir.Node, x: ir.Value | None, ensemble: Ensemble, outputs: Any
) -> ir.Node:
    """Stage an ensemble, with an operator of the same opset as `like`."""
    forest = ensemble.forest
    require_agreed(ensemble)
    # Only the older operators may share a subtree, and only on the true side of a split.
    lone = slice(None) if like.op_type == "TreeEnsemble" else forest.no[forest.splits]
    require((forest.parents[lone] <= 1).all(), "the runtime would not share this subtree")
    if like.op_type == "TreeEnsemble":
        op_type, attributes = like.op_type, _new_attributes(ensemble, g.get_type(x).numpy())
    else:
        op_type = "TreeEnsembleRegressor" if ensemble.labels is None else like.op_type
        in_double = g.get_type(x) == ir.DataType.DOUBLE and g.get_opset(DOMAIN) >= _WITH_TENSORS
        attributes = _old_attributes(ensemble, in_double)
    return g.make_node(op_type, [x], outputs, domain=DOMAIN, **attributes)


def _tracks(missing: Array) -> list[int] | None:
    return missing.astype(int).tolist() if missing.any() else None


def _old_attributes(ensemble: Ensemble, in_double: bool) -> dict[str, Any]:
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
        "nodes_modes": np.array(MODES, object)[_MODE_OF_TEST[forest.test[nodes]]],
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
    with np.errstate(over="ignore"):
        rounded = {name: array.astype(np.float32) for name, array in reals.items()}
    if in_double and not all(np.array_equal(rounded[name], reals[name]) for name in reals):
        found |= {f"{name}_as_tensor": array for name, array in reals.items()}
    else:
        is_exact = np.array_equal(rounded["nodes_values"], reals["nodes_values"])
        require(is_exact, "a threshold needs float64, which the attributes do not hold")
        sizes = np.append(rounded[f"{prefix}_weights"], rounded.get("base_values", []))
        require(np.isfinite(sizes).all(), "a weight overflows")
        found |= rounded
    if labels is None:
        found |= {"n_targets": ensemble.width, "aggregate_function": ensemble.aggregate}
    else:
        found[f"classlabels_{'strings' if labels.dtype == object else 'int64s'}"] = labels.tolist()
    return found | {"post_transform": ensemble.transform}


def _new_attributes(ensemble: Ensemble, dtype: Any) -> dict[str, Any]:
    forest = ensemble.forest
    require(not ensemble.base.any(), "TreeEnsemble has no base values")
    require(len(forest.votes[0]) == len(forest.leaves), "TreeEnsemble has one vote in a leaf")
    with np.errstate(over="ignore"):
        weights = forest.weights.sum(1).astype(dtype)
    # A tree of one leaf is a split with that leaf on both sides. The runtime numbers both alike.
    stumps = forest.roots[forest.test[forest.roots] == LEAF]
    splits, leaves = (
        np.append(stumps, forest.splits),
        np.append(stumps, np.setdiff1d(forest.leaves, stumps)),
    )
    require(np.isfinite(weights[leaves]).all(), "a weight overflows")
    as_split, as_leaf = np.zeros_like(forest.tree), np.zeros_like(forest.tree)
    as_split[splits], as_leaf[leaves] = np.arange(len(splits)), np.arange(len(leaves))
    found: dict[str, Any] = {
        "tree_roots": as_split[forest.roots].tolist(),
        "nodes_featureids": forest.feature[splits].tolist(),
        "nodes_modes": _MODE_OF_TEST[np.maximum(forest.test[splits], AT_MOST)].astype(np.uint8),
        "nodes_splits": forest.threshold[splits].astype(dtype),
        "nodes_missing_value_tracks_true": _tracks(forest.missing[splits]),
        "leaf_targetids": forest.targets[leaves].max(1).tolist(),
        "leaf_weights": weights[leaves],
        "n_targets": ensemble.width,
        "aggregate_function": AGGREGATES.index(ensemble.aggregate),
        "post_transform": TRANSFORMS.index(ensemble.transform),
    }
    for side, children in ("true", forest.yes[splits]), ("false", forest.no[splits]):
        is_leaf = forest.test[children] == LEAF
        found[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        found[f"nodes_{side}nodeids"] = np.where(
            is_leaf, as_leaf[children], as_split[children]
        ).tolist()
    return found
