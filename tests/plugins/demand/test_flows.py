"""Each operator between a product and a read of a part: the cut passes it, or must not."""

import numpy as np
import onnx
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites
from tests.models import assert_same, normal, ops
from tests.plugins.demand.graphs import MICROSOFT, assert_cuts, assert_stays, graph, weight_shapes

X = "float[B,S,8] x"


def last_token(step, inputs="", rank=3, **options):
    body = f"p = MatMul(x, w) {step} y = Slice(q, back, end, one)"
    return graph(X + inputs, body, f"float[{','.join('?' * rank)}] y", w=(8, 8), **options)


@pytest.mark.parametrize(
    "step",
    [
        "s = Sigmoid(p) q = Mul(p, s)",
        "s = Add(p, v) q = Add(s, x)",
        "q = PRelu(p, v)",
        "q = LayerNormalization(p, v, v)",
        "m = ReduceMean(p, two) c = Sub(p, m) n = ReduceL2(c, two) q = Div(c, n)",
        "q = Softmax(p)",
        "q = CumSum(p, last)",
        "q = LpNormalization(p)",
        "q, i = TopK(p, two)",
        "a, b = Split<axis=2, num_outputs=2>(p) n = Neg(b) q = Mul(n, a)",
        "q = Concat<axis=2>(p, x)",
        "t = Transpose<perm=[1,2,0]>(p) s = Softmax<axis=1>(t) q = Transpose<perm=[2,0,1]>(s)",
        "h = Reshape(p, heads) s = Softmax(h) q = ReduceSum<keepdims=0>(s, two)",
        "q = Pad(p, pads)",
        "q = Tile(p, repeats)",
        'q = Einsum<equation="bsi,ij->bsj">(p, w)',
    ],
)
def test_rows_pass(step):
    constants = {"heads": [0, 0, 2, 4], "pads": [0, 0, 1, 0, 0, 2], "repeats": [1, 1, 2]}
    assert_cuts(last_token(step, v=(8,), **constants), "x")


@pytest.mark.parametrize(
    "step",
    [
        "q = Softmax<axis=1>(p)",
        "q = CumSum(p, axis)",
        "q = LayerNormalization<axis=1>(p, v)",
        "q = Concat<axis=1>(x, p)",
        "q = Pad(p, pads)",
        "q = Tile(p, repeats)",
        "q = Reshape(p, halves)",
        "q = RandomNormalLike(p)",
        "q = Trilu(p)",
    ],
)
def test_rows_that_mix_stay(step):
    constants = {"halves": [0, -1, 4], "pads": [0, 1, 0, 0, 0, 0], "repeats": [1, 2, 1]}
    assert_stays(last_token(step, v=(8,), axis=1, **constants))


def test_an_old_softmax_spans_the_later_axes():
    assert_cuts(last_token("q = Softmax<axis=2>(p)", opset=11), "x")
    assert_stays(last_token("q = Softmax<axis=0>(p)", opset=11))


def test_bounds_are_attributes_in_an_old_opset():
    body = "p = MatMul(x, w) y = Slice<starts=[0], ends=[1], axes=[1]>(p)"
    assert_cuts(graph(X, body, opset=9, w=(8, 8)), "x")


def test_a_statistic_of_all_rows_is_computed_from_all():
    assert_cuts(last_token("m = ReduceMean(p, one) c = Sub(p, m) q = MatMul(c, w)"), "p")


def test_a_squeeze_without_axes_keeps_the_axis_that_is_cut():
    body = "p = MatMul(x, w) q = Squeeze(p) y = Slice(q, zero, one, zero)"
    assert_cuts(graph("float[1,9,8] x", body, "float[?,?] y", w=(8, 8)), "x")


