import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import activations
from tests.plugins.lowering.checks import lowered, parse, run


def unary(node, dtype="float"):
    return f"g ({dtype}[N,4,6] x) => (y) {{ y = {node}(x) }}"


@pytest.mark.parametrize(
    ("pattern", "node", "left"),
    [
        ("lower_hard_sigmoid", "HardSigmoid<alpha = 0.3, beta = 0.4>", "Mul Add Clip"),
        ("lower_hard_swish", "HardSwish", "HardSigmoid Mul"),
        ("lower_leaky_relu", "LeakyRelu<alpha = 0.2>", "Mul Max"),
        ("lower_relu", "Relu", "Max"),
        ("lower_gelu", "Gelu", "Div Erf Add Mul Mul"),
        ("lower_mish", "Mish", "Softplus Tanh Mul"),
        ("lower_softplus", "Softplus", None),
        ("lower_sigmoid", "Sigmoid", "Neg Exp Add Div"),
        ("lower_softmax", "Softmax<axis = 1>", "ReduceMax Sub Exp ReduceSum Div"),
    ],
)
def test_an_activation_is_spelled_out(pattern, node, left):
    assert_rewrites(getattr(activations, pattern), parse(unary(node), 20), left)
    lowered(unary(node), node.partition("<")[0], opset=20)


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ('Gelu<approximate = "tanh">', 20),
        ("LeakyRelu<alpha = 0.0>", 16),
        ("LeakyRelu<alpha = 2.0>", 11),
        ("LeakyRelu<alpha = -1.0>", 13),
        ("LogSoftmax", 13),
        ("Softmax", 11),
        ("HardSigmoid", 9),
    ],
)
def test_other_attributes_and_opsets(node, opset):
    lowered(unary(node), node.partition("<")[0], opset=opset)


def test_a_lowering_may_pass_through_another():
    assert sorted(lowered(unary("HardSwish"), "HardSwish", "HardSigmoid", "Clip")) == sorted(
        ["Mul", "Add", "Max", "Min", "Mul"]
    )


def test_prelu():
    model = "g (float[2,4,6] x, float[4,1] s) => (y) { y = PRelu(x, s) }"
    assert_rewrites(activations.lower_prelu, parse(model), "Less Mul Where")
    lowered(model, "PRelu")


def test_a_slope_that_is_larger_than_the_input():
    model = "g (float[1] x, float[4] s) => (y) { y = PRelu(x, s) }"
    assert_unchanged(activations.lower_prelu, parse(model))


def test_softplus_keeps_its_tiny_results():
    model = parse("g (float[3] x) => (y) { y = Softplus(x) }")
    x = np.array([-10, -20, -60], np.float32)
    (y,) = run(onnxhone.optimize(model, lower_op=["Softplus"]), {"x": x})
    np.testing.assert_allclose(y, np.logaddexp(x, 0), 1e-5)
