"""Signed 8-bit activations: the runtime's optimizer loads the result, and no kernel saturates."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort.cpu.quantization import UnsignedActivations
from onnxhone_ort.cpu.signed import PairAfterMove, bias_by_sum, pair_of_rows, unstated_type
from tests.models import normal, ops, parse, run, with_weights

WIDE = np.array([[127, -128, 90, 3]] * 4, np.int8)
CONSTANTS = {
    "s": np.float32(0.03),
    "z": np.int8(-2),
    "one": np.float32(1),
    "b": normal(4),
    "floats": normal(4, 4),
    "float_filters": normal(4, 4, 1),
    "wide": WIDE,
    "narrow": np.clip(WIDE, -64, 64),
    "just_wide": np.clip(WIDE, -65, 64),
    "filters": WIDE[..., None],
    "depthwise": WIDE[0, :, None, None],
    "scales": np.full(4, 0.03, np.float32),
    "zeros": np.arange(4, dtype=np.int8),
    "first": np.array([0]),
    "second": np.array([1]),
    "rows": np.array([4, -1]),
}
PAIR = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) "
LINEAR = "p = MatMul(d, w) y = Add(p, b)"
FLOAT_LINEAR = "p = MatMul(d, floats) y = Add(b, p)"
X = normal(1, 4, 4) * 2


def dequantized(name):
    return f"w = DequantizeLinear({name}, s, z) "


def paired(source, result="y"):
    return f" k = QuantizeLinear({source}, s, z) {result} = DequantizeLinear(k, s, z) "


def build(body, opset=21, batch=1):
    model = parse(f"g (float[{batch},4,4] x) => (float y) {{ {body} }}", opset)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    read = {name for node in model.graph.node for name in node.input}
    with_weights(model, **{key: np.array(held) for key, held in CONSTANTS.items() if key in read})
    return onnx.shape_inference.infer_shapes(model)


def optimized(model, folder):
    """What the runtime gives with its optimizer on, and the operators that it runs."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "run.onnx"), 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"x": X})[0], ops(onnx.load(folder / "run.onnx"))


