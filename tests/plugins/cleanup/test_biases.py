import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_cleanup.biases import TermUpstream
from tests.plugins.cleanup.literals import at_opset, weights

LAYOUT = "Reshape Transpose Reshape Transpose Transpose Reshape"


def attention(bias=(4,), masked="Add(s, mask)", axis=-1, weighing="MatMul(p, v3)", keys="3"):
    return f"""g (float[B,2,3,2] q, float[B,{keys},4] k, float[B,{keys},4] v, float[{keys}] mask)
        => (float[B,3,4] y)
        <{weights(bk=bias, bv=bias, w=(4, 4), c=(4,))},
         int64[4] heads = {{0, 0, 2, 2}}, int64[3] joined = {{0, 0, 4}}> {{
        k1 = Add(k, bk) k2 = Reshape(k1, heads) k3 = Transpose<perm=[0,2,3,1]>(k2)
        v1 = Add(bv, v) v2 = Reshape(v1, heads) v3 = Transpose<perm=[0,2,1,3]>(v2)
        s = MatMul(q, k3) m = {masked} p = Softmax<axis={axis}>(m)
        o = {weighing} o1 = Transpose<perm=[0,2,1,3]>(o) o2 = Reshape(o1, joined)
        o3 = MatMul(o2, w) y = Add(o3, c)
    }}"""


def test_softmax_does_not_see_the_bias_of_the_keys():
    assert_rewrites("KeyBias", attention(), f"{LAYOUT} Add Add Add Softmax MatMul MatMul MatMul")


@pytest.mark.parametrize(
    "model", [attention(bias=(3, 4)), attention(axis=2), attention(masked="Mul(s, mask)")]
)
def test_a_bias_that_tells_keys_apart_stays(model):
    assert_unchanged("KeyBias", model)


def test_the_bias_of_the_values_joins_the_next_one():
    assert_rewrites("ValueBias", attention(), f"{LAYOUT} Add Add Add Softmax MatMul MatMul MatMul")


@pytest.mark.parametrize(
    "model",
    [
        attention(bias=(3, 4)),
        attention(axis=2),
        attention(weighing="MatMul(m, v3)"),
        attention(keys="T"),
    ],
)
def test_the_bias_of_the_values_stays_unless_the_weights_sum_to_one(model):
    assert_unchanged("ValueBias", model)


def modulation(axis=1, last="Mul(t, r)"):
    return f"""g (float[2,3] x) => (float[?,?,1] y)
        <{weights(w=(3, 4), b=(4,))}, float one = {{1}}, int64[1] axes = {{2}}> {{
        h = Gemm(x, w, b) u = Unsqueeze(h, axes) l, r = Split<axis={axis}, num_outputs=2>(u)
        t = Add(l, one) y = {last}
    }}"""


def test_a_term_of_one_part_joins_the_bias():
    assert_rewrites(TermUpstream, modulation(), "Gemm Unsqueeze Split Mul")


@pytest.mark.parametrize("model", [modulation(axis=0), modulation(last="Mul(t, l)")])
def test_a_term_of_some_rows_or_of_a_shared_part_stays(model):
    assert_unchanged(TermUpstream, model)


def test_the_mask_may_come_first():
    assert_rewrites("KeyBias", attention(masked="Add(mask, s)"))


def fused(more="", attributes="", bias=(4,), heads=2, inputs="", mask="Tanh(m)"):
    return at_opset(
        23,
        f"""g (float[2,3,{2 * heads}] q, float[2,3,4] k, float[2,3,4] v, float[3,3] m {inputs})
        => (float[2,3,4] y) <{weights(bk=bias, bv=bias, w=(2 * heads, 4), c=(4,))}> {{
        k1 = Add(k, bk) v1 = Add(v, bv) mask = {mask}
        o{", pk, pv" if inputs else ""} =
            Attention<q_num_heads={heads}, kv_num_heads=2 {attributes}>(q, k1, v1 {more})
        p = MatMul(o, w) y = Add(p, c)
    }}""",
    )


@pytest.mark.parametrize("model", [fused(attributes=", is_causal=1"), fused(", mask")])
def test_both_biases_pass_a_fused_attention(model):
    for result in (
        assert_rewrites("AttentionKeyBias", model),
        assert_rewrites("AttentionValueBias", model),
    ):
        assert [node.op_type for node in result.graph.node].count("Add") == 2


@pytest.mark.parametrize(
    "model", [fused(bias=(3, 4)), fused(", , past, past", inputs=", float[2,2,1,2] past")]
)
def test_biases_stay_if_they_differ_by_key_or_beside_a_cache(model):
    assert_unchanged("KeyBias", model)
    assert_unchanged("ValueBias", model)


def test_capped_scores_see_the_bias_of_the_keys():
    assert_unchanged("KeyBias", fused(attributes=", softcap=2.0"))


@pytest.mark.parametrize("model", [fused(", m"), fused(", mask", mask="IsNaN(m)"), fused(heads=4)])
def test_the_bias_of_the_values_stays_if_a_row_may_be_hidden_or_heads_share_it(model):
    assert_unchanged("ValueBias", model)


def test_a_window_may_hide_a_row_too():
    model = fused(attributes=", left_window_size=1").replace('"": 23', '"": 25')
    assert_unchanged("ValueBias", model)
