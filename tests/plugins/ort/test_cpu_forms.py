import numpy as np
import onnx
import onnxruntime
import pytest

import onnxhone
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort import cpu
from onnxhone_ort.cpu.attention import ScaleTheQuery, project_the_query
from onnxhone_ort.cpu.blocked import activation_after_conv, affine_as_conv, residual_through_conv
from onnxhone_ort.cpu.lookups import comparison_product, one_hot_product
from onnxhone_ort.cpu.quantization import UnsignedActivations
from onnxhone_ort.cpu.rows import Conv1dAs2d
from onnxhone_ort.cpu.softmax import guard_the_mask, guard_the_product, spell_inner_softmax
from tests.models import as_loaded, normal, parse, with_weights
from tests.plugins.fusions.spelling import model

SIGNAL = {"x": ["N", 8, "L"], "w": (8, 8, 3), "d": (8, 1, 3), "b": (8,), "c": (8, 1)}
IMAGE = {"x": ["N", 8, 3, 4], "w": (8, 8, 1, 1), "c": (8, 1, 1), "row": (4,)}
# On their examples. Other files test them on larger models.
UNPROFITABLE = {"AttentionAsFunction", "ConvBeforeResize", "EinsumAsMatMul", "TiedTable"}
UNPROFITABLE |= {"ToomCook", "TransposedPair"}


def run(result, **feeds):
    return onnxruntime.InferenceSession(result.SerializeToString()).run(None, feeds)[0]


@pytest.mark.parametrize(
    "pattern",
    [p for p in cpu.onnxhone_patterns() if p.examples and p.name not in UNPROFITABLE],
    ids=lambda pattern: pattern.name,
)
def test_each_pattern_rewrites_its_example(pattern):
    for example in listed(pattern.examples):
        assert_rewrites(pattern, example)


@pytest.mark.parametrize(
    ("formula", "between"),
    [
        ("Conv(x, d, b, group=8, pads=[2, 1], dilations=[2], strides=[2])", "Conv"),
        ("Conv(x, w, auto_pad='SAME_UPPER', kernel_shape=[3])", "Conv"),
        (
            "y = Conv(x, w, pads=[1, 1]); Conv(LeakyRelu(x + y * c), w)",
            "Conv Mul Add LeakyRelu Conv",
        ),
    ],
)
@pytest.mark.parametrize("opset", [11, 18])
def test_neighbours_become_images_together(formula, between, opset):
    operands = SIGNAL | {"x": ["N", 8, 6]}
    assert_rewrites(Conv1dAs2d(), model(formula, opset, **operands), f"Unsqueeze {between} Squeeze")


def test_a_region_may_be_left_and_entered_again():
    formula = "y = Conv(x, w, pads=[1, 1]); Conv(y * Abs(y), w, pads=[1, 1])"
    expected = "Unsqueeze Conv Squeeze Abs Unsqueeze Mul Conv Squeeze"
    assert_rewrites(Conv1dAs2d(), model(formula, **SIGNAL), expected)


@pytest.mark.parametrize(
    "changes", [{"w": (8, 8, 1)}, {"w": (1, 8, 3)}, {"w": (128, 8, 3)}, {"w": [8, 8, 3]}]
)
def test_convolutions_that_gain_nothing_stay(changes):
    assert_unchanged(Conv1dAs2d(), model("Conv(x, w)", **SIGNAL | changes))


@pytest.mark.parametrize("step", ["y * 2 + c", "y + 3", "c * y"])
def test_a_map_between_convolutions_becomes_one(step):
    formula = f"y = Relu(Conv(x, w)); Conv({step}, w)"
    assert_rewrites(affine_as_conv, model(formula, **IMAGE), "Conv Relu Conv Conv")


@pytest.mark.parametrize(
    ("pattern", "formula"),
    [
        (affine_as_conv, "Conv(Conv(x, w) + row, w)"),
        (affine_as_conv, "Conv(x + 1, w)"),
        (affine_as_conv, "Relu(Conv(x, w)) + 1"),
        (activation_after_conv, "Conv(LeakyRelu(Conv(x, w)), w)"),
        (activation_after_conv, "Conv(LeakyRelu(x), w)"),
        (residual_through_conv, "y = Conv(x, w); Conv(y + Conv(y, w), w)"),
        (residual_through_conv, "x + Conv(x, w)"),
    ],
)
def test_steps_that_are_not_between_convolutions_stay(pattern, formula):
    assert_unchanged(pattern, model(formula, **IMAGE))


@pytest.mark.parametrize(
    ("shape", "axis"), [([2, 5, "N"], -1), ([2, 5, 4], 1), ([2, 64, "N"], 1), ([2, "C", 9, 9], 1)]
)
def test_other_softmaxes_stay(shape, axis):
    assert_unchanged(spell_inner_softmax, model(f"Softmax(x, axis={axis})", x=shape))


