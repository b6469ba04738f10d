import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_cleanup.arithmetic import (
    add_neg,
    mul_reciprocal,
    neg_neg,
    pow_half,
    sub_neg,
)


def graph(body, dtype="float", constants=""):
    return f"""g ({dtype}[N,3] x, {dtype}[N,3] z) => ({dtype}[?,3] y)
        <{dtype} zero = {{0}}, {dtype} one = {{1}}, {dtype}[3] ones = {{1, 1, 1}} {constants}>
        {{ {body} }}"""


@pytest.mark.parametrize("node", ["Add(zero, x)", "Sub(x, zero)", "Mul(ones, x)", "Div(x, one)"])
def test_a_neutral_element_goes(node):
    assert_rewrites("NeutralElement", graph(f"t = {node} y = Neg(t)"), "Neg")


@pytest.mark.parametrize("node", ["Sub(zero, x)", "Div(one, x)", "Mul(x, zero)", "Mul(x, tall)"])
def test_what_is_not_neutral_or_may_widen_stays(node):
    assert_unchanged("NeutralElement", graph(f"y = {node}", constants=", float[2,1] tall = {1, 1}"))


@pytest.mark.parametrize(("inner", "outer"), [("Relu", "Relu"), ("Relu", "Abs"), ("Ceil", "Floor")])
def test_a_settled_value_is_left_as_it_is(inner, outer):
    assert_rewrites("Idempotent", graph(f"t = {inner}(x) y = {outer}(t)"), inner)


def test_abs_of_an_integer_may_be_negative():
    assert_unchanged("Idempotent", graph("t = Abs(x) y = Relu(t)", "int32"))


def test_negations_cancel_or_join_a_sum():
    assert_rewrites(neg_neg, graph("t = Neg(x) u = Neg(t) y = Relu(u)"), "Relu")
    assert_rewrites(add_neg, graph("t = Neg(x) y = Add(t, z)"), "Sub")
    assert_rewrites(sub_neg, graph("t = Neg(x) y = Sub(z, t)"), "Add")
    assert_unchanged(sub_neg, graph("t = Neg(x) y = Sub(t, z)"))


def test_a_power_of_a_half_is_a_root_unless_the_base_may_be_minus_infinity():
    root = ", float half = {0.5}"
    body = "s = Mul(x, x) t = Add(s, one) y = Pow(t, half)"
    assert_rewrites(pow_half, graph(body, constants=root), "Mul Add Sqrt")
    assert_unchanged(pow_half, graph("y = Pow(x, half)", constants=root))


@pytest.mark.parametrize("node", ["Reciprocal(r)", "Div(one, r)"])
@pytest.mark.parametrize("divisor", ["Sqrt(z)", "Add(z, one)"])
def test_a_reciprocal_factor_is_a_divisor(divisor, node):
    model = graph(f"r = {divisor} t = {node} y = Mul(t, x)")
    assert_rewrites(mul_reciprocal, model, [divisor.partition("(")[0], "Div"])


@pytest.mark.parametrize(
    "model",
    [
        graph("t = Reciprocal(z) y = Mul(t, x)"),
        graph("r = Add(z, one) t = Div(one, r) y = Mul(t, x)", "int32"),
        graph("r = Sqrt(z) t = Reciprocal(r) u = Mul(t, x) y = Add(u, t)"),
        graph("r = Sqrt(z) t = Reciprocal(r) u = Mul(t, x) y = Floor(u)"),
    ],
)
def test_a_reciprocal_that_may_overflow_or_is_shared_or_rounded_stays(model):
    assert_unchanged(mul_reciprocal, model)


@pytest.mark.parametrize("body", ["t = Add(x, zero) y = Div(z, t)", "y = Add(x, zero)"])
def test_adding_zero_stays_where_the_sign_of_a_zero_shows(body):
    assert_unchanged("NeutralElement", graph(body))


def test_a_residual_goes_into_a_small_gate():
    text = (
        "g (float[N,3,4] x, float[N,3,{}] s) => (float[N,3,4] y) {{ t = Mul(s, x) y = Add(t, x) }}"
    )
    result = assert_rewrites("residual_gate", text.format(1), "Add Mul")
    assert result.graph.node[0].input[0] == "s"
    assert_unchanged("residual_gate", text.format(4))
