import functools

import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.fused_heads import AttentionHeads, QueryScale, RotaryHeads
from tests.plugins import attention_models
from tests.plugins.attention_models import HEADS, KEEP, MERGE, QKV, feeds, model
from tests.plugins.fusions import spelling

check = functools.partial(attention_models.check, [AttentionHeads(), RotaryHeads()])
GROUPED = "float[2,3,32] q, float[2,3,16] k, float[2,3,16] v"
TABLES = "float[B,S,4] cos, float[B,S,4] sin"


def repeating(attention, axis=2, outputs="float[?,?,?] y"):
    body = f"""
        {HEADS}  k5 = Unsqueeze(kh, axis)  ke = Expand(k5, five)  kr = Reshape(ke, four)
        v5 = Unsqueeze(vh, axis)  ve = Expand(v5, five)  vr = Reshape(ve, four)  {attention} {MERGE}
    """
    constants = f"""int64[1] axis = {{{axis}}}, int64[5] five = {{2, 2, 2, 3, 8}},
        int64[4] four = {{2, 4, 3, 8}}"""
    return model(GROUPED, body, 23, outputs, constants)


def test_heads_are_merged():
    body = f"{HEADS}  o = Attention(qh, kh, vh, keep)  {MERGE}"
    original = model(f"{QKV}, {KEEP}", body, 23)
    assert_rewrites(AttentionHeads(), original, "Attention", feeds=feeds(original))


def test_repeated_heads_become_groups():
    check(repeating("o = Attention<is_causal = 1>(qh, kr, vr)"), "Attention")


def test_tiled_heads_are_no_groups():
    assert_unchanged(AttentionHeads(), repeating("o = Attention(qh, kr, vr)", axis=1))


def test_a_present_keeps_its_repeated_heads():
    outputs = "float[?,?,?] y, float[?,?,?,?] kc, float[?,?,?,?] vc"
    original = repeating("o, kc, vc = Attention(qh, kr, vr)", outputs=outputs)
    assert_unchanged(AttentionHeads(), original)


def test_a_cache_stays_split():
    inputs = "float[B,S,32] q, float[B,S,16] k, float[B,S,16] v"
    inputs += ", float[B,2,P,8] k0, float[B,2,P,8] v0"
    body = f'{HEADS}  o, kc, vc = Attention(qh, kh, vh, "", k0, v0)  {MERGE}'
    original = model(inputs, body, 23, "float[?,?,?] y, float[?,?,?,?] kc, float[?,?,?,?] vc")
    check(original, "Attention", feeds(original, {"P": 0}))


def test_the_scores_remain_an_output():
    body = f'{HEADS}  o, "", "", scores = Attention(qh, kh, vh)  {MERGE}'
    check(model(QKV, body, 23, "float[?,?,?] y, float[?,?,?,?] scores"), "Attention")


def test_a_rotation_hands_merged_heads_to_attention():
    body = f"{HEADS}  qr = RotaryEmbedding(qh, cos, sin)  o = Attention(qr, kh, vh)  {MERGE}"
    original = model(f"{QKV}, {TABLES}", body, 23)
    expected, inputs = "RotaryEmbedding Attention", feeds(original)
    assert_rewrites(RotaryHeads(), original, expected, also=[AttentionHeads()], feeds=inputs)


@pytest.mark.parametrize("last", ["y = Add(qr, qh)", "y = Add(qr, qr)  z = Neg(q4)"])
def test_split_heads_with_other_users_stay(last):
    body = f"{HEADS}  qr = RotaryEmbedding(qh, cos, sin)  {last}"
    outputs = "float[?,?,?,?] y" + (", float[?,?,?,?] z" if "z" in last else "")
    assert_unchanged(RotaryHeads(), model(f"{QKV}, {TABLES}", body, 23, outputs))


def projected(query, keys=5, dtype="f4"):
    formula = f"Attention(Transpose({query}, perm=[0, 2, 1, 3]), k, k, scale=0.3)"
    shapes = {"x": [2, 3, 2, 4], "z": [2, 3, 2, 4], "k": [2, 2, keys, 4], "w": (4, 4), "b": (4,)}
    return spelling.model(formula, dtype=dtype, **shapes)


@pytest.mark.parametrize("query", ["MatMul(x, w)", "b + MatMul(x, w)"])
def test_the_scale_goes_into_the_weights_of_the_query(query):
    result = assert_rewrites(QueryScale(), projected(query))
    assert [attribute.f for attribute in result.graph.node[-1].attribute] == [1]


@pytest.mark.parametrize(
    "given", [("MatMul(x, w) + z",), ("x + b",), ("MatMul(x, w)", 3), ("MatMul(x, w)", 5, "f2")]
)
def test_the_scale_stays(given):
    assert_unchanged(QueryScale(), projected(*given))
