"""Putting the instances that a pattern fired on to the solver."""

import contextlib
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx

from onnxhone import ops
from onnxhone._check.prove.constants import Constants, site
from onnxhone._check.prove.logic import MeaninglessError, UncoveredError, UndecidedError
from onnxhone._check.prove.solver import Solver
from onnxhone._check.prove.traced import Branch
from onnxhone._check.prove.tracing import Trace
from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.search import edits
from onnxhone._check.search.counterexamples import Offer, Search
from onnxhone._check.search.instance import Instance, all_nodes
from onnxhone._check.search.rewriter import Rewriter
from onnxhone._check.search.trial import Difference, Trial

_MOST_REPLAYS = 4
_MOST_FORKS, _ALL_FORKS = 2, 120  # At one test, and at all.
_MOST_FAILURES = 3  # After so many, the solver is not asked that kind of question again.
_PATIENCE = 10  # A pattern gets as much time as so many instances.
_ONLY_MOVING = ops.MOVING | {"Concat", "If", "Pad", "Shape", "Size", "Trilu"}
_LOG = logging.getLogger("onnxhone.prove")


class Decider:
    def __init__(self, search: Search, rewriter: Rewriter, elements: int, seconds: float) -> None:
        self._search, self._rewriter, self._elements, self._seconds = (
            search,
            rewriter,
            elements,
            seconds,
        )
        self._solver = Solver(search.assumes, seconds)
        self._traced, self._forked, self._taken = Counter[Any](), Counter[Any](), set[Any]()
        self._traces: dict[Instance, Trace] = {}
        self._failures, self._sampled = list[UndecidedError](), dict[str, None]()
        self._unsolved, self._symbols_failed = dict[Instance, str](), 0
        self._gave_up, self._forks_left = False, _ALL_FORKS
        self.solved: list[Offer] = []

    def sizes(self, trial: Trial) -> list[Mapping[str, int]]:
        """The values of an instance's named sizes at which it ran, and that the solver can take."""
        instance, most = trial.instance, self._elements
        if _only_moves(trial):
            return trial.ran

        def fits(sizes: Mapping[str, int]) -> bool:
            return all(math.prod(shape) <= most for shape in instance.input_shapes(sizes).values())

        return [sizes for sizes in trial.ran if fits(sizes)][:2] if instance.largest <= most else []

    def _trace(self, offer: Offer) -> Trace:
        if offer.instance not in self._traces:
            given = self._rewriter, offer.instance, offer.result, self._search.tracer.is_own
            self._traces[offer.instance] = Trace(*given)
        return self._traces[offer.instance]

    def forks(self, offer: Offer) -> list[Instance]:
        """The instance with constants that take each test the way that none has gone yet."""
        key = offer.steps, offer.result is None, len(offer.instance.constants)
        self._traced[key] += 1
        if (
            not offer.steps
            or self._traced[key] > _MOST_FORKS
            or offer.instance.largest > self._elements
        ):
            return []
        trace = self._trace(offer)
        self._taken |= {(site(branch), branch.holds) for branch in trace.path.branches}

        def is_wanted(branch: Branch) -> bool:
            self._forked[other := (site(branch), not branch.holds)] += 1
            is_due = other not in self._taken and self._forked[other] <= _MOST_FORKS
            self._forks_left -= is_due
            return is_due and self._forks_left >= 0

        forks = Constants(trace, self._solver).forks(is_wanted)
        return [*filter(None, (edits.changed(offer.instance, *fork) for fork in forks))]

    def decide(self, fired: Sequence[Offer], may_prove: bool) -> Difference | None:
        """Solves an instance of each variant, and of each path through the code.

        Once no proof can come of it, it only looks for a difference, and on each path.
        """
        start, settled = time.process_time(), set[Any]()
        small = (offer for offer in fired if offer.trial and self.sizes(offer.trial))
        for offer in (
            () if self._inexact() else sorted(small, key=lambda o: (not o.is_new, o.instance.bulk))
        ):
            if settled >= (claims := _claims(offer) | _sizes(offer.instance)):
                continue
            is_lost = not may_prove or self._sampled or len(self._failures) >= _MOST_FAILURES
            seconds = self._seconds * (1 if is_lost else _PATIENCE)
            if time.process_time() - start > seconds or (
                is_lost and self.solved and not offer.is_new
            ):
                self._gave_up = bool(is_lost)
                break
            try:
                if found := self._solve(offer):
                    return found
                self.solved.append(offer)
                settled |= claims
            except UndecidedError as error:
                self._failures.append(error)
                self._unsolved[offer.instance] = str(error)
                _LOG.debug("%s, on %s", error, onnx.printer.to_text(offer.instance.model))
        return None

    def _inexact(self) -> str:
        if tolerance := self._rewriter.entry.item.tolerance:
            return f"it is exact only to {tolerance:g}"
        return "the solver cannot assume small_scores" * ("small_scores" in self._search.assumes)

    def doubt(self) -> str:
        """Why nothing can be said, if that is so."""
        lacks = (error for error in self._failures if isinstance(error, MeaninglessError))
        shapes = (one.instance.input_shapes().values() for one in self.solved)
        return "" if any(all(map(math.prod, some)) for some in shapes) else str(next(lacks, ""))

    def gaps(self, fired: Sequence[Offer]) -> Iterator[str]:
        if reason := self._inexact():
            yield reason
            return
        settled = set().union(*map(_claims, self.solved))
        left = (offer for offer in fired if _claims(offer) - settled)
        if failed := min(left, key=lambda one: one.instance not in self._unsolved, default=None):
            is_small = failed.trial and self.sizes(failed.trial)
            cause = self._unsolved.get(
                failed.instance, "the time ran out" if is_small else "it is too large"
            )
            titles = (f" where {title}" for title in failed.titles if title not in settled)
            if failed.instance in self._unsolved or not self._gave_up:
                yield f"inputs only sampled{next(titles, '')}: {cause}"
        causes = [*self._sampled, *["it tests them too often"] * (self._forks_left < 0)]
        yield from (f"constants only sampled: {cause}" for cause in causes[:2])

    def _solve(self, offer: Offer) -> Difference | None:
        """Raises `UndecidedError` unless there is a difference that replays, or surely none."""
        trial = offer.trial
        assert trial is not None
        if _only_moves(trial) or not isinstance(offer.result, onnx.ModelProto):
            return None
        trace = self._trace(offer)
        if trace.sources and trace.after is None:
            self._sampled["the code runs otherwise on symbols"] = None
        elif trace.sources or trace.path.sampled:
            try:
                constants = Constants(trace, self._solver)
                self._sampled |= dict.fromkeys(
                    f"read at {place}" for place in constants.sampled.values()
                )
                if constants.free and trace.after and self._symbols_failed < _MOST_FAILURES:
                    return self._compare(trial, trace.before.model, trace.after.model, constants)
            except (UndecidedError, ArithmeticError, RecursionError) as error:
                _LOG.debug(
                    "with symbols: %s, on %s", error, onnx.printer.to_text(offer.instance.model)
                )
                found = self._compare(trial, offer.instance.model, offer.result)
                self._symbols_failed += 1
                self._sampled[str(error)] = None
                return found
        return self._compare(trial, offer.instance.model, offer.result)

    def _compare(
        self,
        trial: Trial,
        before: onnx.ModelProto,
        after: onnx.ModelProto,
        constants: Constants | None = None,
    ) -> Difference | None:
        instance, symbols = trial.instance, constants.symbols if constants else None
        before, after = (self._rewriter.runnable(model, every=True) for model in (before, after))
        for sizes in self.sizes(trial):
            unexplained = 0
            for feeds, changes, is_serious in self._solver.suspects(
                instance, before, after, sizes, symbols
            ):
                other = edits.changed(instance, *changes) if changes else None
                with contextlib.suppress(CannotRunError):
                    replay = self._search.trial(other) if other else trial
                    if replay and (
                        found := replay.on(feeds, floor=0) or (other and replay.difference())
                    ):
                        return found
                if (unexplained := unexplained + is_serious) >= _MOST_REPLAYS:
                    break
            if unexplained:
                raise UncoveredError("the solver's counterexample does not replay")
        return None


def _claims(offer: Offer) -> set[Any]:
    """What a proof says of an instance: the variants that it stands for, and its code."""
    return {
        *offer.titles,
        *offer.steps,
        *(node.op_type for node in offer.instance.model.graph.node),
    }


def _sizes(instance: Instance) -> set[Any]:
    """Whether it has empty axes, single ones and named ones."""
    sizes = {min(size, 2) for shape in instance.input_shapes().values() for size in shape}
    return {*sizes, ("named", bool(instance.sizes))}


def _only_moves(trial: Trial) -> bool:
    """Then the run on distinct numbers has shown where each element goes."""
    instance = trial.instance
    if isinstance(trial.result, str) or instance.data_constants:
        return False
    wide = all(t.name in ("float32", "float64") for t in instance.input_types.values())
    nodes = (node for model in (instance.model, trial.result) for node in all_nodes(model.graph))
    return wide and all(
        node.op_type in _ONLY_MOVING
        and not node.domain
        and not any(a.type == a.FLOAT for a in node.attribute)
        for node in nodes
    )
