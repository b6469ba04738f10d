import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort.convolutions import fused_conv
from tests.plugins.fusions.spelling import model

OPERANDS = {"x": ["N", 2, 5, 5], "w": (2, 2, 3, 3), "b": (2,)}


@pytest.mark.parametrize(
    "formula",
    [
        "Relu(Conv(x, w, b, strides=[2, 1]))",
        "Clip(Conv(x, w), 0, 6)",
        "HardSigmoid(Conv(x, w, b), alpha=0.1)",
        "LeakyRelu(x + Conv(x, w, pads=[1, 1, 1, 1]))",
    ],
)
def test_an_activation_joins_the_convolution(formula):
    assert_rewrites(fused_conv, model(formula, **OPERANDS), ["com.microsoft::FusedConv"])


@pytest.mark.parametrize(
    "formula", ["c = Conv(x, w); c * Sigmoid(c)", "Relu(Conv(x, w) + 1)", "Clip(Conv(x, w), 6, 0)"]
)
def test_near_misses(formula):
    assert_unchanged(fused_conv, model(formula, **OPERANDS))


def test_float16_stays():
    assert_unchanged("FusedConv", model("Relu(Conv(x, w))", dtype=np.float16, **OPERANDS))
