import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.activations import gelu
from tests.plugins.fusions.spelling import model

X = ["N", 8]


@pytest.mark.parametrize(
    "formula",
    [
        "x * (Erf(x / 1.4142135) + 1) * 0.5",
        "x * (0.5 + 0.5 * Erf(0.70710678 * x))",
        "0.5 * x * (1 - Erf(Neg(x) / 1.41421))",
        "0.5 * x * (1 + Tanh(0.7978846 * (x + 0.044715 * x ** 3)))",
        "x / 2 * (1 + Tanh(x * 0.7978846 * (1 + 0.044715 * x * x)))",
        "x * Sigmoid(1.5957691 * (x + 0.044715 * (x * x * x)))",
    ],
)
def test_spellings(formula):
    assert_rewrites(gelu, model(formula, x=X), "Gelu")


def test_float16_rounds_the_constants():
    formula = "0.5 * x * (1 + Tanh(0.7978846 * (x + 0.044715 * x ** 3)))"
    assert_rewrites(gelu, model(formula, dtype=np.float16, x=X), "Gelu")


def test_other_factors_follow():
    gated = model("y * x * (1 + Erf(x / 1.4142135))", x=X, y=X)
    assert_rewrites(gelu, gated, "Gelu Mul Mul")


@pytest.mark.parametrize(
    "formula",
    [
        "0.5 * x * (1 + Erf(x / 1.414))",
        "0.5 * x * (1 - Erf(x / 1.4142135))",
        "0.5 * y * (1 + Erf(x / 1.4142135))",
        "0.5 * x / (1 + Erf(x / 1.4142135))",
        "0.5 * x * (wide + Erf(x / 1.4142135))",
        "0.5 * x * (1 + Tanh(0.7978846 * (x + 0.0447 * x ** 3)))",
        "0.5 * x * (1 + Tanh(0.7978846 * (x + 0.044715 * y ** 3)))",
    ],
)
def test_near_misses(formula):
    assert_unchanged(gelu, model(formula, x=X, y=X, wide=np.ones((1, 1, 1), np.float32)))
