import functools

import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.attention.standard import Attention
from tests.plugins import attention_models
from tests.plugins.attention_models import (
    GUARDED,
    HEADS,
    KEEP,
    LOWEST,
    MERGE,
    PLAIN,
    PRODUCT,
    QKV,
    ZEROED,
    block,
    feeds,
    folded_into_batch,
    grouped,
    in_float16,
    model,
)

check = functools.partial(attention_models.check, [Attention()])


def test_a_block_with_its_heads_is_one_node():
    original = block("scaled = Div(dots, cap)  s = Add(scaled, bias)", 23, "float[B,2,S,T] bias")
    assert_rewrites(Attention(), original, "Mul Attention", also="cleanup", feeds=feeds(original))


def test_grouped_heads_and_a_cache_that_may_be_empty():
    original = grouped(23, past=True)
    inputs = feeds(original, {"P": 0}, {"S": 1})
    check(original, "Where Expand Attention Concat", inputs)


def test_present_without_past():
    check(grouped(23, past=False), "Where Attention")


@pytest.mark.parametrize(
    ("scores", "softmax", "expected"),
    [
        ("m = Where(keep, zero, minus_inf)  s = Add(dots, m)", GUARDED, "Where"),
        ("m = Where(keep, zero, minus_inf)  s = Add(m, dots)", PLAIN, "Where ReduceMax Sub Add"),
        ("m = Where(keep, zero, lowest)  s = Add(dots, m)", GUARDED, "Where"),
        ("m = Where(keep, zero, lowest)  s = Add(dots, m)", PLAIN, "Where"),
        ("s = Where(keep, dots, minus_inf)", GUARDED, "Where"),
        ("s = Where(keep, dots, billion)", PLAIN, "Where"),
        ("s = Where(keep, lowest, dots)", PLAIN, "Where"),
        ("s = Where(keep, dots, minus_inf)", ZEROED, "Where"),
        ("s = Where(keep, dots, billion)", ZEROED, "Where"),
        ("s = Where(keep, lowest, dots)", ZEROED.replace("w, zero", "zero, w"), "Where"),
        ("m = Where(keep, zero, billion)  a = Add(dots, m)  s = Mul(a, half)", PLAIN, "Where Mul"),
        ("m = Where(keep, zero, cap)  s = Sub(dots, m)", PLAIN, "Where Neg"),
        (
            "m = Where(keep, zero, lowest)  a = Where(keep, dots, lowest)  s = Add(a, m)",
            GUARDED,
            "Where Add Mul",
        ),
    ],
)
def test_fully_masked_rows_stay_as_they_were(scores, softmax, expected):
    check(block(scores, 23, KEEP, softmax), f"{expected} Attention")


@pytest.mark.parametrize("masked", [float(LOWEST), -1e9, -np.inf])
def test_a_padding_mask_of_unknown_values(masked):
    original = block("s = Add(dots, mask)", 23, "float[B,1,1,T] mask", GUARDED)
    check(original, "Mul Expand Attention", feeds(original, mask=masked))


def test_the_two_lowest_values_stay_apart():
    original = block("s = Add(dots, mask)", 23, "float[S,T] mask")
    inputs = feeds(original, mask=float(LOWEST))
    inputs[0]["mask"][0, 1] = np.nextafter(np.float32(LOWEST), np.float32(0))
    check(original, "Mul Attention", inputs)


def test_a_mask_that_hides_nothing_is_dropped():
    scores = "m = Where(keep, zero, zero)  s = Add(dots, m)"
    check(block(scores, 23, KEEP), "Attention")


def test_softcap():
    scores = "a = Div(dots, cap)  b = Tanh(a)  c = Mul(b, cap)  s = Where(keep, c, lowest)"
    check(block(scores, 23, KEEP), "Where Attention")


@pytest.mark.parametrize("masked", ["lowest", "minus_inf"])
def test_float16_with_softmax_in_float32(masked):
    scores = f"m = Where(keep, zero, {masked})  s = Add(dots, m)"
    softmax = """wide = Cast<to = 1>(s)  e = Softmax<axis = -1>(wide)  w = Cast<to = 10>(e)
        bad = IsNaN(w)  p = Where(bad, zero, w)"""
    shift = "ReduceMax Max Sub" if masked == "lowest" else ""
    check(in_float16(block(scores, 23, KEEP, softmax)), f"Where {shift} Attention")


