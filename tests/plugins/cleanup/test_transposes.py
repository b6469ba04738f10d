from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_cleanup.transposes import transpose_no_op, transpose_transpose


def test_two_transposes_are_one():
    model = """g (float[2,3,4] x) => (float[?,?,?] y) {
        t = Transpose<perm=[1,0,2]>(x)
        y = Transpose<perm=[0,2,1]>(t)
    }"""
    assert_rewrites(transpose_transpose, model, ["Transpose"])


def test_a_transpose_that_moves_nothing_goes():
    model = "g (float[N,3] x) => (float[N,3] y) { t = Transpose<perm=[0,1]>(x) y = Relu(t) }"
    assert_rewrites(transpose_no_op, model, ["Relu"])


def test_a_square_transpose_stays():
    assert_unchanged(transpose_no_op, "g (float[3,3] x) => (float[3,3] y) { y = Transpose(x) }")
