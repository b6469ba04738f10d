import numpy as np
import onnx
import pytest

import onnxhone
from onnxhone import Pipeline, passes
from tests.models import assert_same, normal, ops, parse, run

CONSTANTS = """<int64[1] last = {-1}, int64[2] pads = {1, 2}, float[4] twice = {1, 1, 2, 2}, float[1] two = {2},
    float[4] shrink = {1, 1, 0.6, 0.6}, float[2] pair = {2, 3}, float[4] four = {1, 2, 3, 4}, float[5] five = {1, 2, 3, 4, 5},
    int64[1] seven = {7}, int64[4] flat = {0, 2, -1, 2}, int64 one = {1}>"""


def model(body, opset):
    return parse(f"g (float[N,4,3,5] x) => (float[?,?,?,?] y) {CONSTANTS} {{ {body} }}", opset, 10)


def convert(given, opset):
    result = Pipeline([passes.ConvertOpset(opset)]).run(given).model
    assert result.opset_import[0].version == opset
    return result


@pytest.mark.parametrize(
    ("source", "body"),
    [
        (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(x)"),
        (7, "y = BatchNormalization<spatial=1>(x, four, four, four, four)"),
        (9, 'y = Upsample<mode="linear">(x, twice)'),
        (
            9,
            "s = Slice<starts=[1], ends=[9], axes=[2]>(x) p = Pad<pads=[0,0,1,0,0,0,0,1], value=2.0>(s) y = Clip<min=-1.0>(p)",
        ),
        (9, "y, i = TopK<k=2>(x)"),
        (9, "y = Dropout<ratio=0.3>(x)"),
        (10, "y = Resize(x, shrink)"),
        (10, "y = Resize(x, twice)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=3>(x)"),
        (
            11,
            "r = ReduceSum<axes=[1], keepdims=0>(x) u = Unsqueeze<axes=[0]>(r) y = ReduceMean<axes=[-1]>(u)",
        ),
        (11, "a, b = Split<axis=1>(x) c, y = Split<axis=2, split=[1, 2]>(b)"),
        (18, "y = GroupNormalization<num_groups=2>(x, pair, pair)"),
    ],
)
def test_raising(source, body):
    given = model(body, source)
    assert_same(given, convert(given, 23), 1e-4, x=normal(2, 4, 3, 5))


@pytest.mark.parametrize("target", [13, 17])
@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMax(x, last)",
        "y = ReduceMean<noop_with_empty_axes=1>(x)",
        "a, y = Split<axis=3, num_outputs=2>(x)",
        'y = Pad(x, pads, "", last)',
        'y = Resize<axes=[3]>(x, "", two)',
        'y = Resize<axes=[3]>(x, "", "", seven)',
        "s = Shape<start=1, end=-1>(x) c = CastLike(s, x) m = ReduceSum(c) y = Add(x, m)",
        "y = LayerNormalization(x, five, five)",
        "y = RMSNormalization(x, five)",
        "y = GroupNormalization<num_groups=2>(x, four, four)",
        'g = Gelu<approximate="tanh">(x) h = HardSwish(g) y = Mish(h)',
        "y = Trilu(x, one)",
        "y = Attention<is_causal=1>(x, x, x)",
    ],
)
def test_lowering(body, target):
    given = model(body, 23)
    assert_same(given, convert(given, target), 1e-4, x=normal(2, 4, 3, 5))


@pytest.mark.parametrize("shape", [(2, 4, 3, 5), (2, 0, 3, 5)])
def test_a_lowered_layer_norm_takes_a_large_mean_and_an_empty_input(shape):
    given = parse("""g (float[2,N,3,5] x, float[5] w) => (float[2,N,3,5] y) {
        y = LayerNormalization(x, w, w)
    }""")
    assert_same(given, convert(given, 13), 1e-3, x=normal(*shape) + 300, w=normal(5))


def test_subgraphs_and_functions_are_converted():
    given = parse(
        """g (float[2,3] x, bool c) => (float[?,?] y) {
            y = If(c) <then_branch = t () => (float[?,?] a) { a = ReduceSum<axes=[1]>(x) },
                       else_branch = e () => (float[?,?] b) { b = local.F<k=[0]>(x) }>
        }
        <domain: "local", opset_import: ["": 11]> F <k> (v) => (w) { w = ReduceMax<axes: ints = @k>(v) }""",
        11,
        8,
        ["local"],
    )
    result = convert(given, 23)
    assert result.ir_version == 11
    for c in (True, False):
        assert_same(given, result, x=normal(2, 3), c=np.array(c))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "a = Cast<to=7>(five) [culprit] y = ReduceMean(x, given)",
            "'culprit': its axes is not constant",
        ),
        ('[culprit] y = Pad<mode="wrap">(x, given)', "'culprit'.*wrap"),
        ("[culprit] y = DeformConv(x, x, x)", "'culprit'.*lacks the operator"),
        (
            "i = Cast<to=3>(x) [culprit] a = Add(i, i) y = Cast<to=1>(a)",
            "'culprit'.*does not take INT8",
        ),
    ],
)
def test_what_cannot_be_lowered_is_named(body, cause):
    given = model(body, 21)
    given.graph.input.append(onnx.helper.make_tensor_value_info("given", 7, [8]))
    with pytest.raises(onnxhone.Error, match=cause):
        convert(given, 13)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("s = SequenceConstruct(x, x) t = Identity(s) y = SequenceAt(t, one)", "kind of value"),
        ("y = Reshape<allowzero=1>(x, flat)", "size of 0"),
    ],
)
def test_what_an_operator_learnt_later_cannot_be_lowered(body, cause):
    with pytest.raises(onnxhone.Error, match=cause):
        convert(model(body, 29), 13)


