import inspect

import onnx

import onnxhone
from onnxhone import op, require, rule
from tests.core.test_scheduler import RELUS, ReluRelu
from tests.models import parse


@rule(lambda x: op.Abs(op.Sin(op.Neg(x))))
def unsigned_sine(g, x):
    require(g.get_rank(x) == 1, "only vectors")
    return op.Abs(op.Sin(x))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


def test_where_a_class_pattern_fired_and_where_it_gave_up():
    explanation = onnxhone.explain(parse(RELUS), ReluRelu(), patterns=[])
    assert [rewrite.node for rewrite in explanation.fired] == ["two", "three"]
    assert (
        f"does not come from Relu (test_scheduler.py:{line_of(ReluRelu.match, 'self.none')})"
        in str(explanation)
    )


def test_the_nearest_misses_come_first_and_equal_reasons_are_grouped():
    many = " ".join(f"t{i + 1} = Abs(t{i})" for i in range(2000))
    model = parse(
        f"g (float[2,2] x) => (float[2,2] t2000) {{ n = Neg(x) s = Sin(n) [near] t0 = Abs(s) {many} }}"
    )
    explanation = onnxhone.explain(model, unsigned_sine, patterns=[])
    near, far = explanation.misses
    assert (near.reason, near.reached, near.size, near.nodes) == ("only vectors", 3, 3, ["near"])
    assert near.location == f"{__file__}:{line_of(unsigned_sine._body, 'require')}"
    assert (far.reason, far.reached, len(far.nodes)) == ("wanted Sin, found Abs", 1, 2000)
    assert len(str(explanation).splitlines()) < 10


def test_a_match_that_lost_or_was_declined():
    @rule(lambda x: op.Abs(op.Sin(op.Neg(op.Neg(x)))))
    def larger(x):
        return op.Abs(op.Sin(x))

    model = parse("g (float[2] x) => (float[2] y) { m = Neg(x) n = Neg(m) s = Sin(n) y = Abs(s) }")
    assert "1 of its matches lost to user:larger" in str(
        onnxhone.explain(model, unsigned_sine, patterns=[larger])
    )
    assert "it matched, but 's' is to be kept" in str(
        onnxhone.explain(model, unsigned_sine, patterns=[], keep="s")
    ).replace("Sin:s", "s")


def test_the_command_says_when_nothing_can_match(command, tmp_path):
    onnx.save(parse(RELUS), tmp_path / "m.onnx")
    assert (
        "no such node is in the model"
        in command("explain", tmp_path / "m.onnx", "SlicesSplit", "--patterns", "none")[1]
    )
    assert (
        "needs opset 23"
        in command("explain", tmp_path / "m.onnx", "fusions:Attention", "--patterns", "none")[1]
    )


def test_a_pattern_that_would_match_at_a_higher_opset():
    @rule(lambda x: op.Tanh(op.Softplus(x)) * x, min_opset=18)
    def mish(x):
        return op.Mish(x)

    model = parse(
        "g (float[2] x) => (float[2] y) { s = Softplus(x) t = Tanh(s) y = Mul(t, x) }", 13
    )
    assert str(onnxhone.explain(model, mish, patterns=[])).splitlines() == [
        "user:mish did not fire",
        "it needs opset 18, and the model has 13; try --target-opset",
    ]
    assert len(onnxhone.explain(model, mish, patterns=[], target_opset=18).fired) == 1
