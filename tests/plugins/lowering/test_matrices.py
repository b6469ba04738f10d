import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import matrices
from tests.plugins.lowering.checks import lowered, parse


@pytest.mark.parametrize(
    ("node", "left"),
    [
        ("Gemm(a, b)", "MatMul"),
        ("Gemm<transB = 1>(a, b, c)", "Transpose MatMul Add"),
        ("Gemm<transA = 1, alpha = 2.0, beta = 0.5>(a, b, c)", "Transpose MatMul Mul Mul Add"),
        ("Gemm<beta = 0.0>(a, b, c)", "MatMul"),
    ],
)
def test_gemm(node, left):
    model = f"g (float[3,3] a, float[3,3] b, float[3] c) => (y) {{ y = {node} }}"
    assert_rewrites(matrices.lower_gemm, parse(model), left)
    lowered(model, "Gemm")


def test_integers_are_not_scaled():
    model = "g (int32[3,3] a) => (y) { y = Gemm<alpha = 0.5>(a, a) }"
    assert_unchanged(matrices.lower_gemm, parse(model))


def triangle(dtype, node="Trilu(x)"):
    return f"g ({dtype}[2,N,M] x, int64 k) => (y) {{ y = {node} }}"


@pytest.mark.parametrize("dtype", ["float", "int64", "bool"])
@pytest.mark.parametrize("upper", [0, 1])
def test_trilu(dtype, upper):
    lowered(triangle(dtype, f"Trilu<upper = {upper}>(x)"), "Trilu")
    diagonals = [{"k": k} for k in (-9, -1, 1, 9)]
    lowered(triangle(dtype, f"Trilu<upper = {upper}>(x, k)"), "Trilu", feeds=diagonals)


def test_only_finite_numbers_are_cut_by_a_product():
    assert_rewrites(matrices.lower_trilu, parse(triangle("float")))
    assert_rewrites(matrices.lower_trilu_by_product, parse(triangle("int64")))
    assert_unchanged(matrices.lower_trilu_by_product, parse(triangle("float")))