@pytest.mark.parametrize("opset", [12, 18])
def test_heads_join_the_batch(opset):
    body = """s = Shape(x) items = Gather(s, zero) rows = Mul(items, two)
        n = Gather(s, two) target = Concat<axis=0>(rows, n, n)
        e = Exp(x) r = Reshape(e, target) y = Gather<axis=1>(r, zero)"""
    # With B and S both 0, this Reshape would copy other sizes, which the guarantees leave out.
    model = graph("float[B,2,S,S] x", body, opset=opset)
    result = onnxhone.optimize(model, "demand")
    for shape in ((3, 2, 4, 4), (1, 2, 1, 1), (0, 2, 3, 3)):
        assert_same(model, result, x=normal(*shape))
    assert "x" in [node.input[0] for node in result.graph.node if node.op_type == "Gather"]
    assert ops(result)[-1] == "Reshape"


def test_a_size_that_may_be_1_is_cut_only_at_an_end():
    inputs, both = f"{X}, float[T,8] z", {"x": normal(2, 5, 8), "z": normal(1, 8)}
    body = "s = Add(x, z) p = MatMul(s, w) y = Gather<axis=1>(p, i)"
    assert_cuts(graph(inputs, body, w=(8, 8), i=[-1]), "x z", feeds=both)
    assert_cuts(graph(inputs, body, w=(8, 8), i=[2]), "s", feeds=both)


def test_an_expand_makes_only_the_part():
    body = "s = Shape(x) e = Expand(z, s) q = Exp(e) y = Gather<axis=1>(q, zero)"
    assert_cuts(graph(f"{X}, float[B,1,8] z", body), "")


def test_only_the_last_token_is_looked_up():
    body = "e = Gather(table, ids) y = Slice(e, back, end, one)"
    feeds = {"ids": np.array([[1, 2, 3]])}
    assert_cuts(graph("int64[B,S] ids", body, table=(4, 8)), "ids table", feeds=feeds)


def test_elements_are_gathered_for_only_those_rows():
    step = "i = ArgMax<axis=2>(x) q = GatherElements<axis=2>(p, i)"
    result = assert_rewrites("demand", last_token(step))
    assert ops(result)[0] == "Slice" and ops(result)[-1] == "GatherElements"


@pytest.mark.parametrize(("axis", "columns"), [("two", 4), ("three", 2)])
def test_a_head_is_some_columns_of_the_weight(axis, columns):
    body = f"p = MatMul(x, w) h = Reshape(p, heads) y = Slice(h, one, two, {axis})"
    model = graph(X, body, "float[?,?,?,?] y", w=(8, 8), heads=[0, 0, 2, 4], three=[3])
    assert weight_shapes(assert_cuts(model, "")) == [[8, columns]]


def test_whole_heads_pass_their_merging():
    body = "s = Softmax(x) m = Reshape(s, merged) y = Slice(m, zero, n, two)"
    assert_cuts(graph("float[B,S,3,4] x", body, merged=[0, 0, 12], n=[4]), "x")
    assert_stays(graph("float[B,S,3,4] x", body, merged=[0, 0, 12], n=[3]))


@pytest.mark.parametrize("a", [0, 1])
@pytest.mark.parametrize("b", [0, 1])
@pytest.mark.parametrize(("axis", "cut"), [("zero", "x c"), ("one", "z c")])
def test_gemm(a, b, axis, cut):
    body = f"p = Gemm<transA={a}, transB={b}>(x, z, c) y = Slice(p, back, end, {axis})"
    assert_cuts(graph("float[N,N] x, float[N,N] z, float[N,N] c", body, "float[?,?] y"), cut)


@pytest.mark.parametrize(
    ("shapes", "axis", "cut"),
    [
        (("B,S,8", "8"), "one", "x"),
        (("8", "B,8,S"), "one", "z"),
        (("8", "B,8,S"), "zero", "z"),
    ],
)
def test_a_product_with_a_vector(shapes, axis, cut):
    body = f"p = MatMul(x, z) y = Slice(p, zero, one, {axis})"
    assert_cuts(graph("float[{}] x, float[{}] z".format(*shapes), body, "float[?,?] y"), cut)


