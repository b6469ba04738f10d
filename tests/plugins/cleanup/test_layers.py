import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import half, weights

STATISTICS = weights(0.5, s=(4,), o=(4,), mean=(4,), var=(4,))
NORMALIZE = "BatchNormalization(t, s, o, mean, var)"


def image(layer, after, w=(4, 2, 1, 1), c=(4, 1, 1)):
    return f"""g (float[N,4,4,4] x) => (float[N,4,?,?] y)
        <{weights(w=w, b=(4,))}, {weights(0.5, c=c)}, {STATISTICS}, float huge = {{12582912}}>
        {{ t = {layer} y = {after} }}"""


def matrix(body, c=(4,)):
    return f"""g (float[N,4] x) => (float[N,4] y)
        <{weights(w=(4, 4), b=(1, 4))}, {weights(0.5, c=c)}, {STATISTICS}> {{ {body} }}"""


@pytest.mark.parametrize("after", [NORMALIZE, "Div(t, c)", "Sub(c, t)"])
@pytest.mark.parametrize(
    "layer",
    ["Conv<group=2>(x, w)", "ConvTranspose<group=2>(x, w, b)", NORMALIZE.replace("(t", "(x")],
)
def test_a_layer_absorbs_what_goes_by_channel(layer, after):
    assert_rewrites("LayerAffine", image(layer, after), layer.split("(")[0].split("<")[0])


@pytest.mark.parametrize("after", [NORMALIZE, "Add(t, c)"])
@pytest.mark.parametrize("attributes", ["<alpha=2.0, beta=3.0>", "<transB=1>"])
def test_gemm_absorbs_what_goes_by_column(attributes, after):
    assert_rewrites("LayerAffine", matrix(f"t = Gemm{attributes}(x, w, b) y = {after}"), "Gemm")


def test_the_new_weight_is_named_after_the_old():
    result = assert_rewrites("LayerAffine", image("Conv<group=2>(x, w, b)", "Mul(t, c)"))
    assert list(result.graph.node[0].input) == ["x", "w_scaled", "b_shifted"]


@pytest.mark.parametrize(
    "model",
    [
        image("Conv<group=2>(x, w)", "Add(t, c)", c=(4,)),
        image("Conv<group=2>(x, w)", "Div(c, t)"),
        image("Conv<group=2>(x, w)", "Add(t, huge)"),
    ],
)
def test_other_arithmetic_stays(model):
    assert_unchanged("LayerAffine", model)


@pytest.mark.parametrize(("weight", "factor", "folds"), [(3, 5, 1), (300, 500, 0), (1e-4, 1e-3, 0)])
def test_a_float16_weight_must_neither_overflow_nor_vanish(weight, factor, folds):
    model = f"""g (float16[1,1,4] x) => (float16[1,1,4] y)
        <float16[1,1,1] w = {{{half(weight)}}}, float16 c = {{{half(factor)}}}>
        {{ t = Conv(x, w) y = Mul(t, c) }}"""
    if folds:
        assert_rewrites("LayerAffine", model, "Conv")
    else:
        assert_unchanged("LayerAffine", model)


@pytest.mark.parametrize("product", ["MatMul(t, w)", "Gemm(t, w, b)", "Gemm<transB=1>(t, w, b)"])
def test_a_matrix_absorbs_the_factors_before_it(product):
    model = matrix(f"t = Mul(x, c) y = {product}")
    assert_rewrites("FactorLayer", model, "MatMul" if "MatMul" in product else "Gemm")


def test_conv_absorbs_the_factors_of_ungrouped_channels():
    model = image("Div(x, c)", "Conv<pads=[1,1,1,1]>(t, w, b)", w=(4, 4, 2, 2))
    assert_rewrites("FactorLayer", model, "Conv")
    assert_unchanged("FactorLayer", image("Div(x, c)", "Conv<group=2>(t, w, b)"))


def test_a_normalization_keeps_its_scale():
    body = """q = Mul(x, x) m = ReduceMean(q) r = Sqrt(m) n = Div(x, r)
        t = Mul(n, c) y = MatMul(t, w)"""
    assert_unchanged("FactorLayer", matrix(body))


@pytest.mark.parametrize(
    "body",
    [
        "t = Conv(x, w, minus) y = Add(t, tiny)",
        "t = Conv(x, w, large) y = Sub(t, minus)",
        "t = Conv(x, w) y = BatchNormalization(t, three, minus, large, three)",
        "t = Conv(x, w) u = Div(t, three) y = Floor(u)",
        "t = BatchNormalization(x, coarse, coarse, minus, three) y = Mul(t, three)",
    ],
)
def test_arithmetic_stays_where_a_layer_would_lose_its_digits(body):
    model = f"""g (float[N,1,2] x) => (float[N,1,2] y)
        <float[1,1,1] w = {{1}}, float[1] minus = {{-1}}, float[1] three = {{3}},
         float[1] large = {{1e5}}, float tiny = {{1e-9}}, float16[1] coarse = {{{half(1.001)}}}>
        {{ {body} }}"""
    assert_unchanged("LayerAffine", model)


def test_a_term_joins_a_bias_of_nearly_zero():
    model = """g (float[N,1,2] x) => (float[N,2,2] y)
        <float[2,1,1] w = {1, 2}, float[2] b = {1e-9, 1}, float c = {0.5}>
        { t = Conv(x, w, b) y = Add(t, c) }"""
    assert_rewrites("LayerAffine", model, "Conv")


def test_a_batch_normalization_has_a_name_of_its_own_too():
    assert_rewrites("LayerBatchNormalization", image("Conv<group=2>(x, w, b)", NORMALIZE), "Conv")


@pytest.mark.parametrize("c", [(1,), (4, 1, 1)])
@pytest.mark.parametrize("conv", ["Conv<group=2>(t, w)", "Conv<group=2, strides=[2,1]>(t, w, b)"])
def test_a_term_before_a_conv_joins_its_bias(conv, c):
    assert_rewrites("ShiftConv", image("Sub(x, c)", conv, w=(4, 2, 2, 3), c=c), "Conv")


@pytest.mark.parametrize(
    "model",
    [
        image("Add(x, c)", "Conv<group=2, pads=[0,0,0,1]>(t, w)"),
        image("Add(x, c)", 'Conv<group=2, auto_pad="SAME_UPPER">(t, w)', w=(4, 2, 3, 3)),
        image("Add(x, c)", "Conv<group=2>(t, w)", c=(4,)),
        image("Sub(c, x)", "Conv<group=2>(t, w)"),
        image("Sub(x, huge)", "Conv<group=2>(t, w)"),
        image("Add(x, c) u = Conv<group=2>(t, w)", "Floor(u)"),
        image("Add(x, c) u = Conv<group=2>(t, w)", "Add(u, t)"),
    ],
)
def test_a_term_stays_before_padding_or_where_digits_would_be_lost(model):
    assert_unchanged("ShiftConv", model)


def test_a_factor_passes_a_term_into_a_padded_conv():
    conv = "Conv<group=4, pads=[1,1,1,1]>(t, w, b)"
    model = image("Mul(x, c) u = Add(t, s)", conv.replace("(t", "(u"), w=(4, 1, 3, 3), c=(1,))
    assert_rewrites("FactorPastShift", model, "Add Conv")
    assert_unchanged("FactorPastShift", model.replace("Mul(x, c)", "Mul(x, o)"))
    assert_unchanged("FactorPastShift", model.replace("Add(t, s)", "Add(t, huge)"))
    assert_unchanged("FactorPastShift", model.replace("Add(t, s)", "Sub(s, t)"))
