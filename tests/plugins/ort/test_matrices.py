import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort.matrices import fused_matmul
from tests.plugins.fusions.spelling import model

OPERANDS = {"a": ["N", 3, 3], "b": ["N", 3, 3]}


@pytest.mark.parametrize(
    "formula",
    [
        "MatMul(a, Transpose(b, perm=[0, 2, 1])) / 8",
        "MatMul(Transpose(a * 0.5, perm=[0, 2, 1]), 3 * b)",
    ],
)
def test_transposes_and_scales_join_the_product(formula):
    assert_rewrites(fused_matmul, model(formula, **OPERANDS), ["com.microsoft::FusedMatMul"])


@pytest.mark.parametrize(
    "formula",
    [
        "MatMul(a, w) * 2",
        "MatMul(a, b) + 2",
        "2 / MatMul(a, b)",
        "MatMul(a, Transpose(b, perm=[1, 0, 2]))",
    ],
)
def test_other_products_stay(formula):
    assert_unchanged(fused_matmul, model(formula, a=[3, 3, 3], b=[3, 3, 3], w=(3, 3)))


def test_a_float16_scale_stays_in_its_place():
    assert_unchanged(fused_matmul, model("MatMul(a / 8, b)", dtype=np.float16, **OPERANDS))
