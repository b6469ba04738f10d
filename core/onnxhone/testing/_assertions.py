"""Running one pattern on a model, and on the variants of it that authors forget."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
import onnx.parser
import onnx_ir as ir

from onnxhone._check.running.distance import TOLERANCE
from onnxhone._check.running.feeds import given_feeds
from onnxhone._check.search.counterexamples import Effort, Search, as_test
from onnxhone._check.search.instance import Instance, parse
from onnxhone._check.search.rewriter import Rewriter
from onnxhone._check.search.running import Reference
from onnxhone._check.search.trial import Tolerance
from onnxhone._check.search.variants import by_names
from onnxhone._check.verify.comparison import Verifier
from onnxhone._driver.report.explanation import Explanation, Listener
from onnxhone._errors import Error
from onnxhone._graph import links
from onnxhone._graph.queries import Graph
from onnxhone._model.io import reading, traversal
from onnxhone._model.io.to_proto import to_proto
from onnxhone._rewrite.patterns.protocol import MatchResult, PatternOptimization, Priority
from onnxhone._rewrite.record import census
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.pipeline import apply_all, load, seldom_collecting
from onnxhone._target.passes.rewriting import Prepare, Rewriting
from onnxhone._target.selecting import select

_VARIANTS = 70  # The effort of the search. ONNXHONE_VARIANTS sets another number.
# A test's graph is small, so little error adds up in it.
_TOLERANCE = TOLERANCE | {
    ir.DataType.DOUBLE: 1e-7,
    ir.DataType.FLOAT: 2e-5,
    ir.DataType.FLOAT16: 1e-2,
}


def assert_rewrites(
    pattern: Any,
    model: Any,
    expected: Iterable[str] | Mapping[str, int] | None = None,
    *,
    also: Any = (),
    feeds: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    reference: Reference | None = None,
) -> onnx.ModelProto:
    """Check that `pattern` fires on `model` and keeps its results, and keeps those of its variants.

    `model` is what `optimize` takes, or ONNX's text syntax. `expected` are the operators that must
    be left, in any order. `also` are patterns or packs that run beside this one. `feeds` replace
    the generated inputs. `rtol` and `atol` widen the tolerance. `reference` gives, for a custom
    operator "domain::Op", a numpy function of its inputs and attributes. Returns the new model.
    """
    __tracebackhide__ = True
    trial, original = _Trial(pattern, also), _load(model)
    try:
        result, explanation = trial.run(original)
        if not explanation.fired:
            raise AssertionError(explanation)
        left = census(result).operators
        listed = expected.split() if isinstance(expected, str) else expected
        wanted = left if listed is None else Counter(listed)
        if Counter(left) != Counter(wanted):
            raise AssertionError(f"the operators left are {left}, not {dict(wanted)}")
        given = None if feeds is None else given_feeds(feeds, original)
        if not reference:
            verifier = Verifier(original, given, rtol, atol, _TOLERANCE, may_be_empty=True)
            verifier.allow(max(tally.tolerance for tally in trial.report.patterns.values()))
            _check(verifier, original, result)
    except Error as error:
        raise AssertionError(error) from error
    if fault := trial.counterexample(to_proto(original), given, Tolerance(rtol, atol), reference):
        raise AssertionError(fault)
    return to_proto(result)


def assert_unchanged(pattern: Any, model: Any, *, also: Any = ()) -> None:
    """Check that `pattern` does not fire on `model`, a near miss."""
    __tracebackhide__ = True
    try:
        _, explanation = _Trial(pattern, also).run(_load(model))
    except Error as error:
        raise AssertionError(error) from error
    if explanation.fired:
        raise AssertionError(
            f"{explanation.pattern} fired at {explanation.fired[0].node}, but should not have"
        )


class _Trial:
    def __init__(self, pattern: Any, also: Any) -> None:
        self._packs = Run(strict=True).packs
        own, self._beside = select(pattern, (), self._packs), select(also, (), self._packs)
        self._entries = own.patterns
        self._beside.patterns = [
            entry for entry in self._beside.patterns if entry.item.priority != Priority.NARROW
        ]
        self._beside.packs += own.packs
        self._beside.advice = {**own.advice, **self._beside.advice}
        if not self._entries:
            raise Error(f"{pattern!r} names no pattern")

    def run(self, model: ir.Model) -> tuple[ir.Model, Explanation]:
        entries = [dataclasses.replace(e, item=_Guard(e.item)) for e in self._entries]
        names = {entry.name for entry in entries}
        others = [entry for entry in self._beside.patterns if entry.name not in names]
        patterns = sorted([*entries, *others], key=lambda entry: entry.name)
        listener = Listener(entries)
        run = Run(strict=True, watcher=listener, packs=self._packs)
        rewrite = Rewriting(dataclasses.replace(self._beside, patterns=patterns), lowers_all=True)
        result = apply_all([Prepare(rewrite), rewrite], reading.copy(model), run)
        self.report = run.report
        return result, listener.explanation(run.report)

    @seldom_collecting()
    def counterexample(
        self, model: onnx.ModelProto, given: Any, tolerance: Tolerance, reference: Reference | None
    ) -> str | None:
        """Searches near `model` for each of the patterns, with the others of `also` beside it."""
        count = int(os.environ.get("ONNXHONE_VARIANTS", _VARIANTS))
        # Single changes find nearly all that is found, so the prover is left most of the rest.
        effort = Effort(3 * count, instances=-(-count // 8), tries=count // 3, repeats=0.1)
        example, ran = Instance.of(model, given and given[0]), False
        for entry in self._entries:
            others = [other for other in self._beside.patterns if other.name != entry.name]
            selection = dataclasses.replace(self._beside, patterns=[entry, *others])
            search = Search(Rewriter(entry, selection, self._packs), effort, tolerance, reference)
            for offer in search.offers([example]):
                found, trial = offer.difference, offer.trial if offer.instance is example else None
                ran = ran or bool(trial and trial.ran)
                for feeds in given or () if reference and trial else ():
                    found = found or (trial.on(feeds) if trial else None)
                if found:
                    title = by_names(offer.instance.title, offer.instance)
                    where = f" where {title}" * bool(title)
                    found = search.smallest(found)
                    return f"{entry} is wrong{where}: {found.text}\n\n{as_test(found, entry.name)}"
        if reference and not ran:
            return "the model or its result does not run, even with `reference`"
        return None


def _check(verifier: Verifier, original: ir.Model, result: ir.Model) -> None:
    if (objection := _objection(result)) and not _objection(original):
        raise AssertionError(f"the result is not valid ONNX: {objection}")
    verification = verifier.judge(result)
    if not verification.agree:
        raise AssertionError(verification)


def _objection(model: ir.Model) -> str:
    try:
        onnx.checker.check_model(to_proto(model), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return ""


def _load(model: Any) -> ir.Model:
    if isinstance(model, str) and "=>" in model:
        model = parse(model)
    return load(model)


class _Guard(PatternOptimization):
    """A pattern, and a check that its `match` changes neither the graph nor the pattern."""

    def __init__(self, inner: PatternOptimization) -> None:
        self._inner = inner
        self.roots, self.priority, self.min_opset = inner.roots, inner.priority, inner.min_opset
        self.plainer = inner.plainer
        self.quantized, self.tolerance = inner.quantized, inner.tolerance

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        before = self._state(g)
        result = self._inner.match(g, node, matched)
        if self._state(g) != before:
            raise AssertionError("match changed the graph or the pattern; it may only read")
        return result

    def _state(self, g: Graph) -> list[Any]:
        state: list[Any] = [repr(vars(self._inner))]
        for graph in traversal.graphs(g._editor.model.graph):
            state += [list(graph.inputs), list(graph.outputs)]
            state += [(v, v.name, len(links.uses(v))) for v in traversal.values(graph)]
            state += [(name, id(value.const_value)) for name, value in graph.initializers.items()]
            for n in graph:
                attributes = [(name, id(a), id(a.value)) for name, a in n.attributes.items()]
                state += [n, n.name, n.op_identifier(), tuple(n.inputs)]
                state += [attributes, dict(n.metadata_props)]
        return state
