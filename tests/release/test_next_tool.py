"""What quantizers and converters rely on, on small models in the style of real exports."""

import sys

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import onnxhone
from tests.models import normal, parse, run, with_weights


def encoder():
    model = parse(
        """g (float[B,S,128] x) => (float[B,S,128] y)
        <int64[2] heads = {4, 32}, float root = {5.656854}, float r = {1.4142135}, float one = {1}, float half = {0.5}> {
        lead = Shape<end=2>(x) split = Concat<axis=0>(lead, heads) whole = Shape(x)
        [query] q0 = MatMul(x, wq) q1 = Add(q0, b) q2 = Reshape(q1, split) q = Transpose<perm=[0,2,1,3]>(q2)
        [key] k0 = MatMul(x, wk) k2 = Reshape(k0, split) k = Transpose<perm=[0,2,3,1]>(k2)
        [value] v0 = MatMul(x, wv) v2 = Reshape(v0, split) v = Transpose<perm=[0,2,1,3]>(v2)
        s0 = MatMul(q, k) s = Div(s0, root) p = Softmax(s) c0 = MatMul(p, v)
        c1 = Transpose<perm=[0,2,1,3]>(c0) c = Reshape(c1, whole) a = Add(c, x) n = LayerNormalization(a, b, b)
        [up] u0 = MatMul(n, wu) u = Add(u0, b) d = Div(u, r) e = Erf(d) f = Add(e, one) m = Mul(u, f) h = Mul(m, half)
        [down] o = MatMul(h, wd) y = Mul(o, b)
    }""",
        17,
        8,
    )
    weights = {f"w{name}": normal(128, 128, seed=seed) / 11 for seed, name in enumerate("qkvud")}
    return with_weights(model, b=normal(128), **weights), normal(2, 5, 128)


def convolutional():
    model = parse(
        """g (float[B,32,H,W] x) => (float[B,128] y) <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
        p = Pad(x, pads) [stem] c = Conv(p, w) n = BatchNormalization(c, gain, shift, shift, gain)
        s = Sigmoid(n) a = Mul(n, s) pooled = GlobalAveragePool(a) f = Flatten(pooled)
        [head] m = MatMul(f, head) y = Mul(m, b)
    }""",
        17,
        8,
    )
    weights = {"w": normal(128, 32, 3, 3) / 17, "head": normal(128, 128) / 11, "b": normal(128)}
    return with_weights(
        model, gain=np.abs(normal(128)) + 1, shift=normal(128, seed=1), **weights
    ), normal(2, 32, 6, 6)


def positions():
    model = parse(
        """g (float[B,S,128] x) => (float[B,S,128] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        n = Shape<start=1, end=2>(x) ids = Slice(all_ids, zero, n, one) [position] p = Gather(table, ids)
        a = Add(x, p) [dense] y = MatMul(a, w)
    }""",
        17,
        8,
    )
    weights = {"all_ids": np.arange(64)[None], "table": normal(64, 128), "w": normal(128, 128) / 11}
    return with_weights(model, **weights), normal(2, 5, 128)


@pytest.fixture(params=[encoder, convolutional, positions])
def case(request):
    model, x = request.param()
    return model, onnxhone.optimize(model, "cleanup+fusions"), x


def weight_bytes(model):
    return sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in model.graph.initializer)


def test_layers_keep_their_names(case):
    before, after = ({node.name for node in model.graph.node} for model in case[:2])
    assert before <= after | {""}


def test_openvino_runs_the_result(case, monkeypatch):
    # Importing openvino would otherwise report its use over the network.
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    import openvino

    model, result, x = case
    core = openvino.Core()
    compiled = core.compile_model(
        core.read_model(result.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    np.testing.assert_allclose(compiled(x)[0], run(model, x=x)[0], 1e-4, 1e-4)


def test_dynamic_quantization_shrinks_it_as_far(case, tmp_path):
    sizes = []
    for model in case[:2]:
        onnx.save(model, tmp_path / "in.onnx")
        quantize_dynamic(tmp_path / "in.onnx", tmp_path / "out.onnx")
        sizes.append(weight_bytes(onnx.load(tmp_path / "out.onnx")))
    assert sizes[1] <= 1.02 * sizes[0] < weight_bytes(case[0]) / 3


def test_four_bit_quantization_shrinks_it_as_far(case):
    sizes, whole = [], weight_bytes(case[0])
    for model in case[:2]:
        quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
        quantizer.process()
        sizes.append(weight_bytes(quantizer.model.model))
    assert sizes[1] <= 1.02 * sizes[0] < whole


def test_avoiding_gemm_keeps_a_product_of_matrices_for_the_four_bit_quantizer():
    text = "g (float[B,128] x) => (float[B,128] y) { m = MatMul(x, w) y = Add(m, b) }"
    model = with_weights(parse(text, 17, 8), w=normal(128, 128), b=normal(128))
    quantizer = MatMulNBitsQuantizer(onnxhone.optimize(model, "cleanup+fusions", avoid_op="Gemm"))
    quantizer.process()
    assert weight_bytes(quantizer.model.model) < weight_bytes(model) / 4


def classifier():
    model, x = encoder()
    model.graph.node.extend(parse("g () => () { first = Gather<axis = 1>(y, zero) }").graph.node)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("first", 1, ["B", 128]))
    return with_weights(model, zero=np.int64(0)), x


@pytest.mark.parametrize("make", [encoder, classifier])
def test_the_result_for_the_runtime_can_be_quantized(make, tmp_path):
    model, x = make()
    result = onnxhone.optimize(model, backend="onnxruntime")
    assert [node.op_type for function in result.functions for node in function.node] == [
        "Attention"
    ]
    onnx.save(result, tmp_path / "in.onnx")
    quantize_dynamic(tmp_path / "in.onnx", tmp_path / "out.onnx")
    quantized, (want,) = onnx.load(tmp_path / "out.onnx"), run(model, x=x)
    assert weight_bytes(quantized) < weight_bytes(model) / 3
    np.testing.assert_allclose(run(quantized, x=x)[0], want, 0, 0.05 * abs(want).max())
