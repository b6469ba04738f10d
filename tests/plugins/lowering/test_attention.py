import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering.attention import LowerAttention
from onnxhone_lowering.rotary import lower_rotary_embedding
from tests.plugins.lowering.checks import lowered, parse

SPLIT = "float[B,4,S,2] q, float[B,{0},T,2] k, float[B,{0},T,3] v"
MERGED = "float[B,S,8] q, float[B,T,4] k, float[B,T,6] v"
SELF = MERGED.replace("T", "S")
HEADS = "q_num_heads = 4, kv_num_heads = 2"
PAST = "float[B,2,P,2] pk, float[B,2,P,3] pv"


def model(inputs, attributes="", operands="", outputs="y"):
    attributes = attributes and f"<{attributes}>"
    listed = ", ".join(name for name in outputs.split(", ") if name != '""')
    return f"g ({inputs}) => ({listed}) {{ {outputs} = Attention{attributes}(q, k, v{operands}) }}"


def check(text, **options):
    options = {"opset": 23, "edges": False, "empty": False, "max_rank": 4} | options
    return lowered(text, "Attention", **options)


def test_plain_attention_takes_five_nodes():
    text = model("float[2,2,3,4] q, float[2,2,3,4] k, float[2,2,3,4] v", "scale = 0.01")
    assert_rewrites(LowerAttention(), parse(text, 23), "Mul Transpose MatMul Softmax MatMul")


@pytest.mark.parametrize(
    "text",
    [
        model(SPLIT.format(2), "scale = 1.0"),
        model(SPLIT.format(1), "is_causal = 1"),
        model(MERGED, f"{HEADS}, softcap = 0.5, softmax_precision = 1"),
        model(f"{MERGED}, bool[B,1,S,T] m", f"{HEADS}, is_causal = 1", ", m"),
        model(f"{SELF}, {PAST}", f"{HEADS}, is_causal = 1", ', "", pk, pv', "y, nk, nv").replace(
            "(y, nk, nv)", "(y, float[B,2,?,2] nk, float[B,2,?,3] nv)"
        ),
        model(f"{MERGED}, float[S,T] m", HEADS, ", m").replace("float", "float16"),
    ],
)
def test_each_mode(text):
    assert "Softmax" in check(text)


@pytest.mark.parametrize("attribute", ["scale", "softcap"])
def test_a_negative_number_on_which_runtimes_differ_stays(attribute):
    assert_unchanged(LowerAttention(), parse(model(SPLIT.format(4), f"{attribute} = -1.0"), 23))


@pytest.mark.parametrize("mode", range(4))
def test_the_scores_as_an_output(mode):
    attributes = f"softcap = 0.5, qk_matmul_output_mode = {mode}"
    check(model(f"{SPLIT.format(2)}, float[S,T] m", attributes, ", m", 'y, "", "", z'))


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e30])
def test_a_row_that_is_masked_throughout(hidden):
    mask = np.zeros((3, 4))
    mask[0], mask[1, 2:] = hidden, hidden
    check(model(f"{SPLIT.format(4)}, float[S,T] m", "", ", m"), feeds=[{"m": mask}])


@pytest.mark.parametrize("causal", [0, 1])
def test_a_cache_that_the_caller_keeps(causal):
    text = model(f"{SPLIT.format(2)}, int64[B] n", f"is_causal = {causal}", ', "", "", "", n')
    check(text, opset=24, feeds=[{"n": [4, 3]}, {"n": [2, 0]}])


@pytest.mark.parametrize("shape", ["B,2,S,8", "B,S,16"])
@pytest.mark.parametrize("width", [8, 4])
@pytest.mark.parametrize(("interleaved", "ids"), [(0, True), (1, False)])
def test_rotary_embedding(shape, width, interleaved, ids):
    table = f"float[{'5' if ids else 'B,S'},{width // 2}]"
    text = f"""g (float[{shape}] x, {table} c, {table} s, int64[B,S] i) => (y) {{
        y = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = {width % 8}, interleaved = {interleaved}>
            (x, c, s{", i" * ids}) }}"""
    feeds = [{"i": [[0, 1, 2], [4, 4, 0]]}]
    lowered(text, "RotaryEmbedding", opset=23, feeds=feeds, max_rank=4)


def test_a_rotation_and_its_variants():
    text = "g (float[2,2,3,4] x, float[2,3,2] c, float[2,3,2] s) => (y) { y = RotaryEmbedding(x, c, s) }"
    assert_rewrites(lower_rotary_embedding, parse(text, 23))
