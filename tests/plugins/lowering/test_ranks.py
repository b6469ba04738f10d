import numpy as np
import onnx
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering.ranks import LowerRank, LowerRankOfNonEmpty
from tests.plugins.lowering.checks import lowered, parse


def tall(nodes):
    """`r` has the shape [N,2,3,2,2,2] and `s` [2,1,2,1,2]; the nodes give `t`."""
    return f"""g (float[N,48] x, float[8] z, float[2,2] w, float[2] u) => (y)
        <int64[6] a = {{0, 2, 3, 2, 2, 2}}, int64[5] b = {{2, 1, 2, 1, 2}}, int64[1] flat = {{-1}},
         int64[3] odd = {{1, 3, -1}}, int64[3] from = {{1, 0, -1}}, int64[3] to = {{2, 1, -9}},
         int64[3] by = {{1, 1, -1}}, int64 two = {{2}}, int64[1] k = {{2}}, int64[2,1,2] i = {{0, -1, 1, 1}},
         int64[6] twice = {{1, 2, 1, 2, 1, 2}}, int64[12] pads = {{0, 1, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1}},
         float[1,1,3,1,1,2] c = {{1, 2, 3, 4, 5, 6}}>
        {{ r = Reshape(x, a) s = Reshape(z, b) {nodes} y = Reshape(t, flat) }}"""


def highest_rank(text, **options):
    result = onnxhone.optimize(parse(text), **options)
    graph = onnx.shape_inference.infer_shapes(result).graph
    return max(len(value.type.tensor_type.shape.dim) for value in graph.value_info)


@pytest.mark.parametrize("limit", [3, 5])
@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose<perm = [0, 1, 3, 2, 4, 5]>(r)",
        "t = Transpose<perm = [5, 4, 3, 2, 1, 0]>(r)",
        "p = Mul(r, s) q = Relu(p) t = Add(q, c)",
        "p = Greater(s, c) t = Where(p, r, u)",
        "t = ReduceSum<keepdims = 0>(r, odd)",
        "t = ReduceMean(r, k)",
        "p = Shape(r) t = Expand(s, p)",
        "t = Tile(r, twice)",
        "t = Slice(r, from, to, odd, by)",
        't = Pad<mode = "edge">(r, pads)',
        "p, q = Split<axis = 3, num_outputs = 2>(r) t = Concat<axis = -2>(q, p)",
        "t = Gather<axis = 2>(r, i)",
        "p = Softmax<axis = 2>(r) t = CumSum(p, two)",
        "p, t = TopK<axis = 2>(r, k)",
        "t = MatMul(r, w)",
        "t = MatMul(r, u)",
        "t = MatMul(u, r)",
        "t = LayerNormalization<axis = -2>(r, w, w)",
    ],
)
def test_axes_are_merged(nodes, limit):
    lowered(tall(nodes), max_rank=limit, edges=False, empty=False)


def test_a_product_whose_batches_broadcast():
    lowered(tall("t = MatMul(s, r)"), max_rank=5, edges=False)


@pytest.mark.parametrize("scale", ["float step = {0.25}", "float[3] step = {0.5, 1, 2}"])
def test_a_quantized_run(scale):
    text = tall("""q = QuantizeLinear<axis = 2>(r, step) p = DequantizeLinear<axis = 2>(q, step)
        t = Transpose<perm = [0, 1, 3, 2, 4, 5]>(p)""").replace(
        "<int64[6] a", f"<{scale}, int64[6] a"
    )
    assert {"QuantizeLinear", "DequantizeLinear"} <= set(lowered(text, max_rank=4, edges=False))


def test_any_transpose():
    random = np.random.default_rng(0)
    for limit in (3, 4, 5) * 2:
        text = tall(f"t = Transpose<perm = {random.permutation(6).tolist()}>(r)")
        lowered(text, max_rank=limit, edges=False)


def test_windows_take_one_transpose():
    text = tall("t = Transpose<perm = [0, 1, 3, 2, 4, 5]>(r)")
    assert_rewrites(LowerRank(), parse(text), "Reshape Transpose Reshape")
    assert highest_rank(text, max_rank=5) == 4


WINDOWS = """g (float[N,H,W,8] x) => (y) <int64[6] a = {0, 0, 0, 2, 2, 2}, int64[1] b = {-1}>
    { r = Reshape(x, a) t = Transpose<perm = [0, 1, 3, 2, 4, 5]>(r) y = Reshape(t, b) }"""


def test_several_sizes_that_may_be_zero():
    lowered(WINDOWS, max_rank=4, opset=14)


def test_an_opset_that_cannot_state_a_size_of_zero():
    assert_unchanged(LowerRank(), parse(WINDOWS, 13))
    assert_rewrites(LowerRankOfNonEmpty(), parse(WINDOWS, 13))
    lowered(WINDOWS, max_rank=4, opset=13, empty=False)


@pytest.mark.parametrize("opset", [13, 18])
def test_windows_whose_number_is_computed(opset):
    text = """g (float[N,H,W,3] x) => (float[N,H,W,3] y)
        <int64[1] any = {-1}, int64[1] two = {2}, int64[1] three = {3}, int64[4] ones = {1, 1, 1, 1}, int64[3] rows = {-1, 4, 3}> {
        all = Shape(x) n, high, wide, deep = Split(all, ones) h = Div(high, two)
        w = Div(wide, two)
        a = Concat<axis = 0>(n, h, two, w, two, three) r = Reshape(x, a)
        t = Transpose<perm = [0, 1, 3, 2, 4, 5]>(r) windows = Reshape(t, rows) s = Softmax<axis = 1>(windows)
        b = Concat<axis = 0>(any, h, w, two, two, three) q = Reshape(s, b)
        u = Transpose<perm = [0, 1, 3, 2, 4, 5]>(q)
        c = Concat<axis = 0>(any, high, wide, three) y = Reshape(u, c) }"""
    images = [np.random.default_rng(0).random(shape) for shape in [(1, 2, 2, 3), (3, 4, 6, 3)]]
    feeds = [{"x": x} for x in images]
    lowered(text, max_rank=4, opset=opset, feeds=feeds)


def test_a_size_that_may_be_one_is_not_merged():
    text = """g (float[N,16] x, float[M,16] z) => (y) <int64[5] a = {0, 2, 2, 2, 2}, int64[1] b = {-1}>
        { r = Reshape(x, a) s = Reshape(z, a) t = Add(r, s) y = Reshape(t, b) }"""
    lowered(text, max_rank=4, feeds=[{"z": np.ones((1, 16))}, {"z": np.ones((3, 16))}])


def test_the_interface_keeps_its_rank():
    with pytest.raises(onnxhone.Error, match="rank 5 is above 4"):
        onnxhone.optimize(parse("g (float[1,2,1,2,1] x) => (y) { y = Exp(x) }"), max_rank=4)
