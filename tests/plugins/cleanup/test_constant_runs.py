import numpy as np
import onnx.parser
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import at_opset, half


def run(body, a=3, b=5, dtype="float"):
    return f"""g ({dtype}[N,3] x) => ({dtype}[N,3] y)
        <{dtype} a = {{{a}}}, {dtype} b = {{{b}}}, {dtype}[3] v = {{1, 2, 4}}> {{ {body} }}"""


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("t = Mul(a, x) y = Div(t, b)", "Mul"),
        ("t = Neg(x) y = Mul(t, v)", "Mul"),
        ("t = Add(x, a) y = Sub(t, b)", "Add"),
        ("t = Add(x, v) y = Sub(b, t)", "Sub"),
        ("t = Mul(x, a) u = Add(t, v) y = Mul(u, b)", "Mul Add"),
        ("t = Sub(x, a) u = Div(t, v) y = Add(u, b)", "Mul Add"),
    ],
)
def test_float_constants_merge(body, left):
    assert_rewrites("ConstantRun", run(body), left)


@pytest.mark.parametrize(
    "model",
    [
        run("t = Add(x, a) y = Sub(t, b)", 1e8, 1e8),
        run("t = Add(x, a) y = Sub(t, b)", 12582912, 12582900),
        run("t = Sub(x, a) y = Add(t, b)", 1, 1e-9),
        run("t = Mul(x, a) y = Mul(t, b)", 1e30, 1e-30),
        run("t = Mul(x, a) y = Div(t, b)", 1e10, 1e10),
        run("t = Div(x, a) y = Mul(t, b)", 1e12, 1e12),
        run("t = Mul(x, a) y = Mul(t, b)", 1e10, 0),
        run("t = Div(x, a) u = Mul(t, b) w = Abs(u) y = Floor(w)"),
        run("t = Div(x, a) u = Mul(t, b) c = Less(u, v) y = Where(c, x, v)"),
        run("t = Div(a, x) y = Mul(t, b)"),
        run("t = Mul(x, a) y = Add(t, b)"),
        run("t = Div(x, a) u = Mul(t, b) y = Floor(u)"),
        run("t = Mul(x, a) y = Mul(t, b)", half(1024), half(1024), "float16"),
        run("t = Mul(x, a) y = Mul(t, b)", half(1024), half(1 / 512), "float16"),
        run("e = Erf(x) s = Add(e, a) p = Mul(x, s) h = Mul(p, b) y = Mul(h, v)", 1, 0.5),
    ],
)
def test_constants_stay_apart_where_more_than_rounding_is_at_stake(model):
    assert_unchanged("ConstantRun", model)


def test_float16_factors_merge_when_that_is_exact():
    model = run("t = Mul(x, a) y = Mul(t, b)", half(2), half(3), "float16")
    assert_rewrites("ConstantRun", model, "Mul")


@pytest.mark.parametrize("inner", ["Add", "Sub"])
@pytest.mark.parametrize("outer", ["Add", "Sub"])
def test_integer_terms_merge_and_wrap(inner, outer):
    model = run(f"t = {inner}(x, a) y = {outer}(t, b)", 200, 100, "uint8")
    assert_rewrites("IntegerRun", model, inner)


def test_integer_factors_merge_and_wrap():
    assert_rewrites("IntegerRun", run("t = Mul(x, a) y = Mul(b, t)", 20, 30, "uint8"), "Mul")


def test_integer_divisors_merge_unless_they_wrap():
    body = "t = Div(x, a) y = Div(t, b)"
    assert_rewrites("IntegerRun", run(body, 2, 3, "int32"), "Div")
    assert_unchanged("IntegerRun", run(body, 20, 30, "uint8"))
    assert_unchanged("IntegerRun", run("t = Div(x, a) y = Mul(t, a)", dtype="int32"))


def test_factors_stay_apart_however_far_the_floor_is():
    model = """g (float[N] x, float[1] z, float[1] low) => (float[N] y)
        <float two = {2}, float d = {41}> {
        a = Mul(x, two) t0 = Div(a, d) t1 = Add(t0, z) t2 = Max(t1, low) t3 = Add(t2, z)
        t4 = Max(t3, low) y = Floor(t4)
    }"""
    original = onnx.parser.parse_model(at_opset(17, model))
    x = 20.5 * np.arange(1, 41, dtype="f4")
    feeds = {"x": x, "z": np.zeros(1, "f4"), "low": -np.ones(1, "f4")}
    result = onnxhone.optimize(original, "cleanup", strict=True)
    assert onnxhone.verify(original, result, feeds=feeds, rtol=0, atol=0).agree
    assert_unchanged("ConstantRun", model)
    assert_rewrites("ConstantRun", model.replace("Floor", "Tanh"))
