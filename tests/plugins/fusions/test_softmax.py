import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.softmax import (
    log_softmax,
    masked_by_arithmetic,
    softmax,
    softmax_shift,
    unshifted_softmax,
)
from tests.plugins.fusions.spelling import model

X = [3, 3, 3]


@pytest.mark.parametrize("axes", [[-1], [1]])
def test_softmax(axes):
    formula = f"e = Exp(x - ReduceMax(x, {axes})); e / ReduceSum(e, {axes})"
    assert_rewrites(softmax, model(formula, x=X), "Softmax")


def test_softmax_without_the_maximum():
    formula = "e = Exp(x); e / Unsqueeze(ReduceSum(e, [2], keepdims=0), [2])"
    assert_rewrites(unshifted_softmax, model(formula, x=X), "Softmax")
    assert_unchanged(unshifted_softmax, model(formula, dtype=np.float16, x=X))


@pytest.mark.parametrize(
    "quotient",
    ["e / ReduceSum(e, [2], keepdims=0)", "e / ReduceSum(e, [1, 2])", "x / ReduceSum(e, [2])"],
)
def test_other_quotients_stay(quotient):
    assert_unchanged(unshifted_softmax, model(f"e = Exp(x); {quotient}", x=X))


def test_an_inner_axis_needs_opset_13():
    assert_unchanged(unshifted_softmax, model("e = Exp(x); e / ReduceSum(e, axes=[1])", 11, x=X))


def test_an_inner_axis_of_a_large_tensor_stays():
    images = model("e = Exp(x); e / ReduceSum(e, [1])", x=[1, 2, 96, 96])
    assert_unchanged(unshifted_softmax, images)


@pytest.mark.parametrize(("most", "left"), [(1023, 3), (1024, 1)])
def test_the_size_for_an_inner_axis_is_an_option(most, left):
    images = model("e = Exp(x); e / ReduceSum(e, [1])", x=[1, 32, 32])
    result = onnxhone.optimize(images, "fusions", option={"fusions.inner_softmax_size": most})
    assert len(result.graph.node) == left


def test_log_softmax():
    formula = "s = x - ReduceMax(x, [2]); s - Log(ReduceSum(Exp(s), [2]))"
    assert_rewrites(log_softmax, model(formula, x=X), "LogSoftmax")


def test_softmax_subtracts_the_maximum_itself():
    assert_rewrites(softmax_shift, model("Softmax(x - ReduceMax(x, [2]))", x=X), "Softmax")
    assert_unchanged(softmax_shift, model("Softmax(x - ReduceMax(x, [1]))", x=X))


def test_a_mask_that_is_multiplied_in():
    formula = "k = Less(m, 0); Softmax(x * Cast(k, to=1) + fill * Cast(Not(k), to=1))"
    finite, infinite = (model(formula, x=X, m=[3, 3], fill=np.float32(n)) for n in (-1e30, "-inf"))
    assert_rewrites(masked_by_arithmetic, finite, "Less Where Softmax")
    assert_unchanged(masked_by_arithmetic, infinite)
