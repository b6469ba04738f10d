"""ONNX's operator cases that are one node on tensors."""

import functools
import warnings
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases


class Case(NamedTuple):
    name: str
    node: onnx.NodeProto
    opset: int
    feeds: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]


def _as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@functools.cache
def cases() -> dict[str, list[Case]]:
    """By operator, the shortest name first."""
    with warnings.catch_warnings(action="ignore"):
        collected = node_cases.collect_testcases(None)
    found = defaultdict(list)
    for case in sorted(collected, key=lambda case: (len(case.name), case.name)):
        graph = case.model.graph
        if len(graph.node) != 1 or graph.node[0].domain or "expanded" in case.name:
            continue
        feeds, expected = (
            {value.name: _as_array(array) for value, array in zip(values, arrays)}
            for values, arrays in zip((graph.input, graph.output), case.data_sets[0])
        )
        if all(isinstance(array, np.ndarray) for array in (*feeds.values(), *expected.values())):
            opset = case.model.opset_import[0].version
            node = graph.node[0]
            found[node.op_type].append(Case(case.name, node, opset, feeds, expected))
    return dict(found)
