"""What the word "proved" takes, and the mistakes that contributors make."""

import gc
import inspect
import json

import numpy as np
import onnx
import pytest
from onnxscript.rewriter import pattern

import onnxhone
from onnxhone import op, prove, require, rule
from onnxhone._check.prove.proof import Bounds, Prover
from onnxhone._check.search.counterexamples import Effort
from onnxhone._check.search.schemas import choices
from onnxhone._check.search.sources import aside
from onnxhone._rewrite.run import Run
from onnxhone._target.selecting import select
from onnxhone.captures import Constant, Floating, Scalar
from onnxhone.testing import assert_rewrites
from onnxhone_ml.domain import example
from onnxhone_ml.trees.examples import stump
from tests.models import ops, parse, run

ONE = "g (float[2,3] x) => (float[2,3] y) "
FEW = Bounds(Effort(40, 5, 40), 64, 1)


def briefly(pattern, example, variants=0):
    """With so few instances that only the solver can find a number, or else a variant."""
    packs = Run(strict=True).packs
    (entry,) = select(pattern, (), packs).patterns
    return Prover(entry, packs, Bounds(Effort(variants, 0, 0), 64, 2), example).prove()


@pytest.mark.parametrize(
    ("operator", "opset", "name", "expected"),
    [
        ("Pad", 18, "mode", "constant reflect edge"),
        ("Pad", 19, "mode", "constant reflect edge wrap"),
        ("Conv", 18, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID"),
        ("ScatterND", 18, "reduction", "none add mul max min"),
        ("Resize", 11, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
        ("GRU", 14, "direction", "forward reverse bidirectional"),
        ("Gemm", 13, "transA", "0 1"),
        ("Conv", 18, "group", ""),
    ],
)
def test_the_choices_of_an_attribute_come_from_its_schema(operator, opset, name, expected):
    assert [*map(str, choices(onnx.defs.get_schema(operator, opset), name))] == expected.split()


@rule(lambda x, c: x + c)
def nearly_zero(x: Floating, c: Scalar):
    require(np.isclose(c, 0))
    return x


@rule(lambda x, c: op.Max(x, c))
def special_case(x: Floating, c: Scalar):
    return op.Min(x, c) if 3 * c - 7 == 3704 else -op.Min(-c, -x)


@rule(lambda x, w: (x * w) * w, assumes="finite")
def squares_wrongly(x: Floating, w: Constant):
    return x * (np.abs(w) * w)


@rule(lambda x, a: op.LeakyRelu(x, alpha=a), assumes="finite")
def leaky_by_max(x: Floating, a):
    require(0 < a < 40)
    return op.Max(x, x * a)


@pytest.mark.parametrize(
    ("wrong", "example"),
    [
        (nearly_zero, "<float c = {0}> { y = Add(x, c) }"),
        (special_case, "<float c = {1}> { y = Max(x, c) }"),
        (squares_wrongly, "<float[3] w = {1, 2, 3}> { t = Mul(x, w) y = Mul(t, w) }"),
        (leaky_by_max, "{ y = LeakyRelu<alpha = 0.1>(x) }"),
    ],
    ids=lambda given: getattr(given, "name", ""),
)
def test_the_solver_finds_the_constant_that_breaks_a_rule(wrong, example):
    proof = briefly(wrong, ONE + example)
    assert proof.verdict == "refuted", proof.reason
    before, after = (
        run(m, **proof.feeds)[0] for m in (proof.model, onnxhone.optimize(proof.model, wrong))
    )
    assert not np.allclose(before, after, 1e-3, 1e-6, equal_nan=True)


def test_a_constant_that_leaves_numpy_is_only_sampled():
    @rule(lambda x, c: x - c)
    def by_negation(x: Floating, c: Scalar):
        return x + -float(c)

    line = inspect.getsourcelines(by_negation._body)[1] + 2
    proof = briefly(by_negation, ONE + "<float c = {2}> { y = Sub(x, c) }")
    assert proof.verdict == "tested"
    assert f"constants only sampled: read at test_honesty.py:{line}" in proof.reason


def test_code_that_never_ran_is_named_by_its_line():
    @rule(lambda x: op.Abs(op.Abs(x)))
    def unless_named(g, x: Floating):
        return x if "never" in x.value.name else op.Abs(x)

    line = inspect.getsourcelines(unless_named._body)[1] + 2
    proof = briefly(unless_named, ONE + "{ t = Abs(x) y = Abs(t) }")
    assert proof.verdict == "tested" and f"never ran: test_honesty.py:{line};" in proof.reason


def test_what_the_garbage_collector_calls_is_not_the_patterns_code():
    @rule(lambda x: op.Abs(op.Abs(x)))
    def litters(x: Floating):
        return op.Abs(x) if [*map(list, [()] * 5000)] else None

    def callback(phase, details):
        return details if phase == "never" else phase

    gc.callbacks.append(callback)
    try:
        proof = briefly(litters, ONE + "{ t = Abs(x) y = Abs(t) }")
    finally:
        gc.callbacks.remove(callback)
    assert proof.instances and "never ran" not in proof.reason


@rule(lambda x, p, q, m: op.Pad(op.Pad(x, p, mode=m), q, mode=m))
def forgets_wrap(x, p: list[int], q: list[int], m):
    require(
        m != "reflect"
        and min(p + q, default=0) >= 0
        and all(isinstance(n, int) and n for n in x.shape)
    )
    return op.Pad(x, [a + b for a, b in zip(p, q)], mode=m)


@rule(lambda x, b, **rest: op.SpaceToDepth(op.DepthToSpace(x, blocksize=b, **rest), blocksize=b))
def forgets_the_mode(x):
    return x


@rule(lambda x, **rest: op.MaxPool(op.Identity(x), **rest))
def forgets_same_lower(x, rest):
    return op.MaxPool(
        x, **rest | ({"auto_pad": "SAME_UPPER"} if "SAME" in rest.get("auto_pad", "") else {})
    )


@rule(lambda x: -x)
def forgets_a_second_reader(g, x: Floating, out):
    require(not g.is_output(out) and not g.is_used_by_subgraph(out) and g.next_nodes(out, "Abs"))
    return x


@rule(lambda x, y: op.Shape(op.Concat(x, y, axis=0)))
def takes_two_sizes_for_one(x, y):
    require(x.rank == 1 and not any(isinstance(n, int) for n in (*x.shape, *y.shape)))
    return op.Shape(x) * 2


SUBTLE = [
    forgets_wrap,
    forgets_the_mode,
    forgets_same_lower,
    forgets_a_second_reader,
    takes_two_sizes_for_one,
]


@pytest.mark.parametrize("wrong", SUBTLE, ids=lambda wrong: wrong.name)
def test_what_the_schema_admits_is_tried(wrong):
    assert prove(wrong).verdict == "refuted"


def test_a_verdict_does_not_depend_on_the_name():
    def named(name):
        return prove(rule(*forgets_the_mode._source[:1], name=name)(lambda x: x))

    assert named("a").model == named("b").model


@rule(lambda x, k: op.Trilu(op.Trilu(x, k), k), min_opset=14)
def clamps_a_shared_offset(x: Floating, k: int):
    return op.Trilu(x, np.int64(max(k, -2)))


@rule(lambda x, p: op.Transpose(x, perm=p))
def overlooks_the_middle(x: Floating, p):
    require(len(p) == 4 and (p[0], p[3]) == (0, 3) and len(set(x.shape[1:3])) == 1)
    return op.Identity(x)


@rule(lambda x, d, **rest: op.MaxPool(x, dilations=d, **rest))
def fills_a_wide_window(x: Floating, d, **rest):
    require(d and len(d) == 1 and "auto_pad" not in rest)
    filled = {"kernel_shape": [(rest["kernel_shape"][0] - 1) * d[0] + 1]}
    return op.MaxPool(x, **rest | (filled if d[0] > 2 else {"dilations": d})) + 0


@pytest.mark.parametrize(
    ("wrong", "shape", "nodes"),
    [
        (clamps_a_shared_offset, "2,2", "<int64 k = {0}> { t = Trilu(x, k) y = Trilu(t, k) }"),
        (overlooks_the_middle, "2,1,1,2", "{ y = Transpose<perm = [0, 1, 2, 3]>(x) }"),
        (fills_a_wide_window, "1,1,2", "{ y = MaxPool<kernel_shape = [1], dilations = [1]>(x) }"),
    ],
)
def test_a_choice_gets_axes_that_are_long_enough_to_show_it(wrong, shape, nodes):
    proof = briefly(wrong, f"g (float[{shape}] x) => (y) {nodes}", variants=200)
    assert proof.verdict == "refuted", proof.reason


def test_a_counterexample_is_one_that_folding_does_not_take_away():
    @rule(lambda x, y: op.Neg(x) * y)
    def loses_a_sign(x: Floating, y: Floating):
        return x * y

    text = ONE + "<float[3] c = {1, 2, 3}> { n = Neg(c) y = Mul(n, x) }"
    proof = briefly(loses_a_sign, text)
    result = onnxhone.optimize(proof.model, [loses_a_sign])
    assert not np.allclose(run(result, **proof.feeds), run(proof.model, **proof.feeds))


def test_a_rule_of_onnxscript_is_proved_from_examples():
    wrong = pattern.RewriteRule(lambda op, x: op.Abs(op.Neg(x)), lambda op, x: op.Neg(x))
    assert prove(wrong, examples=ONE + "{ n = Neg(x) y = Abs(n) }").verdict == "refuted"


ROUGH = """
    import onnxhone
    from onnxhone import op, rule

    @rule(lambda x: op.Tanh(x), tolerance=0.3)
    def rough(x: onnxhone.captures.Floating):
        return op.Clip(x, -1, 1)

    @onnxhone.hookimpl
    def onnxhone_patterns():
        return [rough]
"""


def test_a_rule_with_a_tolerance_is_opt_in_and_never_proved(install):
    install("roughly", ROUGH.replace("import onnxhone\n", "import onnxhone.captures\n"))
    model = parse(ONE + "{ y = Tanh(x) }")
    assert ops(onnxhone.optimize(model)) == ["Tanh"]
    assert ops(onnxhone.optimize(model, "default+rough")) == ["Clip"]
    proof = briefly("rough", model)
    assert proof.verdict == "tested" and "exact only to 0.3" in proof.reason


def test_the_message_names_the_input_that_it_takes():
    @rule(lambda x, y: ~(x < y))
    def not_less(x, y):
        return x >= y

    reason = prove(not_less).reason
    assert 'assumes="no_nan"' in reason and "overflow" not in reason


@pytest.mark.parametrize("name", ["Gelu", "Twice"])
def test_a_reference_serves_a_custom_operator_of_any_name(name):
    @rule(lambda x: x + x)
    def twice(x: Floating):
        return getattr(op.domain("com.example", version=1), name)(x)

    assert_rewrites(
        twice, ONE + "{ y = Add(x, x) }", reference={f"com.example::{name}": lambda x: 2 * x}
    )


def test_the_kit_varies_lists_in_attributes(monkeypatch):
    monkeypatch.delenv("ONNXHONE_VARIANTS")
    ml = op.domain("ai.onnx.ml")

    @rule(lambda x, o, s: op.Relu(ml.Scaler(x, offset=o, scale=s)), assumes="finite")
    def relu_first(x: Floating, o, s):
        require(not any(o) and x.dtype.name == "FLOAT")
        return ml.Scaler(op.Relu(x), offset=o, scale=s)

    text = ONE + "{ s = ai.onnx.ml.Scaler<offset = [0.0], scale = [0.5]>(x) y = Relu(s) }"
    with pytest.raises(AssertionError, match="is wrong"):
        assert_rewrites(relu_first, parse(text, domains=["ai.onnx.ml"]))


MUTABLE = """
    import onnxhone
    from onnxhone import op, require

    def inverse(perm):
        return [perm.index(axis) for axis in range(0, len(perm))]

    class Undone(onnxhone.PatternOptimization):
        roots = ("Transpose",)
        examples = "g (float[2,2,2] x) => (y) { t = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[2,0,1]>(t) }"

        def match(self, g, node, matched):
            inner = g.node_before(node.inputs[0], "Transpose")
            require(inner, "no Transpose comes before it")
            require(g.get_attribute(node, "perm") == inverse(g.get_attribute(inner, "perm")), "another")
            require(g.main_opset, "needless")
            while not node:
                pass
            return onnxhone.MatchResult(self, [node], lambda g, _: g.replace(node.outputs[0], inner.inputs[0]))

    @onnxhone.hookimpl
    def onnxhone_patterns():
        return [Undone()]
"""


def test_mutants_are_planted_in_classes_and_helpers(install, command, monkeypatch):
    monkeypatch.setattr("onnxhone._check.prove.proof.SMALL", FEW)
    monkeypatch.setattr("onnxhone._check.prove.mutation._SECONDS_EACH", 1)
    install("mutable", MUTABLE)
    status, output, _ = command("prove", "mutable", "--mutate", "--json")
    found = {(row["line"], row["mutation"][:9]): row["verdict"] for row in json.loads(output)}
    assert status == 1
    assert found[6, "`1` for `"] == "missed" and found[15, "`True` fo"] == "refuted"
    assert found[16, "`True` fo"] == "survived" and found[17, "`node` fo"] == "timeout"


def test_a_crash_of_the_runtime_is_an_error_and_not_the_end():
    from onnxhone._check.running.runner import CannotRunError
    from onnxhone._check.search import sessions

    model = parse(
        "g (int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }"
    ).SerializeToString()
    with pytest.raises(CannotRunError, match="crashed"):
        sessions.run(model, [{"a": np.int32([-(2**31)]), "b": np.int32([-1])}])
    assert sessions.run(model, [{"a": np.int32([6]), "b": np.int32([2])}])[0][0] == 3


def test_a_cast_to_float16_rounds_in_the_search():
    from onnxhone._check.search.running import Session

    text = "g (float[2] x) => (float[2] y) { h = Cast<to = 10>(x) a = Abs(h) y = Cast<to = 1>(a) }"
    (y,) = Session(parse(text))({"x": np.float32([2049, -1e5])})
    assert y.tolist() == [2048, np.inf]


def test_a_rule_that_never_ends_is_refuted(monkeypatch):
    monkeypatch.setattr("onnxhone._check.prove.proof.SMALL", FEW)
    proof = prove(rule(lambda x, y: op.Max(x, y))(lambda x, y: op.Max(y, x)))
    assert proof.verdict == "refuted" and "in a loop" in proof.reason


def test_if_smaller_hides_no_wrong_result(monkeypatch):
    @rule(lambda x: op.Abs(x))
    def dropped(x):
        return op.if_smaller(op.Neg(x))

    monkeypatch.setattr("onnxhone._check.prove.proof.SMALL", FEW)
    proof = prove(dropped)
    assert proof.verdict == "unknown" and "`if_smaller` keeps it from this: element" in proof.reason


SEVEN = """
    import onnxhone
    from onnxhone import op, require, rule

    @rule(lambda x: op.Abs(x))
    def of_rank_seven(x):
        require(x.rank == 7)
        return x

    @onnxhone.hookimpl
    def onnxhone_patterns():
        return [of_rank_seven]
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('of_rank_seven = ["(float[1,1,1,1,1,1,2] x) => (y) { y = Abs(x) }"]', "refuted  seven"),
        ("of_rank_seven = [", "examples.toml is not TOML"),
    ],
)
def test_examples_are_read_from_a_file(install, command, monkeypatch, text, expected):
    monkeypatch.setattr("onnxhone._check.prove.proof.SMALL", FEW)
    (install("seven", SEVEN) / "examples.toml").write_text(text)
    status, *said = command("prove", "seven")
    assert status and expected in "".join(said)


def test_what_only_serves_a_guard_about_profit_is_aside(tmp_path):
    (path := tmp_path / "rules.py").write_text(
        "def f(x):\n a = x + 1\n b = a * 2\n c = x - 1\n if c:\n  prefer(b > c)\n require(c)\n"
    )
    assert {node.lineno for node in aside(str(path))} == {2, 3, 5, 6}


def test_an_input_meets_each_threshold_in_an_attribute():
    ml = op.domain("ai.onnx.ml")

    @rule(lambda x, **given: ml.TreeEnsembleRegressor(x, **given))
    def strict_splits(x, **given):
        require(given["nodes_modes"][0] == "BRANCH_LEQ" and given["nodes_values"][0] != 0)
        return ml.TreeEnsembleRegressor(x, **given | {"nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"]})

    text = example(f"y = {stump()}(x)").replace("[0.5,", "[0.37,")
    model = onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text))
    with pytest.raises(AssertionError, match="strict_splits is wrong: element"):
        assert_rewrites(strict_splits, model)
