import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_cleanup.scales import FactorAcross, FactorUpstream
from tests.plugins.cleanup.literals import weights

LINEAR = "p = MatMul(x, w) q = Add(b, p)"
TURN = "{0}1, {0}2 = Split<axis=-1, num_outputs=2>({0}) {0}n = Neg({0}2)"
TURN += " {0}r = Concat<axis=-1>({0}n, {0}1) {0}s = Mul({0}r, z)"


def graph(body):
    return f"""g (float[N,4,4] x, float[N,4,4] z) => (float[N,?,?] y)
        <{weights(w=(4, 4), b=(4,), v=(4,), rows=(4, 1))}, float s = {{3}}, float minus = {{-3}},
         float half = {{0.5}}, float one = {{1}}, float huge = {{12582912}}> {{ {body} }}"""


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{LINEAR} y = Mul(q, v)", "MatMul Add"),
        (f"{LINEAR} r = Relu(q) y = Mul(r, s)", "MatMul Add Relu"),
        ("n = LayerNormalization(x, v, b) y = Div(n, s)", "LayerNormalization"),
        (
            f"{LINEAR} t = Transpose<perm=[0,2,1]>(q) m = MatMul(z, t) y = Div(m, s)",
            "MatMul Add Transpose MatMul",
        ),
        (
            f"{LINEAR} l, r = Split<axis=2, num_outputs=2>(q) t = Mul(l, s) y = Max(t, r)",
            "MatMul Add Split Max",
        ),
        (
            f"{LINEAR} {TURN.format('q')} c = Mul(q, z) r = Add(c, qs) y = Mul(r, s)",
            "MatMul Add Split Neg Concat Mul Mul Add",
        ),
    ],
)
def test_a_factor_reaches_the_weights(body, left):
    assert_rewrites(FactorUpstream, graph(body), left)


@pytest.mark.parametrize(
    "body",
    [
        f"{LINEAR} y = Mul(q, rows)",
        f"{LINEAR} r = Relu(q) y = Mul(r, minus)",
        f"{LINEAR} t = Transpose<perm=[0,2,1]>(q) y = Mul(t, v)",
        f"{LINEAR} t = Mul(q, s) y = Max(t, q)",
        f"{LINEAR} t = Mul(q, q) y = Mul(t, s)",
        f"{LINEAR} t = Add(q, z) y = Mul(t, s)",
        f"{LINEAR} t = Mul(q, s) y = Floor(t)",
        "p = MatMul(x, w) q = Add(p, huge) r = Sub(q, huge) y = Mul(r, s)",
    ],
)
def test_a_factor_stays_where_the_way_is_not_linear_or_not_private(body):
    assert_unchanged(FactorUpstream, graph(body))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("t = Div(x, s) r = LeakyRelu(t) y = MatMul(r, w)", "LeakyRelu MatMul"),
        ("t = Mul(x, s) u = Mul(z, minus) y = MatMul(t, u)", "Mul MatMul"),
    ],
)
def test_a_factor_crosses_a_product(body, left):
    assert_rewrites(FactorAcross, graph(body), left)


@pytest.mark.parametrize(
    "body",
    [
        "t = Mul(x, minus) r = Relu(t) y = MatMul(r, w)",
        "t = Mul(x, s) y = MatMul(t, t)",
        "e = Erf(x) a = Add(e, one) p = Mul(x, a) t = Mul(p, half) y = MatMul(t, w)",
    ],
)
def test_a_factor_that_cannot_cross_or_belongs_to_gelu_stays(body):
    assert_unchanged(FactorAcross, graph(body))


def test_a_factor_does_not_undo_one_that_may_underflow():
    model = """g (float[N] x) => (float[N] y) <float tiny = {1e-12}, float large = {1e12}> {
        t = Mul(x, tiny) r = Relu(t) y = Mul(r, large)
    }"""
    assert_unchanged(FactorUpstream, model)
