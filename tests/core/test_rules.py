import math
import operator

import numpy as np
import onnx
import pytest
from onnxscript import FLOAT, script
from onnxscript import opset18 as sop
from onnxscript.rewriter.rules import common

import onnxhone
from onnxhone import op, require, rule
from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.models import assert_same, normal, ops, parse, run, with_weights


@rule(lambda x, c: x / c)
def halve(g, x, c):
    """x / 2 = x * 0.5"""
    require(g.get_type(x).is_floating_point(), "integer division rounds")
    require(g.is_constant_scalar(c, 2) and g.get_rank(c) == 0, "the divisor is not the scalar 2")
    return x * 0.5


def graph(body, constants="", inputs="float[2,3] x", outputs="float[?,?] y"):
    return f"g ({inputs}) => ({outputs}) {f'<{constants}>' if constants else ''} {{ {body} }}"


def test_guards_and_numbers_that_take_the_type_beside_them():
    assert_rewrites(halve, graph("y = Div(x, c)", "float c = {2}"), ["Mul"])
    assert_unchanged(halve, graph("y = Div(x, c)", "float c = {2.001}"))


def test_a_name_used_twice_is_one_value_and_operands_commute():
    absorbed = rule(lambda x, y: op.Max(x, op.Min(x, y)))(lambda x: op.Identity(x))
    inputs = "int32[2,3] x, int32[2,3] z"
    model = parse(graph("m = Min(z, x) y = Max(m, x)", "", inputs, "int32[2,3] y"))
    assert ops(onnxhone.optimize(model, [absorbed])) == ["Identity"]
    assert_unchanged(absorbed, graph("m = Min(z, z) y = Max(m, x)", "", inputs, "int32[2,3] y"))


def test_many_commutative_nodes_do_not_take_exponential_time():
    def chain(x, y):
        for _ in range(40):
            x = x + y
        return op.Abs(x)

    calls = []
    never = rule(chain)(lambda x: calls.append(x))
    body = " ".join(f"t{i + 1} = Add(t{i}, t{max(i - 1, 0)})" for i in range(60))
    assert_unchanged(never, graph(f"{body} y = Abs(t60)", inputs="float[2,3] t0"))
    assert not calls


def test_a_number_matches_exactly_unless_asked_and_never_raises_the_rank():
    exact = rule(lambda x: x * 0.1)(lambda x: x / 10)
    near = rule(lambda x: x * op.approx(0.1, rtol=1e-2))(lambda x: x / 10)
    assert_rewrites(exact, graph("y = Mul(c, x)", "float[1] c = {0.1}"), ["Div"])
    off = graph("y = Mul(x, c)", "float c = {0.1001}")
    assert_unchanged(exact, off)
    assert ops(onnxhone.optimize(parse(off), [near])) == ["Div"]
    assert_unchanged(
        exact, graph("y = Mul(x, c)", "float[1,1,1] c = {0.1}", outputs="float[1,2,3] y")
    )


def test_alternatives_and_optional_nodes():
    find = lambda x: op.Sqrt(op.optional(op.Abs(op.either(x * x, x**2))))  # noqa: E731
    square = rule(find, assumes="no_overflow")(lambda x: abs(x))
    assert_rewrites(square, graph("s = Mul(x, x) a = Abs(s) y = Sqrt(a)"), ["Abs"])
    assert_rewrites(square, graph("s = Pow(x, c) y = Sqrt(s)", "float c = {2}"), ["Abs"])


@pytest.mark.parametrize("inputs", ["x, w", "x, w, x"])
def test_optional_inputs_and_other_attributes(inputs):
    @rule(lambda a, b, c=None, **rest: -op.Gemm(a, b, c, **rest))
    def negate_inputs(a, b, c, **rest):
        return op.Gemm(-a, b, None if c is None else -c, **rest)

    assert_rewrites(
        negate_inputs,
        graph(f"t = Gemm<transB=1>({inputs}) y = Neg(t)", "", "float[2,2] x, float[2,2] w"),
    )


def test_an_attribute_that_is_not_mentioned_must_be_at_its_default():
    plain = rule(lambda a, b: op.Gemm(a, b))(lambda a, b: a @ b)
    assert_rewrites(plain, graph("y = Gemm<transA=0>(x, x)", inputs="float[2,2] x"), ["MatMul"])
    assert_unchanged(plain, graph("y = Gemm<transA=1>(x, x)", inputs="float[2,2] x"))
    assert_unchanged(plain, graph("y = Gemm(x, x, x)", inputs="float[2,2] x"))


