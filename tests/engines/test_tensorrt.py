"""What the backend for TensorRT refuses, takes and lowers. TensorRT itself is not run."""

import pytest

import onnxhone
from onnxhone_backends.tensorrt import TensorRt
from tests.engines.models import refusals
from tests.models import assert_same, normal, ops, parse

IMAGE = "(float[1,2,4,4] x) => (float[?,?,?,?] y)"
PAIR = """(float[4] x) => (float[4] y) <float s = {%s}, %s z = {%d}> {
    q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
POOL = IMAGE + "{ y = MaxPool<kernel_shape = [2, 2], dilations = [1, %d]>(x) }"
TOP = """(float[5000] x) => (float[?] y, int64[?] i) <int64[1] k = {%d}> {
    y, i = TopK<sorted = 0>(x, k) }"""
RESIZE = IMAGE + '<float[4] s = {1, 2, 2, 2}> { y = Resize<mode = "%s">(x, , s) }'
AXES = "(float[2,2] x, float[%d] s) => (float[?,?] y) { y = Resize<axes = %s>(x, , s) }"
ATTENTION = """(float[1,3,8] x) => (float[1,3,8] y) {
    y = Attention<q_num_heads = 2, kv_num_heads = 2%s>(x, x, x) }"""
GRID = """(float[1,1,3,3] x, float[1,2,2,2] at) => (float[1,1,2,2] y) {
    y = GridSample<mode = "%s">(x, at) }"""
EINSUM = '(float[2,3] x, float[3,2] w) => (float[2,2] y) { y = Einsum<equation = "%s">(x, w) }'
RNN = """(float[2,1,1] x, float[2,1,1] w) => (float[2,2,1,1] y) {
    y = RNN<hidden_size = 1, direction = "bidirectional", activations = ["Tanh", "%s"]>(x, w, w) }"""
LOOP = """(float[2] x, int64 n, bool c) => (float[?,2] y) { y = Loop(%s, c) <
    body = b (int64 i, bool go) => (bool on, float[2] row) { on = Not(go) row = Neg(x) }> }"""
CACHE = """(float[1,2,4,2] x, float[1,2,1,2] new, int64[1] at) => (float[1,2,4,2] y) {
    y = TensorScatter<%s>(x, new, at) }"""
TRILU = "(float[3,3] x) => (float[3,3] y) { y = Trilu%s(x) }"
STATISTICS = """(float[2,4] x, float[4] w) => (float[2,4] y, float[2,1] mean) {
    y, mean = LayerNormalization(x, w) }"""
UNREAD = STATISTICS.replace(", float[2,1] mean", "")
LINE = "(float[1,1,4] x) => (float[1,1,3] y) { y = %s<kernel_shape = [2]>(x) }"
CUSTOM = "(float[4] x) => (float[4] y) { y = %s(x) }"
SPECTRUM = "(float[1,4,2] x) => (float[1,4,2] y) { y = DFT(x) }"

# Each is an opset, a graph, and words of the reason.
REFUSED = [
    (18, PAIR % (0.1, "int8", 3), "zero point"),
    (18, PAIR % (0.1, "uint8", 0), "quantizes only"),
    (18, PAIR % (-0.1, "int8", 0), "positive scales"),
    (18, POOL % 2, "dilated"),
    (18, TOP % 3841, "3,840"),
    (18, RESIZE % "cubic", "2 if cubic"),
    (18, AXES % (1, [1]), "`axes`"),
    (23, ATTENTION % ", softmax_precision = 1", "softmax_precision"),
    (20, GRID % "linear", "nearest"),
    (18, EINSUM % "iJ,Jk->ik", "lower-case"),
    (18, RNN % "Relu", "both directions"),
    (18, LOOP % '""', "trip count"),
    (24, CACHE % 'mode = "circular"', "circular"),
    (18, TRILU % "", "`upper`"),
    (18, STATISTICS, "first output"),
    (18, UNREAD, "first output"),
    (18, LINE % "LpPool", "4 axes"),
    (18, CUSTOM % "com.microsoft.Gelu", "not supported"),
    (18, "(float[1,1,4] x) => (float[1,1,3] y, int64[1,1,3] i) { y, i = MaxPool<kernel_shape = [2]>(x) }", "first output"),
    (18, "(uint8[4] x) => (uint8[8] y) { y = Concat<axis = 0>(x, x) }", "uint8"),
    (18, "(int32[4] x) => (int32[4] y) { y = Relu(x) }", "int32"),
    (18, "(float[N,2] x) => (float[N,2] y) { y = EyeLike(x) }", "fixed shape"),
    (18, "(float[4] x) => (float[4] y) <float r = {0.5}, bool t = {1}> { y = Dropout(x, r, t) }", "training"),
    (18, "(float[1,8,2] x, int64 n) => (float[1,?,?,2] y) <int64 h = {4}> { y = STFT<onesided = 0>(x, h, , h) }", "real signals"),
    (18, "(float[1,1,4,4] x, float[1,4] r, int64[1] b) => (float[1,1,1,1] y) { y = RoiAlign(x, r, b) }", "sampling_ratio"),
    (18, "(float[N,2] x) => (float[N,2] y) { y = Scan<num_scan_inputs = 1, body = b (float[2] a) => (float[2] n) { n = Neg(a) }>(x) }", "one state"),
]  # fmt: skip
ACCEPTED = [
    (18, PAIR % (0.1, "int8", 0)),
    (18, POOL % 1),
    (18, TOP % 3840),
    (18, RESIZE % "linear"),
    (18, RESIZE.replace("1, 2, 2, 2", "1, 1, 2, 2") % "cubic"),
    (18, AXES % (2, [0, -1])),
    (23, ATTENTION % ""),
    (16, GRID % "bilinear"),
    (20, GRID % "nearest"),
    (18, EINSUM % "...j,jk->...k"),
    (18, RNN % "Tanh"),
    (18, LOOP % "n"),
    (24, CACHE % "axis = 2"),
    (18, TRILU % "<upper = 1>"),
    (18, LINE % "MaxPool"),
    (24, CUSTOM % "Swish"),
    (18, SPECTRUM),
    (18, "(uint8[4] x) => (float[4] y) { y = Cast<to = 1>(x) }"),
    (18, "(int64[4] x, int64 low) => (int64[4] y) { y = Clip(x, low) }"),
    (18, "(int64[4] x) => (int64[4] y) <int64 a = {0}> { y = CumSum(x, a) }"),
    (18, "(bool[4] a, bool[4] b) => (bool[4] y) { y = Equal(a, b) }"),
]
LOWERED = [
    (18, PAIR % (0.1, "int8", 3)),
    (18, PAIR % (0.1, "uint8", 128)),
    (20, GRID % "linear"),
    (18, EINSUM % "iJ,Jk->ik"),
    (18, TRILU % ""),
    (18, STATISTICS),
    (18, UNREAD),
    (18, LINE % "LpPool"),
    (18, CUSTOM % "com.microsoft.Gelu"),
]


def build(opset, text):
    return parse(f"main {text}", opset, domains=[d for d in ("com.microsoft", "trt") if d in text])


@pytest.mark.parametrize(("opset", "text", "reason"), REFUSED)
def test_refused(opset, text, reason):
    assert reason in refusals(build(opset, text), "tensorrt")


@pytest.mark.parametrize(("opset", "text"), ACCEPTED)
def test_accepted(opset, text):
    assert not refusals(build(opset, text), "tensorrt")


@pytest.mark.parametrize(("opset", "text"), LOWERED)
def test_lowered(opset, text):
    model = build(opset, text)
    shapes = {
        x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input
    }
    result = onnxhone.optimize(model, backend="tensorrt", strict=True)
    assert not refusals(result, "tensorrt")
    assert_same(model, result, **{name: normal(*shape) for name, shape in shapes.items()})


@pytest.mark.parametrize("plugin", ["trt.MyPlugin", "EfficientNMS_TRT"])
def test_a_plugin_stays(plugin):
    result = onnxhone.optimize(build(18, CUSTOM % plugin), backend=TensorRt(), strict=True)
    assert ops(result) == [plugin.split(".")[-1]]


@pytest.mark.parametrize(
    ("version", "opset", "text"), [("11.1", 18, SPECTRUM), ("10.16", 24, CUSTOM % "Swish")]
)
def test_an_earlier_release_lacks_an_operator(version, opset, text):
    assert "not supported" in refusals(build(opset, text), f"tensorrt@{version}")
