"""The core steps, with no pattern at all."""

import numpy as np
import onnx
import pytest

import onnxhone
from tests.models import assert_same, normal, ops, parse, with_weights

FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'
FALSE = np.array(False)


def optimize(model, **options):
    return onnxhone.optimize(model, [], **options)


def test_each_step_can_be_skipped():
    model = parse(
        """g (float[2] x) => (float[2] y) <float[2] a = {1, 2}, float[2] b = {1, 2}, bool on = {1}> {
            dead = Sin(x) n = Neg(a) p = Tanh(x) q = Tanh(x) f = local.F(p)
            i = If(on) <then_branch = t () => (float[2] r) { r = Abs(q) },
                        else_branch = e () => (float[2] s) { s = Exp(q) }>
            y = Sum(f, i, n, a, b)
        }"""
        + FUNCTION
        + "F (v) => (w) { w = Cos(v) }",
        domains=["local"],
    )
    result = optimize(model)
    assert sorted(ops(result)) == ["Abs", "Cos", "Sum", "Tanh"]
    assert (len(result.graph.initializer), len(result.functions), len(result.opset_import)) == (
        2,
        0,
        1,
    )
    assert_same(model, result, x=normal(2))
    for step, op_type in {"prune": "Sin", "fold": "Neg", "inline": "F", "flatten": "If"}.items():
        assert op_type in ops(optimize(model, skip=[step]))
    assert ops(optimize(model, skip="merge")).count("Tanh") == 2
    assert len(optimize(model, skip="share").graph.initializer) == 3


def test_a_function_may_return_its_input_and_hold_a_subgraph():
    model = parse(
        "g (float[2] x, bool c) => (float[2] y, float[2] z) { y, z = local.F<k=3.0>(x, c) }"
        + FUNCTION
        + """F <k> (v, flag) => (w, v) {
            w = If(flag) <then_branch = t () => (float[2] r) { r = LeakyRelu<alpha: float = @k>(v) },
                          else_branch = e () => (float[2] s) { s = Abs(v) }>
        }""",
        domains=["local"],
    )
    result = optimize(model)
    onnx.checker.check_model(result, full_check=True)
    assert ops(result) == ["If", "LeakyRelu", "Abs", "Identity"]
    assert result.graph.node[0].attribute[0].g.node[0].attribute[0].f == 3


def test_functions_that_expand_without_bound_are_refused():
    calls = "".join(
        f"{FUNCTION} F{i} (v) => (w) {{ t = local.F{i + 1}(v) w = local.F{i + 1}(t) }}"
        for i in range(40)
    )
    last = FUNCTION + "F40 (v) => (w) { w = Neg(v) }"
    model = parse(
        "g (float[2] x) => (float[2] y) { y = local.F0(x) }" + calls + last, domains=["local"]
    )
    with pytest.raises(onnxhone.Error, match="the limit is 1,000,000"):
        optimize(model)


def test_side_effects_are_seen_through_functions_that_stay():
    model = parse(
        "g (float[2] x) => (float[2] y) { a = local.F(x) b = local.F(x) c = local.G(x) d = local.G(x) y = Sum(a, b, c, d) }"
        + f"{FUNCTION} F (v) => (w) {{ w = RandomNormalLike(v) }} {FUNCTION} G (v) => (w) {{ w = Neg(v) }}",
        domains=["local"],
    )
    assert ops(optimize(model, skip="inline")) == ["F", "F", "G", "Sum"]


def test_an_unknown_operator_is_neither_merged_nor_pruned():
    model = parse(
        "g (float[2] x) => (float[2] y) { a = my.Op(x) b = my.Op(x) unused = my.Log(x) y = Add(a, b) }",
        domains=["my"],
    )
    assert ops(optimize(model)) == ops(model)


def test_an_opset_newer_than_onnx_is_left_alone():
    text = "g (float[2] x) => (float[2] y) <float unused = {1}> { a = Identity(x) y = Neg(a) }"
    result = onnxhone.optimize(parse(text, opset=99), "cleanup")
    assert (ops(result), len(result.graph.initializer)) == (["Identity", "Neg"], 0)


@pytest.mark.parametrize(("limit", "left"), [(None, 2), ("100KB", 2), ("1MB", 1), (400_000, 1)])
def test_fold_limit(limit, left):
    text = "g (float[1] x) => (float[100000] y) <int64[1] n = {100000}> { c = ConstantOfShape(n) y = Add(x, c) }"
    assert len(ops(optimize(parse(text), fold_limit=limit))) == left


def test_many_modest_folds_do_not_swell_the_file():
    fills = " ".join(f"c{i} = ConstantOfShape<value = float[1] {{{i}}}>(n)" for i in range(50))
    inputs = ", ".join(f"c{i}" for i in range(50))
    model = parse(
        f"g (float[1] x) => (float[4000] y) <int64[1] n = {{4000}}> {{ {fills} y = Sum(x, {inputs}) }}"
    )
    assert optimize(model).ByteSize() < 80_000