def test_variadic_inputs():
    @rule(lambda first, *rest: op.Sum(op.Neg(first), *rest))
    def subtract(first, *rest):
        return op.Sum(*rest) - first

    assert_rewrites(
        subtract, graph("n = Neg(x) e = Exp(x) y = Sum(n, x, e)"), ["Exp", "Sum", "Sub"]
    )


def test_several_outputs_and_siblings():
    @rule(lambda x, a: op.Concat(*op.Split(x, outputs=2, axis=a), axis=a))
    def rejoin(x):
        return op.Identity(x)

    @rule(lambda x: (op.Sigmoid(x), op.Sigmoid(-x)))
    def complement(x):
        once = op.Sigmoid(op.Identity(x))
        return once, 1 - once

    assert_rewrites(
        rejoin, graph("a, b = Split<num_outputs=2>(x) y = Concat<axis=-2>(a, b)"), ["Identity"]
    )
    model = graph("n = Neg(x) b = Sigmoid(n) a = Sigmoid(x) y = Max(a, b)")
    assert_rewrites(complement, model, ["Identity", "Sigmoid", "Sub", "Max"])


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_a_rule_is_written_once_for_all_opsets(opset):
    by_keyword = rule(lambda x, a: op.Unsqueeze(-x, axes=a))(lambda x, a: -op.Unsqueeze(x, axes=a))
    by_position = rule(lambda x, a: op.Unsqueeze(-x, a))(lambda x, a: -op.Unsqueeze(x, a))
    node = "Unsqueeze<axes=[1]>(n)" if opset < 13 else "Unsqueeze(n, a)"
    model = parse(
        graph(f"n = Neg(x) y = {node}", "int64[1] a = {1}", outputs="float[2,1,3] y"), opset
    )
    for pattern in (by_keyword, by_position):
        result = onnxhone.optimize(model, [pattern])
        assert ops(result) == ["Unsqueeze", "Neg"]
        assert_same(model, result, x=normal(2, 3))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (
            lambda: rule(lambda x: op.Rellu(x))(lambda x: x),
            "no operator 'Rellu'; did you mean 'Relu'",
        ),
        (lambda: rule(lambda x, p: op.Transpose(x, prem=p))(lambda x: x), "did you mean 'perm'"),
        (lambda: rule(lambda value: -value)(lambda valeu: valeu), "did you mean 'value'"),
        (lambda: rule(lambda x: x)(lambda x: x), "must end in an operator"),
        (lambda: rule(lambda x, y: x and y)(lambda x: x), "write &"),
        (lambda: rule(lambda x: 1 in x)(lambda x: x), "op.Equal"),
        (lambda: rule(lambda x: len(x))(lambda x: x), "op.Shape"),
        (lambda: rule(lambda x: [*x])(lambda x: x), "op.Split"),
    ],
)
def test_slips_are_errors_where_the_rule_is_defined(define, message):
    with pytest.raises(onnxhone.Error, match=message):
        define()


def test_a_misspelt_operator_in_the_body_is_an_error_too():
    with pytest.raises(onnxhone.Error, match="did you mean 'Tanh'"):
        rule(lambda x: -x)(lambda x: op.Tanhh(x))


