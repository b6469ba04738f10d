"""Write a Scaler, an ensemble of random trees with about this many nodes, and a factor."""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

FEATURES, TREE = 30, 1023  # The nodes of a full tree of depth 9.


def build(nodes: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    trees, numbers = np.divmod(np.arange(max(nodes // TREE, 1) * TREE), TREE)
    is_leaf = numbers >= TREE // 2
    lists = {
        "nodes_treeids": trees,
        "nodes_nodeids": numbers,
        "nodes_featureids": random.integers(0, FEATURES, len(trees)),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_values": random.standard_normal(len(trees)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * numbers + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * numbers + 2),
        "target_treeids": trees[is_leaf],
        "target_nodeids": numbers[is_leaf],
        "target_ids": 0 * trees[is_leaf],
        "target_weights": random.standard_normal(is_leaf.sum()),
    }
    given = {name: array.tolist() for name, array in lists.items()} | {"n_targets": 1}
    offset, scale = (1 + random.random((2, FEATURES))).tolist()
    steps = [
        helper.make_node("Scaler", ["x"], ["s"], domain="ai.onnx.ml", offset=offset, scale=scale),
        helper.make_node("TreeEnsembleRegressor", ["s"], ["t"], domain="ai.onnx.ml", **given),
        helper.make_node("Mul", ["t", "factor"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", FEATURES])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["N", 1])
    factor = onnx.numpy_helper.from_array(np.array(3, np.float32), "factor")
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(steps, "forest", [x], [y], [factor])
    return helper.make_model(graph, opset_imports=imports, ir_version=8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.build_forest", description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("nodes", type=int)
    arguments = parser.parse_args()
    onnx.save(build(arguments.nodes), arguments.path)
