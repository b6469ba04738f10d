import numpy as np
import onnx
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.models import parse

TABLE = np.random.default_rng(0).normal(size=(40, 8)).astype(np.float32)


def tied(head):
    made = parse("g (int64[B,S] i) => (float[B,S,40] y) { e = Gather(table, i) y = MatMul(e, w) }")
    made.graph.initializer.extend(map(onnx.numpy_helper.from_array, (TABLE, head), ("table", "w")))
    return made


def test_a_tied_table_is_stored_once():
    result = assert_rewrites("TiedTable", tied(TABLE.T), "Gather Transpose MatMul")
    assert [tensor.name for tensor in result.graph.initializer] == ["w"]


def test_a_head_that_differs_in_one_element_keeps_its_table():
    head = TABLE.T.copy()
    head[-1, -1] += 1
    assert_unchanged("TiedTable", tied(head))


def einsum(equation):
    return f"""g (float[B,S,2,4] a, float[B,S,2,4] b) => (float[?,?,?,?] y)
        {{ y = Einsum<equation = "{equation}">(a, b) }}"""


def test_a_batched_product_becomes_matmul():
    assert_rewrites("EinsumAsMatMul", einsum("bsnh,btnh->bnts"), "Transpose Transpose MatMul")


@pytest.mark.parametrize("equation", ["bsnh,bsnh->bsnh", "bsnh,bsnk->bsnh"])
def test_other_einsums_stay(equation):
    assert_unchanged("EinsumAsMatMul", einsum(equation))
