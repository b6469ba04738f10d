"""`prove`: a pattern's own code runs on small instances, and each pair of graphs is compared."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import onnx

from onnxhone._check.prove.examples import examples_of
from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.search import coverage, edits
from onnxhone._check.search.counterexamples import Effort, Offer, Search, as_test
from onnxhone._check.search.instance import Feeds, Instance
from onnxhone._check.search.rewriter import Rewriter
from onnxhone._check.search.trial import Difference
from onnxhone._errors import Error
from onnxhone._rewrite.packs.discovery import Installed
from onnxhone._rewrite.packs.selection import Entry, Selection
from onnxhone._rewrite.patterns.protocol import audited, ignores_profit
from onnxhone._rewrite.run import Run
from onnxhone._target.selecting import select

VERDICTS = ("proved", "tested", "unknown", "refuted")
_MAGNIFICATION = 2.0**40  # Of the outputs, where they differ only near 0.
_MOST_NAMED = 4  # Of the lines and choices that were not reached.


@dataclasses.dataclass(frozen=True)
class Bounds:
    effort: Effort
    elements: int  # Of the largest value of an instance that goes to the solver, examples aside.
    seconds: float  # For one instance.


SMALL = Bounds(Effort(variants=400, instances=130, tries=800), elements=64, seconds=4)
LARGE = Bounds(
    Effort(variants=5000, instances=1500, tries=12000, longest=4), elements=160, seconds=20
)


@dataclasses.dataclass(frozen=True)
class Proof:
    """`reason` states the bounds and, for "tested", what was only sampled or never reached.

    If it is refuted, ONNX Runtime shows the difference on `model` and `feeds`.
    """

    name: str
    pack: str
    verdict: Literal["proved", "tested", "refuted", "unknown"]
    instances: int
    reason: str
    assumes: tuple[str, ...] = ()
    model: onnx.ModelProto | None = dataclasses.field(default=None, repr=False)
    feeds: Feeds | None = dataclasses.field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.pack}:{self.name} {self.verdict}: {self.reason}"


def prove(pattern: Any, *, examples: Any = (), long: bool = False) -> Proof:
    """Prove or refute one pattern: a rule, a class, one of onnxscript's rules, or the name of one.

    `examples` are models that it fires on, beside its own. With `long`, it gets more and larger
    instances. Needs the extra `prove`.
    """
    packs = Run(strict=True).packs
    entries, bounds = select(pattern, (), packs).patterns, LARGE if long else SMALL
    proofs = [Prover(entry, packs, bounds, examples).prove() for entry in entries]
    if not proofs:
        raise Error(f"{pattern!r} names no pattern")
    worst = max(proofs, key=lambda proof: VERDICTS.index(proof.verdict))
    return dataclasses.replace(worst, instances=sum(proof.instances for proof in proofs))


class Prover:
    def __init__(self, entry: Entry, packs: Installed, bounds: Bounds, examples: Any = ()) -> None:
        try:
            from onnxhone._check.prove.deciding import Decider
        except ModuleNotFoundError as error:
            raise Error('proving needs Z3: pip install "onnxhone[prove]"') from error
        own = packs.get(entry.pack) if entry.pack in packs.names else None
        self._entry, self._examples = entry, list(examples_of(entry, examples))
        self.rewriter = Rewriter(entry, Selection([entry], packs=[own] if own else []), packs)
        self.search = Search(self.rewriter, bounds.effort, is_small=lambda t: self.decider.sizes(t))
        elements = max([bounds.elements, *(example.largest for example in self._examples)])
        self.decider: Decider = Decider(self.search, self.rewriter, elements, bounds.seconds)

    def offers(self) -> Iterator[Offer]:
        """The search, in which the solver picks constants for the other side of each test."""
        for offer in self.search.offers(self._examples):
            yield offer
            self.search.extra += self.decider.forks(offer)

    def prove(self) -> Proof:
        found, offered = None, list[Offer]()
        with audited(ignores_profit):  # So that small instances fire.
            for offer in self.offers():
                offered.append(offer)
                if offer.difference and offer.difference.plain and self._replays(offer.difference):
                    return self._refutation(offer.difference, sum(one.ran for one in offered))
                found = found or offer.difference
            fired = [offer for offer in offered if offer.ran]
            unreached = list(self._unreached(fired))
            suspect = self.decider.decide(fired, may_prove=not unreached)
        if found := (suspect if suspect and (suspect.plain or not found) else found):
            return self._refutation(found, len(fired))
        if not fired:
            return self._verdict("unknown", 0, self._why_idle(offered))
        solved, assumed = (
            self.decider.solved,
            "".join(f"; assuming {a}" for a in sorted(self.search.assumes)),
        )
        if doubt := self.decider.doubt():
            return self._verdict("unknown", len(solved), doubt)
        if gaps := [*unreached, *self.decider.gaps(fired)]:
            bounds = f"no difference on {len(fired)} instances: {_bounds(fired)}{assumed}"
            return self._verdict("tested", len(fired), f"{'; '.join(gaps)}\n{bounds}")
        bounds = f"{_bounds(solved)}; each attribute value and optional input{assumed}"
        reason = f"for all inputs and constants, on {len(solved)} small instances: {bounds}"
        return self._verdict("proved", len(solved), reason)

    def _why_idle(self, offered: Sequence[Offer]) -> str:
        hint = "" if self._examples else "; give it `examples`"
        if not offered or any(offer.result is not None for offer in offered):
            return f"it fired on no small model that runs{hint}"
        furthest = max(offered, key=lambda offer: len(offer.steps))
        with audited(ignores_profit):
            obstacle = self.rewriter.obstacle(furthest.instance)
        return f"it fired on no small model{obstacle and f' (at best, {obstacle})'}{hint}"

    def _unreached(self, fired: Sequence[Offer]) -> Iterator[str]:
        if lines := coverage.unreached(frozenset(self.search.steps), self.search.tracer):
            yield f"never ran: {_some(os.path.basename(str(line)) for line in lines)}"
        if untried := self.search.untried():
            yield f"never tried {_some(untried)}"
        nodes = ((one.instance, node) for one in fired for node in one.instance.model.graph.node)
        if bare := sorted(
            {node.op_type for instance, node in nodes if not edits.schema_of(instance, node)}
        ):
            yield f"no schema gives the attributes of {_some(bare)}"

    def _replays(self, found: Difference) -> bool:
        """Whether an ordinary run shows it, with the core steps and every guard."""
        with audited(None):
            trial = self.search.trial(found.instance, once=False)
        with contextlib.suppress(CannotRunError):
            return trial is not None and trial.on(found.feeds, floor=0) is not None
        return False

    def _with_an_input(self, instance: Instance) -> Iterator[Difference]:
        """In a constant's place, since an ordinary run may fold the match away first."""
        for name in sorted(instance.data_constants):
            thawed = edits.changed(instance, edits.thawing(name))
            if thawed and (found := self.search.difference(self.search.trial(thawed))):
                yield found

    def _refutation(self, found: Difference, instances: int) -> Proof:
        with audited(None):
            smallest = self.search.smallest(found)
            once = self.search.difference(self.search.trial(found.instance))
        others = itertools.chain((smallest, found), self._with_an_input(found.instance))
        shown = next(filter(self._replays, others), once)
        if shown is None:
            text = f"only `prefer` or `if_smaller` keeps it from this: {found.text}"
            return self._verdict(
                "unknown", instances, f"{text}\n{as_test(found, self._entry.name)}"
            )
        proof = self._verdict(
            "refuted", instances, f"{shown.text}\n{as_test(shown, self._entry.name)}"
        )
        larger = (
            None if shown.plain else edits.changed(shown.instance, edits.magnifying(_MAGNIFICATION))
        )
        model = (larger if larger and self.search.trial(larger) else shown.instance).declared()
        return dataclasses.replace(proof, model=model, feeds=dict(shown.feeds))

    def _verdict(self, verdict: Any, instances: int, reason: str) -> Proof:
        entry, assumes = self._entry, tuple(sorted(self.search.assumes))
        return Proof(entry.name, entry.pack, verdict, instances, reason, assumes)


def _some(items: Iterable[str]) -> str:
    every = list(items)
    more = f" and {len(every) - _MOST_NAMED} more" if every[_MOST_NAMED:] else ""
    return ", ".join(every[:_MOST_NAMED]) + more


def _bounds(offers: Sequence[Offer]) -> str:
    instances = [offer.instance for offer in offers]
    values = [
        pair
        for one in instances
        for name, pair in one.types.items()
        if name not in one.constants and not name.endswith("_flag")
    ]
    ranks = {len(shape) for _, shape in values if shape is not None} or {0}
    sizes = {size for _, shape in values for size in shape or () if size is not None} or {1}
    kinds = {
        v.type.tensor_type.elem_type
        for one in instances
        for v in one.inputs
        if not v.name.endswith("_flag")
    }
    types = ", ".join(onnx.TensorProto.DataType.Name(kind).lower() for kind in sorted(kinds))
    spans = {"ranks": ranks, "sizes": sizes, "opsets": {one.opset for one in instances}}
    return "; ".join(
        [*(f"{name} {min(n)} to {max(n)}" for name, n in spans.items()), types or "no input"]
    )
