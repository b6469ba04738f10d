import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import logic
from tests.plugins.lowering.checks import lowered, parse


def model(node, dtype="float"):
    return f"g ({dtype}[4,6] x, {dtype}[6] z, bool[4,1] c, bool[6] d) => (y) {{ y = {node} }}"


@pytest.mark.parametrize(
    ("pattern", "node", "dtype", "left"),
    [
        ("lower_is_nan", "IsNaN(x)", "float", "Equal Not"),
        ("lower_is_nan_by_order", "IsNaN(x)", "float", "GreaterOrEqual Not"),
        ("lower_is_inf", "IsInf(x)", "float", "Abs GreaterOrEqual"),
        ("lower_order_by_mirror", "Less(x, z)", "float", "Greater"),
        ("lower_weak_order", "LessOrEqual(x, z)", "float", "Greater Equal Or"),
        ("lower_weak_order", "GreaterOrEqual(x, z)", "int64", "Greater Not"),
        ("lower_equal", "Equal(x, z)", "int32", "GreaterOrEqual GreaterOrEqual And"),
        ("lower_xor", "Xor(c, d)", "float", "Or And Not And"),
        ("lower_where", "Where(c, x, z)", "int64", "Cast Mul Sub Mul Add"),
    ],
)
def test_each_is_spelled_with_others(pattern, node, dtype, left):
    assert_rewrites(getattr(logic, pattern), parse(model(node, dtype)), left)
    lowered(model(node, dtype), node.partition("(")[0])


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("float", 0, 0), ("double", 0, 1), ("float", 1, 0), ("float16", 1, 1)],
)
def test_each_infinity(dtype, low, high):
    node = f"IsInf<detect_negative = {low}, detect_positive = {high}>(x)"
    lowered(model(node, dtype), "IsInf", opset=20)


def test_nan_without_equal():
    assert "GreaterOrEqual" in lowered(model("IsNaN(x)"), "IsNaN", "Equal")
    assert "Greater" in lowered(model("IsNaN(x)"), "IsNaN", "Equal", opset=11)


def test_a_product_would_spread_an_infinity():
    assert_unchanged(logic.lower_where, parse(model("Where(c, x, z)")))


def test_truth_has_no_order():
    assert_unchanged(logic.lower_equal, parse(model("Equal(c, d)")))


@pytest.mark.parametrize("node", ["And(a, b)", "Or(a, b)", "Not(a)"])
def test_connectives(node):
    lowered(f"g (bool[N,8] a, bool[8] b) => (y) {{ y = {node} }}", "And", "Or", "Not")
