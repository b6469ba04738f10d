import pytest

import onnxhone
from onnxhone import dims


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("a + b - a", "b"),
        ("(a + 1) * (a - 1)", "a*a - 1"),
        ("(4*a*b) // (2*b)", "2*a"),
        ("(a // 2) // 3", "a // 6"),
        ("(2*a + 1) // 2", "a"),
        ("(6*a) % 3", "0"),
        ("min(a, a + 1)", "a"),
        ("max(b, a, b)", "max(a, b)"),
        ("min(a // 2, a)", "a // 2"),
    ],
)
def test_equal_expressions_compare_equal(a, b):
    assert dims.parse(a) == dims.parse(b)


@pytest.mark.parametrize(("a", "b"), [("a // 2 * 2", "a"), ("min(a, b)", "a"), ("a", "b")])
def test_others_do_not(a, b):
    assert dims.parse(a) != dims.parse(b)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("s0 + seq", {"s0", "seq"}),
        ("max(a, 2*b) // 3", {"a", "b"}),
        ("lambda + in", {"lambda", "in"}),
        ("12", set()),
        ("batch size", {"batch size"}),
        ("a +", {"a +"}),
        ("", {""}),
        ("__import__('os')", {"__import__('os')"}),
    ],
)
def test_tokens(text, names):
    assert dims.parse_expression_tokens(text) == names


def test_what_is_no_expression_is_refused():
    with pytest.raises(TypeError):
        dims.parse_expression_tokens(3)
    with pytest.raises(onnxhone.Error, match="not an expression"):
        dims.parse("a ** b")


def test_renaming_keeps_the_order():
    assert dims.rename_expression("s0 + seq", {"s0": "batch"}) == "batch+seq"
    assert dims.rename_expression("z * (s1 + s10)", {"s1": "z", "z": "a"}) == "a*(z+s10)"
    assert dims.rename_expression("2 * s", {"s": "past + seq"}) == "2*(past+seq)"


def test_renaming_and_simplifying():
    assert dims.rename_dynamic_expression("s1 + seq - s2", {"s1": "a", "s2": "a"}) == "seq"
    assert dims.rename_dynamic_expression("a + ", {"a": "b"}) == "a + "
    assert dims.rename_dynamic_expression("a // 0", {}) == "a // 0"


def test_names_map_to_the_first_original_that_they_equal():
    rename = dims.rename_dynamic_dimensions
    assert rename({"s0": {"batch", "s7"}}, {"batch"}) == dict.fromkeys(
        ["batch", "s0", "s7"], "batch"
    )
    constraints = {"s0": {"s1"}, "s1": {"z", "b", "DYN0"}, "alone": {"other"}}
    assert rename(constraints, {"z", "b", "DYN0"}) == {
        "DYN0": "DYN0",
        "b": "b",
        "z": "z",
        "s0": "b",
        "s1": "b",
    }
