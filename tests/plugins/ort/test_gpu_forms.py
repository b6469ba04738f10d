import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.attention.halves import NarrowMask
from onnxhone_ort.attention import NarrowBias
from onnxhone_ort.gpu.deep_rows import RaiseDeepRows
from onnxhone_ort.gpu.flags import CausalFlag, KeyLengths
from tests.models import assert_same, normal, parse, run

STANDARD = "y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v, m{})"
OWN = 'y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, "", "", m{})'
CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64[1] last = {1}, int64[2] outer = {0, 1},
    int64[3] inner = {1, 2, 3}, float none = {0}, float low = {-inf}, float billion = {-1e9},
    float slight = {-5}, float lowest = {-3.4028235e38},
    float deep = {-9.9e28}, float deeper = {-3.4028233e38}"""
POSITIONS = """s = Shape<start = 1, end = 2>(q) n = Squeeze(s) keys = Range(zero, n, one)
    rows = Unsqueeze(keys, last)"""
QKV = {name: normal(2, 3, 8, seed=seed) for seed, name in enumerate("qkv")}


def attention(body, inputs="", outputs=""):
    text = f"""g (float[B,S,8] q, float[B,S,8] k, float[B,S,8] v{inputs}) => (float[B,S,8] y{outputs})
        <{CONSTANTS}> {{ {body} }}"""
    return parse(text, 24, domains=["com.microsoft"])


def causal(node, compare="LessOrEqual(keys, rows)", fill="low"):
    mask = f"seen = {compare} flat = Where(seen, none, {fill}) m = Unsqueeze(flat, outer)"
    return attention(f"{POSITIONS} {mask} {node.format('').replace('(q, k, v', '(q, q, q')}")


@pytest.mark.parametrize("node", [STANDARD, OWN])
def test_a_causal_mask_becomes_the_flag(node):
    result = assert_rewrites(CausalFlag(), causal(node), also="onnxruntime")
    assert len(result.graph.node) == 1


@pytest.mark.parametrize("node", [STANDARD, OWN])
def test_near_misses_of_a_causal_mask(node):
    for compare in ("Less(keys, rows)", "GreaterOrEqual(keys, rows)", "Equal(keys, rows)"):
        assert_unchanged(CausalFlag(), causal(node, compare), also="onnxruntime")
    assert_unchanged(CausalFlag(), causal(node, fill="slight"), also="onnxruntime")


@pytest.mark.parametrize(
    ("fill", "upper", "k", "fires"),
    [
        ("float[1] {-inf}", 1, "one", True),
        ("float[1] {-inf}", 1, "zero", False),
        ("bool[1] {1}", 0, "zero", True),
        ("bool[1] {0}", 1, "one", False),
    ],
)
def test_a_triangle(fill, upper, k, fires):
    model = attention(f"""s = Shape<start = 1, end = 2>(q) size = Concat<axis = 0>(s, s)
        full = ConstantOfShape<value = {fill}>(size) m = Trilu<upper = {upper}>(full, {k}) {STANDARD.format("")}""")
    (assert_rewrites if fires else assert_unchanged)(CausalFlag(), model)


def cached(node):
    body = f"""s = Shape<start = 1, end = 2>(q) n = Squeeze(s)
        p = Shape<start = 2, end = 3>(k0) before = Squeeze(p) total = Add(before, n)
        keys = Range(zero, total, one) own = Range(before, total, one) rows = Unsqueeze(own, last)
        seen = LessOrEqual(keys, rows) flat = Where(seen, none, low) m = Unsqueeze(flat, outer)
        {node.format(", k0, v0").replace("y =", "y, k1, v1 =")} both = Concat<axis = 2>(q, k)"""
    outputs = ", float[B,2,?,4] k1, float[B,2,?,4] v1, float[B,S,16] both"
    return attention(body, ", float[B,2,P,4] k0, float[B,2,P,4] v0", outputs)


@pytest.mark.parametrize("node", [STANDARD, OWN])
@pytest.mark.parametrize("past", [0, 1, 4])
def test_the_diagonal_starts_behind_the_past(node, past):
    model = cached(node)
    result = onnxhone.optimize(model, patterns="onnxruntime+onnxruntime-gpu", target_opset=24)
    assert "Range" not in [one.op_type for one in result.graph.node]
    assert_same(model, result, **QKV, k0=normal(2, 2, past, 4), v0=normal(2, 2, past, 4, seed=1))


def padded(compare="Less(keys, ends)", fill="low"):
    mask = f"""ends = Unsqueeze(lengths, inner) seen = {compare} row = Where(seen, none, {fill})
        wide = Concat<axis = 0>(last, last, s, s) m = Expand(row, wide)"""
    return attention(f"{POSITIONS} {mask} {STANDARD.format('')}", ", int64[B] lengths")


@pytest.mark.parametrize("fill", ["low", "lowest", "billion"])
def test_a_mask_of_lengths_becomes_those(fill):
    feeds = [QKV | {"lengths": np.int64(ends)} for ends in ([3, 2], [1, 0], [7, -1])]
    result = assert_rewrites(KeyLengths(), padded(fill=fill), feeds=feeds)
    assert "Range" not in [node.op_type for node in result.graph.node]


def test_near_misses_of_lengths():
    for model in (
        padded("LessOrEqual(keys, ends)"),
        padded("Greater(keys, ends)"),
        padded(fill="slight"),
    ):
        assert_unchanged(KeyLengths(), model)


@pytest.mark.parametrize("fill", ["lowest", "billion"])
@pytest.mark.parametrize(("pattern", "node"), [(NarrowMask(), STANDARD), (NarrowBias(), OWN)])
def test_a_mask_is_brought_into_the_range_of_float16(pattern, node, fill):
    model = attention(f"m = Where(keep, none, {fill}) {node.format('')}", ", bool[B,1,S,S] keep")
    keep = np.tril(np.ones((2, 1, 3, 3), bool))
    keep[1, ..., 0] = False  # Padded on the left, the first row is masked throughout.
    assert_rewrites(pattern, model, feeds=QKV | {"keep": keep}, also="onnxruntime")


@pytest.mark.parametrize("fill", ["lowest", "deeper", "low"])
def test_no_row_stays_where_cuda_would_take_it_for_blocked(fill):
    body = f"""a = Where(keep, none, {fill}) m = Where(other, a, lowest) {STANDARD.format("")}"""
    model = attention(body, ", bool[B,1,S,S] keep, bool[S] other")
    keep = np.tril(np.ones((2, 1, 3, 3), bool), -1)
    feeds = QKV | {"keep": keep, "other": np.array([True, False, True])}
    result = assert_rewrites(RaiseDeepRows(), model, feeds=feeds)
    result.graph.output.add(name=result.graph.node[-1].input[3])
    top = run(result, **feeds)[1].max(-1)
    assert ((top > -1e30) | (top == np.finfo("f").min)).all()


def test_a_deep_row_is_still_averaged_over_the_past():
    node = STANDARD.format(", k0, v0").replace("y =", "y, k1, v1 =")
    inputs = ", bool[B,1,S,T] keep, float[B,2,P,4] k0, float[B,2,P,4] v0"
    outputs = ", float[B,2,T,4] k1, float[B,2,T,4] v1"
    model = attention(f"m = Where(keep, none, deeper) {node}", inputs, outputs)
    past = {"k0": normal(2, 2, 2, 4), "v0": normal(2, 2, 2, 4, seed=1)}
    keep = np.tril(np.ones((2, 1, 3, 5), bool), -1)
    assert_rewrites(RaiseDeepRows(), model, feeds=QKV | past | {"keep": keep})


def test_a_moderate_mask_stays():
    model = attention(
        f"m = Where(keep, none, slight) {STANDARD.format('')}", ", bool[B,1,S,S] keep"
    )
    assert_unchanged(NarrowMask(), model)
