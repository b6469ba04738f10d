import os
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnxhone
from onnxhone import MatchResult, PatternOptimization, Pipeline, Priority, op, passes, rule
from tests.models import assert_same, normal, ops, parse, with_weights

RELUS = "g (float[N] x) => (float[N] y) { [one] a = Relu(x) [two] b = Relu(a) [three] y = Relu(b) }"


class ReluRelu(PatternOptimization):
    """Relu(Relu(x)) = Relu(x)"""

    roots = ("Relu",)

    def match(self, g, node, matched):
        inner = g.node_before(node.inputs[0], "Relu")
        if inner is None:
            return self.none(node, "the input does not come from Relu")
        return MatchResult(self, [inner, node], self.apply)

    def apply(self, g, inner, node):
        return [g.make_node("Relu", inner.inputs, node.outputs)]


def on(op_type, apply, priority=0):
    """A pattern that applies to every node of one type."""

    class Every(PatternOptimization):
        roots = (op_type,)

        def match(self, g, node, matched):
            return MatchResult(self, [node], apply)

    Every.priority = priority
    return Every()


def rewrite(model, patterns, **options):
    return Pipeline([passes.Rewrite(patterns, **options)]).run(model)


def test_overlapping_matches_take_turns_and_the_loser_is_recorded():
    result = rewrite(parse(RELUS), [ReluRelu()])
    assert [node.name for node in result.model.graph.node] == ["three"]
    assert result.report.conflicts == [("three", "user:ReluRelu", "user:ReluRelu")]
    assert [(r.removed, r.added) for r in result.report.rewrites] == [
        (["two", "one"], ["two"]),
        (["three", "two"], ["three"]),
    ]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_stop_after(count):
    assert len(ops(onnxhone.optimize(parse(RELUS), [ReluRelu()], stop_after=count))) == 3 - count


def test_a_large_match_beats_a_part_of_itself_in_any_order():
    small = rule(lambda x: op.Neg(op.Neg(x)))(lambda x: op.Identity(x))
    large = rule(lambda x: op.Abs(op.Neg(op.Neg(x))))(lambda x: op.Abs(x))
    model = parse("g (float[N] x) => (float[N] y) { a = Neg(x) b = Neg(a) y = Abs(b) }")
    assert ops(onnxhone.optimize(model, [small, large])) == ["Abs"]
    assert ops(onnxhone.optimize(model, [large, small])) == ["Abs"]


def test_a_later_stage_waits_until_the_earlier_is_quiet():
    seen = []

    class Late(PatternOptimization):
        priority = Priority.FINISH

        def match(self, g, node, matched):
            seen.append(node.name)

    onnxhone.optimize(parse(RELUS), [Late(), ReluRelu()])
    assert set(seen) == {"three"}


def test_a_root_far_from_the_change_is_found_by_a_sweep():
    deep = rule(lambda x: op.Abs(op.Neg(op.Sin(op.Neg(op.Floor(x))))))(
        lambda x: op.Abs(op.Sin(op.Floor(x)))
    )
    enabler = rule(lambda x: op.Neg(op.Ceil(op.Neg(x))))(lambda x: op.Floor(x))
    model = parse(
        "g (float[N] x) => (float[N] y) { a=Neg(x) b=Ceil(a) c=Neg(b) d=Neg(c) e=Sin(d) f=Neg(e) y=Abs(f) }"
    )
    assert ops(onnxhone.optimize(model, [deep, enabler])) == ["Floor", "Sin", "Abs"]


def test_matched_holds_the_earlier_matches_of_the_round():
    lengths = []

    class Counting(ReluRelu):
        def match(self, g, node, matched):
            lengths.append(len(matched))
            return super().match(g, node, matched)

    onnxhone.optimize(parse(RELUS), [Counting()])
    assert lengths[:3] == [0, 0, 1]


def fail(g, node):
    g.make_node("Neg", node.inputs, node.outputs)
    raise ValueError("oops")


