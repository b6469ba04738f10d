"""Inputs whose sizes share a name, as hand-written `dynamic_axes` make them."""

import pytest

import onnxhone
from tests.core.test_interface import declared
from tests.models import assert_same, normal, ops, parse

GIVEN = "<int64[1] zero = {0}, int64[1] one = {1}, int64 first = {0}, int64 step = {1}>"
LENGTHS = "n = Shape<start=1>(x) p = Shape<start=1>(past)"


def model(body, more=""):
    inputs = f"float[batch,seq] x, float[batch,seq] past{more}"
    return parse(f"g ({inputs}) => (float[?,?] y) {GIVEN} {{ {LENGTHS} {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        "f = Cast<to=1>(p) s = Add(x, f) y = Concat<axis=1>(past, s)",
        "y = Slice(past, zero, n, one)",
        "d = Sub(p, n) f = Cast<to=1>(d) y = Mul(x, f)",
        "last = Neg(n) t = Slice(past, last, p, one) y = Add(x, t)",
        "a = Squeeze(n) r = Range(first, a, step) t = Gather<axis=1>(past, r) y = Add(t, t)",
        # One token broadcasts against the cache, but the Concat shows that they differ.
        "f = Cast<to=1>(p) b = Add(x, past) c = Concat<axis=1>(b, x) e = Concat<axis=1>(past, x) s = Mul(c, f) y = Add(s, e)",
    ],
)
def test_two_lengths_of_one_name_stay_two(body):
    result = onnxhone.optimize(model(body), "cleanup+demand")
    assert_same(model(body), result, x=normal(1, 1), past=normal(1, 5, seed=1))


def test_a_mask_that_is_longer_than_the_tokens_is_not_joined_to_them():
    body = """all = Concat<axis=1>(past, x) seen = Mul(all, mask) wide = Add(x, mask)
        m = Shape<start=1>(mask) f = Cast<to=1>(m) s = Mul(seen, f) y = Add(s, wide)"""
    original = model(body, ", float[batch,seq] mask")
    result = onnxhone.optimize(original, "cleanup")
    assert_same(original, result, x=normal(1, 1), past=normal(1, 5), mask=normal(1, 6))


def test_the_two_sides_of_one_input_need_not_be_equal():
    text = "g (float[size,size] x) => (float[?,?] y) { t = Transpose(x) s = Shape(t) y = Reshape(x, s) }"
    assert_same(parse(text), onnxhone.optimize(parse(text), "cleanup"), x=normal(2, 3))


def test_sizes_that_a_broadcast_joins_are_one():
    body = "s = Shape(past) r = Reshape(x, s) y = Add(r, past) z = Add(x, past)"
    joined = model(body.replace("y = Add(r, past) z", "y = Mul(r, z) z"))
    assert sorted(ops(onnxhone.optimize(joined, "cleanup"))) == ["Add", "Mul"]


def test_each_of_two_lengths_can_be_given_its_size():
    original = model("y = Concat<axis=1>(past, x)")
    result = onnxhone.optimize(original, [], input_shape=["x:2,1", "past:2,5"])
    assert declared(result.graph.output) == {"y": [2, 6]}


def test_an_expand_stretches_one_size_to_its_namesake():
    original = model("s = Shape(x) e = Expand(past, s) y = Concat<axis=1>(x, e)")
    assert_same(original, onnxhone.optimize(original), x=normal(2, 3), past=normal(1, 3, seed=1))
