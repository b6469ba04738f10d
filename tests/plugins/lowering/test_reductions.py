import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import reductions
from tests.plugins.lowering.checks import lowered, parse


@pytest.mark.parametrize(
    ("pattern", "node"),
    [
        ("lower_sum_of_powers", "ReduceL2<keepdims = 0>(x, a)"),
        ("lower_sum_of_powers", "ReduceL1(x)"),
        ("lower_log_sum_exp", "ReduceLogSumExp<keepdims = 0>(x, a)"),
        ("lower_reduce_mean", "ReduceMean(x, a)"),
        ("lower_reduce_min", "ReduceMin(x, a)"),
        ("lower_global_pool", "GlobalAveragePool(x)"),
    ],
)
def test_a_reduction_is_spelled_with_others(pattern, node):
    text = f"g (float[N,4,6] x) => (y) <int64[2] a = {{0, -1}}> {{ y = {node} }}"
    assert_rewrites(getattr(reductions, pattern), parse(text))
    lowered(text, node.partition("(")[0].partition("<")[0], edges=False, empty=False)


def running(declared, axis=1, attributes="exclusive = 0"):
    return f"g ({declared} x) => (y) <int64 a = {{{axis}}}> {{ y = CumSum<{attributes}>(x, a) }}"


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(
    ("declared", "axis", "mark"),
    [("int64[N,M,2]", 1, "MatMul"), ("float[N,7,2]", -2, "Pad"), ("float[N,M,6]", 1, "Where")],
)
def test_each_way_of_a_running_sum(declared, axis, mark, exclusive, reverse):
    text = running(declared, axis, f"exclusive = {exclusive}, reverse = {reverse}")
    assert mark in lowered(text, "CumSum")


@pytest.mark.parametrize(
    ("pattern", "declared"),
    [
        ("lower_cum_sum", "int32[2,3]"),
        ("lower_cum_sum_by_shifts", "float[2,4]"),
        ("lower_cum_sum_by_mask", "float[2,3]"),
    ],
)
def test_the_variants_of_a_running_sum(pattern, declared):
    assert_rewrites(getattr(reductions, pattern), parse(running(declared)))


def test_an_infinity_must_not_reach_earlier_sums():
    assert_unchanged(reductions.lower_cum_sum, parse(running("float[2,3]")))


def test_a_range_is_a_running_sum():
    text = """g (float[N] x) => (y) <int64 from = {1}, int64 by = {2}>
        { to = Size(x) y = Range(from, to, by) }"""
    assert_rewrites(reductions.lower_range, parse(text))
    lowered(text, "Range")


def test_a_range_whose_length_depends_on_the_data():
    text = "g (int64 a, int64 b, int64 c) => (y) { y = Range(a, b, c) }"
    assert_unchanged(reductions.lower_range, parse(text))