def test_a_spelled_softmax_keeps_its_extremes():
    x = np.zeros((1, 2, 64), np.float32)
    x[0, :, :5] = [[-np.inf, -np.inf, np.inf, np.nan, 3e38], [-np.inf, 1, 1, 1, -3e38]]
    original = model("Softmax(x, axis=-2)", x=[1, 2, 64])
    result = assert_rewrites(spell_inner_softmax, original, "ReduceMax Sub Exp ReduceSum Div")
    np.testing.assert_allclose(run(result, x=x), run(original, x=x), atol=1e-30)


@pytest.mark.parametrize("row", [[-np.inf] * 2, [-np.inf, 0], [np.inf, 0], [0, np.nan]])
def test_the_guard_still_zeroes_rows_without_weights(row):
    feeds = {"x": np.int8([[0, 1], [2, 3]]), "m": np.float32([row])}
    result = assert_rewrites(guard_the_mask, guard_the_mask.examples[1], feeds=feeds)
    assert run(result, **feeds)[0].tolist() == ([0, 1] if row == [-np.inf, 0] else [0, 0])


def test_the_guard_goes_behind_a_quantized_product():
    example = guard_the_product.examples
    feeds = {"w": normal(2, 3), "f": np.array([[False], [True]]), "v": normal(3, 1) + 2}
    result = assert_rewrites(guard_the_product, example, feeds=feeds)
    assert result.graph.node[-1].op_type == "Mul"
    for old, new in (("bool[2,1]", "bool[2,3]"), ("bool[2,1]", "int8[2,1]")):
        assert_unchanged(guard_the_product, example.replace(old, new))


def test_the_guard_stays_after_scores_that_may_be_infinite():
    formula = "w = Softmax(x + m); Where(IsNaN(w), 0, w)"
    assert_unchanged(guard_the_mask, model(formula, x=[2, 3, 4], m=[2, 1, 4]))


@pytest.mark.parametrize("query", [[1, 2, "T", 4], [1, 2, 3, 4]])
def test_attention_on_many_queries_keeps_its_scale(query):
    operands = {"q": query, "k": [1, 2, "T", 4]}
    formula = "Attention(q, k, k, scale=0.5)" if query[2] == 3 else "Attention(q, q, q, scale=0.5)"
    assert_unchanged(ScaleTheQuery(), model(formula, **operands))


@pytest.mark.parametrize(
    ("pattern", "shape"), [(one_hot_product, (2,)), (comparison_product, (2, 1))]
)
def test_positions_outside_the_table_give_zeros(pattern, shape):
    pairs = [[-4, -3], [-1, 0], [2, 3], [-(2**63), 2**63 - 1]]
    feeds = [{"i": np.reshape(pair, shape)} for pair in pairs]
    result = assert_rewrites(pattern, pattern.examples, feeds=feeds)
    assert run(result, **feeds[2]).tolist() == [[5, 6], [0, 0]]


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [
        (one_hot_product, "5, 6", "5, inf"),
        (one_hot_product, "{0, 1}", "{1, 0}"),
        (comparison_product, "{0, 1, 2}", "{0, 2, 1}"),
        (comparison_product, "int64[2,1]", "int64[2,3]"),
        (UnsignedActivations(), "(float[2] y)", "(float[2] y, int8[2] q)"),
        (UnsignedActivations(), "(q, s, z)", "(q, s)"),
    ],
)
def test_near_misses_of_the_examples(pattern, old, new):
    assert old in pattern.examples
    assert_unchanged(pattern, pattern.examples.replace(old, new))


def test_a_shared_pair_keeps_its_nodes():
    text = """g (float[2,3] x) => (float[2,3] y) <float[3] s = {1, 2, 0.01}, int8[3] z = {-128, 0, 127}>
        { q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = DequantizeLinear(q, s, z)
          y = Add(a, b) }"""
    expected = "QuantizeLinear DequantizeLinear DequantizeLinear Add"
    result = assert_rewrites(UnsignedActivations(), text, expected)
    constants = {c.name: onnx.numpy_helper.to_array(c) for c in result.graph.initializer}
    assert constants[result.graph.node[0].input[2]].tolist() == [0, 128, 255]


POOLING = {"q": ["N", 1, 4], "x": ["N", "T", 3], "w": (3, 4), "u": (3, 6), "b": (4,), "c": (6,)}
HEADS = "q_num_heads=2, kv_num_heads=2, scale=0.5"


def test_one_query_is_projected_instead_of_all_keys():
    formula = f"Attention(q, MatMul(x, w) + b, c + MatMul(x, u), m, {HEADS}, softcap=3.0)"
    original = model(formula, m=["N", 2, 1, "T"], **POOLING)
    random = np.random.default_rng(0)
    shapes = {"q": (2, 1, 4), "x": (2, 5, 3), "m": (2, 2, 1, 5)}
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feeds["m"][0, 0] = -np.inf  # This head gives zeros, without the bias.
    result = assert_rewrites(project_the_query, original, feeds=feeds)
    assert not any(node.op_type == "MatMul" and "x" in node.input for node in result.graph.node)


