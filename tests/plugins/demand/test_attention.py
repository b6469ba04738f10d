import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites
from tests.models import assert_same, normal, ops
from tests.plugins.demand.graphs import MICROSOFT, assert_cuts, assert_stays, graph

QKV = "float[B,S,8] q, float[B,S,8] k, float[B,S,8] v"
PAST = "float[B,2,P,4] pk, float[B,2,P,4] pv"
PRESENT = "float[?,?,?] y, float[?,?,?,?] nk, float[?,?,?,?] nv"
HEADS = "q_num_heads=2, kv_num_heads=2"
READS = {
    "first": "y = Gather<axis=1>(o, zero)",
    "last": "y = Slice(o, back, end, one)",
    "second": "y = Slice(o, one, two, one)",
    "every other": "y = Slice(o, zero, end, one, two)",
    "each item's own": "m = ReduceSum<keepdims=0>(k, two) i = ArgMax<axis=1>(m) r = GatherND<batch_dims=1>(o, i) y = Unsqueeze(r, one)",
}


def feeds(tokens=5, **more):
    return {name: normal(2, tokens, 8, seed=seed) for seed, name in enumerate("qkv")} | more


def cache(length):
    return {"pk": normal(2, 2, length, 4, seed=3), "pv": normal(2, 2, length, 4, seed=4)}


def attention_of(model):
    return next(node for node in model.graph.node if node.op_type.endswith("Attention"))


def assert_only_queries_are_cut(model, given):
    inputs = attention_of(assert_rewrites("demand", model, feeds=given)).input
    assert inputs[0] != "q" and inputs[1:3] == ["k", "v"]


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", ["", "float", "bool"])
def test_queries_and_the_mask_are_cut(read, causal, mask):
    body = f"o = Attention<{HEADS}, is_causal={causal}>(q, k, v{mask and ', mask'}) {read}"
    model = graph(QKV + (mask and f", {mask}[B,1,S,S] mask"), body, opset=23)
    result = onnxhone.optimize(model, "demand")
    assert attention_of(result).input[0] != "q" and attention_of(result).input[1:3] == ["k", "v"]
    for tokens in (1, 2, 5):
        scores = normal(2, 1, tokens, tokens)
        # Left padding hides every key from the first query.
        scores[1, ..., 0] = -np.inf
        masks = {"": {}, "float": {"mask": scores}, "bool": {"mask": scores > -1}}
        assert_same(model, result, **feeds(tokens, **masks[mask]))


@pytest.mark.parametrize("read", ["first", "last", "second"])
@pytest.mark.parametrize("past", [0, 3])
def test_the_cache_stays_whole(read, past):
    body = f'o, nk, nv = Attention<{HEADS}, is_causal=1>(q, k, v, "", pk, pv) {READS[read]}'
    model = graph(f"{QKV}, {PAST}", body, PRESENT, opset=23)
    assert_only_queries_are_cut(model, feeds(**cache(past)))


def test_the_last_causal_query_needs_no_mask():
    body = f"o = Attention<{HEADS}, is_causal=1>(q, q, q) {READS['last']}"
    model = graph("float[B,S,8] q", body, opset=23)
    assert ops(assert_cuts(model, "q")) == ["Slice", "Attention"]


def test_the_last_of_fewer_causal_queries_does_not_see_all_keys():
    inputs = QKV.replace("S,8] q", "T,8] q")
    model = graph(inputs, f"o = Attention<{HEADS}, is_causal=1>(q, k, v) {READS['last']}", opset=23)
    assert_only_queries_are_cut(model, feeds() | {"q": normal(2, 3, 8)})


def test_split_heads():
    inputs = "float[B,2,S,4] q, float[B,2,T,4] k, float[B,2,T,4] v, float[S,T] mask"
    body = "o = Attention(q, k, v, mask) y = Slice(o, back, end, {})"
    assert_cuts(graph(inputs, body.format("two"), "float[?,?,?,?] y", opset=23), "q mask")
    assert_cuts(graph(inputs, body.format("zero"), "float[?,?,?,?] y", opset=23), "q k v")
    assert_stays(graph(inputs, body.format("one"), "float[?,?,?,?] y", opset=23))


def test_scores_that_are_read_keep_all_queries():
    body = f'o, "", "", s = Attention<{HEADS}>(q, k, v) {READS["last"]}'
    assert_stays(graph(QKV, body, "float[?,?,?] y, float[?,?,?,?] s", opset=23))


