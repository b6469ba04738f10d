import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import weights


def products(depth, middle, width, rest="y = MatMul(h, w)"):
    return f"""g (float[B,3,{depth}] x) => (float[B,3,?] y)
        <{weights(v=(depth, middle), a=(middle,), w=(middle, width))}>
        {{ p = MatMul(x, v) h = Add(p, a) {rest} }}"""


def test_two_products_become_one():
    assert_rewrites("WideningProjection", products(2, 4, 2), "MatMul Add")


def test_a_widening_projection_stays_for_its_other_readers():
    residual = "q = MatMul(h, w) y = Mul(q, h)"
    result = assert_rewrites(
        "WideningProjection", products(2, 4, 4, residual), "MatMul Add " * 2 + "Mul"
    )
    assert {node.input[0] for node in result.graph.node if node.op_type == "MatMul"} == {"x"}


@pytest.mark.parametrize(
    "model",
    [
        products(8, 2, 8),
        products(4, 4, 4, "q = MatMul(h, w) y = Mul(q, h)"),
        products(2, 4, 4, "q = MatMul(h, w) r = Relu(q) y = MatMul(r, w)"),
    ],
    ids=["low rank", "no wider", "shared weight"],
)
def test_products_stay_that_would_not_get_cheaper(model):
    assert_unchanged("WideningProjection", model)


def convolutions(second="Conv(t, w, b)", middle=4, window=1):
    return f"""g (float[N,2,4,4] x) => (float[N,3,?,?] y)
        <{weights(v=(middle, 2, 3, 3), a=(middle,), w=(3, middle, window, window), b=(3,))}>
        {{ t = Conv<pads=[1,1,0,0], strides=[1,2]>(x, v, a) y = {second} }}"""


def test_a_pointwise_convolution_goes_into_the_one_before():
    assert_rewrites("ConvConv", convolutions(), "Conv")


@pytest.mark.parametrize(
    "model",
    [
        convolutions("Conv<pads=[1,0,0,0]>(t, w, b)"),
        convolutions("Conv<strides=[2,1]>(t, w, b)"),
        convolutions(window=2),
        convolutions(middle=1),
    ],
)
def test_other_convolutions_stay(model):
    assert_unchanged("ConvConv", model)
