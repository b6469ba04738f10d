import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering.functions import LowerFunction
from tests.plugins.lowering.checks import assert_same, draw, lowered, parse, run


def model(node, outputs="y"):
    return f"""g (float[N,4,2,3] x, int32[1] like, float[N,2,3] theta) => ({outputs})
        <int64[2] crop = {{3, 2}}, int64[4] size = {{2, 1, 3, 2}}> {{ {outputs} = {node} }}"""


def test_an_operator_is_its_body():
    assert_rewrites(LowerFunction(), parse(model("Softsign(x)")), "Abs Add Div")


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("Elu<alpha = 0.5>(x)", 11),
        ("Selu(x)", 13),
        ("Celu<alpha = 2.0>(x)", 12),
        ("Shrink<bias = 0.25>(x)", 11),
        ("ThresholdedRelu(x)", 22),
        ("Swish<alpha = 2.0>(x)", 24),
        ("CenterCropPad<axes = [2, 3]>(x, crop)", 18),
    ],
)
def test_bodies_with_attributes_and_of_other_opsets(node, opset):
    lowered(model(node), node.partition("(")[0].partition("<")[0], opset=opset)


@pytest.mark.parametrize("opset", [13, 18])
def test_a_body_whose_axes_are_an_operand(opset):
    text = model("MeanVarianceNormalization(x)").replace("(y)", "(float[N,4,2,3] y)")
    lowered(text, "MeanVarianceNormalization", opset=opset, edges=False, empty=False)


def test_a_body_that_depends_on_types():
    assert lowered(model("CastLike(x, like)"), "CastLike", edges=False) == ["Cast"]


def test_a_body_with_branches():
    text = model("AffineGrid(theta, size)").replace("[N,2,3]", "[2,2,3]")
    assert "If" not in lowered(text, "AffineGrid", opset=20, edges=False)


def test_a_body_that_calls_another_function():
    assert "Exp" in lowered(model("Celu(x)"), "Celu", "Elu")


def test_several_outputs():
    text = model("DynamicQuantizeLinear(x)", "y, scale, zero")
    lowered(text, "DynamicQuantizeLinear", edges=False, empty=False)


def test_a_scalar_stays_one():
    lowered("g (float x) => (y) { y = Celu(x) }", "Celu")


@pytest.mark.parametrize(
    ("dtype", "node"), [("int32", "Shrink<bias = 0.75>"), ("float", "Celu<alpha = -0.5>")]
)
def test_a_body_that_would_misread_an_attribute(dtype, node):
    text = f"g ({dtype}[2] x) => (y) {{ y = {node}(x) }}"
    assert_unchanged(LowerFunction(), parse(text))


def test_a_body_that_would_overflow():
    assert_unchanged(LowerFunction(), parse(model("Softplus(x)")))


def test_an_opset_that_has_no_body_for_it():
    assert_unchanged(LowerFunction(), parse(model("Softmax(x)"), 11))


@pytest.mark.parametrize(
    "node",
    [
        "GreaterOrEqual(x, z)",
        "Celu(x)",
        'Einsum<equation = "ij,kj->ik">(x, z)',
        "Trilu(x)",
        "HardSwish(x)",
        "Gelu(x)",
        "Mish(x)",
        "LayerNormalization(x, w)",
        "RMSNormalization(x, w)",
    ],
)
def test_going_down_to_an_opset_that_lacks_the_operator(node):
    model = parse(f"g (float[N,4] x, float[N,4] z, float[4] w) => (y) {{ y = {node} }}", 23)
    result = onnxhone.optimize(model, patterns="lowering", target_opset=11, strict=True)
    assert result.opset_import[0].version == 11
    assert_same(lambda feeds: run(model, feeds), result, draw(model, lambda name: 3))
