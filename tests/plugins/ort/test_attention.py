import functools

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort.attention import GroupQueryAttention, MultiHeadAttention
from tests.plugins import attention_models
from tests.plugins.attention_models import (
    GUARDED,
    KEEP,
    LOWEST,
    PLAIN,
    PRODUCT,
    ZEROED,
    block,
    feeds,
    folded_into_batch,
    grouped,
    in_float16,
    model,
)

check = functools.partial(attention_models.check, ["onnxruntime"])
CAPPED = "a = Div(dots, cap)  b = Tanh(a)  s = Mul(b, cap)"


def operators(original, patterns="cleanup+onnxruntime", **options):
    """Those left, in a result that agrees with the original, also with an empty cache."""
    result = onnxhone.optimize(original, patterns=patterns, strict=True, **options)
    assert onnxhone.verify(original, result, feeds=feeds(original, {"P": 0}, {"S": 1})).agree
    return [node.op_type for node in result.graph.node]


def test_a_block_with_its_heads_is_one_node():
    original = block("scaled = Div(dots, cap)  s = Add(scaled, bias)", 17, "float[B,2,S,T] bias")
    expected = ["com.microsoft::MultiHeadAttention"]
    assert_rewrites(MultiHeadAttention(), original, expected, also="onnxruntime")


def test_one_head_of_the_key_for_all_queries():
    inputs = "float[2,2,3,8] qh, float[2,1,3,8] kh, float[2,1,3,8] vh"
    body = f"{PRODUCT}  s = Mul(dots, half)  {PLAIN}  y = MatMul(p, vh)"
    original = model(inputs, body, 17, "float[?,?,?,?] y")
    result = assert_rewrites(GroupQueryAttention(), original, also="onnxruntime")
    assert "GroupQueryAttention" in [node.op_type for node in result.graph.node]


@pytest.mark.parametrize(
    ("scores", "softmax", "expected"),
    [
        ("s = Where(keep, dots, minus_inf)", GUARDED, "Where ReduceMax Less Where"),
        ("s = Where(keep, dots, minus_inf)", PLAIN, "Where"),
        ("m = Where(keep, zero, lowest)  s = Add(dots, m)", GUARDED, "Where"),
        ("s = Where(keep, dots, billion)", PLAIN, "Where"),
        ("s = Where(keep, dots, lowest)", ZEROED, "Where ReduceMax Less Where"),
    ],
)
def test_masked_rows_are_mended_only_where_needed(scores, softmax, expected):
    check(block(scores, 17, KEEP, softmax), f"{expected} MultiHeadAttention")


@pytest.mark.parametrize("masked", [float(LOWEST), -np.inf])
def test_a_mask_of_unknown_values_for_each_head(masked):
    original = block("s = Add(dots, mask)", 17, "float[2,S,T] mask", GUARDED)
    check(original, "MultiHeadAttention IsNaN Where", feeds(original, mask=masked))


def test_float16():
    scores = "m = Where(keep, zero, lowest)  s = Add(dots, m)"
    check(in_float16(block(scores, 17, KEEP)), "Where MultiHeadAttention")


def test_heads_folded_into_the_batch():
    check(folded_into_batch(13), "Max MultiHeadAttention")


@pytest.mark.parametrize("mask", ["1", "4"])
@pytest.mark.parametrize(("past", "kernel"), [(True, "MultiHead"), (False, "GroupQuery")])
def test_grouped_heads(past, kernel, mask):
    left = operators(grouped(17, past=past, mask=mask))
    assert left.count(f"{kernel}Attention") == 1
    assert not {"Softmax", "MatMul"} & set(left)


def test_keys_beside_a_past_have_their_heads_merged():
    inputs = "float[B,2,S,8] qh, float[B,2,S,8] k, float[B,2,S,8] v"
    inputs += ", float[B,2,P,8] k0, float[B,2,P,8] v0"
    body = f"""one_length = Add(qh, k)  kh = Concat<axis = 2>(k0, k)  vh = Concat<axis = 2>(v0, v)
        {PRODUCT}  s = Mul(dots, half)  {PLAIN}  y = MatMul(p, vh)"""
    original = model(
        inputs,
        body,
        17,
        ", ".join(f"float[?,?,?,?] {name}" for name in ("y", "kh", "vh", "one_length")),
    )
    check(original, "Transpose Reshape " * 4 + "MultiHeadAttention Add")


def test_an_empty_batch_is_refused_before_it_reaches_the_grouped_kernel():
    original = grouped(17, past=False)
    result = onnxhone.optimize(original, patterns="default+onnxruntime")
    lengths = next(n for n in result.graph.node if n.op_type == "GroupQueryAttention").input[6]
    assert next(n for n in result.graph.node if lengths in n.output).op_type == "Gather"
    session = onnxruntime.InferenceSession(result.SerializeToString())
    with pytest.raises((Fail, InvalidArgument)):
        session.run(None, feeds(original, {"B": 0, "S": 3})[-1])


@pytest.mark.parametrize(("opset", "kernel"), [(23, "Attention"), (25, "MultiHeadAttention")])
def test_the_standard_operator_wins_where_it_has_a_kernel(opset, kernel):
    model = block("s = Mul(dots, half)", opset)
    assert operators(model, "default+onnxruntime", target_opset=opset) == [kernel]


def test_near_misses():
    assert_unchanged(MultiHeadAttention(), block(CAPPED, 17))
    assert_unchanged(GroupQueryAttention(), block(CAPPED, 17))
    assert_unchanged(GroupQueryAttention(), grouped(17, past=True))
