"""Typed captures, operator variables, extractors, chains, weights, and what a body may build."""

import pickle
from typing import Annotated

import numpy as np
import onnx
import onnx.parser
import pytest
from onnxscript.rewriter import pattern

import onnxhone
from onnxhone import analysis, op, require, rule
from onnxhone.captures import (
    Constant,
    Floating,
    Op,
    Reduction,
    Reshaping,
    Scalar,
    Tensor,
    Unary,
    Weight,
    clamp,
    one_of,
    padded,
    where,
)
from onnxhone.testing import assert_rewrites, assert_unchanged

ONE = "g (float[2,3] x) => (float[2,3] y) "


def parse(text, imports='"": 18'):
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>{text}")


@rule(lambda x, c: op.Relu(x * c))
def relu_before_scale(x: Floating, c: Scalar) -> Tensor:
    require(0 < c < 1e3)
    return op.Relu(x) * c


def test_a_scalar_is_a_number_that_keeps_the_rank():
    body = "{ m = Mul(x, c) y = Relu(m) }"
    result = assert_rewrites(relu_before_scale, ONE + "<float[1] c = {3}>" + body)
    assert [node.op_type for node in result.graph.node] == ["Relu", "Mul"]
    assert_unchanged(relu_before_scale, ONE + "<float[1,1,1] c = {3}>" + body)
    assert_unchanged(relu_before_scale, ONE + "<float[3] c = {3, 3, 3}>" + body)
    assert_unchanged(relu_before_scale, (ONE + "<float c = {3}>").replace("float", "int32") + body)


@rule(lambda x, f, p, q: op.Transpose(f(op.Transpose(x, perm=p)), perm=q))
def around(x: Tensor, f: Unary, p: list[int], q: list[int]) -> Tensor:
    return f(op.Transpose(x, perm=[p[i] for i in q]))


@pytest.mark.parametrize("middle", ["LeakyRelu<alpha = 0.3>(a)", "Clip(a, , c)"])
def test_an_operator_variable_keeps_its_operands(middle):
    model = ONE + f"<float c = {{0.5}}> {{ a = Transpose(x) b = {middle} y = Transpose(b) }}"
    assert_rewrites(around, model, ["Transpose", middle[:4].replace("Leak", "LeakyRelu")])
    assert_unchanged(around, model.replace(middle, "Softmax(a)"))


def test_an_operator_variable_that_stands_twice_is_one_operator():
    @rule(lambda f, x, y: op.Concat(f(x), f(y), axis=0))
    def after_concat(f: Annotated[Op, one_of("Elu", "Tanh")], x, y):
        return f(op.Concat(x, y, axis=0))

    model = "g (float[2] x, float[3] z) => (float[5] y) { a = Elu(x) b = Elu(z) y = Concat<axis = 0>(a, b) }"
    assert_rewrites(after_concat, model, ["Concat", "Elu"])
    assert_unchanged(after_concat, model.replace("Elu(z)", "Elu<alpha = 2.0>(z)"))
    assert_unchanged(after_concat, model.replace("Elu(z)", "Tanh(z)"))


def test_an_operator_variable_needs_its_set():
    with pytest.raises(onnxhone.Error, match="f: Unary"):
        rule(lambda f, x: f(x))(lambda f, x: x)


def test_an_operator_is_read_and_changed():
    @rule(lambda f, x: f(x))
    def keeps_axes(f: Reduction, x):
        require(not f["keepdims"] and f["axes"])
        return op.Squeeze(f(x, keepdims=1), axes=f["axes"])

    model = (
        "g (float[2,3] x) => (float[2] y) <int64[1] a = {1}> { y = ReduceMax<keepdims = 0>(x, a) }"
    )
    assert_rewrites(keeps_axes, model, ["ReduceMax", "Squeeze"])


def test_a_chain_is_built_again():
    @rule(lambda x, run: -op.chain(run, -x))
    def negations(x, run: Reshaping):
        return run(x)

    model = "g (float[2,3] x) => (float[1,1,6] y) <int64[1] z = {0}> { a = Neg(x) b = Flatten<axis = 0>(a) c = Unsqueeze(b, z) y = Neg(c) }"
    assert_rewrites(negations, model, ["Flatten", "Unsqueeze"])
    assert_rewrites(negations, ONE + "{ a = Neg(x) b = Neg(a) y = Abs(b) }", ["Abs"])


