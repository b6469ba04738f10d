import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort.activations import bias_fast_gelu, bias_gelu, contrib_gelu, quick_gelu
from tests.plugins.fusions.spelling import model

X = ["N", 8]
ERF = "0.5 * x * (1 + Erf(x / 1.4142135))"
TANH = "0.5 * x * (1 + Tanh(0.7978846 * (x + 0.044715 * x ** 3)))"


@pytest.mark.parametrize(("formula", "kernel"), [(ERF, "Gelu"), (TANH, "FastGelu")])
def test_gelu(formula, kernel):
    assert_rewrites(contrib_gelu, model(formula, 17, x=X), [f"com.microsoft::{kernel}"])


def test_a_scalar_is_not_given_to_fast_gelu():
    assert_unchanged(contrib_gelu, model(TANH, 17, x=[]))


def test_the_standard_operator_wins():
    assert_unchanged(contrib_gelu, model(ERF, 20, x=X))


def test_a_bias_joins_gelu():
    biased = model(f"x = b + x; {ERF}", 17, x=X, b=(8,))
    assert_rewrites(bias_gelu, biased, ["com.microsoft::BiasGelu"], also=[contrib_gelu])


def test_a_bias_joins_fast_gelu():
    biased = model(f"x = x + b; {TANH}", 17, x=X, b=(8,))
    assert_rewrites(bias_fast_gelu, biased, ["com.microsoft::FastGelu"], also=[contrib_gelu])


@pytest.mark.parametrize("b", [(1,), (1, 8)])
def test_a_bias_that_broadcasts_stays(b):
    assert_unchanged(bias_gelu, model(f"x = x + b; {ERF}", 17, x=X, b=b), also=[contrib_gelu])


@pytest.mark.parametrize("formula", ["x * Sigmoid(x)", "Sigmoid(1.702 * x) * x"])
def test_quick_gelu(formula):
    assert_rewrites(quick_gelu, model(formula, 17, x=X), ["com.microsoft::QuickGelu"])


@pytest.mark.parametrize("formula", ["y * Sigmoid(x)", "x * Sigmoid(x + 1)"])
def test_other_gates_stay(formula):
    assert_unchanged(quick_gelu, model(formula, 17, x=X, y=X))
