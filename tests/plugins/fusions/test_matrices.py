import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.matrices import gemm
from tests.plugins.fusions.spelling import model


@pytest.mark.parametrize("c", [(), (4,), ["N", 1], ["N", 4]])
def test_gemm(c):
    assert_rewrites(gemm, model("c + MatMul(x, w)", x=["N", 3], w=(3, 4), c=c), "Gemm")


@pytest.mark.parametrize(
    ("x", "c"), [([2, 2, 3], (4,)), ([3], (4,)), (["N", 3], (2, 4)), ([2, 3], (1, 1, 4))]
)
def test_other_shapes_stay(x, c):
    assert_unchanged(gemm, model("MatMul(x, w) + c", x=x, w=(3, 4), c=c))


def test_integers_stay():
    assert_unchanged(gemm, model("MatMul(x, w) + 1", dtype=np.int32, x=[2, 3], w=(3, 4)))


def test_a_quantized_product_stays():
    formula = "MatMul(x, DequantizeLinear(w, 0.1)) + 1"
    assert_unchanged(gemm, model(formula, x=[2, 3], w=np.ones((3, 4), np.int8)))
