"""`prove --mutate`: whether the search notices each slip that is planted in a pattern's code."""

import _thread
import contextlib
import dataclasses
import functools
import itertools
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from onnxhone._check.prove.mutants import Mutant, live_functions, mutants, planted
from onnxhone._check.prove.proof import Bounds, Prover
from onnxhone._check.search import coverage
from onnxhone._check.search.counterexamples import Effort, Offer
from onnxhone._check.search.instance import Instance, all_nodes
from onnxhone._rewrite.packs.discovery import Installed
from onnxhone._rewrite.packs.selection import Entry
from onnxhone._rewrite.patterns.protocol import audited, ignores_profit

# What became of a mutant, best first. The first three count as caught.
OUTCOMES = ("refuted", "missed", "timeout", "profit", "survived")
_FIRST_REPLAYED, _MOST_REPLAYED = 24, 300
_MOST_TOGETHER = 12
_MOST_RUN = 32
_MOST_SEEDS = 4
_SECONDS = 30  # For one mutant. An instance that is too slow to fit in is not replayed.
_SECONDS_EACH = 3  # For one of those.
_NEARBY = Effort(variants=30, instances=8, tries=30)


class Outcome(NamedTuple):
    mutant: Mutant
    verdict: str
    reason: str


def outcomes(
    entry: Entry, packs: Installed, bounds: Bounds, settled: Container[Any]
) -> Iterator[Outcome]:
    """Of each mutant whose key is not `settled` by another pattern that shares its code."""
    judge, quiet = _Judge(entry, packs, bounds), list[Mutant]()
    for mutant in (one for one in mutants(judge.codes) if one.key not in settled):
        offers = judge.offers(mutant)
        if first := judge.telling([mutant], offers[:_FIRST_REPLAYED], 1):
            yield judge.outcome(mutant, offers[offers.index(first[0]) :])
        else:
            quiet.append(mutant)
    # Most of these change nothing, which one replay can show for several.
    for group in _groups(quiet):
        later = {id(o): o for mutant in group for o in judge.offers(mutant)[_FIRST_REPLAYED:]}
        telling = {*map(id, judge.telling(group, list(later.values())))}
        for mutant in group:
            yield judge.outcome(mutant, [o for o in judge.offers(mutant) if id(o) in telling])


def _groups(some: Sequence[Mutant]) -> list[list[Mutant]]:
    groups: list[dict[Any, Mutant]] = []
    for mutant in some:
        statement = mutant.place.file, mutant.lines
        free = (one for one in groups if statement not in one and len(one) < _MOST_TOGETHER)
        if (group := next(free, None)) is None:
            groups.append(group := {})
        group[statement] = mutant
    return [list(group.values()) for group in groups]


