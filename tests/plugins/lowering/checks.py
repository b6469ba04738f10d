"""Lowering a small model, and comparing it element by element on inputs with edge values."""

import functools
import itertools

import numpy as np
import onnx
import onnxruntime

import onnxhone

EDGES = [0.0, np.nan, np.inf, -np.inf, -0.5, 3.0, -3.0, 1e30, -1e30, 1e-30, 50.0, -50.0]
_TOLERANCE = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-7}


def parse(text, opset=18):
    """Outputs may go without a type."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>{text}')
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    del model.graph.value_info[:]
    return model


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def draw(model, sizes, edges=False):
    """Inputs with `sizes(name)` for each named size."""
    random, feeds = np.random.default_rng(0), {}
    for given in model.graph.input:
        tensor = given.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [sizes(d.dim_param) if d.dim_param else d.dim_value for d in tensor.shape.dim]
        array = np.asarray(random.normal(size=shape))
        if dtype.kind == "f" and edges:
            places = random.permutation(array.size)[: min(len(EDGES), -(-array.size // 2))]
            array.flat[places] = EDGES[: len(places)]
        array = array > 0 if dtype.kind == "b" else array if dtype.kind == "f" else array * 9
        with np.errstate(all="ignore"):
            feeds[given.name] = np.asarray(abs(array) if dtype.kind == "u" else array).astype(dtype)
    return feeds


def operators(graph):
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return [node.op_type for node in graph.node] + [op for g in inner for op in operators(g)]


def assert_same(expected, result, feeds):
    for want, got in zip(expected(feeds), run(result, feeds), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        tolerance = _TOLERANCE.get(want.dtype.name, 0)
        if tolerance:
            np.testing.assert_allclose(got, want, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def lowered(text, *absent, opset=18, feeds=(), edges=True, empty=True, oracle=None, **options):
    """The operators that are left without those named, after a check of the results.

    Each of `feeds` replaces some of the drawn inputs. With `empty`, each named size is 0 once.
    """
    model = parse(text, opset)
    oracle = oracle or functools.partial(run, model)
    result = onnxhone.optimize(model, patterns="lowering", lower_op=absent, strict=True, **options)
    onnx.checker.check_model(result, full_check=True)
    left = operators(result.graph)
    assert not set(absent) & set(left)
    dims = (d for given in model.graph.input for d in given.type.tensor_type.shape.dim)
    names = sorted({d.dim_param for d in dims} - {""})
    usual = {name: 2 + i for i, name in enumerate(names)}
    drawn = [draw(model, usual.get), *[draw(model, usual.get, edges=True)] * edges]
    for base, given in itertools.product(drawn, feeds or [{}]):
        given = {name: np.array(array, base[name].dtype) for name, array in given.items()}
        assert_same(oracle, result, base | given)
    for name, size in itertools.product(() if feeds else names, (0, 1) if empty else (1,)):
        assert_same(oracle, result, draw(model, (usual | {name: size}).get))
    return left
