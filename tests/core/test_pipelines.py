import numpy as np
import onnx
import onnx_ir as ir
import onnx_ir.passes.common
import pytest

import onnxhone
from onnxhone import Pipeline, passes
from tests.models import assert_same, normal, ops, parse, run, with_weights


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

    with pytest.raises(onnxhone.Error, match=r"drop_a_node left an invalid model.*'i'"):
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


def test_an_old_ir_model_keeps_constants_as_nodes_in_its_subgraphs():
    old = parse(
        """g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) { k = Constant<value = float[2] {1, 2}>() a = Add(x, k) },
                   else_branch = e () => (float[2] b) { b = Neg(x) }>
    }""",
        8,
        3,
    )
    assert_same(
        old, ir.to_proto(onnxhone.optimize(ir.from_proto(old), [])), x=normal(2), c=np.array(True)
    )


def test_an_ir_model_with_strings_can_be_serialized_afterwards():
    given = parse("""g (int64[N] i) => (string[N] y) <string[2] a = {"größe", ""}> {
        b = Constant<value_strings = ["x"]>() c = Concat<axis=0>(a, b) y = Gather(c, i)
    }""")
    result = ir.to_proto(onnxhone.optimize(ir.from_proto(given), []))
    assert list(result.graph.initializer[0].string_data) == ["größe".encode(), b"", b"x"]


def test_rewrite_is_a_pass_of_onnx_irs_manager_and_says_when_it_is_done():
    rounds = []

    class Counting(ir.passes.InPlacePass):
        def call(self, model):
            rounds.append(len(model.graph))
            return ir.passes.PassResult(model, modified=False)

    manager = ir.passes.PassManager([Counting(), passes.Rewrite("cleanup"), Counting()], steps=5)
    result = manager(ir.from_proto(model()))
    assert (result.modified, rounds) == (True, [3, 1, 1, 1])
    assert_same(model(), ir.to_proto(result.model), x=normal(2, 64))


def test_a_pipeline_takes_a_backend_and_the_new_interface():
    given = parse("g (float[N,4] x, float k) => (float[N,4] y) { m = Mul(x, k) y = HardSwish(m) }")
    steps = [
        passes.FixInputs({"k": 2}),
        passes.SliceOutputs("y[:, 0]"),
        passes.Rewrite([], backend=onnxhone.Backend("npu", unsupported=["HardSwish"])),
    ]
    result, x = Pipeline(steps).run(given), np.float32([[-0.5] * 4, [2] * 4])
    assert ("HardSwish" in ops(result.model), result.report.backend) == (False, "npu")
    np.testing.assert_allclose(run(result.model, x=x)[0], [-1 / 3, 4], 1e-6)
