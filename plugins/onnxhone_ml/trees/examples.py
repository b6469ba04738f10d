"""Trees for the prover."""

NEW_STUMP = """<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 5]> g (float[2,2] x) => (y) {
    y = ai.onnx.ml.TreeEnsemble<n_targets = 1, tree_roots = [0], nodes_featureids = [1],
    nodes_modes = uint8[1] {0}, nodes_splits = float[1] {0.5}, nodes_truenodeids = [0],
    nodes_trueleafs = [1], nodes_falsenodeids = [1], nodes_falseleafs = [1],
    leaf_targetids = [0, 0], leaf_weights = float[2] {1, 2}>(x) }"""


def stump(feature: int = 0, weights: str = "1.0, 2.0") -> str:
    """An operator and its attributes: one split, with a weight on each side."""
    votes = "target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0]"
    votes += f", target_weights = [{weights}]"
    return f"ml.TreeEnsembleRegressor<{_nodes(feature)}, n_targets = 1, {votes}>"


def voting_stump(weights: str = "0.5, 0.25, 0.25, 0.125, 0.75, 0.125") -> str:
    """The same with three classes."""
    votes = "class_treeids = [0, 0, 0, 0, 0, 0], class_nodeids = [1, 1, 1, 2, 2, 2]"
    votes += f", class_ids = [0, 1, 2, 0, 1, 2], class_weights = [{weights}]"
    return f"ml.TreeEnsembleClassifier<{_nodes(0)}, classlabels_int64s = [3, 5, 8], {votes}>"


def _nodes(feature: int) -> str:
    return f"""nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
        nodes_featureids = [{feature}, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values = [0.5, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0]"""