def test_weights_that_only_begin_alike_are_not_shared():
    a = np.zeros((300, 300), np.float32)
    b = a.copy()
    b[-1, -1] = 1
    model = with_weights(
        parse("g (float[300,300] x) => (float[300,300] y) { y = Sum(x, a, b, c) }"),
        a=a,
        b=b,
        c=a.copy(),
    )
    assert list(optimize(model).graph.node[0].input) == ["x", "a", "b", "a"]


def test_an_if_is_decided_by_a_shape():
    model = parse("""g (float[N,3] x) => (float[N,3] y) <int64[1] three = {3}> {
        s = Shape<start=1>(x) c = Equal(s, three)
        y = If(c) <then_branch = t () => (float[N,3] r) { r = Abs(x) },
                   else_branch = e () => (float[N,3] n) { n = Neg(x) }>
    }""")
    assert ops(optimize(model)) == ["Abs"]


def test_an_unused_output_of_an_if_is_not_computed():
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        unused, y = If(c) <then_branch = t () => (float[2] a, float[2] b) { a = Sin(x) b = Abs(x) },
                           else_branch = e () => (float[2] p, float[2] q) { p = Cos(x) q = Neg(x) }>
    }""")
    result = optimize(model)
    assert ops(result) == ["If", "Abs", "Neg"]
    assert_same(model, result, x=normal(2), c=FALSE)


LOOP = """g (float[2] x, int64 n) => (float[2] y) <bool go = {{1}}, int64 none = {{0}}, int64 once = {{1}}> {{
    y, idle, fed, same, trace = Loop({}, go, x, x, x, x) <body = b
        (int64 i, bool on, float[2] a, float[2] u, float[2] f, float[2] k)
        => (bool next, float[2] a2, float[2] u2, float[2] f2, float[2] k2, float[2] t) {{
        next = Identity(on) a2 = Sum(a, f, k) u2 = Sin(u) f2 = Tanh(f) k2 = Identity(k) t = Exp(u)
    }}>
}}"""


@pytest.mark.parametrize(
    ("trips", "left"),
    [("none", ["Identity"]), ("once", ["Sum"]), ("n", ["Loop", "Identity", "Sum", "Tanh"])],
)
def test_loops_lose_what_no_result_needs(trips, left):
    model = parse(LOOP.format(trips))
    result = optimize(model)
    assert [name for name in ops(result) if name != "Identity"] == [
        name for name in left if name != "Identity"
    ]
    assert ops(result).count("Identity") <= left.count("Identity")
    assert_same(model, result, x=normal(2), n=np.array(3))
    assert optimize(result) == result


def annotations(model):
    return {
        info.name: [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]
        for info in model.graph.value_info
    }


def test_annotations_use_the_names_of_the_inputs():
    model = parse("""g (float[batch,past] a, float[s15,seq] b) => (float[?,?] y) <float[unk__1,unk__2] t> {
        t = Concat<axis=1>(a, b) n = Neg(b) y = Concat<axis=1>(t, n)
    }""")
    result = optimize(model)
    assert annotations(result) == {"t": ["batch", "past+seq"], "n": ["batch", "seq"]}
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert not optimize(model, annotations=False).graph.value_info


def test_an_equality_inside_a_branch_or_at_a_dead_node_proves_nothing():
    model = parse("""g (float[2,N] x, bool c) => (int64[2] s, float[?,?] y) <float[3,1] w = {1, 2, 3}> {
        dead = MatMul(x, w) s = Shape(x)
        y = If(c) <then_branch = t () => (float[?,?] r) { r = MatMul(x, w) },
                   else_branch = e () => (float[?,?] n) { n = Neg(x) }>
    }""")
    assert "Shape" in ops(optimize(model))


def test_an_annotation_counts_after_a_custom_operator():
    model = parse(
        "g (float[2] x) => (int64[2] s) <float[5,7] t> { t = my.Op(x) s = Shape(t) }",
        domains=["my"],
    )
    assert onnx.numpy_helper.to_array(optimize(model).graph.initializer[0]).tolist() == [5, 7]


def test_a_carried_value_that_grows_has_no_fixed_shape():
    model = parse("""g (float[2] x, int64 n) => (int64[1] s) <bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool on, float[2] a) => (bool next, float[?] more) {
            next = Identity(on) more = Concat<axis=0>(a, x)
        }>
        s = Shape(y)
    }""")
    assert "Shape" in ops(optimize(model))


@pytest.mark.parametrize("skip", [[], ["fold"]])
def test_equal_quantized_weights_stay_apart(skip):
    model = parse("""g (float[2] x) => (float[2] y) <float s = {2}> {
        w = Constant<value = int8[2] {1, 2}>() v = Constant<value = int8[2] {1, 2}>()
        a = DequantizeLinear(w, s) b = DequantizeLinear(v, s) y = Sum(x, a, b)
    }""")
    nodes = optimize(model, skip=skip).graph.node
    assert [node.input[0] for node in nodes if node.op_type == "DequantizeLinear"] == ["w", "v"]
