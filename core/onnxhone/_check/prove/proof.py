"""`prove`: a pattern's own code runs on small instances, and each pair of graphs is compared."""

import contextlib
import dataclasses
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir

from onnxhone._check.prove.logic import OutOfTimeError
from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.search.counterexamples import Effort, Search, as_test
from onnxhone._check.search.instance import Feeds, Instance, all_nodes, parse
from onnxhone._check.search.trial import Difference, Trial
from onnxhone._errors import Error
from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._model.io import reading
from onnxhone._model.io.to_proto import to_proto
from onnxhone._model.operators.custom import Operator, operator_name
from onnxhone._rewrite.packs.discovery import Installed
from onnxhone._rewrite.packs.selection import Entry, Selection
from onnxhone._rewrite.patterns.binding import Scope
from onnxhone._rewrite.patterns.protocol import MatchResult, PatternOptimization, auditor, listed
from onnxhone._rewrite.patterns.rule import Rule
from onnxhone._rewrite.patterns.staging import stage
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.rewriting import Prepare, Rewriting
from onnxhone._target.selecting import select


@dataclasses.dataclass(frozen=True)
class Bounds:
    effort: Effort
    elements: int  # Of the largest value of an instance that goes to the solver, examples aside.
    seconds: float  # For one instance.


SMALL = Bounds(Effort(instances=48, tries=700), elements=48, seconds=6)
LARGE = Bounds(Effort(instances=400, tries=6000, longest=4, most_axes=5), elements=128, seconds=30)
_MOST_REPLAYS = 6
_PATIENCE = 6  # A pattern gets as much time as so many instances.
_RUNTIME_DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
_LOG = logging.getLogger("onnxhone.prove")


@dataclasses.dataclass(frozen=True)
class Proof:
    """ "proved" means: for all input values, on each of `instances` small models on which it fired.

    If it is refuted, ONNX Runtime shows the difference on `model` and `feeds`.
    """

    name: str
    pack: str
    verdict: Literal["proved", "refuted", "unknown"]
    instances: int
    reason: str
    assumes: tuple[str, ...] = ()
    model: onnx.ModelProto | None = dataclasses.field(default=None, repr=False)
    feeds: Feeds | None = dataclasses.field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.pack}:{self.name} {self.verdict}: {self.reason}"


def prove(pattern: Any, *, long: bool = False) -> Proof:
    """Prove or refute one pattern: a rule, a class with `examples`, or the name of one.

    With `long`, on more and larger instances. Needs the extra `prove`.
    """
    packs = Run(strict=True).packs
    entries = select(pattern, (), packs).patterns
    proofs = [Prover(entry, packs, LARGE if long else SMALL).prove() for entry in entries]
    if not proofs:
        raise Error(f"{pattern!r} names no pattern")
    worst = max(proofs, key=lambda proof: ("proved", "unknown", "refuted").index(proof.verdict))
    return dataclasses.replace(worst, instances=sum(proof.instances for proof in proofs))


