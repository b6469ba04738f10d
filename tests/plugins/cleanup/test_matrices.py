import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import at_opset, weights


def flattened(attributes="", bias=(4,), target="2, 3, 4"):
    return f"""g (float[2,3,4] x) => (float[?,?,?] y)
        <{weights(w=(4, 4), b=bias)}, int64[2] rows = {{-1, 4}}, int64[3] back = {{{target}}}> {{
        r = Reshape(x, rows) t = Gemm{attributes}(r, w, b) y = Reshape(t, back)
    }}"""


@pytest.mark.parametrize("attributes", ["", "<transB=1>"])
def test_a_gemm_between_reshapes_is_a_matmul(attributes):
    assert_rewrites("FlattenedGemm", flattened(attributes), "MatMul Add")


def test_rows_that_are_parted_another_way_keep_one_reshape():
    assert_rewrites("FlattenedGemm", flattened(target="3, 2, 4"), "Reshape MatMul Add")


@pytest.mark.parametrize(
    "model", [flattened("<alpha=2.0>"), flattened(bias=(6, 4)), flattened(target="2, 6, 2")]
)
def test_a_gemm_that_needs_its_rows_stays(model):
    assert_unchanged("FlattenedGemm", model)


def square(body, constants="float[3] zeros = {0, 0, 0}"):
    return f"""g (float[3,3] a, float[3,3] b, float[3] c, float[2,1,3] wide) => (float[3,3] y)
        <{constants}> {{ {body} }}"""


def test_gemm_transposes_its_own_factors():
    body = "s = Transpose(a) t = Transpose(b) y = Gemm<transB=1>(s, t, c)"
    assert_rewrites("TransposeGemm", square(body), "Gemm")


def test_gemm_takes_a_term_that_fits():
    assert_rewrites("GemmAdd", square("t = Gemm<alpha=2.0, beta=3.0>(a, b) y = Add(c, t)"), "Gemm")
    assert_unchanged("GemmAdd", square("t = Gemm(a, b, c) y = Add(c, t)"))
    widened = "t = Gemm(a, b) u = Add(t, wide) y = ReduceSum<keepdims=0>(u, axes)"
    assert_unchanged("GemmAdd", square(widened, "int64[1] axes = {0}"))


def test_a_zero_bias_goes_where_it_is_optional():
    model = square("y = Gemm(a, b, zeros)")
    assert list(assert_rewrites("ZeroBias", model, "Gemm").graph.node[0].input) == ["a", "b"]
    assert_unchanged("ZeroBias", at_opset(9, model))
