import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_cleanup.logic import (
    and_of_nots,
    compare_with_truth,
    decided_logic,
    decided_where,
    not_not,
    or_of_nots,
    same_operands,
    where_as_cast,
    where_not,
)


def graph(body, result="bool"):
    return f"""g (bool[3] c, bool[3] d, float[3] x, float[N,3] z, int32[3] i, int32[3] j)
        => ({result}[3] y)
        <bool yes = {{1}}, bool no = {{0}}, bool[3] none = {{0, 0, 0}},
         float one = {{1}}, float zero = {{0}}> {{ {body} }}"""


def test_nots_cancel_or_join():
    assert_rewrites(not_not, graph("t = Not(c) u = Not(t) y = Or(u, d)"), "Or")
    assert_rewrites(and_of_nots, graph("t = Not(c) u = Not(d) y = And(t, u)"), "Or Not")
    assert_rewrites(or_of_nots, graph("t = Not(c) u = Not(d) y = Or(t, u)"), "And Not")
    assert_rewrites(where_not, graph("t = Not(c) y = Where(t, x, one)", "float"), "Where")


@pytest.mark.parametrize(("old", "new"), [("Less", "GreaterOrEqual"), ("LessOrEqual", "Greater")])
def test_only_an_integer_comparison_has_an_opposite(old, new):
    assert_rewrites("NotComparison", graph(f"t = {old}(i, j) y = Not(t)"), new)
    assert_unchanged("NotComparison", graph(f"t = {old}(x, one) y = Not(t)"))


def test_equal_operands():
    assert_rewrites(same_operands, graph("t = And(c, c) y = Not(t)"), "Not")
    assert_unchanged(same_operands, graph("y = Xor(c, c)"))


def test_false_decides_an_and_of_its_own_shape():
    assert_rewrites(decided_logic, graph("t = And(c, none) y = Xor(t, d)"), "Xor")
    assert_unchanged(decided_logic, graph("y = And(c, no)"))
    assert_unchanged(decided_logic, graph("y = Or(c, none)"))


@pytest.mark.parametrize(
    ("node", "left"),
    [("Equal(c, yes)", "Or"), ("Equal(no, c)", "Not Or"), ("Xor(c, yes)", "Not Or")],
)
def test_comparing_with_a_truth_value(node, left):
    assert_rewrites(compare_with_truth, graph(f"t = {node} y = Or(t, d)"), left)


@pytest.mark.parametrize("node", ["Where(yes, x, one)", "Where(none, one, x)", "Where(c, x, x)"])
def test_a_decided_where_goes(node):
    assert_rewrites(decided_where, graph(f"t = {node} y = Neg(t)", "float"), "Neg")


@pytest.mark.parametrize("node", ["Where(yes, one, x)", "Where(c, one, one)"])
def test_a_where_that_widens_stays(node):
    assert_unchanged(decided_where, graph(f"y = {node}", "float"))


def test_choosing_one_or_zero_is_a_cast():
    assert_rewrites(where_as_cast, graph("y = Where(c, one, zero)", "float"), "Cast")
    assert_unchanged(where_as_cast, graph("y = Where(c, zero, one)", "float"))
