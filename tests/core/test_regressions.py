"""Faults that real graphs have shown in the core."""

import numpy as np
import onnx.parser

import onnxhone
from tests.models import assert_same, normal, ops, parse, run


def test_an_explanation_without_a_rewrite_can_be_shown():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    assert str(onnxhone.explain(model, "transpose_transpose", patterns=[])).splitlines() == [
        "cleanup:transpose_transpose did not fire",
        "it starts from Transpose, and no such node is in the model",
    ]


def test_the_rank_is_known_after_stft_of_a_matrix():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (float[1,N] x) => (int64[1] y) <int64 step = {5}, int64 length = {20}> {
        spectrum = STFT(x, step, "", length)
        y = Shape<start = 3>(spectrum)
    }""")
    result = onnxhone.optimize(model, "cleanup")
    assert "STFT" not in ops(result)
    assert run(result, x=normal(1, 40))[0].tolist() == [2]


def test_uses_are_counted_without_listing_them():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (float[2] x) => (float[2] y) { y = Add(x, x) }""")
    counts = set()

    class Counting(onnxhone.PatternOptimization):
        def match(self, g, node, matched):
            counts.add((g.count_uses(node.inputs[0]), g.count_uses(node.outputs[0])))

    onnxhone.optimize(model, patterns=[Counting()])
    assert counts == {(2, 0)}


def test_a_branch_without_declared_types_may_fold_to_a_constant():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (bool c) => (float[1] y) <float[1] w = {1}> {
        y = If<then_branch=t () => (a) { a = Neg(w) }, else_branch=e () => (b) { b = Exp(w) }>(c)
    }""")
    result = onnxhone.optimize(model, "none")
    onnx.checker.check_model(result, full_check=True)
    assert not {"Neg", "Exp"} & set(ops(result))
    np.testing.assert_allclose(
        [run(result, c=np.array(c))[0] for c in (True, False)], [[-1], [np.e]], 1e-6
    )


def test_text_that_is_not_utf8_is_escaped(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    model.graph.node[0].doc_string = "caf?"
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString().replace(b"caf?", b"caf\xe9"))
    assert onnxhone.optimize(tmp_path / "in.onnx").graph.node[0].doc_string == "caf\\xe9"


def test_a_second_run_does_not_depend_on_the_order_in_which_uses_arose():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (float[N,1,8] x, float[N,1,1,8] past) => (float[N,1,1,8] a, float[N,1,2,8] y)
    <float[8] bias = {1, 2, 3, 4, 5, 6, 7, 8},
     int64[3] rest = {0, 1, 8}, int64[4] to = {0, 0, 1, 8}> {
        first = Add(x, bias)  batch = Shape<end = 1>(x)  target = Concat<axis = 0>(batch, rest)
        a = Reshape(first, target)
        second = Add(x, bias)  b = Reshape(second, to)  y = Concat<axis = 2>(past, b)
    }""")
    once = onnxhone.optimize(model, "cleanup")
    assert onnxhone.optimize(once, "cleanup") == once
    assert ops(once).count("Add") == 1
    assert_same(model, once, x=normal(3, 1, 8), past=normal(3, 1, 1, 8, seed=1))


def test_a_factor_that_widens_the_gemm_of_a_vector_stays():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 29]>
    g (float[2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}, float[1,2] s = {2, 3}> {
        product = Gemm(x, w)  y = Mul(product, s)
    }""")
    result = onnxhone.optimize(model, "cleanup")
    assert ops(result) == ["Gemm", "Mul"]
    held = [onnx.numpy_helper.to_array(tensor).tolist() for tensor in result.graph.initializer]
    assert held == [[[1, 2], [3, 4]], [[2, 3]]]


def test_an_old_loop_keeps_a_carried_value():
    model = onnx.parser.parse_model("""<ir_version: 7, opset_import: ["": 10]>
    g (int64 n, float[2] x) => (float[?,2] y) {
        last, y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v)
            => (bool d, float[2] w, float[2] s) { d = Identity(c)  w = Neg(v)  s = Exp(x) }>
    }""")
    result, x = onnxhone.optimize(model, "none"), normal(2)
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_allclose(run(result, n=np.array(3), x=x)[0], [np.exp(x)] * 3, 1e-6)


def test_a_size_that_grows_too_long_to_write_leaves_the_rank_known():
    layers = "".join(
        f"p{i} = Add(h{i}, other) r{i} = Reshape(p{i}, target) h{i + 1} = Add(h{i}, r{i}) "
        for i in range(12)
    )
    model = parse(f"""g (float[B,S,4] h0, float[C,1,4] other) => (y) <int64[2] rest = {{-1, 4}}>
        {{ b = Shape<end = 1>(h0) target = Concat<axis = 0>(b, rest) {layers} y = Shape<start = -1>(h12) }}""")
    assert {node.op_type for node in onnxhone.optimize(model).graph.node} <= {
        "Identity",
        "Constant",
    }