def test_extractors_match_spellings_and_literals():
    @rule(lambda x, low, high: clamp(clamp(x, 0, high), low, np.inf))
    def both(x, low: float, high: float):
        require(low <= 0)
        return clamp(x, 0, high)

    model = ONE + "<float z = {0}, float s = {6}> { a = Clip(x, z, s) y = Relu(a) }"
    assert_rewrites(both, model, ["Clip"])
    assert_unchanged(both, model.replace("z = {0}", "z = {1}"))

    @rule(lambda x, widths, fill: -padded(-x, widths, fill))
    def negated_pad(x, widths, fill):
        return padded(x, widths, -fill)

    model = "g (float[2] x) => (float[5] y) <int64[2] p = {1, 2}, float c = {4}> { a = Neg(x) b = Pad(a, p, c) y = Neg(b) }"
    assert_rewrites(negated_pad, model, ["Pad"])


def test_bind_alone_and_where():
    matrix = Annotated[Tensor, where("a matrix", lambda g, x: g.get_rank(x) == 2)]

    @rule(lambda x, inner: abs(op.bind(inner, op.alone(-x))))
    def abs_of_neg(x: matrix, inner, out):
        assert inner.shape == out.shape == x.shape and inner is not x
        return abs(x)

    assert_rewrites(abs_of_neg, ONE + "{ a = Neg(x) y = Abs(a) }", ["Abs"])
    assert_unchanged(abs_of_neg, ONE + "{ a = Neg(x) b = Abs(a) y = Add(a, b) }")
    assert_unchanged(abs_of_neg, ONE.replace("2,3", "6") + "{ a = Neg(x) y = Abs(a) }")


@rule(lambda x, w, s: (x @ w) * s)
def scale_into_weight(x: Floating, w: Weight, s: Constant):
    require(s.size == 1 and not s.ndim)
    return x @ (w * s)


