"""Backends for GPUs, by their tables. `tests/providers` asks the providers themselves."""

import json

import numpy as np
import onnx
import pytest

import onnxhone
from tests.engines.gpu_models import (
    channels_in_threes,
    convolution,
    long_sum,
    norm,
    padded_attention,
    pool_at_22,
)
from tests.models import assert_same, normal, ops, parse, run, with_weights

CUDA = {"backend": "onnxruntime-cuda"}
WEBGPU = {"backend": "onnxruntime-webgpu", "verify": False}
HALF = {"max_float_type": "float16"}
FLOAT, FLOAT16, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.INT64


def read_types(model, operator):
    graph = model.graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    return {types[node.input[0]] for node in graph.node if node.op_type == operator}


def test_the_summary_and_inspect_say_what_runs_on_the_cpu(command, tmp_path):
    source, report = tmp_path / "in.onnx", tmp_path / "report.json"
    onnx.save(parse("g (float[2,2] x) => (float y) { r = Relu(x) y = Det(r) }"), source)
    status, *texts = command(
        source, tmp_path / "out.onnx", "--backend", CUDA["backend"], "--strict", "--report", report
    )
    assert status == 0 and "on the CPU: Det" in "".join(texts)
    assert [one["operator"] for one in json.loads(report.read_text())["fallback"]] == ["Det"]
    assert "on the CPU" in command("inspect", source, "--backend", CUDA["backend"])[1]


def test_no_rewrite_sends_a_node_to_the_fallback():
    text = "g (float[4] x) => (float[4] y) { h = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, h) }"
    for unsupported, left in (([], ["HardSwish"]), (["HardSwish"], ["HardSigmoid", "Mul"])):
        backend = onnxhone.Backend("gpu", fallback="onnxruntime", unsupported=unsupported)
        assert ops(onnxhone.optimize(parse(text), backend=backend)) == left


def test_an_opset_is_chosen_at_which_the_kernels_exist():
    result = onnxhone.optimize(pool_at_22()[0], **CUDA)
    assert result.opset_import[0].version == 21 and "MaxPool" in ops(result)


def test_the_opset_stays_where_the_fallback_runs_the_model_too():
    text = """g (float[2,4] x) => (float[2,4] y) <float two = {2}, float eps = {1e-5}> {
        p = Pow(x, two) m = ReduceMean<axes = [-1]>(p) e = Add(m, eps) r = Sqrt(e) n = Div(x, r)
        s = Mul(n, w) NOISE y = Add(s, noise) }"""
    for noise, is_raised in (("noise = Tanh(x)", True), ("noise = RandomNormalLike(x)", False)):
        model = with_weights(parse(text.replace("NOISE", noise), 17), w=normal(4))
        assert (onnxhone.optimize(model, **CUDA).opset_import[0].version > 21) == is_raised


def test_a_convolution_takes_float16():
    result = onnxhone.optimize(convolution()[0], **CUDA, **HALF)
    assert ops(result) == ["Cast", "Conv", "Relu", "Cast"]


def test_a_node_without_a_kernel_for_float16_stays_wide():
    text = """g (float[1,1,4,4] x, float[1,2,2,2] grid) => (float[1,1,2,2] y)
    { r = Relu(x) s = GridSample(r, grid) y = Tanh(s) }"""
    result = onnxhone.optimize(parse(text), **CUDA, **HALF)
    assert read_types(result, "GridSample") == {FLOAT} and read_types(result, "Tanh") == {FLOAT16}


@pytest.mark.parametrize("first", ["backend", "narrowing", "both"])
@pytest.mark.parametrize(
    ("make", "kernel"),
    [
        (norm, "LayerNormalization"),
        (lambda: norm("1e-12"), "LayerNormalization"),
        (padded_attention, "Attention"),
    ],
)
def test_a_kernel_takes_float16_whichever_came_first(make, kernel, first):
    model, feeds = make()
    earlier = {"backend": CUDA, "narrowing": HALF, "both": None}[first]
    halfway = onnxhone.optimize(model, **earlier) if earlier else model
    result = onnxhone.optimize(halfway, **CUDA, **HALF, feeds=None)
    (fused,) = {operator for operator in ops(result) if operator.endswith(kernel)}
    assert read_types(result, fused) == {FLOAT16}
    assert onnxhone.verify(model, result, feeds=feeds).agree


