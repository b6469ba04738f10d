"""Where the cuts go, when weights are shared or quantized, or when little is to be gained."""

import numpy as np

import onnxhone
from onnxhone.testing import assert_rewrites
from tests.models import assert_same, normal, ops
from tests.plugins.demand.graphs import MICROSOFT, assert_cuts, assert_stays, graph, weight_shapes

X = "float[B,S,8] x"
LAST = "y = Slice(q, back, end, one)"
INT8 = {"s": np.float32(0.05), "z": np.int8(3), "iw": (normal(8, 8) * 20).astype(np.int8)}
LAYER = """xq = QuantizeLinear(x, s, z) xd = DequantizeLinear(xq, s, z) w = DequantizeLinear(iw, s, z)
    p = MatMul(xd, w) pq = QuantizeLinear(p, s, z) pd = DequantizeLinear(pq, s, z)"""


def test_a_shared_weight_is_not_copied():
    body = "p = MatMul(x, w) y = Slice(p, zero, n, two) other = MatMul(z, w)"
    inputs, outputs = "float[B,S,64] x, float[B,64] z", "float[?,?,?] y, float[?,?] other"
    result = assert_cuts(graph(inputs, body, outputs, w=(64, 64), n=[32]), "w")
    assert weight_shapes(result) == [[64, 64]]


def test_a_tiny_saving_adds_no_node():
    assert_stays(graph("float[1,4,8] x, float[1,4,8] z", f"q = Add(x, z) {LAST}"))


def test_the_cuts_stop_where_more_would_not_pay():
    body = f"c = Add(a, b) s = Add(x, c) q = MatMul(s, w) {LAST}"
    assert_cuts(graph(f"{X}, float[S,1] a, float[S,1] b", body, w=(8, 8)), "x c")


def test_a_reshape_alone_is_no_saving():
    assert_stays(graph(X, f"q = Unsqueeze(x, two) {LAST}", "float[?,?,?,?] y"))


def test_cuts_do_not_change_places():
    assert_stays(graph(X, f"q = Slice(x, zero, two, two) {LAST}"))


def test_sizes_are_left_alone(unprofitably):
    assert_stays(graph(X, "s = Shape(x) t = Add(s, s) y = Gather(t, first)", "int64 y"))


def test_quantized_layers_keep_their_pairs():
    model = graph(X, f"{LAYER} q = Tanh(pd) {LAST}", **INT8)
    assert sorted(ops(assert_cuts(model, "x"))) == sorted(ops(model))


def test_no_cut_comes_between_a_product_and_its_pairs():
    body = f"{LAYER} t = Tanh(pd) q = Add(t, xd) {LAST}"
    assert_cuts(graph(X, body, "float[?,?,?] y, float[?,?,?] xd", **INT8), "pd xd")


def test_a_scale_for_each_column_is_cut_with_the_columns():
    body = "w = DequantizeLinear<axis=1>(iw, scales) p = MatMul(x, w) y = Slice(p, zero, two, two)"
    result = assert_cuts(graph(X, body, iw=INT8["iw"], scales=(8,)), "")
    assert weight_shapes(result) == [[2], [8, 2]]


def test_a_dynamic_scale_is_taken_from_all_rows():
    body = f"""xq, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(xq, iw, z)
        f = Cast<to=1>(p) q = Mul(f, s) {LAST}"""
    assert_cuts(graph(X, body, iw=INT8["iw"]), "xq")
    body = f"q = com.microsoft.DynamicQuantizeMatMul(x, iw, s) {LAST}"
    assert_stays(graph(X, body, domains=MICROSOFT, iw=INT8["iw"], s=INT8["s"]))


def test_integer_operators():
    body = f"""xq = QuantizeLinear(x, s, z) p = QLinearMatMul(xq, s, z, iw, s, z, s, z)
        a = com.microsoft.QLinearAdd(p, s, z, xq, s, z, s, z) q = DequantizeLinear(a, s, z) {LAST}"""
    assert_cuts(graph(X, body, domains=MICROSOFT, **INT8), "x")


def test_a_packed_value_is_not_cut(unprofitably):
    body = f"q = DequantizeLinear(x, s) {LAST}"
    assert_stays(graph("int4[B,S,8] x", body, opset=21, s=INT8["s"]))


def test_a_branch_is_rewritten_within_itself():
    inner = f"t () => (float[?,?,?] y) {{ q = MatMul(p, w) {LAST} }}"
    other = "e () => (float[?,?,?] n) { n = Neg(p) }"
    body = f"p = Tanh(x) out = If<then_branch={inner}, else_branch={other}>(c)"
    result = assert_rewrites("demand", graph(f"{X}, bool c", body, "float[?,?,?] out", w=(8, 8)))
    assert ops(result)[:4] == ["Tanh", "If", "Slice", "MatMul"]


def test_a_deep_chain_with_a_reader_at_each_step_is_one_rewrite():
    count = 1200  # Deeper than Python's stack.
    steps = (f"x{n + 1} = Sin(x{n}) r{n} = Slice(x{n + 1}, back, end, one)" for n in range(count))
    body = f"{' '.join(steps)} y = Sum({', '.join(f'r{n}' for n in range(count))})"
    model = graph("float[B,S,8] x0", body)
    result = onnxhone.optimize(model, "demand", stop_after=1)
    assert ops(result) == ["Slice", *["Sin"] * count, "Sum"]
    assert_same(model, result, x0=normal(1, 3, 8))