def test_a_weight_is_not_read_until_it_is_written(tmp_path):
    weight = np.arange(1 << 17, dtype="f4").reshape(256, -1)
    model = parse(
        "g (float[1,256] x) => (float[1,512] y) <float s = {2}> { p = MatMul(x, w) y = Mul(p, s) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "m.onnx")
    result = onnxhone.optimize(
        onnxhone._model.io.reading.read(tmp_path / "m.onnx"), [scale_into_weight]
    )
    (value,) = result.graph.initializers.values()
    assert value.const_value.cost == 1
    assert np.array_equal(value.const_value.numpy(), weight * 2)


def test_a_weight_does_not_overflow():
    model = "g (float16[1,1] x) => (float16[1,1] y) <float16[1,1] w = {28672}, float16 s = {28672}> { p = MatMul(x, w) y = Mul(p, s) }"
    assert_unchanged(scale_into_weight, model)


def test_benefit_ranks_overlapping_rules():
    def made(benefit, name):
        return rule(lambda x: op.Neg(op.Neg(x)), benefit=benefit, name=name)(lambda x: x)

    model = parse(ONE + "{ a = Neg(x) b = Neg(a) y = Abs(b) }")
    steps = [onnxhone.passes.Rewrite([made(1, "a"), made(9, "b")])]
    assert onnxhone.Pipeline(steps).run(model).report.rewrites[0].pattern == "b"


def test_a_replacement_builds_an_if():
    @rule(lambda c, x, y: op.Where(c, -x, y))
    def lazily(c, x, y):
        require(c.shape == () and x.shape == y.shape)
        return op.If(c, then_branch=x * -1, else_branch=y)

    model = "g (bool c, float[2] x, float[2] z) => (float[2] y) { n = Neg(x) y = Where(c, n, z) }"
    assert_rewrites(lazily, model, ["If", "Mul", "Identity"])


def test_a_replacement_builds_a_loop_and_names_values():
    @rule(lambda x: x**4)
    def by_squaring(x: Floating):
        start = abs(x).named("magnitude")
        return op.Loop(np.array(2), np.array(True), start, body=lambda i, go, x: (go, x * x))

    model = ONE + "<float c = {4}> { y = Pow(x, c) }"
    result = assert_rewrites(by_squaring, model, ["Abs", "Loop", "Mul", "Identity"])
    assert result.graph.node[0].output == ["magnitude"]


def test_a_replacement_becomes_a_function():
    @rule(lambda x: x * op.Sigmoid(x), as_function="local::Silu")
    def silu(x):
        return x / (1 + op.Exp(-x))

    model = ONE + "{ a = Sigmoid(x) b = Mul(x, a) c = Sigmoid(b) y = Mul(b, c) }"
    result = assert_rewrites(silu, model, ["local::Silu"] * 2)
    assert [(f.name, len(f.input)) for f in result.functions] == [("Silu", 1)]


@pytest.mark.parametrize(("unsupported", "calls"), [([], 1), (["Tanh"], 0)])
def test_a_backend_judges_a_new_function_by_its_body(unsupported, calls):
    @rule(lambda x: op.Sigmoid(x), as_function="local::Logistic")
    def logistic(x):
        return op.Tanh(x / 2) / 2 + 0.5

    model = parse("g (float[2] x) => (float[2] y) { y = Sigmoid(x) }")
    backend = onnxhone.Backend("npu", unsupported=unsupported)
    assert len(onnxhone.optimize(model, [logistic], backend=backend).functions) == calls


def test_an_onnxscript_rule_as_function():
    extracted = pattern.RewriteRule(
        lambda op, x: op.Mul(x, op.Sigmoid(x)),
        lambda op, x: op.Silu(x, _domain="local", _version=2),
        as_function=True,
    )
    result = assert_rewrites(extracted, ONE + "{ a = Sigmoid(x) y = Mul(x, a) }", ["local::Silu"])
    assert [node.op_type for node in result.functions[0].node] == ["Sigmoid", "Mul"]
    assert {i.domain: i.version for i in result.opset_import}["local"] == 2


def test_a_domain_keeps_its_version():
    custom = rule(lambda x: op.Tanh(x))(lambda x: op.domain("com.example", version=3).Tanh(x))
    result = onnxhone.optimize(parse(ONE + "{ y = Tanh(x) }"), [custom])
    assert {i.domain: i.version for i in result.opset_import} == {"": 18, "com.example": 3}
    other = parse(ONE + "{ y = Tanh(x) }", '"": 18, "com.example": 1')
    assert onnxhone.optimize(other, [custom]).graph.node[0].domain == ""


def test_only_a_pattern_that_says_so_touches_quantization():
    def made(**more):
        find = lambda x, s: op.DequantizeLinear(op.QuantizeLinear(x, s), s)  # noqa: E731
        return rule(find, **more)(lambda x, s: op.Round(op.Clip(x / s, 0, 255)) * s)

    model = ONE + "<float s = {0.5}> { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    assert_unchanged(made(), model)
    assert len(onnxhone.optimize(parse(model), [made(quantized=True)]).graph.node) == 4


def test_a_rule_pickles():
    assert pickle.loads(pickle.dumps(around)) is around


def test_a_misspelt_assumption_is_named():
    careless = rule(lambda x: -x, assumes="nonempty")(lambda x: None)
    with pytest.raises(onnxhone.Error, match="non_empty"):
        onnxhone.optimize(parse(ONE + "{ y = Neg(x) }"), [careless])


def asked(question, text):
    """What an analysis says of the input of the model's Tan."""
    answers = []
    probe = rule(lambda x: op.Tan(x))(lambda g, x: answers.append(question(g, x)))
    onnxhone.optimize(parse(text), [probe], strict=True)
    return answers[-1]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("t = Sigmoid(x) s = Mul(t, c) a = Sub(c, s)", (-4, 0, False)),
        ("t = Mul(x, x) a = Sqrt(t)", (0, np.inf, False)),
        ("t = Tanh(x) a = ReduceSum(t)", (-6, 6, False)),
        ("t = Less(x, c) a = Where(t, c, i)", (-4, 0, True)),
        ("t = Tanh(x) a = Reciprocal(t)", (-np.inf, np.inf, False)),
        ("a = Identity(x)", (-np.inf, np.inf, False)),
    ],
)
def test_ranges(nodes, expected):
    model = f"g (float[2,3] x) => (float[?,?] y) <float c = {{-4}}, float i = {{-inf}}> {{ {nodes} y = Tan(a) }}"
    assert asked(analysis.range_of, model) == expected


@pytest.mark.parametrize(("last", "expected"), [("Floor", True), ("Sin", False)])
def test_a_rounding_reader_is_found_however_far_it_is(last, expected):
    run = " ".join(f"v{i + 1} = Add(v{i}, x)" for i in range(300))
    model = ONE + f"{{ v0 = Exp(x) t = Tan(v0) {run} r = {last}(v300) y = Add(r, t) }}"
    assert asked(analysis.is_rounded, model) is expected
