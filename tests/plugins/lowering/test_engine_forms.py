"""The lowerings for what some engine misreads: defaults, comparisons, respellings and spectra."""

import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import comparisons, defaults, respellings, spectra
from tests.models import normal, ops, parse, run

EDGES = np.array(
    [np.nan, np.inf, -np.inf, -0.0, 0.5, 1.5, 2.5, -0.5, -1.5, 0.49999997, 2**23 + 1, -3.7], "f4"
)
X, XY = "g (float[12] x)", "g (float[12] x, float[12] z)"
IMAGE = "g (float[1,2,5,N] x) => (float[1,2,?,?] y)"
WRITTEN, OUTPUTS = defaults.WrittenDefault(), defaults.WrittenOutputs()
SIGNAL = "g (float[1,2,N] x) => (float[1,2,?] y)"
MARGINS = (
    IMAGE
    + '<int64[8] p = {0, 0, 1, 0, 0, 0, 2, 0}, float f = {3}> { y = Pad<mode = "%s">(x, p, f) }'
)
LSTM = "g (float[3,1,2] x, float[1,8,2] w) => (float[3,1,1,2] y)"
GELU = "g (float[N] x) => (float[N] y) <float c = {1.4142135}, float one = {1}, float h = {%s}> { d = Div(x, c) e = Erf(d) a = Add(e, one) m = Mul(h, a) y = Mul(x, m) }"
NORM = "g (float[N,3,4] x, float[%s] s) => (float[N,3,4] y) { y = LayerNormalization<axis = 1>(x, s, s) }"
POOL = IMAGE + "{ y = AveragePool<kernel_shape = [3, 1], pads = [0, 0, 2, 0], %s>(x) }"
WHERE = "g (bool[N,4] c, float[%s] x, float[%s] z) => (float[N,4] y) { y = Where(c, x, z) }"
STFT = "g (float[N,20,%d] x) => (float[N,?,?,2] y) <int64 hop = {3}, int64 n = {5}, float[6] w = {0.1, 0.5, 1, 1, 0.5, 0.1}> { y = %s }"


@pytest.mark.parametrize(
    ("model", "written"),
    [
        (IMAGE + "{ y = MaxPool<kernel_shape = [2, 1]>(x) }", "strides"),
        (IMAGE + "{ y = LogSoftmax(x) }", "axis"),
        (IMAGE + "<float[4] s = {1, 1, 2, 2}> { y = Resize(x, , s) }", "mode"),
        (IMAGE + "{ s = Shape(x) y = ConstantOfShape(s) }", "value"),
    ],
)
def test_a_default_is_written(model, written):
    result = assert_rewrites(WRITTEN, model)
    assert written in [attribute.name for attribute in result.graph.node[-1].attribute]


def test_an_lstm_names_all_its_outputs():
    result = assert_rewrites(OUTPUTS, LSTM + "{ y = LSTM<hidden_size = 2>(x, w, w) }")
    assert len([name for name in result.graph.node[0].output if name]) == 3


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_a_gru_is_given_a_state_of_zeros(direction, count):
    text = f"""g (float[3,N,2] x, float[{count},6,2] w) => (float[{count},N,2] y) {{
        "", y = GRU<hidden_size = 2, direction = "{direction}">(x, w, w) }}"""
    result = assert_rewrites(defaults.WrittenState(), text)
    assert len(result.graph.node[-1].input) == 6
    assert_unchanged(defaults.WrittenState(), result)


@pytest.mark.parametrize(
    ("pattern", "model", "gone"),
    [
        (comparisons.cast_as_comparison, X + " => (bool[12] y) { y = Cast<to = 9>(x) }", "Cast"),
        (comparisons.round_by_floor, X + " => (float[12] y) { y = Round(x) }", "Round"),
    ],
)
def test_comparisons_hold_at_the_edges(pattern, model, gone):
    feeds = {"x": EDGES}
    assert gone not in [n.op_type for n in assert_rewrites(pattern, model, feeds=feeds).graph.node]