@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (lambda g, n: [g.make_node("Gelu", n.inputs, n.outputs)], "opset 18 has no operator Gelu"),
        (lambda g, n: [g.make_node("Cast", n.inputs, n.outputs, to=7)], "type from FLOAT to INT64"),
        (lambda g, n: [g.make_node("Unsqueeze", n.inputs, n.outputs, axes=[0])], "shape from"),
        (lambda g, n: [g.make_node("Neg", g.next_node(n.outputs[0]).outputs, n.outputs)], "cycle"),
        (lambda g, n: [g.make_node("Neg", n.inputs, n.outputs, alpha=1.0)], "no attribute 'alpha'"),
        (lambda g, n: [g.make_node("Not", n.inputs, n.outputs)], "does not take FLOAT"),
        (lambda g, n: [g.make_node("Softmax", n.inputs, n.outputs, axis=5)], "axis 5"),
        (lambda g, n: [g.make_node("Pad", [*n.inputs, [0, 0]], n.outputs, mode=3)], "type STRING"),
        (lambda g, n: [g.make_node("Neg", ["x"], n.outputs)], "not 'x'"),
        (lambda g, n: [ir.Node("", "Neg", [])], "made by g.make_node"),
        (lambda g, n: [], "replaces no value"),
        (fail, "ValueError: oops"),
    ],
)
def test_a_faulty_rewrite_changes_nothing_and_is_named(apply, cause):
    model = parse("g (float[N] x) => (float[N] y) { t = Tanh(x) y = Abs(t) }")
    with pytest.warns(onnxhone.PackWarning, match=f"'Every' of pack 'user'.*{cause}"):
        result = onnxhone.optimize(model, [on("Tanh", apply)])
    assert result == onnxhone.optimize(model, [])
    with pytest.raises(onnxhone.Error, match=cause):
        onnxhone.optimize(model, [on("Tanh", apply)], strict=True)


def test_rules_that_undo_each_other_are_stopped():
    @rule(lambda x: x + x)
    def there(x):
        return x * 2

    @rule(lambda x: x * 2)
    def back(x):
        return x + x

    model = parse("g (float[N] x) => (float[N] y) { y = Add(x, x) }")
    with pytest.warns(onnxhone.PackWarning, match="user:there rewrites in a loop with user:back"):
        assert_same(model, onnxhone.optimize(model, [there, back]), x=normal(3))


def test_a_rule_that_only_grows_is_stopped():
    grow = rule(lambda x: op.Abs(x))(lambda x: op.Abs(op.Abs(x)))
    model = parse("g (float[N] x) => (float[N] y) { y = Abs(x) }")
    with pytest.warns(onnxhone.PackWarning, match="grows the graph without end"):
        assert len(ops(onnxhone.optimize(model, [grow]))) < 400


def test_nothing_is_computed_twice_but_layout_may_be():
    both = "g (float[2,2] x) => (float[2,2] y, float[2,2] a) {{ a = {0}(x) y = {0}(a) }}"
    result = onnxhone.optimize(parse(both.format("Relu")), [ReluRelu()])
    assert list(result.graph.node[1].input) == ["a"]
    result = onnxhone.optimize(parse(both.format("Transpose")), "cleanup")
    assert {node.op_type: node.input[0] for node in result.graph.node} == {
        "Transpose": "x",
        "Identity": "x",
    }


@pytest.mark.parametrize(("keep", "left"), [("one", 2), ("t*", 3), ("b", 3), ("nothing", 1)])
def test_keep_binds_every_pattern(keep, left):
    assert len(ops(onnxhone.optimize(parse(RELUS), [ReluRelu()], keep=[keep]))) == left


def test_keep_binds_the_core_steps():
    model = parse(
        "g (float[2] x) => (float[2] y) <float[2] c = {1, 2}, float[2] same = {1, 2}>"
        "{ [folded] n = Neg(c) [dead] d = Abs(x) t = Add(x, n) y = Mul(t, same) }"
    )
    result = onnxhone.optimize(model, [], keep=["folded", "dead", "same"])
    assert ops(result) == ops(model)
    assert {tensor.name for tensor in result.graph.initializer} == {"c", "same"}


def test_avoid_op_binds_every_pattern():
    double = rule(lambda x: x + x)(lambda x: x * 2)
    model = parse("g (float[N] x) => (float[N] y) { y = Add(x, x) }")
    assert ops(onnxhone.optimize(model, [double])) == ["Mul"]
    assert ops(onnxhone.optimize(model, [double], avoid_op=["Mul"])) == ["Add"]
    with pytest.raises(onnxhone.Error, match="did you mean 'Gemm'"):
        onnxhone.optimize(model, [], avoid_op=["Gem"])