def types(model):
    """Of what the DequantizeLinear nodes read."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    known = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    known |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    read = (known[node.input[0]] for node in graph.node if node.op_type == "DequantizeLinear")
    return {onnx.TensorProto.DataType.Name(number) for number in read}


FAILING = [
    PAIR + FLOAT_LINEAR,
    PAIR + dequantized("narrow") + LINEAR,
    PAIR + dequantized("wide") + LINEAR,
    PAIR + "p = MatMul(d, floats) a = Add(p, b) y = Mul(a, d)",
    PAIR + "y = Transpose(d)",
    PAIR + "e = Mul(d, one) y = Transpose(e)",
    PAIR + "e = Slice(d, first, second, second) y = Squeeze(e, second)",
    PAIR + "e, i = MaxPool<kernel_shape = [2]>(d) c = Cast<to = 1>(i) y = Add(e, c)",
    PAIR + "e = Transpose<perm = [0, 2, 1]>(d) p = MatMul(e, floats) y = Add(p, b)",
    PAIR + "e = Transpose<perm = [0, 2, 1]>(d) r = Unsqueeze(e, second) y = Add(r, e)",
    PAIR
    + """e = Transpose(d) r = Reshape(e, rows) k = QuantizeLinear<axis = 0>(r, scales, zeros)
    y = DequantizeLinear<axis = 0>(k, scales, zeros)""",
    "q = Cast<to = 3>(x) d = DequantizeLinear(q, s, z) y = Reshape(d, rows)",
]


@pytest.mark.parametrize("backend", [None, "onnxruntime"])
@pytest.mark.parametrize(
    ("opset", "options"), [(19, {"target_opset": 23}), (21, {})], ids=["raised", "at 21"]
)
@pytest.mark.parametrize("body", FAILING)
def test_the_optimizer_loads_the_result(body, opset, options, backend, tmp_path):
    model = build(body, opset, "N")
    result = onnxhone.optimize(model, backend=backend, dim={"N": 1}, strict=True, **options)
    np.testing.assert_allclose(optimized(result, tmp_path)[0], run(model, x=X)[0], atol=1e-4)
    assert backend or types(result) == {"INT8"}


@pytest.mark.parametrize("body", ["y = Reshape(d, rows)", FLOAT_LINEAR])
def test_negative_numbers_survive_without_a_zero_point(body, tmp_path):
    model = build("q = Cast<to = 3>(x) d = DequantizeLinear(q, s) " + body, 19, "N")
    result = onnxhone.optimize(model, dim={"N": 1})
    np.testing.assert_allclose(optimized(result, tmp_path)[0], run(model, x=X)[0], atol=1e-5)


def test_a_higher_opset_brings_no_kernel_that_could_saturate(tmp_path):
    result = onnxhone.optimize(build(PAIR + dequantized("wide") + LINEAR))
    assert "Gemm" in optimized(result, tmp_path)[1]


@pytest.mark.parametrize(
    ("pattern", "body", "expected"),
    [
        (PairAfterMove(), PAIR + "e = Transpose(d) y = Reshape(e, rows)", "Q D Transpose Reshape Q D"),
        (bias_by_sum, PAIR + FLOAT_LINEAR, "Q D MatMul Sum"),
        (pair_of_rows, PAIR + dequantized("wide") + LINEAR, "D Reshape Q D MatMul Add Reshape"),
        (unstated_type, PAIR.replace("(x", "<output_dtype = 3>(x") + "y = Relu(d)", "Q D Relu"),
    ],
)  # fmt: skip
def test_each_cure(pattern, body, expected, tmp_path):
    names = {"Q": "QuantizeLinear", "D": "DequantizeLinear"}
    result = assert_rewrites(pattern, build(body), [names.get(n, n) for n in expected.split()])
    optimized(result, tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        build(PAIR + FLOAT_LINEAR, 20),
        build(PAIR + FLOAT_LINEAR, batch="N"),
        build(PAIR + "p = MatMul(d, floats) y = Add(p, x)"),
        build(PAIR + "y = Transpose(d)", 20),
        build(PAIR + "e = Transpose(d) r = Reshape(e, rows)" + paired("r")),
        build("q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = Transpose(d)"),
        build(dequantized("wide") + "t = Transpose(w) y = MatMul(x, t)"),
    ],
)
def test_what_the_optimizer_loads_stays(model, tmp_path):
    assert_unchanged(PairAfterMove(), model, also=[bias_by_sum, pair_of_rows, unstated_type])
    optimized(model, tmp_path)


def test_an_integer_gemm_is_not_worth_the_reshapes():
    body = PAIR + dequantized("wide") + "p = MatMul(d, w) a = Add(p, b)" + paired("a")
    assert_unchanged(pair_of_rows, build(body))


SHARED = "y = Add(p, d)"  # A second reader, so that the runtime leaves the pair signed.


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (dequantized("narrow") + "p = MatMul(d, w)", {"UINT8", "INT8"}),
        (dequantized("just_wide") + "p = MatMul(d, w)", {"UINT8"}),
        ("w = DequantizeLinear(wide, scales) p = MatMul(d, w)", {"UINT8"}),
        (dequantized("filters") + "p = Conv(d, w)", {"UINT8"}),
        (dequantized("wide") + "t = Transpose(w) e = Transpose<perm = [0, 2, 1]>(d) p = MatMul(e, t)", {"UINT8"}),
        (paired("floats", "w") + "p = MatMul(d, w)", {"UINT8"}),
        ("e = Relu(x)" + paired("e", "w") + "p = MatMul(d, w)", {"UINT8"}),
        ("p = MatMul(d, d)", {"UINT8"}),
        ("p = MatMul(d, floats)", {"UINT8"}),
    ],
)  # fmt: skip
def test_unsigned_activations_meet_only_small_or_unsigned_factors(body, expected):
    result = assert_rewrites(UnsignedActivations(), build(f"{PAIR} {body} {SHARED}", 19, "N"))
    assert types(result) == expected


def test_the_product_before_a_pair_gets_a_kernel_too():
    body = PAIR + dequantized("wide") + "p = MatMul(d, w) r = Relu(p)" + paired("r", "e")
    result = assert_rewrites(UnsignedActivations(), build(body + "y = Add(e, e)", 19, "N"))
    assert types(result) == {"UINT8"}


@pytest.mark.parametrize(
    "body",
    [
        dequantized("wide") + "y = MatMul(d, w)",
        dequantized("depthwise") + "p = Conv<group = 4>(d, w)" + SHARED,
        "v = Cast<to = 3>(x)" + dequantized("v") + "p = MatMul(d, w)" + SHARED,
        "c = Conv(d, float_filters)" + paired("c", "p") + SHARED,
        "m = MatMul(d, floats) a = Add(m, b)" + paired("a", "p") + SHARED,
    ],
)
def test_a_pair_whose_kernel_could_saturate_stays_signed(body):
    assert_unchanged(UnsignedActivations(), build(PAIR + body, 19))