REAL = (
    np.array([[-7.5, 2, 3], [4, -5, 6.25]], np.float32),
    np.array([[2, -3, 3], [-2, 2, 4]], np.float32),
)
WHOLE = tuple(array.astype(np.int32) for array in REAL)
UNSIGNED = tuple(np.abs(array).astype(np.uint8) for array in REAL)
TRUTH = tuple(array > 0 for array in REAL)
CASES = [
    *(
        (getattr(operator, name), REAL)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
    ),
    *((getattr(operator, name), REAL) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *((getattr(operator, name), WHOLE) for name in ("floordiv", "mod", "and_", "or_", "xor")),
    *((getattr(operator, name), TRUTH) for name in ("and_", "or_", "xor")),
    *((getattr(operator, name), UNSIGNED) for name in ("lshift", "rshift")),
    (lambda x, y: ~x, TRUTH),
    (lambda x, y: ~x, WHOLE),
    (lambda x, y: 3 - abs(-x) * +y, REAL),
    (lambda x, y: x[:, :2] @ y, REAL),
    (lambda x, y: x[1, ::-1], REAL),
    (lambda x, y: x[..., -1], REAL),
    (lambda x, y: x[-1:, 1::2], REAL),
    (lambda x, y: x[1, 2], REAL),
]


@pytest.mark.parametrize(("function", "arrays"), CASES)
def test_pythons_operators_build_what_numpy_computes_and_match_it_again(function, arrays):
    want = np.asarray(function(*arrays))
    given, made = (onnx.helper.np_dtype_to_tensor_dtype(a.dtype) for a in (arrays[0], want))
    model = parse(
        "g (float[2,3] a, float[2,3] b) => (float[] y) { y = my.Op(a, b) }", domains=["my"]
    )
    for value, dtype in zip([*model.graph.input, *model.graph.output], [given, given, made]):
        value.type.tensor_type.elem_type = dtype
    built = onnxhone.optimize(
        model, [rule(lambda x, y: op.domain("my").Op(x, y))(lambda x, y: function(x, y))]
    )
    np.testing.assert_allclose(run(built, a=arrays[0], b=arrays[1])[0], want, 1e-6, strict=True)
    found = rule(lambda x, y: function(x, y))(lambda x: op.domain("my").Found(x))
    assert ops(onnxhone.optimize(built, [found])) == ["Found"]


def test_floor_and_ceil():
    flipped = rule(lambda x: -math.floor(-x))(lambda x: math.ceil(x))
    assert_rewrites(flipped, graph("a = Neg(x) b = Floor(a) y = Neg(b)"), ["Ceil"])


def test_rules_that_cannot_match_are_not_tried(monkeypatch):
    def times(factor):
        return rule(lambda x: op.Tanh(x) * factor)(lambda x: x)

    many = [times(factor) for factor in range(100, 130)]
    tried = []
    for pattern in many:
        monkeypatch.setattr(pattern, "match", lambda *_: tried.append(1))
    doubled = rule(lambda x: op.Tanh(x) * 2)(lambda x: op.Tanh(x) + op.Tanh(x))
    model = parse(graph("t = Tanh(x) y = Mul(t, c)", "float c = {2}"))
    assert ops(onnxhone.optimize(model, [*many, doubled])) == ["Tanh", "Add"]
    assert not tried


@script()
def doubled_sigmoid(x):
    return sop.Sigmoid(x * 2.0) * 2.0 - 1.0


@script()
def tanh(x):
    """2 sigmoid(2x) - 1 = tanh(x)"""
    return sop.Tanh(x)


@script()
def scripted(x: FLOAT[2, 3]) -> FLOAT[2, 3]:
    return sop.Abs(doubled_sigmoid(x))


@pytest.mark.parametrize("find", [doubled_sigmoid, lambda x: op.Sigmoid(x * 2) * 2 - 1])
@pytest.mark.parametrize("body", [tanh, lambda x: op.Tanh(x)])
def test_either_side_and_the_model_may_be_a_script(find, body):
    assert ops(onnxhone.optimize(scripted, [rule(find)(body), "cleanup"])) == ["Tanh", "Abs"]


def test_a_script_may_capture_attributes_and_call_scripts():
    @script()
    def leak(x, slope: float):
        return sop.LeakyRelu(tanh(x), alpha=slope)

    @script()
    def by_where(x, slope: float):
        t = sop.Tanh(x)
        return sop.Where(t < 0.0, t * slope, t)

    assert_rewrites(
        rule(leak)(by_where),
        graph("t = Tanh(x) y = LeakyRelu<alpha=0.25>(t)"),
        "Tanh Less Mul Where",
    )


@pytest.mark.parametrize(
    ("shipped", "body", "left"),
    [
        (
            common.transpose_transpose_rule,
            "t = Transpose<perm=[1,0,2,3]>(x) y = Transpose<perm=[0,1,3,2]>(t)",
            ["Transpose"],
        ),
        (common.successive_relu_rule, "t = Relu(x) y = Relu(t)", ["Relu"]),
        (common.mul_by_1_rule, "t = Mul(x, one) y = Abs(t)", ["Identity", "Abs"]),
        (
            common.no_op_cast_rule,
            "a = Abs(x) t = Cast<to=1>(a) y = Abs(t)",
            ["Abs", "Identity", "Abs"],
        ),
        (
            common.fuse_batchnorm_into_conv_rule,
            "t = Conv(x, w) y = BatchNormalization(t, v, v, v, v)",
            ["Conv"],
        ),
        (
            common.expand_before_binary_op_rules,
            "s = Shape(x) t = Expand(one, s) y = Add(t, x)",
            ["Add"],
        ),
    ],
)
def test_the_rules_that_onnxscript_ships(shipped, body, left):
    text = graph(
        body, "float one = {1}, float[2] v = {2, 3}", "float[N,2,3,3] x", "float[?,?,?,?] y"
    )
    model = with_weights(parse(text), w=normal(2, 2, 1, 1))
    result = onnxhone.optimize(model, [shipped], strict=True)
    assert ops(result) == left
    assert_same(model, result, x=normal(2, 2, 3, 3))


def test_all_of_them_at_once_keep_a_transformer_right(transformer):
    shipped = [getattr(common, name) for name in common.__all__]
    result = onnxhone.optimize(
        transformer, [item() if callable(item) else item for item in shipped], strict=True
    )
    assert onnxhone.verify(transformer, result).agree


def test_a_shipped_rule_does_not_take_a_default_for_a_constant():
    assert_unchanged(
        common.mul_by_1_rule,
        graph("t = Mul(x, one) y = Abs(t)", "float one = {1}", "float[2,3] x, float one"),
    )


@pytest.mark.parametrize(
    ("pattern", "body", "opset", "left"),
    [
        (rule(lambda x: op.Exp(x))(lambda x: math.e**x), "y = Exp(x)", 18, ["Pow"]),
        (
            rule(lambda x: op.ReduceMean(x, axes=[0]))(
                lambda g, x: op.ReduceSum(x, axes=[0]) / g.get_shape(x)[0]
            ),
            "y = ReduceMean<axes=[0]>(x)",
            17,
            ["ReduceSum", "Shape", "Gather", "Cast", "Div"],
        ),
        (
            rule(lambda x: op.Relu(x))(lambda x: op.Where(x <= 0, 0, x)),
            "y = Relu(x)",
            11,
            ["Less", "Equal", "Or", "Where"],
        ),
    ],
)
def test_numbers_sizes_and_comparisons_in_a_replacement(pattern, body, opset, left):
    model = parse(graph(body, inputs="float[N,3] x"), opset)
    result = onnxhone.optimize(model, [pattern], strict=True)
    assert sorted(ops(result)) == sorted(left)
    assert_same(model, result, x=normal(2, 3))


def test_a_script_as_a_model_gets_the_defaults_of_its_attributes():
    @script()
    def leaky(x: FLOAT[2], slope: float = 0.25) -> FLOAT[2]:
        return sop.LeakyRelu(x, alpha=slope)

    assert run(onnxhone.optimize(leaky, []), x=np.array([-4, 4], np.float32))[0].tolist() == [-1, 4]


def swapped_halves(x):
    a, b = op.Split(x, axis=0, outputs=2)
    return op.Concat(b, a, axis=0)


@pytest.mark.parametrize(
    ("find", "opset", "nodes", "fires"),
    [
        (swapped_halves, 18, "a, b = Split(x, even) y = Concat<axis = 0>(b, a)", True),
        (swapped_halves, 18, "a, b = Split(x, odd) y = Concat<axis = 0>(b, a)", False),
        (swapped_halves, 11, "a, b = Split<split = [1, 5]>(x) y = Concat<axis = 0>(b, a)", False),
        (swapped_halves, 13, "a, b, c = Split(x) y = Concat<axis = 0>(b, a)", False),
        (lambda x: op.Clip(x), 9, "y = Clip<max = 6.0>(x)", False),
        (lambda x: op.Squeeze(x), 11, "y = Squeeze<axes = [0]>(z)", False),
    ],
)
def test_what_a_rule_does_not_mention_is_as_if_absent(find, opset, nodes, fires):
    text = f"""g (float[6] x, float[1,N] z) => (float[?] y)
        <int64[2] even = {{3, 3}}, int64[2] odd = {{1, 5}}> {{ {nodes} }}"""
    marks = rule(find)(lambda out: op.RandomNormal(shape=[out.shape[0]]))
    assert bool(onnxhone.explain(parse(text, opset), marks, patterns=[]).fired) == fires


@pytest.mark.parametrize("names", ["a, b", "a, b, c"])
def test_a_rule_replaces_a_node_with_any_number_of_outputs(names):
    @rule(lambda x, count: op.Split(x, num_outputs=count, outputs=...))
    def rows(x, out):
        require(x.shape[0] == len(out))
        return [x[row : row + 1] for row in range(len(out))]

    count, outputs = len(names.split()), ", ".join(f"float[1] {name}" for name in names.split(", "))
    text = f"g (float[{count}] x) => ({outputs}) {{ {names} = Split<num_outputs={count}>(x) }}"
    onnxhone.testing.assert_rewrites(rows, text, ["Slice"] * count)