def test_allowzero_is_dropped_with_a_warning_only_where_it_may_matter():
    assert ops(convert(model("s = Shape(x) y = Reshape<allowzero=1>(x, s)", 18), 13)) == [
        "Shape",
        "Reshape",
    ]
    with pytest.warns(onnxhone.ModelWarning, match="'turn'.*empty inputs"):
        convert(
            model("t = Transpose(x) s = Shape(t) [turn] y = Reshape<allowzero=1>(x, s)", 18), 13
        )


def test_a_missing_kernel_is_a_warning():
    with pytest.warns(onnxhone.ModelWarning, match="'noise'.*no kernel"):
        convert(model("[noise] y = RandomNormalLike(x)", 18), 23)


@pytest.mark.filterwarnings("ignore::onnxhone.ModelWarning")
@pytest.mark.parametrize("target", [13, 17])
def test_a_fused_model_goes_back_down(transformer, target):
    fused = onnxhone.optimize(transformer, "cleanup+fusions", target_opset=23)
    lowered = onnxhone.optimize(fused, "cleanup+fusions", target_opset=target)
    onnx.checker.check_model(lowered, full_check=True)
    assert "Attention" in ops(fused)
    assert onnxhone.verify(transformer, lowered).agree


def test_a_conversion_that_cannot_avoid_an_operator_says_so():
    with pytest.warns(onnxhone.ModelWarning, match="needed Erf"):
        onnxhone.optimize(model("y = Gelu(x)", 20), [], target_opset=17, avoid_op=["Erf"])


@pytest.mark.parametrize("norm", ["RMSNormalization", "LayerNormalization"])
def test_a_norm_of_doubles_keeps_its_precision_when_it_is_spelled_out(norm):
    given = parse(f"g (double[N,4] x, double[4] w) => (double[N,4] y) {{ y = {norm}(x, w) }}", 23)
    feeds = {"x": normal(2, 4).astype(float) / 3, "w": normal(4).astype(float) / 3}
    assert_same(given, convert(given, 13), 1e-10, **feeds)


@pytest.mark.parametrize(("target", "version"), [(11, 6), (12, 7), (17, 8), (19, 9)])
def test_going_down_lowers_the_ir_version(target, version):
    given = model(
        "a, b = Split<axis=1, num_outputs=2>(x) s = ReduceSum(a, last) y = Softmax<axis=1>(s)", 21
    )
    result = convert(given, target)
    assert result.ir_version == version
    assert_same(given, result, x=normal(2, 4, 3, 5))


def test_a_dropout_with_a_mask_goes_up():
    given = model("d, mask = Dropout<ratio=0.2>(x) y = Neg(d)", 9)
    assert_same(given, convert(given, 17), x=normal(2, 4, 3, 5))


@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
def test_a_window_that_starts_in_the_padding_stays_away_below_opset_22(pool):
    given = parse(
        f"""g (float[N,1,3,6] x) => (float[N,1,2,4] y) {{
            y = {pool}kernel_shape=[2, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>(x)
        }}""",
        22,
    )
    assert_same(given, convert(given, 17), x=normal(2, 1, 3, 6))


def test_a_lowered_layer_norm_keeps_its_statistics_at_a_large_mean():
    given = parse("""g (float[N,5] x, float[5] w) => (float[N,5] y, float[N,1] mean, float[N,1] inverse) {
        y, mean, inverse = LayerNormalization(x, w)
    }""")
    x = normal(2, 5) + 3000
    y, mean, inverse = run(convert(given, 13), x=x, w=np.ones(5, np.float32))
    exact = x.astype(float)
    np.testing.assert_allclose(mean, exact.mean(1, keepdims=True), 1e-6)
    np.testing.assert_allclose(inverse, 1 / exact.std(1, keepdims=True), 1e-3)
    np.testing.assert_allclose(y, (exact - mean) * inverse, atol=1e-5)


def test_a_target_that_comes_from_outside_loses_allowzero_with_a_warning():
    given = parse(
        "g (float[N,M] x, int64[2] s) => (float[?,?] y) { [turn] y = Reshape<allowzero=1>(x, s) }"
    )
    with pytest.warns(onnxhone.ModelWarning, match="'turn'.*lost allowzero"):
        onnxhone.optimize(given, "cleanup", target_opset=13)


needs_opset_29 = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs opset 29")