class Prover:
    def __init__(
        self, entry: Entry, packs: Installed, bounds: Bounds, without: str | None = None
    ) -> None:
        """`without` is the place of a guard to leave out."""
        try:
            from onnxhone._check.prove.solver import Solver
        except ModuleNotFoundError as error:
            raise Error('proving needs Z3: pip install "onnxhone[prove]"') from error
        self._entry, self._packs, self._bounds, self._without = entry, packs, bounds, without
        own = packs.get(entry.pack) if entry.pack in packs.names else None
        selection = Selection([entry], packs=[own] if own else [])
        self._search = Search(entry, selection, packs, bounds.effort, runnable=self._runnable)
        self._solver = Solver(self._search.assumes, bounds.seconds)
        self.guards: dict[str, str] = {}  # The purpose of each that was met, by its place.

    def prove(self) -> Proof:
        with self._auditing():
            trials = self._trials()
            found, runnable = self._run_all(trials)
            if found is None and (tolerance := self._entry.item.tolerance):
                return self._verdict("unknown", 0, f"it is exact only to {tolerance:g}")
            if found is None or not found.plain:
                solved, doubts, suspect = self._solve_all(runnable)
                found = suspect if suspect and (suspect.plain or not found) else found
        if found is not None:
            return self._refutation(found, len(runnable))
        if doubts:
            return self._verdict("unknown", solved, doubts.most_common(1)[0][0])
        if not solved:
            lacks = not self._entry.item.examples
            hint = "; give it `examples`" if lacks else ""
            return self._verdict("unknown", 0, f"it fired on no small model that runs{hint}")
        only_run = f"; {len(runnable) - solved} more were only run" * (len(runnable) > solved)
        assumed = "".join(f", assuming {name}" for name in sorted(self._search.assumes))
        reason = f"for all input values, on {solved} small instances{assumed}{only_run}"
        return self._verdict("proved", solved, reason)

    def _trials(self) -> Iterator[Trial]:
        try:
            examples = [Instance.of(parse(text)) for text in listed(self._entry.item.examples)]
        except onnx.parser.ParseError as error:
            raise Error(f"an example of {self._entry} does not parse: {error}") from error
        self._examples = examples
        return self._search.trials(examples)

    def _run_all(self, trials: Iterator[Trial]) -> tuple[Difference | None, list[Trial]]:
        faint, runnable = None, []
        for trial in trials:
            found = self._search.difference(trial)
            runnable += [trial] if trial.ran else []
            if found is not None and found.plain and self._replays(found):
                return found, runnable
            faint = faint or found
        return faint and faint._replace(plain=False), runnable

    def _solve_all(self, trials: list[Trial]) -> tuple[int, Counter[str], Difference | None]:
        from onnxhone._check.prove.logic import UncoveredError, UndecidedError

        solved, doubts, corners = 0, Counter[str](), Counter[str]()
        deadline = time.process_time() + self._bounds.seconds * _PATIENCE
        for trial in sorted(trials, key=lambda trial: trial.instance.bulk):
            if time.process_time() > deadline:
                return solved, Counter(["the solver ran out of time"]), None
            try:
                found = self._solve(trial)
            except UndecidedError as error:
                is_corner = (
                    isinstance(error, UncoveredError) and trial.instance not in self._examples
                )
                (corners if is_corner else doubts)[_doubt(error, trial.instance)] += 1
                _LOG.debug(
                    "%s: %s, on %s", self._entry, error, onnx.printer.to_text(trial.instance.model)
                )
                if doubts.total() >= 3:
                    break
                continue
            if isinstance(found, Difference):
                return solved, doubts, found
            solved += found
        return solved, doubts + (corners if corners.total() > solved else Counter()), None

    def _solve(self, trial: Trial) -> Difference | bool:
        """A difference that replays; or whether the instance is within bounds, and so proved."""
        from onnxhone._check.prove.logic import UncoveredError, UndecidedError

        instance, within = trial.instance, self._within_bounds(trial)
        if isinstance(trial.result, str) or not within:
            return False
        before, after = map(self._spelled_out, (instance.model, trial.result))
        for sizes in within:
            unexplained = 0
            for feeds, serious in self._solver.suspects(instance, before, after, sizes):
                with contextlib.suppress(CannotRunError):
                    if (found := trial.on(feeds, floor=0)) is not None:
                        return found
                if (unexplained := unexplained + serious) >= _MOST_REPLAYS:
                    break
            if unexplained:
                kind = UncoveredError if _has_extreme_constants(instance) else UndecidedError
                raise kind("the solver's counterexample does not replay")
        return True

    def _within_bounds(self, trial: Trial) -> list[Mapping[str, int]]:
        instance = trial.instance
        most = max([self._bounds.elements, *(example.largest for example in self._examples)])

        def fits(sizes: Mapping[str, int]) -> bool:
            return all(math.prod(shape) <= most for shape in instance.input_shapes(sizes).values())

        return [sizes for sizes in trial.ran if fits(sizes)][:4] if instance.largest <= most else []

    def _runnable(self, model: onnx.ModelProto) -> onnx.ModelProto:
        own = all(node.domain in _RUNTIME_DOMAINS for node in all_nodes(model.graph))
        return model if own else self._spelled_out(model)

    def _spelled_out(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """With each custom operator replaced by the body that its pack gives."""
        if not any(node.domain for node in all_nodes(model.graph)):
            return model
        run = Run(silent=True, packs=self._packs)
        loaded = Prepare(Rewriting(Selection()))._apply(reading.from_memory(model), run)
        bodies = Selection(
            [Entry("core", "bodies", _Bodies(run.operators))], steps=frozenset(["prune"])
        )
        with self._auditing(off=True):
            return to_proto(Rewriting(bodies)._apply(loaded, run))

    def _replays(self, found: Difference) -> bool:
        """Whether an ordinary run shows it, with the core steps and every other guard."""
        with self._auditing(profit=True):
            trial = self._search.trial(found.instance, once=False, fresh=False)
        with contextlib.suppress(CannotRunError):
            return trial is not None and trial.on(found.feeds, floor=0) is not None
        return False

    def _refutation(self, found: Difference, instances: int) -> Proof:
        with self._auditing(profit=True):
            smallest = self._search.smallest(found)
            once = self._search.difference(self._search.trial(found.instance, fresh=False))
        shown = next((one for one in (smallest, found) if self._replays(one)), once)
        if shown is None and not self._without:
            text = f"only a guard marked as `prefer` keeps it from this: {found.text}"
            return self._verdict(
                "unknown", instances, f"{text}\n{as_test(found, self._entry.name)}"
            )
        shown = shown or found
        proof = self._verdict(
            "refuted", instances, f"{shown.text}\n{as_test(shown, self._entry.name)}"
        )
        return dataclasses.replace(proof, model=shown.instance.declared(), feeds=dict(shown.feeds))

    def _verdict(self, verdict: Any, instances: int, reason: str) -> Proof:
        entry = self._entry
        return Proof(
            entry.name, entry.pack, verdict, instances, reason, tuple(sorted(self._search.assumes))
        )

    @contextlib.contextmanager
    def _auditing(self, profit: bool = False, off: bool = False) -> Iterator[None]:
        """Unless `profit` is set, guards about profit are left out: small instances fire."""

        def counts(place: str, purpose: str, holds: bool) -> bool:
            self.guards[place] = purpose
            return place != self._without and (profit or purpose != "profit")

        token = auditor.set(None if off else counts)
        try:
            yield
        finally:
            auditor.reset(token)


def mutants(entry: Entry, packs: Installed, bounds: Bounds) -> Iterator[tuple[str, Proof]]:
    """For each guard about truth in a rule's body, the verdict on the rule without it."""
    if not isinstance(entry.item, Rule):
        return
    whole, code = Prover(entry, packs, bounds), entry.item._body.__code__
    with whole._auditing():
        whole._run_all(whole._trials())
    lines = {f"{code.co_filename}:{line}" for *_, line in code.co_lines()}
    for place, purpose in sorted(whole.guards.items()):
        if purpose == "truth" and place in lines:
            proof = Prover(entry, packs, bounds, place).prove()
            harder = proof.verdict != "refuted" and bounds is SMALL
            wider = dataclasses.replace(bounds, effort=Effort(250, 3000))
            yield place, Prover(entry, packs, wider, place).prove() if harder else proof


def _doubt(error: Exception, instance: Instance) -> str:
    """A slow instance's types tell the author what to rule out."""
    kinds = {ir.DataType(v.type.tensor_type.elem_type).name.lower() for v in instance.inputs}
    slow = isinstance(error, OutOfTimeError) and kinds
    return f"{error}, on inputs of {' and '.join(sorted(kinds))}" if slow else str(error)


def _has_extreme_constants(instance: Instance) -> bool:
    """Beside such a constant another is rounded away, which the solver sees as a difference."""
    sizes = (np.abs(a[np.isfinite(a)]) for a in instance.constants.values() if a.dtype.kind == "f")
    stated = [
        abs(a.f)
        for node in instance.model.graph.node
        for a in node.attribute
        if a.name != "epsilon"
    ]
    return any(((x > 0) & ((x < 1e-3) | (x > 1e3))).any() for x in (*sizes, np.array(stated)))


class _Bodies(PatternOptimization):
    def __init__(self, operators: Mapping[str, Operator]) -> None:
        self._bodies: dict[str, Callable[..., Any]] = {
            n: o.body for n, o in operators.items() if o.body
        }

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if (body := self._bodies.get(operator_name(node))) is None:
            return None

        def apply(g: Builder, node: ir.Node) -> None:
            results = body(*Scope(g).wrapped(tuple(node.inputs)), **g.get_attributes(node))
            pairs = zip(node.outputs, results if isinstance(results, tuple) else [results])
            olds, news = zip(*((old, new) for old, new in pairs if old.name))
            stage(olds, news, None, g)

        return MatchResult(self, [node], apply)
