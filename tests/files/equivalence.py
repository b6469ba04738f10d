"""Whether a written model can stand in for the original."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto


def assert_optimized(original: ModelProto, path: Path, runs: bool) -> None:
    """The file stands alone, is as valid as the original, means the same and has been optimized."""
    assert path.is_file(), "no output file"
    model = onnx.load(path)  # Refuses external data that lies outside the model's folder.
    for full in (False, True):
        if not objection(original, full):
            assert not (found := objection(model, full)), f"not valid ONNX: {found}"
    before, after = interface(original), interface(model)
    assert before == after, f"the interface {before} became {after}"
    lost = sorted({what for what, _ in lasting(original) - lasting(model)})
    assert not lost, f"lost {', '.join(lost)}"
    if runs:
        # onnxruntime refuses repeated node names; an output is excused if its input had them.
        names = [node.name for node in original.graph.node if node.name]
        drop_names, feeds = len(set(names)) < len(names), make_feeds(original)
        expected, actual = run(original, feeds, drop_names), run(model, feeds, drop_names)
        assert same(expected, actual), "the results differ"
    assert all(node.op_type != "Transpose" for node in all_nodes(model)), "a Transpose is left"


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from nested(graph.node)


def all_nodes(model: ModelProto) -> list[NodeProto]:
    return [node for owner in (model.graph, *model.functions) for node in nested(owner.node)]


def required_inputs(model: ModelProto) -> list[ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def describe(kind: TypeProto) -> str:
    if kind.HasField("sequence_type"):
        return f"seq({describe(kind.sequence_type.elem_type)})"
    if kind.HasField("map_type"):
        key = onnx.TensorProto.DataType.Name(kind.map_type.key_type)
        return f"map({key}, {describe(kind.map_type.value_type)})"
    dims = [dim.dim_param or dim.dim_value for dim in kind.tensor_type.shape.dim]
    return f"{onnx.TensorProto.DataType.Name(kind.tensor_type.elem_type)}{dims}"


def interface(model: ModelProto) -> list[str]:
    sides = {"input": required_inputs(model), "output": model.graph.output}
    return [f"{side} {v.name}: {describe(v.type)}" for side in sides for v in sides[side]]


def lasting(model: ModelProto) -> set[tuple[str, object]]:
    """What must still be there after optimizing, as (what it is, its value)."""
    graph = model.graph
    found: set[tuple[str, object]] = {("model version", (model.domain, model.model_version))}
    owners = {
        "model": [model],
        "graph": [graph],
        "node": graph.node,
        "initializer": graph.initializer,
    }
    for kind, items in owners.items():
        for item in items:
            found |= {(f"{kind} metadata_props", (p.key, p.value)) for p in item.metadata_props}
            if item.doc_string:
                found.add((f"{kind} doc_string", item.doc_string))
    found |= {("sparse initializer", tuple(sparse.dims)) for sparse in graph.sparse_initializer}
    known = {"", "ai.onnx", "ai.onnx.ml", *(function.domain for function in model.functions)}
    for node in graph.node:
        if node.domain not in known:
            values = [(a.name, onnx.helper.get_attribute_value(a)) for a in node.attribute]
            found.add((f"node {node.domain}.{node.op_type}", (len(node.input), repr(values))))
    return found


def objection(model: ModelProto, full: bool) -> str:
    try:
        onnx.checker.check_model(model, full_check=full)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return ""


def make_feeds(model: ModelProto) -> dict[str, np.ndarray]:
    """Named dimensions get a different size on each axis."""
    feeds, random = {}, np.random.default_rng(0)
    for value in required_inputs(model):
        tensor = value.type.tensor_type
        shape = [dim.dim_value or 2 + axis for axis, dim in enumerate(tensor.shape.dim)]
        numbers = random.standard_normal(shape).astype(np.float32)
        is_text = tensor.elem_type == onnx.TensorProto.STRING
        feeds[value.name] = numbers.astype(str).astype(object) if is_text else numbers
    return feeds


def run(model: ModelProto, feeds: dict[str, np.ndarray], drop_names: bool) -> list[Any]:
    if drop_names:
        for node in model.graph.node:
            node.ClearField("name")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    content, providers = model.SerializeToString(), ["CPUExecutionProvider"]
    return list(onnxruntime.InferenceSession(content, options, providers).run(None, feeds))


def same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(same, a, b))
    a, b = np.asarray(a), np.asarray(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return np.allclose(a, b, 1e-4, 1e-5) if a.dtype.kind == "f" else np.array_equal(a, b)
