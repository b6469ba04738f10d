"""`prove --mutate`: whether the search notices each slip that is planted in a pattern's code."""

import _thread
import contextlib
import dataclasses
import itertools
import math
import signal
import threading
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from onnxhone._check.prove.mutants import Mutant, live_functions, mutants, planted
from onnxhone._check.prove.proof import Bounds, Prover
from onnxhone._check.search import coverage
from onnxhone._check.search.counterexamples import Effort, Offer
from onnxhone._check.search.instance import Instance, all_nodes
from onnxhone._rewrite.packs.discovery import Installed
from onnxhone._rewrite.packs.selection import Entry
from onnxhone._rewrite.patterns.protocol import auditor

# What became of a mutant, best first. The first three count as caught.
OUTCOMES = ("refuted", "missed", "timeout", "profit", "survived")
_MOST_REPLAYED = 300
_MOST_RUN = 48
_MOST_SEEDS = 4
_SECONDS = 30  # For one mutant. Judging it takes a few at most.
_NEARBY = Effort(variants=30, instances=8, tries=30)


class Outcome(NamedTuple):
    mutant: Mutant
    verdict: str
    reason: str


def outcomes(
    entry: Entry, packs: Installed, bounds: Bounds, settled: Container[Any]
) -> Iterator[Outcome]:
    """Of each mutant whose key is not `settled` by another pattern that shares its code."""
    judge = _Judge(entry, packs, bounds)
    codes = {code for code, _ in judge.prover.search.steps}
    functions = live_functions({code.co_filename for code in codes})
    for mutant in mutants(codes):
        if mutant.key not in settled:
            try:
                with planted(mutant, functions), judge.auditing(), _limited(_SECONDS):
                    verdict = judge.verdict(mutant)
            except TimeoutError:
                verdict = "timeout", "it does not end"
            yield Outcome(mutant, *verdict)


class _Judge:
    """Replays the instances of the whole pattern's search that reach a mutant's statement."""

    def __init__(self, entry: Entry, packs: Installed, bounds: Bounds) -> None:
        self._given, self._bounds, self._preferred = (
            (entry, packs),
            bounds,
            list[tuple[str, bool]](),
        )
        self.prover, self._preferences = Prover(entry, packs, bounds), dict[Instance, Any]()
        paths = defaultdict[coverage.Steps, list[Offer]](list)
        with self.auditing():
            for offer in self.prover.offers():
                if offer.result is None or (offer.ran and not offer.difference):
                    paths[offer.steps].append(offer)
        self._paths = [(coverage.lines(steps), offers) for steps, offers in paths.items()]
        with self.auditing():
            for offer in (offer for _, offers in self._paths for offer in offers[:8]):
                self._rewritten(offer.instance)
                self._preferences[offer.instance] = self._preferred

    @contextlib.contextmanager
    def auditing(self) -> Iterator[None]:
        """Guards about profit are left out, but what they would say is noted."""

        def counts(place: str, purpose: str, holds: bool) -> bool:
            self._preferred += [(place, holds)] * (purpose == "profit")
            return purpose != "profit"

        token = auditor.set(counts)
        try:
            yield
        finally:
            auditor.reset(token)

    def _rewritten(self, instance: Instance) -> Any:
        self._preferred = []
        return self.prover.rewriter.rewritten(instance)

    def _offers(self, mutant: Mutant) -> Sequence[Offer]:
        """One of each path in turn."""
        wanted = {coverage.Line(mutant.place.file, number) for number in mutant.lines}
        paths = (offers for lines, offers in self._paths if lines & wanted)
        return [
            *itertools.islice(
                filter(None, itertools.chain(*itertools.zip_longest(*paths))), _MOST_REPLAYED
            )
        ]

    def verdict(self, mutant: Mutant) -> tuple[str, str]:
        search, others, is_profit = self.prover.search, list[Instance](), False
        grown = 0
        for offer in (offers := self._offers(mutant)):
            result = self._rewritten(offer.instance)
            if result == offer.result:
                is_profit |= (
                    self._preferences.get(offer.instance, self._preferred) != self._preferred
                )
                continue
            if result is None:
                return "missed", "it no longer fires where it did"
            if len(others) > _MOST_RUN:
                continue
            trial = search.trial_of(offer.instance, result)
            if found := search.difference(trial, len(others) < _MOST_SEEDS):
                return "refuted", found.text
            if trial and trial.ran:
                others.append(offer.instance)
                grown += _nodes(result) > _nodes(offer.result)
        if not others:
            if is_profit:
                return "profit", "it only changes a guard about profit"
            return "survived", "no instance shows a change" if offers else "its line never ran"
        seeds = [instance.declared() for instance in others[:: -(-len(others) // _MOST_SEEDS)]]
        proof = Prover(
            *self._given, dataclasses.replace(self._bounds, effort=_NEARBY, seconds=0.2), seeds
        ).prove()
        if proof.verdict == "refuted":
            return "refuted", proof.reason
        if grown == len(others):
            return "profit", "it leaves more nodes, and no difference was found"
        return "survived", "it rewrites otherwise, or more, and no difference was found"


def _nodes(result: Any) -> float:
    return math.inf if result is None else len([*all_nodes(result.graph)])


@contextlib.contextmanager
def _limited(seconds: float) -> Iterator[None]:
    """An interrupt gets past the code that catches a pattern's exceptions."""
    is_over = threading.Event()

    def interrupt() -> None:
        is_over.set()
        _thread.interrupt_main()

    timer = threading.Timer(seconds, interrupt)
    # A job in the background ignores interrupts.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        if is_over.is_set():
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