def test_a_product_in_float16_that_weighs_values_in_float32():
    inputs = "float16[B,2,S,8] qh, float16[B,2,T,8] kh, float[B,2,T,8] vh, float[S,T] mask"
    body = f"{PRODUCT}  wide = Cast<to = 1>(dots)  s = Add(wide, mask)  {PLAIN}  y = MatMul(p, vh)"
    original = model(inputs, body, 23, "float[?,?,?,?] y")
    whole = [{name: array.round() for name, array in one.items()} for one in feeds(original)]
    check(original, "Cast Cast Mul Attention", whole)


def test_scores_that_pass_through_axes_of_size_1():
    body = """
        dots = MatMul(q, k)  d4 = Unsqueeze(dots, three)  s = Reshape(d4, by_head)
        w = Softmax<axis = -1>(s)  w5 = Unsqueeze(w, three)  p = Reshape(w5, flat)  y = MatMul(p, v)
    """
    constants = "int64[1] three = {3}, int64[4] by_head = {3, 2, 3, 5}, int64[3] flat = {6, 3, 5}"
    inputs = "float[6,3,4] q, float[6,4,5] k, float[6,5,4] v"
    original = model(inputs, body, 23, constants=constants)
    assert_rewrites(Attention(), original)
    other_rows = model(inputs, body, 23, constants=constants.replace("3, 2, 3, 5", "3, 2, 5, 3"))
    assert_unchanged(Attention(), other_rows)


def test_heads_folded_into_the_batch():
    original = folded_into_batch(23)
    check(original, "Max Mul Attention", feeds(original, mask=-np.inf))


def test_sequence_first_with_a_mask_for_each_folded_head():
    body = f"""
        qs = Mul(q, half)
        q3 = Reshape(qs, heads)  k3 = Reshape(k, heads)  v3 = Reshape(v, heads)
        qh = Transpose<perm = [1, 0, 2]>(q3)  kt = Transpose<perm = [1, 2, 0]>(k3)
        vh = Transpose<perm = [1, 0, 2]>(v3)
        dots = MatMul(qh, kt)  s = Where(keep, dots, lowest)  {PLAIN}  o = MatMul(p, vh)
        ot = Transpose<perm = [1, 0, 2]>(o)  y = Reshape(ot, wide)
    """
    inputs = "float[3,2,16] q, float[5,2,16] k, float[5,2,16] v, bool[4,3,5] keep"
    constants = "int64[3] heads = {0, 4, 8}, int64[3] wide = {3, 2, 16}"
    expected = "Transpose Transpose Transpose Reshape Where Attention Transpose"
    check(model(inputs, body, 23, constants=constants), expected)


EINSUMS = f"""
    q4 = Reshape(q, split)  k4 = Reshape(k, split)  v4 = Reshape(v, split)
    s = Einsum<equation = "aecd,abcd->acbe">(k4, q4)  {PLAIN}
    o = Einsum<equation = "acbe,aecd->abcd">(p, v4)  y = Reshape(o, merge)
"""


def test_products_spelled_as_einsum():
    check(model(QKV, EINSUMS, 23), "Attention")


@pytest.mark.parametrize("equation", ["aceb,aecd->abcd", "acbe,afcd->abcd", "acbe,aecb->aecb"])
def test_other_einsums_stay(equation):
    inputs = "float[B,8,16] q, float[B,8,16] k, float[B,8,16] v"
    assert_unchanged(Attention(), model(inputs, EINSUMS.replace("acbe,aecd->abcd", equation), 23))


@pytest.mark.parametrize("weighting", ["MatMul(v, pt)", "MatMul(pt, v)", "MatMul(v, p)"])
def test_weights_that_are_transposed_or_on_the_right_stay(weighting):
    body = f"""
        qt = Transpose<perm = [0, 2, 1]>(q)  dots = MatMul(qt, k)  s = Mul(dots, half)  {PLAIN}
        pt = Transpose<perm = [0, 2, 1]>(p)  y = {weighting}
    """
    inputs = "float[B,8,8] q, float[B,8,8] k, float[B,8,8] v"
    assert_unchanged(Attention(), model(inputs, body, 23))