def test_the_principal_node_passes_on_its_name_and_metadata():
    @rule(lambda x, w: -(x @ w))
    def negate_first(x, w):
        return -x @ w

    model = parse(
        "g (float[2,2] x, float[2,2] w) => (float[2,2] y) { [dense] t = MatMul(x, w) [neg] y = Neg(t) }"
    )
    model.graph.node[0].metadata_props.add(key="layer", value="3")
    neg, matmul = onnxhone.optimize(model, [negate_first]).graph.node
    assert (neg.name, matmul.name, matmul.metadata_props[0].value) == ("dense_Neg", "dense", "3")


def test_no_pattern_may_remove_a_quantization_pair_or_hide_a_matmul():
    bypass = rule(lambda x, s: op.DequantizeLinear(op.QuantizeLinear(x, s), s))(lambda x: x)
    model = parse(
        "g (float[2] x) => (float[2] y) <float s = {1}>"
        "{ q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = Abs(d) }"
    )
    assert ops(onnxhone.optimize(model, [bypass])) == ops(model)
    hide = rule(lambda x, w: x @ w)(
        lambda x, w: op.Reshape(op.Gemm(op.Reshape(x, [6, 4]), w), [2, 3, 4])
    )
    model = with_weights(
        parse("g (float[2,3,4] x) => (float[2,3,4] y) { y = MatMul(x, w) }"), w=normal(4, 4)
    )
    assert ops(onnxhone.optimize(model, [hide])) == ["MatMul"]


def test_subgraphs_are_rewritten_but_no_match_crosses_a_scope():
    model = parse("""g (float[N] x, bool c) => (float[N] y) {
        r = Relu(x)
        y = If(c) <then_branch = a () => (float[N] p) { p = Relu(r) },
                   else_branch = b () => (float[N] q) { t = Relu(x) q = Relu(t) }>
    }""")
    result = onnxhone.optimize(model, [ReluRelu()])
    assert ops(result) == ["Relu", "If", "Relu", "Relu"]
    assert_same(model, result, x=normal(3), c=np.array(False))


def test_a_new_domain_is_imported():
    fast = rule(lambda x: op.Erf(x))(lambda x: op.domain("com.example").Erf(x, fast=1))
    result = onnxhone.optimize(parse("g (float[N] x) => (float[N] y) { y = Erf(x) }"), [fast])
    assert {item.domain: item.version for item in result.opset_import} == {"": 18, "com.example": 1}


def test_a_very_deep_graph_needs_no_recursion():
    depth = 3 * sys.getrecursionlimit()
    body = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(depth)))
    model = parse(f"g (float[N] t0) => (float[N] y) {{ y = Abs(t{depth}) {body} }}")
    assert len(ops(onnxhone.optimize(model, []))) == depth + 1
    assert ops(onnxhone.optimize(model, "cleanup")) == ["Abs"]


def test_the_bytes_depend_on_neither_hash_seed_nor_order_of_packs(transformer, tmp_path):
    files = []
    for seed, packs in (("1", "cleanup+fusions"), ("2", "fusions+cleanup")):
        files.append(target := tmp_path / f"{seed}.onnx")
        arguments = [
            sys.executable,
            "-m",
            "onnxhone",
            transformer,
            target,
            "-q",
            "--patterns",
            packs,
        ]
        subprocess.run(arguments, env={**os.environ, "PYTHONHASHSEED": seed}, check=True)
    assert files[0].read_bytes() == files[1].read_bytes()
    assert len(onnx.load(files[0]).graph.node) < len(onnx.load(transformer).graph.node) / 2


def test_a_decomposition_that_ends_is_no_runaway():
    spelled = rule(lambda x: op.Relu(x))(lambda x: (op.Sqrt(x * x) + x) * 0.5 * 1.0 + 0.0)
    body = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(150))
    model = parse(f"g (float[N] t0) => (float[N] t150) {{ {body} }}")
    assert "Relu" not in ops(onnxhone.optimize(model, [spelled], strict=True))


def test_the_order_of_two_patterns_with_one_name_does_not_matter():
    a = rule(lambda x: op.Relu(x))(lambda x: op.Max(x, 0))
    b = rule(lambda x: op.Relu(x))(lambda x: op.Clip(x, 0))
    assert onnxhone.optimize(parse(RELUS), [a, b]) == onnxhone.optimize(parse(RELUS), [b, a])
