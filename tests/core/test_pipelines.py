import onnx
import onnx_ir as ir
import onnx_ir.passes.common
import pytest

import onnxhone
from onnxhone import Pipeline, passes
from tests.models import assert_same, normal, ops, parse, with_weights


def model():
    text = (
        "g (float[N,64] x) => (float[N,64] y) { i = Identity(x) t = Transpose(w) y = MatMul(i, t) }"
    )
    return with_weights(parse(text), w=normal(64, 64))


def test_the_callers_model_is_never_changed():
    proto, graph = model(), ir.from_proto(model())
    onnxhone.optimize(proto, "cleanup")
    result = onnxhone.optimize(graph, "cleanup")
    assert proto == model()
    assert ir.to_proto(graph) == ir.to_proto(ir.from_proto(model()))
    assert [node.op_type for node in result.graph] == ["MatMul"]
    assert_same(proto, ir.to_proto(result), x=normal(2, 64))


def test_functions_and_onnx_ir_passes_are_steps():
    def rename_weight(model):
        model.graph.initializers["w"].name = "dense.weight"
        return model

    given = model()
    steps = [
        passes.InlineFunctions(),
        rename_weight,
        ir.passes.common.IdentityEliminationPass(),
        passes.Rewrite([], skip="fold"),
    ]
    result = Pipeline(steps).run(given)
    assert ops(result.model) == ["Transpose", "MatMul"]
    assert (result.model.graph.initializer[0].name, given) == ("dense.weight", model())
    assert (result.report.before.nodes, result.report.after.nodes) == (3, 2)


def test_a_built_in_pass_is_a_function_too():
    assert len(passes.Rewrite("cleanup")(ir.from_proto(model())).graph) == 1


def test_a_pass_that_breaks_the_model_is_named():
    def drop_a_node(model):
        model.graph.remove(model.graph[0])
        return model

    with pytest.raises(onnxhone.Error, match="drop_a_node left an invalid model.*'i'"):
        Pipeline([drop_a_node]).run(model())


def test_an_old_ir_model_keeps_its_initializers_among_its_inputs():
    old = parse(
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { n = Neg(w) y = Add(x, n) }",
        7,
        3,
    )
    result = ir.to_proto(onnxhone.optimize(ir.from_proto(old), []))
    onnx.checker.check_model(result)
    assert (ops(result), result.ir_version) == (["Add"], 3)


def test_slips_are_named():
    with pytest.raises(TypeError, match="did you mean 'target_opset'"):
        onnxhone.optimize(model(), target_opsets=23)
    with pytest.raises(onnxhone.Error, match="not int"):
        onnxhone.optimize(3, [])
    with pytest.raises(onnxhone.Error, match="not a pass"):
        Pipeline([passes.Rewrite])


def test_library_calls_print_nothing(capfd):
    onnxhone.optimize(model(), "cleanup", verify=True)
    assert capfd.readouterr() == ("", "")
