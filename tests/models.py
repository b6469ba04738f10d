"""Making, reading and running the small models of the tests."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def parse(text, opset=18, ir=10, domains=()):
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> {text}")


def with_weights(model, **arrays):
    for name, array in arrays.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def ops(model):
    return [node.op_type for node in all_nodes(model.graph)]


def run(model, **feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def as_loaded(model, folder):
    """The operators that the runtime's own optimizer leaves."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "loaded.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


def assert_same(original, model, rtol=1e-5, **feeds):
    onnx.checker.check_model(model, full_check=True)
    for want, got in zip(run(original, **feeds), run(model, **feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol, rtol, strict=True)
