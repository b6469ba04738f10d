import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.matrices import gemm, linear_between_transposes
from tests.plugins.fusions.spelling import model


@pytest.mark.parametrize("c", [(), (4,), ["N", 1], ["N", 4]])
def test_gemm(c):
    assert_rewrites(gemm, model("c + MatMul(x, w)", x=["N", 3], w=(3, 4), c=c), "Gemm")


@pytest.mark.parametrize(
    ("x", "c"), [([2, 2, 3], (4,)), ([3], (4,)), (["N", 3], (2, 4)), ([2, 3], (1, 1, 4))]
)
def test_other_shapes_stay(x, c):
    assert_unchanged(gemm, model("MatMul(x, w) + c", x=x, w=(3, 4), c=c))


def between_transposes(addend, p=(1, 0, 2), q=(1, 0, 2), w=(3, 3), b=(3,)):
    formula = f"Transpose(MatMul(Transpose(x, perm={p}), w) {addend}, perm={q})"
    return model(formula, x=[3, 3, 3], w=w, b=b)


@pytest.mark.parametrize(("addend", "expected"), [("", "MatMul"), ("+ b", "MatMul Add")])
def test_transposes_around_a_linear_layer_cancel(addend, expected):
    assert_rewrites(linear_between_transposes, between_transposes(addend), expected)


@pytest.mark.parametrize(
    "changes", [{"p": (0, 2, 1), "q": (0, 2, 1)}, {"q": (2, 0, 1)}, {"w": (3, 3, 3)}, {"b": (3, 3)}]
)
def test_transposes_that_matter_stay(changes):
    assert_unchanged(linear_between_transposes, between_transposes("+ b", **changes))


def test_integers_stay():
    assert_unchanged(gemm, model("MatMul(x, w) + 1", dtype=np.int32, x=[2, 3], w=(3, 4)))


def test_a_quantized_product_stays():
    formula = "MatMul(x, DequantizeLinear(w, 0.1)) + 1"
    assert_unchanged(gemm, model(formula, x=[2, 3], w=np.ones((3, 4), np.int8)))