@pytest.mark.parametrize(
    ("pattern", "model", "expected"),
    [
        (comparisons.equal_as_xor, "g (bool[8] x, bool[8] z) => (bool[8] y) { y = Equal(x, z) }", "Xor Not"),
        (respellings.mean_as_sum, XY + " => (float[12] y) { y = Mean(x, z, x) }", "Sum Div"),
        (respellings.pow_in_one_type, X + " => (float[12] y) <int64 n = {3}> { y = Pow(x, n) }", "Pow"),
        (respellings.softmax_on_last_axis, IMAGE + "{ y = Softmax<axis = 1>(x) }", "Transpose Softmax Transpose"),
        (respellings.pool_of_padded, POOL % "count_include_pad = 1", "Pad AveragePool"),
        (respellings.pad_every_axis, IMAGE + "<int64[4] p = {1, 2, 0, 3}, int64[2] a = {-1, 2}> { y = Pad(x, p, , a) }", "Pad"),
        (respellings.pad_then_crop, IMAGE + "<int64[8] p = {0, 0, -1, 2, 0, 0, -2, 0}, float f = {3}> { y = Pad(x, p, f) }", "Pad Slice"),
        (respellings.resize_every_axis, IMAGE + "<float[2] s = {2, 3}> { y = Resize<axes = [3, 2]>(x, , s) }", "Resize"),
        (respellings.resize_every_axis, IMAGE + '<int64[1] s = {7}> { y = Resize<axes = [2], mode = "linear">(x, , , s) }', "Shape Concat Gather Resize"),
        (respellings.norm_with_full_weights, NORM % "4", "LayerNormalization Mul Add"),
        (respellings.gelu_halved_last, GELU % 0.5, "Div Erf Add Mul Mul"),
        (respellings.gather_by_rising_range, "g (float[N,2] x) => (float[?,2] y) <int64 back = {-1}, int64 first = {0}> { s = Shape(x) n = Gather(s, first) last = Add(n, back) r = Range(last, back, back) y = Gather(x, r) }", "Shape Gather Add Neg Range Neg Gather"),
        (respellings.rising_range, "g (float[N] x) => (int64[?] y) <int64 b = {-4}, int64 s = {-2}> { a = Size(x) y = Range(a, b, s) }", "Size Neg Range Neg"),
        (respellings.where_of_expanded, WHERE % ("N,4", "4"), "Shape Expand Where"),
        (respellings.resize_as_image, SIGNAL + '<float[3] s = {1, 1, 2.5}> { y = Resize<mode = "linear">(x, , s) }', "Unsqueeze Resize Squeeze"),
        (respellings.resize_as_image, SIGNAL + "<int64[3] s = {1, 2, 7}> { y = Resize(x, , , s) }", "Unsqueeze Resize Squeeze"),
        (defaults.written_axes, IMAGE + "<int64[3] a = {0, 0, 1}, int64[3] b = {1, 2, 5}, int64[3] s = {1, 1, 2}> { y = Slice(x, a, b, , s) }", "Slice"),
        (defaults.unwritten_fill, MARGINS % "edge", "Pad"),
        (respellings.split_by_lengths, "g (float[2,7] x) => (float[2,3] a, float[2,3] b, float[2,1] c) { a, b, c = Split<axis = 1, num_outputs = 3>(x) }", "Split"),
    ],
)  # fmt: skip
def test_a_plainer_form(pattern, model, expected):
    assert_rewrites(pattern, model, expected)


@pytest.mark.parametrize(
    ("pattern", "model"),
    [
        (WRITTEN, IMAGE + "{ y = LogSoftmax<axis = -1>(x) }"),
        (OUTPUTS, LSTM + "{ y, h, c = LSTM<hidden_size = 2>(x, w, w) }"),
        (comparisons.cast_as_comparison, X + " => (int64[12] y) { y = Cast<to = 7>(x) }"),
        (comparisons.equal_as_xor, XY + " => (bool[12] y) { y = Equal(x, z) }"),
        (respellings.pow_in_one_type, X + " => (float[12] y) <double n = {0.1}> { y = Pow(x, n) }"),
        (respellings.softmax_on_last_axis, IMAGE + "{ y = Softmax<axis = 3>(x) }"),
        (respellings.pool_of_padded, POOL % "count_include_pad = 0"),
        (respellings.pool_of_padded, POOL % "count_include_pad = 1, ceil_mode = 1"),
        (respellings.pad_then_crop, IMAGE + '<int64[8] p = {0, 0, -1, 0, 0, 0, 2, 0}> { y = Pad<mode = "wrap">(x, p) }'),
        (respellings.resize_every_axis, IMAGE + '<int64[2] s = {7, 7}> { y = Resize<axes = [2, 3], keep_aspect_ratio_policy = "not_larger">(x, , , s) }'),
        (respellings.norm_with_full_weights, NORM % "3,4"),
        (respellings.gelu_halved_last, GELU % 1e30),
        (defaults.unwritten_fill, MARGINS % "constant"),
        (defaults.written_axes, IMAGE + "<int64[1] a = {2}, int64[1] b = {5}> { y = Slice(x, a, b, a, a) }"),
        (respellings.resize_as_image, IMAGE + "<float[4] s = {1, 1, 2, 2}> { y = Resize(x, , s) }"),
        (respellings.where_of_expanded, WHERE % ("4", "N,4")),
        (respellings.rising_range, "g (int64 a) => (int64[?] y) <int64 b = {-4}, int64 s = {-2}> { y = Range(a, b, s) }"),
        (spectra.stft_as_conv, STFT % (2, "STFT<onesided = 0>(x, hop, w)")),
    ],
)  # fmt: skip
def test_near_misses(pattern, model):
    assert_unchanged(pattern, model)


@pytest.mark.parametrize("call", ["STFT(x, hop, w)", "STFT<onesided = 0>(x, hop, , n)"])
def test_a_spectrum_is_a_convolution(call):
    model, x = parse(STFT % (1, call)), normal(2, 20, 1)
    result = onnxhone.optimize(model, patterns=[], lower_op=["STFT"])
    assert ops(result) == ["Transpose", "Conv", "Transpose", "Reshape"]
    np.testing.assert_allclose(run(result, x=x), run(model, x=x), atol=1e-5)
