"""What the bundled backends know, without running any engine but ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxhone
from bench.tables.entries import entries
from bench.tables.kernels import kernel_types
from tests.engines.models import build, refusals
from tests.models import normal, ops, parse, run, with_weights
from tests.plugins.attention_models import block, grouped

QUANTIZED = """main (float[2,4] x) => (float[4,2] y)
<float s = {0.1}, int8 z = {0}, int64[1] last = {-1}, float eps = {1e-6}> {
    square = Mul(x, x) mean = ReduceMean(square, last) safe = Add(mean, eps) root = Sqrt(safe)
    unit = Div(x, root) q = QuantizeLinear(unit, s, z) d = DequantizeLinear(q, s, z)
    t = Transpose(d) y = Relu(t) }"""


def opset_of(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


def test_only_engines_that_were_run_say_so(command):
    status, out, _ = command("backends", "--json")
    tested = {row["name"]: bool(row["tested"]) for row in json.loads(out)}
    assert status == 0
    run_ones = ["mnn", "onnxruntime", "onnxruntime-webgpu", "opencv", "openvino", "tract"]
    assert tested == dict.fromkeys(run_ones, True) | {"onnxruntime-cuda": False, "tensorrt": False}


@pytest.mark.filterwarnings("ignore::onnxhone.ModelWarning")
@pytest.mark.parametrize("opset", [13, 18, 22])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "double"])
def test_the_kernel_table_is_true_of_the_installed_runtime(dtype, opset):
    for operator in ("Abs", "Erf", "HardSigmoid", "LeakyRelu", "Relu", "Softmax", "Tanh"):
        if dtype == "bfloat16" and opset < 22 and operator in ("HardSigmoid", "LeakyRelu"):
            continue
        model = parse(f"main ({dtype}[2] x) => ({dtype}[2] y) {{ y = {operator}(x) }}", opset)
        try:
            opens = bool(onnxruntime.InferenceSession(model.SerializeToString(), enable_fallback=0))
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            opens = False
        result = onnxhone.optimize(model, [], backend="onnxruntime", skip="lowering")
        is_taken = ops(result) == [operator] and operator not in refusals(model, "onnxruntime")
        assert is_taken == opens, operator


@pytest.mark.parametrize(("version", "newest"), [("1.20", 21), ("1.22.1", 22), ("1.27", 26)])
def test_an_earlier_runtime_gets_its_opsets_and_no_attention(version, newest):
    result = onnxhone.optimize(
        build("encoder at opset 23"), backend=f"onnxruntime@{version}", strict=True
    )
    assert opset_of(result) <= newest
    assert result.ir_version <= 10
    assert "Attention" not in [node.op_type for node in result.graph.node if not node.domain]


def test_signed_bytes_open_in_the_optimizing_runtime():
    model, x = parse(QUANTIZED), normal(2, 4)
    result = onnxhone.optimize(model, backend="onnxruntime", strict=True)
    session = onnxruntime.InferenceSession(result.SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": x})[0], run(model, x=x)[0], atol=1e-6)


def test_openvino_is_given_no_product_with_hard_sigmoid():
    for backend in (None, "openvino"):
        assert "HardSigmoid" not in ops(onnxhone.optimize(build("hard swish"), backend=backend))
    text = (
        "main (float[4] x) => (float[4] y) { h = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, h) }"
    )
    assert ops(onnxhone.optimize(parse(text, 11), backend="openvino")) == ["HardSwish"]


def test_tract_is_warned_of_a_length_that_depends_on_values():
    text = "main (int64 n, float[N] x) => (int64[?] y) <int64 a = {0}, int64 s = {1}> { %s y = Range(a, end, s) }"
    assert "depends on" in refusals(parse(text % "end = Abs(n)"), "tract")
    assert not refusals(parse(text % "end = Size(x)"), "tract")


@pytest.mark.parametrize("backend", ["onnxruntime-cuda", "tensorrt"])
def test_a_backend_that_was_not_run_keeps_the_results(backend):
    model, feeds = (
        build("encoder"),
        {"x": normal(2, 3, 8), "mask": np.array([[0, 1, 1], [1, 1, 1]])},
    )
    result = onnxhone.optimize(model, backend=backend, strict=True)
    assert "Sum" not in ops(result)
    np.testing.assert_allclose(run(result, **feeds), run(model, **feeds), atol=1e-5)


def test_entries_join_the_opsets_that_agree():
    assert entries({7: {"a": True}, 8: {"a": True, "b": True}}) == []
    assert entries({7: {"a": False}}) is None
    verdicts = {7: {"a": True}, 8: {"a": True, "b": False}, 9: {"a": False, "b": False}}
    assert entries(verdicts) == [{"opsets": [7, 8], "types": ["a"]}]


def test_a_kernel_without_an_end_holds_only_for_its_own_version():
    kernel = (6, 2**31 - 1, {"T": ["tensor(float)"]})
    assert kernel_types(onnx.defs.get_schema("Elu", 21), [kernel]) == {"float32"}
    assert kernel_types(onnx.defs.get_schema("Elu", 22), [kernel]) is None


@pytest.mark.parametrize(
    ("version", "fused"),
    [("1.20", set()), ("1.27", {"MultiHeadAttention"}), ("1.28", {"Attention"})],
)
def test_masked_attention_takes_the_kernel_that_a_release_has_right(version, fused):
    result = onnxhone.optimize(
        grouped(18, past=False), backend=f"onnxruntime@{version}", strict=True
    )
    assert {name for name in ops(result) if "Attention" in name} == fused


def test_an_early_runtime_needs_weights_of_the_full_size():
    assert "broadcast" in refusals(build("norm with one weight"), "onnxruntime@1.23")
    assert not refusals(build("norm with one weight"), "onnxruntime@1.24")


@pytest.mark.parametrize(("installed", "needs"), [("1.23.2", "1.23"), ("1.32.0", "1.28")])
def test_the_installed_runtime_is_written_for(command, monkeypatch, tmp_path, installed, needs):
    monkeypatch.setattr(onnxruntime, "__version__", installed)
    onnx.save(grouped(18, past=False), tmp_path / "in.onnx")
    (tmp_path / "ours.toml").write_text('name = "onnxruntime"\nextends = "onnxruntime"')
    for backend in ("onnxruntime", tmp_path / "ours.toml"):
        out = command(tmp_path / "in.onnx", tmp_path / "out.onnx", "--backend", backend)[1]
        assert ("Attention" in ops(onnx.load(tmp_path / "out.onnx"))) == (needs == "1.28")
        assert f"backend onnxruntime@{installed[:4]}:" in out
        assert f"the result needs onnxruntime {needs} or later" in out


def test_what_a_file_bars_stays_barred_in_an_earlier_release(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.20.1")
    barred = ["com.microsoft::MultiHeadAttention", "com.microsoft::GroupQueryAttention"]
    backend = onnxhone.Backend("ours", extends="onnxruntime", unsupported=barred)
    result = onnxhone.optimize(block("s = Mul(dots, half)", 18), backend=backend)
    assert "Softmax" in ops(result)


def test_the_default_forms_the_operators_of_opset_23_only_when_asked(
    command, transformer, tmp_path
):
    out = command(transformer, tmp_path / "out.onnx", "--patterns", "cleanup+fusions")[1]
    assert "Attention" not in ops(onnx.load(tmp_path / "out.onnx"))
    assert "--target-opset 23 would allow: Attention (1)" in out
    steps = [onnxhone.passes.ConvertOpset(23), onnxhone.passes.Rewrite("cleanup+fusions")]
    for result in (
        onnxhone.optimize(transformer, "cleanup+fusions", target_opset=23),
        onnxhone.optimize(transformer, "cleanup+fusions+fusions:Attention"),
        onnxhone.Pipeline(steps).run(transformer).model,
    ):
        assert "Attention" in ops(result)


def test_opencv_gets_no_rotary_embedding_of_constant_angles():
    text = """g (float[1,2,3,4] x) => (float[1,2,3,4] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}, int64[1] last = {3}> {
        a = Slice(x, zero, two, last) b = Slice(x, two, four, last) n = Neg(b)
        r = Concat<axis = 3>(n, a) p = Mul(x, cos) q = Mul(r, sin) y = Add(p, q) }"""
    angles = np.tile(normal(3, 2), 2)
    model = with_weights(parse(text, 23, 11), cos=np.cos(angles), sin=np.sin(angles))
    assert ops(onnxhone.optimize(model, target_opset=23)) == ["RotaryEmbedding"]
    assert "RotaryEmbedding" not in ops(onnxhone.optimize(model, backend="opencv", strict=True))