class _Judge:
    """Replays the instances of the whole pattern's search that reach a mutant's statement."""

    def __init__(self, entry: Entry, packs: Installed, bounds: Bounds) -> None:
        self._given, self._bounds = (entry, packs), bounds
        self._prover, self._preferences = Prover(entry, packs, bounds), dict[Instance, Any]()
        self._preferred, self._due = list[tuple[str, bool]](), 0.0
        paths = defaultdict[coverage.Steps, list[Offer]](list)
        self._reaching = functools.cache(self._reaching_statement)
        with audited(self._counts):
            for offer in list(self._prover.offers()):
                is_sound = offer.ran or (offer.trial and offer.trial.lacks_kernel)
                if offer.result is None or (is_sound and not offer.difference):
                    start, self._preferred = time.process_time(), []
                    self._prover.rewriter.rewritten(offer.instance)
                    self._preferences[offer.instance] = self._preferred
                    if time.process_time() - start < _SECONDS / _MOST_REPLAYED:
                        paths[offer.steps].append(offer)
        self._paths = [(coverage.lines(steps), offers) for steps, offers in paths.items()]
        self.codes = {code for code, _ in self._prover.search.steps}
        self._functions = live_functions({code.co_filename for code in self.codes})

    def _counts(self, place: str, purpose: str, holds: bool) -> bool:
        """Guards about profit are left out, but what they would say is noted."""
        if not (counts := ignores_profit(place, purpose, holds)):
            self._preferred.append((place, holds))
        return counts

    @contextlib.contextmanager
    def _planting(self, some: Sequence[Mutant]) -> Iterator[None]:
        self._due = time.monotonic() + _SECONDS
        with planted(some, self._functions), audited(self._counts), _limited(lambda: self._due):
            yield

    def _rewritten(self, offer: Offer) -> Any:
        self._preferred = []
        self._due = min(end := self._due, time.monotonic() + _SECONDS_EACH)
        result, self._due = self._prover.rewriter.rewritten(offer.instance), end
        return result

    def _prefers_otherwise(self, offer: Offer) -> bool:
        return bool(self._preferences[offer.instance] != self._preferred)

    def offers(self, mutant: Mutant) -> Sequence[Offer]:
        return self._reaching(mutant.place.file, mutant.lines)

    def _reaching_statement(self, file: str, numbers: range) -> Sequence[Offer]:
        """One of each path in turn."""
        wanted = {coverage.Line(file, number) for number in numbers}
        paths = (offers for lines, offers in self._paths if lines & wanted)
        in_turn = filter(None, itertools.chain(*itertools.zip_longest(*paths)))
        return list(itertools.islice(in_turn, _MOST_REPLAYED))

    def telling(
        self, some: Sequence[Mutant], offers: Sequence[Offer], most: int | None = None
    ) -> Sequence[Offer]:
        """Those on which these mutants together make a change."""
        changed = (
            o for o in offers if self._rewritten(o) != o.result or self._prefers_otherwise(o)
        )
        with contextlib.suppress(TimeoutError), self._planting(some):
            return list(itertools.islice(changed, most))
        return offers

    def outcome(self, mutant: Mutant, offers: Sequence[Offer]) -> Outcome:
        with contextlib.suppress(TimeoutError), self._planting([mutant]):
            return Outcome(mutant, *self._verdict(mutant, offers))
        return Outcome(mutant, "timeout", "it does not end")

    def _verdict(self, mutant: Mutant, offers: Sequence[Offer]) -> tuple[str, str]:
        search, is_profit = self._prover.search, False
        others: list[tuple[Offer, Any]] = []  # Where it gives another result, which is right too.
        for offer in offers:
            if (result := self._rewritten(offer)) == offer.result:
                is_profit |= self._prefers_otherwise(offer)
            elif result is None:
                return "missed", "it no longer fires where it did"
            elif len(others) < _MOST_RUN:
                trial = search.trial_of(offer.instance, result)
                if found := search.difference(trial, len(others) < _MOST_SEEDS):
                    return "refuted", found.text
                if trial and trial.ran:
                    others.append((offer, result))
                elif offer.ran:
                    return "missed", "its result crashes the runtime, or has no kernel there"
        if not others:
            if is_profit:
                return "profit", "it only changes a guard about profit"
            has_run = self.offers(mutant)
            return "survived", "no instance shows a change" if has_run else "its line never ran"
        if more := [offer.instance for offer, _ in others if offer.result is None]:
            seeds = [instance.declared() for instance in more[:: -(-len(more) // _MOST_SEEDS)]]
            nearby = dataclasses.replace(self._bounds, effort=_NEARBY, seconds=0.2)
            if (proof := Prover(*self._given, nearby, seeds).prove()).verdict == "refuted":
                return "refuted", proof.reason
            return "survived", "it fires more, and no difference was found"
        if all(_nodes(result) > _nodes(offer.result) for offer, result in others):
            return "profit", "it leaves more nodes, and no difference was found"
        return "survived", "it rewrites otherwise, and no difference was found"


def _nodes(result: Any) -> int:
    return len([*all_nodes(result.graph)])


@contextlib.contextmanager
def _limited(due: Callable[[], float]) -> Iterator[None]:
    """An interrupt gets past the code that catches a pattern's exceptions."""
    is_over, is_done = threading.Event(), threading.Event()

    def interrupt() -> None:
        while not is_done.wait(_SECONDS_EACH if is_over.is_set() else 0.5):
            if time.monotonic() > due():  # Again later, as a finalizer may swallow it.
                is_over.set()
                _thread.interrupt_main()

    # A job in the background ignores interrupts.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        yield
    except KeyboardInterrupt:
        if is_over.is_set():
            raise TimeoutError from None
        raise
    finally:
        is_done.set()
        signal.signal(signal.SIGINT, before)