def test_a_packed_projection():
    body = f"""
        x5 = Reshape(x, packed)  parts = Transpose<perm = [2, 0, 3, 1, 4]>(x5)
        qh = Gather(parts, i0)  kh = Gather(parts, i1)  vh = Gather(parts, i2)
        {PRODUCT}  s = Mul(dots, half)  {PLAIN}  o = MatMul(p, vh)  {MERGE}
    """
    constants = "int64[5] packed = {0, 0, 3, 2, 8}, int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {-1}"
    check(model("float[B,S,48] x", body, 23, constants=constants), "Split Attention")


def test_a_mask_for_each_window():
    body = f"""
        {HEADS} {PRODUCT}  biased = Add(dots, bias)  by_window = Reshape(biased, windows)
        masked = Add(by_window, mask)  s = Reshape(masked, flat)
        {PLAIN}  o = MatMul(p, vh)  {MERGE}
    """
    inputs = "float[6,4,16] q, float[6,4,16] k, float[6,4,16] v"
    inputs += ", float[2,4,4] bias, float[3,1,4,4] mask"
    constants = "int64[5] windows = {2, 3, 2, 4, 4}, int64[4] flat = {6, 2, 4, 4}"
    check(model(inputs, body, 23, constants=constants), "Expand Reshape Add Mul Attention")


@pytest.mark.parametrize("kv_heads", [1, 2])
def test_heads_that_come_split(kv_heads):
    inputs = f"float[B,2,S,8] qh, float[B,{kv_heads},T,8] kh, float[B,{kv_heads},T,4] vh"
    body = f"{PRODUCT}  s = Mul(dots, half)  {PLAIN}  y = MatMul(p, vh)"
    check(model(inputs, body, 23, "float[?,?,?,?] y"), "Attention")


@pytest.mark.parametrize(
    ("scores", "inputs", "softmax"),
    [
        ("s = Mul(dots, half)", "", "p = Softmax<axis = 2>(s)"),
        ("s = Mul(dots, slight)", "", PLAIN),
        ("s = Mul(dots, zero)", "", PLAIN),
        ("s = Where(keep, dots, slight)", KEEP, PLAIN),
        ("a = Where(keep, dots, billion)  s = Add(a, mask)", f"{KEEP}, float[S,T] mask", PLAIN),
        ("a = Add(dots, mask)  s = Tanh(a)", "float[S,T] mask", PLAIN),
        ("s = Add(dots, mask)", "float[other,1,S,T] mask", PLAIN),
        ("top = ReduceMax(dots, two)  s = Sub(dots, top)", "", PLAIN),
        ("s = Max(dots, slight)", "", PLAIN),
        ("s = Max(dots, lowest, slight)", "", PLAIN),
        ("s = Max(dots)", "", PLAIN),
        ("s = Mul(dots, half)", "", GUARDED.replace("zero", "half")),
        ("s = Mul(dots, half)", KEEP, ZEROED),
        ("s = Where(keep, lowest, dots)", KEEP, ZEROED),
        ("s = Where(keep, dots, slight)", KEEP, ZEROED),
        ("s = Where(keep, dots, lowest)", KEEP, ZEROED.replace("zero", "half")),
        ("s = Where(other, dots, lowest)", f"{KEEP}, bool[S,T] other", ZEROED),
        ("a = Add(dots, mask)  s = Where(keep, a, lowest)", f"{KEEP}, float[S,T] mask", ZEROED),
        ("a = Cast<to = 10>(dots)  s = Cast<to = 1>(a)", "", PLAIN),
    ],
)
def test_near_misses(scores, inputs, softmax):
    assert_unchanged(Attention(), block(scores, 23, inputs, softmax))


def test_a_key_that_is_shared_by_the_batch_stays():
    inputs = "float[B,2,S,8] qh, float[1,2,T,8] kh, float[1,2,T,8] vh"
    body = f"{PRODUCT}  s = Mul(dots, half)  {PLAIN}  y = MatMul(p, vh)"
    assert_unchanged(Attention(), model(inputs, body, 23, "float[?,?,?,?] y"))


@pytest.mark.parametrize("opset", [22, 25])
def test_opsets_without_a_kernel(opset):
    assert_unchanged("Attention", block("s = Mul(dots, half)", opset))
