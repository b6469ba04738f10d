import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import selections
from tests.plugins.lowering.checks import lowered, parse

GONE = ("NonZero", "GatherND", "ScatterND", "Compress", "TopK")

# As PyTorch's exporters write x[m] = f(x[m]).
COUNT = "f = Reshape(m, flat) i = Cast<to = 7>(f) k = ReduceSum(i)"
ROWS = """l = Unsqueeze(m, flat) e = Expand(l, row) o = NonZero(e) all = Transpose(o)
    s = Shape(all) k = Gather(s, zero)"""


def masked(nodes, mask="N,4", dtype="float"):
    return f"""g ({dtype}[N,4] x, {dtype}[N,4] z, bool[{mask}] m, {dtype}[4] w, {dtype}[20] u) => (y)
        <{dtype} c = {{2}}, int64[1] zero = {{0}}, int64[1] flat = {{-1}}, int64[2] row = {{1, 4}}>
        {{ n = NonZero(m) at = Transpose(n) v = GatherND(x, at) {nodes} }}"""


def check(text, **options):
    left = lowered(text, "NonZero", **options)
    assert not set(left) & set(GONE)
    return left


def test_an_update_is_a_choice():
    text = masked("p = GatherND(z, at) q = Mul(p, c) r = Max(q, v) y = ScatterND(x, at, r)")
    assert_rewrites(selections.LowerMaskedUpdate(), parse(text), "Mul Max Where")
    check(text)


@pytest.mark.parametrize(
    ("nodes", "mask"),
    [
        ("r = Add(v, w) y = ScatterND(z, at, r)", "N"),
        ("k = Shape(v) r = Expand(c, k) y = ScatterND(x, at, r)", "N,4"),
        ("k = Shape(v) r = Slice(u, zero, k) y = ScatterND(x, at, r)", "N,4"),
        (f"{COUNT} q = Mul(v, c) r = Expand(q, k) y = ScatterND(x, at, r)", "N,4"),
        (
            f"{ROWS} q = Neg(v) f = Reshape(q, flat) r = Slice(f, zero, k) y = ScatterND(x, all, r)",
            "N",
        ),
        ("k = Shape(v) e = Expand(c, k) r = Add(e, v) y = ReduceSum(r)", "N"),
        ("r = Exp(v) y = ReduceSum(r)", "N,4"),
        ("y = ReduceMean<keepdims = 0>(v)", "N"),
        ("y = ReduceSum(v, zero)", "N"),
    ],
)
def test_no_size_depends_on_the_data(nodes, mask):
    check(masked(nodes, mask), opset=13)


def test_an_integer_is_not_divided_where_the_mask_spared_it():
    text = masked("r = Div(c, v) y = ScatterND(x, at, r)", dtype="int64")
    x = np.array([[0, 1, 2, 0], [-1, 0, 0, 5]])
    lowered(text, "ScatterND", feeds=[{"x": x, "m": x != 0}])


def test_a_mask_of_another_shape():
    text = masked("y = ScatterND(z, at, v)", "N,3")
    assert_unchanged(selections.LowerMaskedUpdate(), parse(text))


@pytest.mark.parametrize("also", [(), ("Compress",)])
@pytest.mark.parametrize("declared", ["bool[N]", "float[N,M,4]"])
def test_the_places_themselves(declared, also):
    lowered(f"g ({declared} x) => (y) {{ y = NonZero(x) }}", "NonZero", *also)


@pytest.mark.parametrize("pattern", ["lower_non_zero", "lower_non_zero_by_top_k"])
def test_their_variants(pattern):
    text = "g (float[2,3] x) => (y) { r = Relu(x) y = NonZero(r) }"
    assert_rewrites(getattr(selections, pattern), parse(text))


def test_counting_by_the_places_of_ones():
    text = """g (float[N] x) => (y)
        { s = Shape(x) o = ConstantOfShape<value = int64[1] {1}>(s) y = NonZero(o) }"""
    assert_rewrites(selections.lower_non_zero_of_ones, parse(text))
    assert_unchanged(selections.lower_non_zero_of_ones, parse(text.replace("{1}", "{0}")))
