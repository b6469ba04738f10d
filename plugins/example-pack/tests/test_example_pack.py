import onnx
import onnx.parser
from example_pack import SigmoidFloor, cos_of_neg

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged

HEAD = '<ir_version: 10, opset_import: ["": 18, "com.example": 1]>'


def test_the_rule():
    model = "g (float[N] x) => (float[N] y) { t = Neg(x) y = Cos(t) }"
    assert_rewrites(cos_of_neg, model, ["Cos"])


def test_the_class_pattern():
    model = "g (float[N] x) => (float[N] y) { t = Sigmoid(x) y = Relu(t) }"
    assert_rewrites(SigmoidFloor(), model, ["Sigmoid"])
    assert_unchanged(SigmoidFloor(), model.replace("Sigmoid", "Tanh"))


def test_the_pass():
    model = onnx.parser.parse_model(HEAD + "g (float[N] x) => (float[N] y) { y = Tanh(x) }")
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value="model.py:7")
    assert not onnxhone.optimize(model, patterns="example").graph.node[0].metadata_props


def test_the_custom_operator_is_folded():
    model = onnx.parser.parse_model(
        HEAD + "g (float[4] x) => (float[4] y) <float[2] c = {1, 2}>"
        "{ t = com.example.Repeat<times=2>(c) y = Add(x, t) }"
    )
    graph = onnxhone.optimize(model, patterns="example").graph
    assert [node.op_type for node in graph.node] == ["Add"]
    assert onnx.numpy_helper.to_array(graph.initializer[0]).tolist() == [1, 1, 2, 2]