def test_positions_that_depend_on_the_number_of_queries_stay():
    body = f'o = Attention<{HEADS}, is_causal=1>(q, k, v, "", "", "", n) {READS["last"]}'
    assert_stays(graph(f"{QKV}, int64[B] n", body, opset=24))
    body = f"o = Attention<{HEADS}, left_window_size=2>(q, k, v) {READS['last']}"
    assert_stays(graph(QKV, body, opset=25))


@pytest.mark.parametrize("read", ["first", "last"])
def test_multi_head_attention(read):
    layer = (
        'o, nk, nv = com.microsoft.MultiHeadAttention<num_heads=2{}>(q, k, v, "", "", bias, pk, pv)'
    )
    inputs = f"{QKV}, {PAST}, float[B,1,S,T] bias"
    model, causal = (
        graph(inputs, f"{layer.format(more)} {READS[read]}", PRESENT, domains=MICROSOFT)
        for more in ("", ", unidirectional=1")
    )
    assert_only_queries_are_cut(model, feeds(**cache(3), bias=normal(2, 1, 5, 8)))
    assert_stays(causal)


def test_rotary_embedding():
    body = f"o = RotaryEmbedding<num_heads=2>(q, cos, sin) {READS['last']}"
    inputs = "float[B,S,8] q, float[B,S,2] cos, float[B,S,2] sin"
    assert_cuts(graph(inputs, body, opset=23), "q cos sin")


@pytest.mark.parametrize(
    "layer",
    [
        "RotaryEmbedding<num_heads=2>(q, cos, sin, at)",
        "com.microsoft.RotaryEmbedding<num_heads=2>(q, at, cos, sin)",
    ],
)
def test_rotary_embedding_by_positions(layer):
    options = {"opset": 23, "domains": MICROSOFT, "cos": (9, 2), "sin": (9, 2)}
    body = f"q = Gather(table, at) o = {layer} {READS['last']}"
    model = graph("int64[B,S] at", body, table=(9, 8), **options)
    assert_cuts(model, "at table", feeds={"at": np.array([[4, 5, 8]])})


def test_rotary_embedding_from_an_offset_stays():
    body = f"o = com.microsoft.RotaryEmbedding<num_heads=2>(q, one, cos, sin) {READS['last']}"
    assert_stays(graph("float[B,S,8] q", body, domains=MICROSOFT, cos=(9, 2), sin=(9, 2)))


def encoder(layers, opset):
    steps, weights = ["bias = Unsqueeze(mask, middle) x0 = Tanh(x)"], {}
    for n in range(layers):
        for name in "qkv":
            perm = [0, 2, 3, 1] if name == "k" else [0, 2, 1, 3]
            weights[f"w{name}{n}"] = (8, 8)
            steps.append(f"""{name}p{n} = MatMul(x{n}, w{name}{n})
                {name}h{n} = Reshape({name}p{n}, heads) {name}{n} = Transpose<perm={perm}>({name}h{n})""")
        steps.append(f"""s{n} = MatMul(q{n}, k{n}) m{n} = Add(s{n}, bias) p{n} = Softmax(m{n})
            o{n} = MatMul(p{n}, v{n}) t{n} = Transpose<perm=[0,2,1,3]>(o{n}) r{n} = Reshape(t{n}, merged)
            a{n} = Add(r{n}, x{n}) x{n + 1} = LayerNormalization(a{n}, scale)""")
    body = " ".join([*steps, f"y = Gather<axis=1>(x{layers}, first)"])
    shapes = {"heads": [0, 0, 2, 4], "merged": [0, 0, 8], "middle": [1, 2], "scale": (8,)}
    return graph(
        "float[B,S,8] x, float[B,S] mask", body, "float[?,?] y", opset, **weights, **shapes
    )


def test_the_last_layer_is_cut_where_keys_and_values_need_all_tokens():
    original = encoder(2, 18)
    model = onnxhone.optimize(original, "demand")
    assert [node.input[0] for node in model.graph.node if node.op_type == "Gather"] == ["x1"]
    assert_same(original, model, x=normal(2, 5, 8), mask=normal(2, 5))


@pytest.mark.parametrize("steps", [["cleanup+fusions+demand"], ["demand", "cleanup+fusions"]])
def test_every_layer_is_fused_before_or_after(steps):
    original = model = encoder(3, 23)
    for packs in steps:
        model = onnxhone.optimize(model, packs, target_opset=23)
    assert ops(model).count("Attention") == 3
    assert "x2" in [
        node.input[0] for node in model.graph.node if node.op_type in ("Gather", "Slice")
    ]
    assert onnxhone.optimize(model, "cleanup+fusions+demand") == model
    assert_same(original, model, x=normal(2, 5, 8), mask=normal(2, 5))