@pytest.mark.parametrize(
    ("rest", "changes"),
    [("", {"q": ["N", "S", 4]}), (", is_causal=1", {}), ("", {"b": (5, 4), "x": ["N", 5, 3]})],
)
def test_other_attention_keeps_its_projections(rest, changes):
    formula = f"Attention(q, MatMul(x, w) + b, MatMul(x, u), {HEADS}{rest})"
    assert_unchanged(project_the_query, model(formula, **POOLING | changes))


@pytest.mark.parametrize(("length", "option"), [("L", {"onnxruntime-cpu.threads": 1}), (4096, {})])
def test_the_backend_keeps_a_vocoder_block_in_the_blocked_layout(tmp_path, length, option):
    image = model("Conv(x, w)", 17, x=[1, 32, 4, 4], w=(32, 32, 3, 3))
    if "ReorderOutput" not in as_loaded(image, tmp_path):
        pytest.skip("the runtime has no blocked layout on this processor")
    formula = (
        "a = x + Conv(LeakyRelu(x), w, pads=[1, 1]);"
        "y = a + Conv(LeakyRelu(a), w, pads=[2, 2], dilations=[2]);"
        "Conv(LeakyRelu(y), w, pads=[1, 1])"
    )
    original = model(formula, 17, x=["N", 32, length], w=(32, 32, 3))
    result = onnxhone.optimize(original, backend="onnxruntime", option=option, strict=True)
    assert onnxhone.verify(original, result).agree
    loaded = as_loaded(result, tmp_path)
    assert loaded.count("ReorderOutput") == 1 and "Add" not in loaded


def test_rows_stay_where_they_would_leave_threads_idle():
    original = model("Conv(x, w)", 17, **SIGNAL)
    option = {"onnxruntime-cpu.threads": 2}
    result = onnxhone.optimize(original, backend="onnxruntime", option=option)
    assert [node.op_type for node in result.graph.node] == ["Conv"]


@pytest.mark.parametrize("threads", [2, 3, 5])
def test_a_long_signal_becomes_a_row_for_each_thread(threads):
    formula = """t = ConvTranspose(x, u, strides=[64]); y = Conv(t, w, pads=[9, 31], dilations=[20])
z = Conv(Relu(y * c + t), d, group=8, pads=[0, 2]); Conv(z * Abs(y), w, pads=[1, 1])"""
    original = model(formula, 17, u=(8, 8, 64), **SIGNAL)
    option = {"onnxruntime-cpu.threads": threads}
    result = onnxhone.optimize(original, "Conv1dAs2d", option=option, strict=True)
    inner = next(node for node in result.graph.node if node.op_type == "Relu").output[0]
    result.graph.output.add(name=inner)
    session = onnxruntime.InferenceSession(result.SerializeToString())
    for length in (1, 2, 3, 7):
        x = normal(2, 8, length)
        want, (got, rows) = run(original, x=x), session.run(None, {"x": x})
        np.testing.assert_allclose(got, want, 0, 1e-5 * abs(want).max(), strict=True)
        assert rows.shape[2] == threads


@pytest.mark.parametrize(
    "last", ["Conv(y, w)", "Conv(y, w, pads=[1, 1], strides=[2])", "Conv(y + row, w, pads=[1, 1])"]
)
def test_a_signal_is_not_cut_where_positions_would_shift(last):
    operands = SIGNAL | {"x": [1, 8, 8200], "row": (8200,)}
    original = model(f"y = Conv(x, w, pads=[1, 1]); {last}", 17, **operands)
    result = onnxhone.optimize(original, "Conv1dAs2d", option={"onnxruntime-cpu.threads": 2})
    assert "Concat" not in [node.op_type for node in result.graph.node]


def test_no_fusion_undoes_a_spelled_softmax():
    result = onnxhone.optimize(model("Softmax(x, axis=1)", x=[1, 4, 8, 8]), backend="onnxruntime")
    assert "Softmax" not in [node.op_type for node in result.graph.node]


@pytest.mark.parametrize("shape", [(4, 4), (4,), (1, 1, 4, 4)])
@pytest.mark.parametrize("product", ["t, w", "w, t"])
def test_a_turned_batch_in_float16_gets_a_factor_of_its_own_rank(product, shape):
    text = f"g (float16[4,N,4] x) => (float16[] y) {{ t = Transpose<perm = [1, 0, 2]>(x) y = MatMul({product}) }}"
    weight = normal(*shape).astype(np.float16)
    assert_rewrites("factors_of_one_rank", with_weights(parse(text), w=weight))
    assert_unchanged(
        "factors_of_one_rank", with_weights(parse(text.replace("1, 0, 2", "0, 1, 2")), w=weight)
    )
