import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.activations import (
    hard_sigmoid,
    hard_sigmoid_gate,
    hard_swish,
    leaky_relu,
    leaky_relu_from_max,
    mish,
)
from tests.plugins.fusions.spelling import model

X = ["N", 16]


@pytest.mark.parametrize(
    "formula", ["Clip(x + 3, 0, 6) / 6", "Clip(0.2 * x + 0.5, 0, 1)", "Clip(x, -3, 3) / 6 + 0.5"]
)
def test_hard_sigmoid(formula):
    assert_rewrites(hard_sigmoid, model(formula, x=X), "HardSigmoid")


@pytest.mark.parametrize(
    "formula",
    ["Clip(x, 0, 1)", "Clip(x + 3, 0, 6) / 5", "Clip(x + 3, 6, 0) / 6", "Clip(x - 1000, 0, 6) / 6"],
)
def test_other_clips_stay(formula):
    assert_unchanged(hard_sigmoid, model(formula, x=X))


@pytest.mark.parametrize(
    "formula", ["x * Clip(x + 3, 0, 6) / 6", "Clip(x + 3, 0, 6) * 0.166667 * x"]
)
def test_hard_swish(formula):
    assert_rewrites(
        hard_swish, model(formula, x=X), "HardSwish", also=[hard_sigmoid, hard_sigmoid_gate]
    )


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x * Clip(x + 3, 0, 6) * 0.05", "HardSwish Mul"),
        ("x * Clip(x + 3, 0, 6)", "HardSwish Mul"),
        ("x * Clip(0.5 * x + 1, 0, 4) / 4", "HardSigmoid Mul"),
    ],
)
def test_a_gate_with_any_scale(formula, expected):
    assert_rewrites(hard_sigmoid_gate, model(formula, x=X), expected, also=[hard_swish])


@pytest.mark.parametrize("formula", ["x * Clip(x, 0, 6)", "x * Clip(x + 3, 1, 6)"])
def test_other_clipped_gates_stay(formula):
    assert_unchanged(hard_sigmoid_gate, model(formula, x=X))


@pytest.mark.parametrize("formula", ["x * HardSigmoid(x)", "y * HardSigmoid(x, alpha=0.16666667)"])
def test_other_gates_stay(formula):
    assert_unchanged(hard_swish, model(formula, x=X, y=X))


@pytest.mark.parametrize(
    "formula",
    [
        "Where(Greater(x, 0), x, 0.1 * x)",
        "Where(LessOrEqual(x, 0), x * 3, x)",
        "Relu(x) + 0.1 * Min(x, 0)",
        "Relu(x) - 0.1 * Relu(Neg(x))",
    ],
)
def test_leaky_relu(formula):
    assert_rewrites(leaky_relu, model(formula, x=X), "LeakyRelu")


def test_leaky_relu_as_a_maximum():
    assert_rewrites(leaky_relu_from_max, model("Max(0.2 * x, x)", x=X), "LeakyRelu")
    assert_unchanged(leaky_relu_from_max, model("Max(2 * x, x)", x=X))
    assert_unchanged(leaky_relu_from_max, model("Max(0.2 * x, x)", dtype=np.float64, x=X))


def test_mish():
    assert_rewrites(mish, model("Tanh(Softplus(x)) * x", x=X), "Mish")