def convolved(layer, axis, **constants):
    body = f"{layer} r = Relu(c) y = Slice(r, zero, two, {axis})"
    return graph("float[B,4,S] x", body, **constants)


def test_unread_channels_leave_a_convolution():
    layer = "n = Conv(x, w, b) c = BatchNormalization(n, b, b, b, spread)"
    model = convolved(layer, "one", w=(6, 4, 1), b=(6,), spread=np.arange(1, 7, dtype="f"))
    assert weight_shapes(assert_cuts(model, "")) == [[2], [2], [2, 4, 1]]
    assert_stays(convolved("c = Conv<group=2>(x, w)", "one", w=(6, 2, 1)))


def test_positions_pass_only_a_pointwise_convolution():
    assert_cuts(convolved("c = Conv(x, w)", "two", w=(6, 4, 1)), "x")
    assert_stays(convolved("c = Conv<pads=[1,1]>(x, w)", "two", w=(6, 4, 3)))
    assert_stays(convolved("c = Conv<pads=[1,0]>(x, w)", "two", w=(6, 4, 1)))
    assert_stays(convolved("c = Conv<strides=[2]>(x, w)", "two", w=(6, 4, 1)))


@pytest.mark.parametrize("axis", ["zero", "one"])
def test_items_and_channels_pass_pools_and_norms(axis):
    layer = "n = InstanceNormalization(x, s, s) c = MaxPool<kernel_shape=[2]>(n)"
    assert_cuts(convolved(layer, axis, s=(4,)), "x", feeds={"x": normal(3, 4, 5)})


@pytest.mark.parametrize(
    "step",
    [
        "q = com.microsoft.BiasGelu(p, v)",
        "q = com.microsoft.FastGelu(p, v)",
        "q = com.microsoft.QuickGelu(p)",
        "q = com.microsoft.FusedMatMul<transB=1>(p, w)",
        "t = Transpose<perm=[0,2,1]>(p) q = com.microsoft.FusedMatMul<transA=1>(t, w)",
        "q = com.microsoft.SkipLayerNormalization(p, x, v, v)",
        'n, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization(p, x, v) q = Add(n, s)',
        "e = Concat<axis=2>(p, p) q = com.microsoft.MatMulNBits<K=16, N=2, bits=4, block_size=16>(e, packed, scales)",
    ],
)
def test_rows_pass_contrib_operators(step):
    packed = np.arange(16, dtype=np.uint8).reshape(2, 1, 8) * 13
    assert_cuts(last_token(step, domains=MICROSOFT, v=(8,), packed=packed, scales=(2,)), "x")


def test_an_operator_of_unknown_meaning_stays():
    assert_stays(last_token("q = other.Relu(p)", domains=["other"]))


@pytest.mark.parametrize(("scale", "cut"), [((64,), "x"), ((1, 64), "x"), ((16, 1), "p")])
def test_an_integer_product_with_a_scale_for_each_row_needs_all_rows(scale, cut):
    body = "p = com.microsoft.MatMulIntegerToFloat(x, w, s, t) y = Slice(p, back, end, zero)"
    weights = {"w": np.ones((32, 64), np.uint8), "s": np.float32(1), "t": scale}
    assert_cuts(graph("uint8[16,32] x", body, "float[?,?] y", domains=MICROSOFT, **weights), cut)


@pytest.mark.parametrize("step", ["QuickGelu<novelty=1>(p)", "QuickGelu(p, x)"])
def test_an_operator_that_is_newer_than_its_flow_stops_the_cut(step):
    model = last_token(f"q = com.microsoft.{step}", domains=MICROSOFT)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("q", 1, ["B", "S", 8]))
    assert ops(onnxhone.optimize(model, "demand")) == ["MatMul", "QuickGelu", "Slice"]
