"""Wrong rules, each with the friendly example that its author would write, and right ones."""

import json
import sys

import numpy as np
import onnxruntime
import pytest

import onnxhone
from onnxhone import op, prove, require, rule
from onnxhone.captures import Floating, Scalar, Tensor
from onnxhone.testing import assert_rewrites
from tests.models import ops, parse


@rule(lambda x: op.Where(x > 0, x, 0))
def forgets_that_nan_compares_false(x: Floating):
    return op.Relu(x)


@rule(lambda x, slope: op.Max(x, x * slope))
def forgets_a_steep_slope(x: Floating, slope: Scalar):
    return op.LeakyRelu(x, alpha=float(slope))


@rule(lambda x, axis: op.Softmax(x, axis=axis))
def forgets_the_axis(x: Floating, axis: int):
    return op.Exp(op.LogSoftmax(x))


@rule(lambda x: x / 2 * 2)
def forgets_integers(x: Tensor):
    return op.Identity(x)


@rule(lambda x, c: op.Relu(x * c))
def forgets_the_sign(x: Floating, c: Scalar):
    return op.Relu(x) * c


@rule(lambda x, y: op.Transpose(op.MatMul(x, y)))
def forgets_other_ranks(x: Floating, y: Floating):
    return op.MatMul(op.Transpose(y), op.Transpose(x))


@rule(lambda x, c: op.Relu(x * c))
def minds_the_sign(x: Floating, c: Scalar):
    require(0 < c < 1000, "the factor is not a moderate positive one")
    return op.Relu(x) * c


WRONG = {
    forgets_that_nan_compares_false: "<float z = {0}> { c = Greater(x, z) y = Where(c, x, z) }",
    forgets_a_steep_slope: "<float s = {0.1}> { t = Mul(x, s) y = Max(x, t) }",
    forgets_the_axis: "{ y = Softmax<axis = -1>(x) }",
    forgets_integers: "<float c = {2}> { t = Div(x, c) y = Mul(t, c) }",
    forgets_the_sign: "<float c = {2}> { t = Mul(x, c) y = Relu(t) }",
    forgets_other_ranks: "{ t = MatMul(x, x) y = Transpose(t) }",
}
each_wrong_rule = pytest.mark.parametrize("wrong", WRONG, ids=lambda wrong: wrong.name)


def run(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@each_wrong_rule
def test_the_kit_catches_it_from_a_friendly_example(wrong, monkeypatch):
    monkeypatch.delenv("ONNXHONE_VARIANTS")
    with pytest.raises(AssertionError, match=r"assert_rewrites\("):
        assert_rewrites(wrong, f"g (float[3,3] x) => (float[3,3] y) {WRONG[wrong]}")


@each_wrong_rule
def test_the_prover_refutes_it_with_inputs_that_replay(wrong):
    proof = prove(wrong)
    assert proof.verdict == "refuted"
    before = run(proof.model, proof.feeds)[0]
    if wrong is forgets_other_ranks:  # A rewrite that changes a shape is never applied.
        with pytest.raises(onnxhone.Error, match="was rejected"):
            onnxhone.optimize(proof.model, wrong, strict=True)
        return
    after = run(onnxhone.optimize(proof.model, wrong), proof.feeds)[0]
    assert before.shape != after.shape or not np.allclose(before, after, equal_nan=True)


def test_a_right_rule_is_proved_and_the_verdict_states_its_bounds():
    proof = prove(minds_the_sign)
    assert proof.verdict == "proved" and proof.instances > 10
    assert f"for all inputs and constants, on {proof.instances} small instances" in proof.reason
    assert (
        "ranks 0 to 5" in proof.reason
        and "opsets 7 to" in proof.reason
        and "double" in proof.reason
    )


def test_only_what_is_declared_is_assumed():
    def body(x: Floating):
        return op.Relu(x)

    assert prove(rule(lambda x: op.Where(x > 0, x, 0))(body)).verdict == "refuted"
    proof = prove(rule(lambda x: op.Where(x > 0, x, 0), assumes="no_nan")(body))
    assert (proof.verdict, proof.assumes) == ("proved", ("no_nan",))


def test_the_solver_finds_a_difference_that_no_hostile_input_shows():
    @rule(lambda x: op.Equal(x * 7, 8638))
    def never(x: Tensor):
        require(x.dtype.name == "INT32", "it is of another type")
        return x < x

    proof = prove(never)
    assert proof.verdict == "refuted" and 1234 in next(iter(proof.feeds.values()))


def test_an_operator_without_semantics_gives_unknown():
    @rule(
        lambda x: op.Det(-x),
        examples="g (float[2,2] x) => (float y) { t = Neg(x) y = Det(t) }",
    )
    def even(x: Floating):
        require(x.shape[-1] == 2, "its size is not 2")
        return op.Det(x)

    proof = prove(even)
    assert (proof.verdict, proof.reason) == ("unknown", "Det has no semantics")


def wants_nine_axes(x: Floating):
    require(x.rank == 9, "its rank is not 9")
    return x


def cannot_be_built(x: Floating):
    return op.Not(x)


@pytest.mark.parametrize(
    ("body", "cause"),
    [(wants_nine_axes, "its rank is not 9"), (cannot_be_built, "the new Not does not take")],
)
def test_a_rule_that_never_fires_is_told_what_stopped_it(body, cause):
    proof = prove(rule(lambda x: op.Relu(x), priority=onnxhone.Priority.LOWER)(body))
    assert proof.verdict == "unknown" and cause in proof.reason, proof.reason


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    for module in ("deciding", "constants"):
        monkeypatch.delitem(sys.modules, f"onnxhone._check.prove.{module}", raising=False)
    with pytest.raises(onnxhone.Error, match=r"onnxhone\[prove\]"):
        prove(minds_the_sign)


PACK = """
    import onnxhone
    from onnxhone import op, rule
    from onnxhone.captures import Floating

    @rule(lambda x: x + x)
    def twice(x: Floating):
        return op.domain("com.example").Twice(x)

    @onnxhone.hookimpl
    def onnxhone_patterns():
        return [twice]

    @onnxhone.hookimpl
    def onnxhone_operators():
        return [onnxhone.Operator("com.example::Twice", body=lambda x: x * FACTOR)]
"""


@pytest.mark.parametrize(("factor", "verdict", "code"), [("2", "proved", 0), ("3", "refuted", 1)])
def test_the_command_judges_a_custom_operator_by_its_body(install, command, factor, verdict, code):
    install("doubling", PACK.replace("FACTOR", factor))
    status, output, _ = command("prove", "doubling", "--json")
    (row,) = json.loads(output)
    assert (status, row["pack"], row["name"], row["verdict"]) == (
        code,
        "doubling",
        "twice",
        verdict,
    )


def test_a_pattern_that_ends_its_process_takes_no_other_with_it(install, command):
    dying = """
    @rule(lambda x: -x)
    def dies(x):
        __import__("os")._exit(1)
    """
    source = PACK.replace("FACTOR", "3").replace("[twice]", "[dies, twice]") + dying
    install("mortal", source)
    _, output, _ = command("prove", "mortal", "--json", "--jobs", 2)
    found = {row["name"]: row["verdict"] for row in json.loads(output)}
    assert found == {"dies": "unknown", "twice": "refuted"}


def test_the_kit_and_verifying_run_a_custom_operator_by_its_body(install):
    install("doubling", PACK.replace("FACTOR", "2"))
    text = "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
    assert_rewrites("twice", text, ["com.example::Twice"])
    assert ops(onnxhone.optimize(parse(text), "twice", verify=True)) == ["Twice"]
