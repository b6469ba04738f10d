"""Faults that real graphs have shown in the core."""

import onnx.parser

import onnxhone


def test_an_explanation_without_a_rewrite_can_be_shown():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    assert "did not fire" in str(onnxhone.explain(model, "transpose_transpose"))


def test_the_rank_is_known_after_stft_of_a_matrix():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (float[1,N] x) => (int64[1] y) <int64 step = {5}, int64 length = {20}> {
        spectrum = STFT(x, step, "", length)
        y = Shape<start = 3>(spectrum)
    }""")
    assert "STFT" not in {node.op_type for node in onnxhone.optimize(model).graph.node}


def test_uses_are_counted_without_listing_them():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (float[2] x) => (float[2] y) { y = Add(x, x) }""")
    counts = set()

    class Counting(onnxhone.PatternOptimization):
        def match(self, g, node, matched):
            counts.add((g.count_uses(node.inputs[0]), g.count_uses(node.outputs[0])))

    onnxhone.optimize(model, patterns=[Counting()])
    assert counts == {(2, 0)}