@pytest.mark.parametrize(
    "node",
    ["RandomNormal<shape = [2, 2]>()", "RandomUniform<shape = [2, 2]>()", "EyeLike<dtype = 1>(x)"],
)
def test_without_a_backend_a_rare_operator_still_loads(node):
    model = parse(f"g (float[N,2] x) => (float[2,2] y) {{ r = {node} y = Add(r, x) }}")
    assert run(onnxhone.optimize(model, **HALF), x=normal(2, 2))[0].shape == (2, 2)


def test_a_weight_that_is_an_input_names_the_flag(command, tmp_path):
    text = "g (float[N,64] x, float[64,64] w) => (float[N,64] y) { y = MatMul(x, w) }"
    onnx.save(with_weights(parse(text), w=normal(64, 64)), source := tmp_path / "in.onnx")
    _, *texts = command(source, tmp_path / "out.onnx", "--max-float-type", "float16")
    assert "--freeze-defaults would let it shrink" in " ".join("".join(texts).split())


def test_many_casts_at_the_interface_name_the_flag(command, tmp_path):
    inputs = ", ".join(f"float[N] x{n}" for n in range(9))
    text = f"g ({inputs}) => (float[?] y) {{ c = Concat<axis = 0>({inputs.replace('float[N] ', '')}) y = Tanh(c) }}"
    onnx.save(parse(text), source := tmp_path / "in.onnx")
    for flags, is_named in (((), True), (["--narrow-io"], False)):
        _, *texts = command(source, tmp_path / "out.onnx", "--max-float-type", "float16", *flags)
        assert ("--narrow-io" in "".join(texts)) == is_named


@pytest.mark.parametrize(
    "options",
    [{"min_float_type": "float32"}, {"backend": onnxhone.Backend("npu", types=["float32"])}],
)
def test_widening(options):
    model, feeds = convolution()
    half = onnxhone.optimize(model, **HALF)
    result = onnxhone.optimize(half, **options)
    assert ops(result) == ["Conv", "Relu"] and read_types(result, "Conv") == {FLOAT}
    assert onnxhone.verify(half, result, feeds=feeds).agree


def test_integers_stay_on_a_device_that_lacks_int64():
    text = """g (bool[N,4] keep, float[N,4] x) => (float[N,4] y) <int64 one = {1}> {
        m = Cast<to = 7>(keep) c = CumSum(m, one) p = Mul(c, m) f = Cast<to = 1>(p) y = Add(x, f) }"""
    result = onnxhone.optimize(model := parse(text), **WEBGPU)
    assert INT64 not in read_types(result, "CumSum") | read_types(result, "Mul")
    assert_same(model, result, keep=normal(2, 4) > 0, x=normal(2, 4))


def test_webgpu_gets_whole_vectors_of_channels():
    model, feeds = channels_in_threes()
    result = onnxhone.optimize(model, **WEBGPU)
    assert ops(result) == ["Pad", "Conv"]
    assert_same(model, result, **feeds)


def test_verifying_rounds_sums_as_a_gpu_does():
    model, feeds = long_sum(), {"x": np.abs(normal(2, 8192))}
    assert not onnxhone.verify(model, onnxhone.optimize(model, **HALF), feeds=feeds).agree


@pytest.mark.parametrize(("options", "dtype"), [({}, FLOAT), (CUDA, FLOAT16)])
def test_a_long_sum_stays_wide_unless_the_engine_widens_it(options, dtype):
    feeds = {"x": np.abs(normal(2, 8192))}
    result = onnxhone.optimize(long_sum(), feeds=feeds, **options, **HALF)
    assert read_types(result, "MatMul") == {dtype}
    assert {tensor.data_type for tensor in result.graph.initializer} == {FLOAT16}
