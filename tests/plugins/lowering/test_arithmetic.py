import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import arithmetic
from tests.plugins.lowering.checks import lowered, parse, run


def model(node, dtype="float"):
    return f"""g ({dtype}[4,6] x, {dtype}[6] z, {dtype} given) => (y)
        <{dtype} one = {{1}}, {dtype} three = {{3}}, {dtype} four = {{4}}> {{ y = {node} }}"""


@pytest.mark.parametrize(
    ("pattern", "node", "dtype", "left"),
    [
        ("lower_sum", "Sum(x, z, x)", "float", "Add Add"),
        ("lower_neg", "Neg(x)", "float", "Mul"),
        ("lower_abs", "Abs(x)", "float", "Neg Max"),
        ("lower_reciprocal", "Reciprocal(x)", "float", "Div"),
        ("lower_clip", "Clip(x, one)", "float", "Max Min"),
        ("lower_clip", 'Clip(x, "", one)', "int64", "Min"),
        ("lower_clip", "Clip(x, one, given)", "float", "Max Greater Where"),
        ("lower_extreme", "Max(x, z)", "float", "Greater IsNaN Or Where"),
        ("lower_extreme", "Min(x, z, one)", "int64", "Greater Where Greater Where"),
        ("lower_mod", "Mod<fmod = 1>(x, three)", "int64", "Div Mul Sub"),
        ("lower_mod", "Mod(x, three)", "int32", "Div Mul Sub Less Cast Mul Add"),
        ("lower_mod_by_power_of_two", "Mod<fmod = 1>(x, four)", "float", None),
        ("lower_mod_of_floats", "Mod<fmod = 1>(x, three)", "float", None),
    ],
)
def test_each_is_spelled_with_others(pattern, node, dtype, left):
    assert_rewrites(getattr(arithmetic, pattern), parse(model(node, dtype)), left)
    lowered(model(node, dtype), node.partition("(")[0].partition("<")[0])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize("fmod", [0, 1])
def test_the_signs_of_a_remainder(dtype, fmod):
    divisors = np.array([1, 2, 7, -1, -2, -7]).astype(dtype)
    lowered(model(f"Mod<fmod = {fmod}>(x, z)", dtype), "Mod", feeds=[{"z": divisors}])


def test_a_place_is_never_negative():
    text = """g (float[12] x) => (y) <int64[1] k = {3}, int64 w = {4}>
        { v, i = TopK(x, k) y = Mod(i, w) }"""
    assert sorted(lowered(text, "Mod", edges=False)) == ["Div", "Mul", "Sub", "TopK"]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_remainder_of_floats_is_exact(dtype):
    kind = np.finfo(dtype)
    numbers = [0, 0.1, 1, -1, 7, -0.3, kind.max, kind.smallest_subnormal, np.inf, -np.inf, np.nan]
    x = np.array(numbers, dtype)
    name = dtype.removesuffix("32")
    original = parse(f"g ({name}[N,1] x, {name}[N] z) => (y) {{ y = Mod<fmod = 1>(x, z) }}")
    (y,) = run(onnxhone.optimize(original, lower_op=["Mod"]), {"x": x[:, None], "z": x})
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y, np.fmod(x[:, None], x))


def test_quotients_that_would_be_rounded():
    assert_unchanged(arithmetic.lower_mod_by_power_of_two, parse(model("Mod<fmod = 1>(x, three)")))
    assert_unchanged(arithmetic.lower_mod_of_floats, parse(model("Mod<fmod = 1>(x, z)", "double")))
