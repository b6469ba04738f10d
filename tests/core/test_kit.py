"""The test kit must reject patterns that are plausible but wrong."""

import ast
import contextlib
import re
from pathlib import Path

import pytest

from onnxhone import op, require, rule
from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.search.counterexamples import Effort, Search
from onnxhone._check.search.edge_values import EdgeValues
from onnxhone._check.search.instance import Instance, parse
from onnxhone._check.search.rewriter import Rewriter
from onnxhone._rewrite.patterns.protocol import audited, listed
from onnxhone._target.selecting import select
from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.core.test_scheduler import RELUS, ReluRelu
from tests.proofs.test_bundled import ENTRIES, INSTALLED


@rule(lambda x, c: x * c)
def times_ones(g, x, c):
    require(g.get_uniform(c) == 1)
    return x


@rule(lambda x, a, b: op.Cast(op.Cast(x, to=a), to=b))
def cast_cast(x, b):
    return op.Cast(x, to=b)


@rule(lambda x, c: x / c)
def by_reciprocal(g, x, c):
    require(g.is_constant(c))
    return x * (1 / c)


@rule(lambda x, c: x / c)
def by_python_reciprocal(g, x, c):
    return x * (1 / g.get_constant_scalar(c))


@rule(lambda x: x * op.approx(1, rtol=0.01))
def about_one(x):
    return x


@pytest.mark.parametrize(
    ("pattern", "constants", "body", "variant"),
    [
        (
            times_ones,
            "<float[3] c = {1, 1, 1}>",
            "t = Mul(x, c) y = Tanh(t)",
            "where each size has a name of its own",
        ),
        (times_ones, "<float c = {1}>", "t = Mul(x, c) y = Tanh(t)", "higher rank"),
        (cast_cast, "", "t = Cast<to=11>(x) y = Cast<to=1>(t)", "is cast to"),
        (by_reciprocal, "<float c = {4}>", "y = Div(x, c)", "element type is INT32"),
        (by_python_reciprocal, "<float c = {4}>", "y = Div(x, c)", "element type is INT32"),
        (about_one, "<float c = {1}>", "t = Mul(x, c) y = Tanh(t)", "slightly off"),
    ],
)
def test_wrong_patterns_are_rejected(pattern, constants, body, variant, monkeypatch):
    monkeypatch.delenv("ONNXHONE_VARIANTS")
    with pytest.raises(AssertionError, match=variant):
        assert_rewrites(pattern, f"g (float[2,3] x) => (float[2,3] y) {constants} {{ {body} }}")


def test_a_pattern_that_peeks_at_a_default_is_rejected(monkeypatch):
    monkeypatch.delenv("ONNXHONE_VARIANTS")

    @rule(lambda x, c: x + c)
    def peeking(x, c):
        stored = c.value.const_value
        require(stored is not None and stored.shape == () and stored.numpy() == 0)
        return x

    with pytest.raises(AssertionError, match="only a default"):
        assert_rewrites(
            peeking, "g (float[2] x) => (float[2] y) <float c = {0}> { t = Add(x, c) y = Abs(t) }"
        )


def test_a_match_that_changes_something_is_rejected():
    class Renaming(ReluRelu):
        def match(self, g, node, matched):
            node.name += "_seen"
            return super().match(g, node, matched)

    with pytest.raises(AssertionError, match="may only read"):
        assert_rewrites(Renaming(), RELUS)


def test_the_plain_checks():
    assert len(assert_rewrites(ReluRelu(), RELUS, ["Relu"]).graph.node) == 1
    with pytest.raises(AssertionError, match="operators left"):
        assert_rewrites(ReluRelu(), RELUS, ["Relu", "Relu"])
    with pytest.raises(AssertionError, match="does not come from Relu"):
        assert_rewrites(ReluRelu(), RELUS.replace("b = Relu", "b = Abs"))
    with pytest.raises(AssertionError, match="should not have"):
        assert_unchanged(ReluRelu(), RELUS)


def without_a_test_of_their_own():
    tested = {"RecurrenceByTime"}  # ONNX Runtime lacks that layout; onnx's evaluator judges it.
    tested |= {"lower_mean_variance_normalization"}  # The search leaves its operator out.
    tests = Path(__file__).parents[1]
    for path in (*tests.glob("plugins/**/test_*.py"), *tests.glob("ml/test_*.py")):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "assert_rewrites":
                first = ast.unparse(call.args[0]).partition("(")[0].strip("'")
                tested.add(first.rpartition(".")[2].rpartition(":")[2])

    def names(pattern):
        aliases = [pattern.aliases] if isinstance(pattern.aliases, str) else pattern.aliases
        return [pattern.name, getattr(pattern, "_body", type(pattern)).__name__, *aliases]

    return [name for name, entry in ENTRIES.items() if tested.isdisjoint(names(entry.item))]


@pytest.fixture
def pays(name):
    """These patterns do not pay on a model as small as an example."""
    heeds = not re.search("demand|AttentionAsFunction|ConvBeforeResize|ToomCook", name)
    with audited(lambda place, purpose, holds: purpose != "profit" or heeds):
        yield


@pytest.mark.parametrize("name", without_a_test_of_their_own())
def test_every_other_bundled_pattern_passes_the_kit(name, pays):
    """On its first example, or else on the first model that the search finds for it."""
    selection = select(name, (), INSTALLED)
    (entry,) = selection.patterns
    search = Search(Rewriter(entry, selection, INSTALLED), Effort(0, 20, 600))
    offers = search.offers([Instance.of(parse(text)) for text in listed(entry.item.examples)])
    for trial in (o.trial for o in offers if o.trial and search.trial(o.instance, once=False)):
        for feeds in EdgeValues(trial.instance, search.assumes).feeds(trial.instance.sizes, False):
            with contextlib.suppress(CannotRunError):
                trial.on(feeds)
                assert_rewrites(name, trial.instance.declared(), feeds=[feeds])
                return
    pytest.fail("it fired on no model that runs")