@needs_opset_29
def test_scatters_mean_is_not_carried_below_opset_29():
    text = 'g (float[3] x, int64[2] i, float[2] u) => (float[3] y) { [put] y = ScatterElements<reduction="mean">(x, i, u) }'
    with pytest.raises(onnxhone.Error, match=r"'put'.*no reduction mean"):
        convert(parse(text, 29), 23)


@needs_opset_29
@pytest.mark.filterwarnings("ignore::onnxhone.ModelWarning")
def test_a_hamming_window_keeps_its_coefficients_across_opset_29():
    text, n = "g (int64 n) => (float[?] y) { y = HammingWindow(n) }", np.array(8)
    cosine = np.cos(2 * np.pi * np.arange(8) / 8)
    raised = convert(parse(text, 17), 29)
    stated = {attribute.name: attribute.f for attribute in raised.graph.node[0].attribute}
    assert stated == pytest.approx({"alpha": 25 / 46, "beta": 21 / 46})
    for given, alpha in ((raised, 25 / 46), (parse(text, 29), 0.54)):
        (window,) = run(convert(given, 17), n=n)
        np.testing.assert_allclose(window, alpha - (1 - alpha) * cosine, atol=1e-5)


def test_doubles_that_lose_their_kernel_are_lowered_for_the_backend_and_else_warned_of():
    given = parse("g (double[N] x) => (double[N] y) { [leak] y = LeakyRelu<alpha=0.25>(x) }", 16)
    with pytest.warns(onnxhone.ModelWarning, match="'leak'.*no kernel"):
        convert(given, 22)
    result = onnxhone.optimize(given, [], target_opset=22, backend="onnxruntime", strict=True)
    assert run(result, x=np.array([-4.0, 3.0]))[0].tolist() == [-1, 3]


@needs_opset_29
@pytest.mark.parametrize(
    ("body", "meaning"),
    [
        ("w = Unsqueeze(five, last) y = Gemm(x, w)", lambda x: x @ np.arange(1, 6)[:, None]),
        ("y = Mod(x, five)", lambda x: x % np.arange(1, 6)),
    ],
)
def test_what_an_operator_learnt_later_is_lowered(body, meaning):
    x = normal(2, 4, 3, 5)
    np.testing.assert_allclose(run(convert(model(body, 29), 13), x=x)[0], meaning(x), atol=1e-5)


@pytest.mark.parametrize("alpha", [-1.0, 2.0])
def test_celu_keeps_its_values_below_opset_12(alpha):
    given = model(f"y = Celu<alpha={alpha}>(x)", 13)
    assert_same(given, convert(given, 11), x=normal(2, 4, 3, 5))


def test_attention_of_unknown_sizes_keeps_a_row_that_its_mask_hides():
    inputs = "float[1,H,S,D] q, float[1,G,S,D] k, float[S,S] mask"
    given = parse(f"g ({inputs}) => (float[1,H,S,D] y) {{ y = Attention(q, k, k, mask) }}", 23, 11)
    mask = np.array([[1, 1], [1, 0]], np.float32) * np.finfo(np.float32).min
    assert_same(given, convert(given, 17), q=normal(1, 4, 2, 3), k=normal(1, 2, 2, 3), mask=mask)


def test_a_mask_of_one_column_keeps_its_meaning_across_opset_24():
    text = "g (float[1,1,3,2] q, float[3,1] m) => (float[1,1,3,2] y) { y = Attention(q, q, q, m) }"
    q, m = normal(1, 1, 3, 2), normal(3, 1)
    scores = np.exp(q @ q.swapaxes(2, 3) / 2**0.5 + m)
    (got,) = run(convert(parse(text, 23, 11), 24), q=q, m=m)
    np.testing.assert_allclose(got, scores / scores.sum(3, keepdims=True) @ q, atol=1e-5)


@pytest.mark.parametrize("sizes", [(2, 3), (0, 3), (2, 0)])
def test_a_softmax_over_several_axes_goes_up(sizes):
    given = parse("g (float[N,M,2,3] x) => (float[N,M,2,3] y) { y = Softmax<axis=2>(x) }", 11, 7)
    assert_same(given, convert(given, 17), x=normal(*sizes, 2, 3))


@pytest.mark.parametrize("limit", [{"keep": "*"}, {"stop_after": 1}, {"skip": "fold,lowering"}])
def test_a_limit_on_rewrites_holds_beside_a_conversion_and_does_not_stop_it(limit):
    given = model("a = Gelu(x) b = Gelu(a) c = Mish(b) n = Sin(five) y = Add(c, n)", 20)
    result = onnxhone.optimize(given, [], target_opset=13, **limit)
    assert "Sin" in ops(result) or "stop_after" in limit
    assert_same(given, result, 1e-4, x=normal(2, 4, 3, 5))


def test_part_of_a_shape_settles_on_its_way_below_opset_15():
    given = parse("g (float[N,M,3] x) => (int64[2] y) { y = Shape<end=2>(x) }")
    result = onnxhone.optimize(given, "cleanup", target_opset=13, strict=True)
    assert_same(given, result, x=normal(2, 4, 3))
