"""Running one pattern on a model, and on the variants of it that authors forget."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
import onnx.parser
import onnx_ir as ir

from onnxhone._engine.record import census
from onnxhone._engine.run import Run
from onnxhone._errors import Error
from onnxhone._graph import links
from onnxhone._graph.queries import Graph
from onnxhone._hunt.instance import Instance, parse
from onnxhone._hunt.running import Reference
from onnxhone._hunt.search import Effort, Search, as_test
from onnxhone._hunt.trial import Difference, Tolerance
from onnxhone._io import reading, traversal
from onnxhone._io.to_proto import to_proto
from onnxhone._packs.selection import Entry, select
from onnxhone._passes.pipeline import apply_all, load
from onnxhone._passes.rewriting import Prepare, Rewriting
from onnxhone._patterns.protocol import MatchResult, PatternOptimization
from onnxhone._report.explanation import Explanation, Listener
from onnxhone._runtime.distance import TOLERANCE
from onnxhone._runtime.feeds import given_feeds
from onnxhone._verify.comparison import Verifier
from onnxhone.testing._variants import variants

_VARIANTS = 70  # That the pattern fires on. ONNXHONE_VARIANTS sets another number.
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
        result, explanation = trial.run(original, guarded=True)
        if not explanation.fired:
            raise AssertionError(explanation)
        left = census(result).operators
        wanted = (
            left
            if expected is None
            else Counter(expected.split() if isinstance(expected, str) else expected)
        )
        if Counter(left) != Counter(wanted):
            raise AssertionError(f"the operators left are {left}, not {dict(wanted)}")
        given = None if feeds is None else given_feeds(feeds, original)
        hunt = _Hunt(trial, Tolerance(rtol, atol), reference)
        if reference:
            if fault := hunt.fault(to_proto(original), given, must_run=True):
                raise AssertionError(fault)
            return to_proto(result)
        verifier = Verifier(original, given, rtol, atol, _TOLERANCE, may_be_empty=True)
        _check(verifier, original, result)
    except Error as error:
        raise AssertionError(error) from error
    faults = [hunt.fault(to_proto(original), given)]
    for title, variant, inputs in variants(original, verifier.feeds):
        if (fault := trial.fault(variant, inputs, rtol, atol)) is not None:
            shown = Difference(Instance.of(to_proto(variant), inputs[-1]), inputs[-1], fault)
            pasted = "" if faults[0] else f"\n\n{as_test(shown, trial.name)[:6000]}"
            faults.insert(0, f"{explanation.pattern} is wrong where {title}: {fault}{pasted}")
            break
    if any(faults):
        raise AssertionError("\n\n".join(filter(None, faults)))
    return to_proto(result)


def assert_unchanged(pattern: Any, model: Any, *, also: Any = ()) -> None:
    """Check that `pattern` does not fire on `model`, a near miss."""
    __tracebackhide__ = True
    try:
        _, explanation = _Trial(pattern, also).run(_load(model), guarded=True)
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
        self._beside.packs += own.packs
        self._beside.advice = {**own.advice, **self._beside.advice}
        if not self._entries:
            raise Error(f"{pattern!r} names no pattern")
        self.name = self._entries[0].name

    def run(self, model: ir.Model, guarded: bool = False) -> tuple[ir.Model, Explanation]:
        entries = [Entry(e.pack, e.name, _Guard(e.item)) if guarded else e for e in self._entries]
        names = {entry.name for entry in entries}
        others = [entry for entry in self._beside.patterns if entry.name not in names]
        patterns = sorted([*entries, *others], key=lambda entry: entry.name)
        listener = Listener(entries)
        run = Run(strict=True, watcher=listener if guarded else None, packs=self._packs)
        rewrite = Rewriting(dataclasses.replace(self._beside, patterns=patterns), lowers_all=True)
        result = apply_all([Prepare(rewrite), rewrite], reading.copy(model), run)
        return result, listener.explanation(run.report)

    def searches(self, *more: Any) -> list[tuple[Entry, Search]]:
        """A search for each of the patterns, with the others of `also` beside it."""
        count = int(os.environ.get("ONNXHONE_VARIANTS", _VARIANTS))
        found = []
        for entry in self._entries:
            others = [other for other in self._beside.patterns if other.name != entry.name]
            selection = dataclasses.replace(self._beside, patterns=[entry, *others])
            found.append(
                (entry, Search(entry, selection, self._packs, Effort(count, 4 * count), *more))
            )
        return found

    def fault(self, variant: ir.Model, feeds: Any, *tolerance: Any) -> str | None:
        try:
            result, explanation = self.run(variant)
        except Error as error:
            return None if _verifier(variant, feeds, *tolerance) is None else str(error)
        try:
            if (
                explanation.fired
                and (verifier := _verifier(variant, feeds, *tolerance)) is not None
            ):
                _check(verifier, variant, result)
        except (Error, AssertionError) as error:
            # Whether an engine has a kernel is for its backend to say.
            return None if "NOT_IMPLEMENTED" in str(error) else str(error)
        return None


class _Hunt:
    """Other ranks, attributes and constants, on hostile inputs."""

    def __init__(self, trial: _Trial, tolerance: Tolerance, reference: Reference | None) -> None:
        self._searches = trial.searches(tolerance, reference)

    def fault(self, model: onnx.ModelProto, given: Any, must_run: bool = False) -> str | None:
        example, ran = Instance.of(model, given and given[0]), False
        for entry, search in self._searches:
            for trial in search.trials([example]):
                found = search.difference(trial)
                ran = ran or bool(trial.instance is example and trial.ran)
                for feeds in given or () if must_run and trial.instance is example else ():
                    found = found or trial.on(feeds)
                if found is not None:
                    found = search.smallest(found)
                    return f"{entry} is wrong: {found.text}\n\n{as_test(found, entry.name)}"
        return (
            "the model or its result does not run, even with `reference`"
            if must_run and not ran
            else None
        )


def _verifier(variant: ir.Model, feeds: Any, *tolerance: Any) -> Verifier | None:
    """None if the variant is no model that runs. Inputs that it fails on are left out."""
    try:
        return Verifier(
            variant, feeds, tolerance[0], tolerance[1], tolerances=_TOLERANCE, lenient=True
        )
    except Error:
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
        self.quantized, self.__module__ = inner.quantized, inner.__module__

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
                state.append(
                    (
                        n,
                        n.name,
                        n.op_identifier(),
                        tuple(n.inputs),
                        attributes,
                        dict(n.metadata_props),
                    )
                )
        return state
