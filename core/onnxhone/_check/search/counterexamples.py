"""The search: instances on which a pattern fires, and the smallest on which it is wrong."""

import dataclasses
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.search import bounds, coverage, edits, generator, schemas
from onnxhone._check.search.choices import Choices, literals_of
from onnxhone._check.search.instance import Instance, all_nodes
from onnxhone._check.search.rewriter import Rewriter
from onnxhone._check.search.running import Reference
from onnxhone._check.search.trial import Difference, Tolerance, Trial
from onnxhone._check.search.variants import Duty, Variant, any_edit, choices_in, redrawn, variants
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone._rewrite.patterns.rule import Rule

_USUAL_NODES = 6  # An instance of more counts as several.
_SHRINKING_STEPS = 8
# At one variant, each from another instance; twice as many from those that took a new path.
_ATTEMPTS = {Duty.NONE: 1, Duty.TRY: 2, Duty.SOLVE: 3, Duty.FIND: 8}
_MOST_SHRUNK = 8  # Large instances of which smaller ones are tried, for the solver's sake.
_RETRIES = 16
_THOROUGH = 6  # The first instances get all edge values, as do those that take a new path.
_READERS = ("Identity", "If")  # Those that variants add.


@dataclasses.dataclass(frozen=True)
class Effort:
    """How many `variants` are tried in order; and at random, until so many fire or were tried."""

    variants: int
    instances: int
    tries: int
    longest: int = 3  # Of the axes that are drawn, but for a few long ones.
    repeats: float = 1  # Scales how many variants are tried a second time, on other operands.


@dataclasses.dataclass
class Offer:
    """A valid instance that the pattern was offered, and what it made of it."""

    instance: Instance
    result: onnx.ModelProto | str | None
    steps: coverage.Steps
    trial: Trial | None = None  # If it fired, and ONNX Runtime loads the instance.
    difference: Difference | None = None
    titles: list[str] = dataclasses.field(default_factory=list)  # The variants that it stands for.
    is_new: bool = False  # Whether it ran other code, or other operators, than those before it.

    @property
    def ran(self) -> bool:
        """Whether the pattern fired, on an instance that runs."""
        return bool(self.trial and self.trial.ran)


class Search:
    """Tries each variant of the instances that a pattern fires on, and random ones beside them."""

    def __init__(
        self,
        rewriter: Rewriter,
        effort: Effort,
        tolerance: Tolerance = Tolerance(),  # noqa: B008
        reference: Reference | None = None,
        is_small: Callable[[Trial], object] = lambda trial: True,
    ) -> None:
        """A variant is tried again until it fires on an instance that `is_small`."""
        self._rewriter, self._effort, self._is_small = rewriter, effort, is_small
        patterns, self._pattern = [e.item for e in rewriter.selection.patterns], rewriter.entry.item
        declared = max(pattern.tolerance for pattern in patterns)
        self._tolerance, self._reference = tolerance._replace(declared=declared), reference
        self.assumes = frozenset(name for pattern in patterns for name in listed(pattern.assumes))
        self._rng = Choices(literals_of(self._pattern), effort.longest)
        self._rng.lacking = set(self._pattern._operator_names())
        self.tracer = coverage.Tracer(self._pattern._file())
        self.steps = set[Any]()  # Of the pattern's code, on instances that count.
        self.extra = deque[Instance]()  # A caller may add instances as the search goes on.
        self._novel, self._redrawn = list[Instance](), deque[tuple[Instance, Variant]]()
        self._retried, self._outlines = Counter[Any](), Counter[Any]()
        self._near = list[Instance]()  # They got further into the code than others, in vain.
        self._cramped: dict[str, tuple[Instance, Variant]] = {}  # To try again on longer axes.
        self._examples: Sequence[Instance] = ()
        self._offers: dict[bytes, Offer | None] = {}
        self._pool, self._paths = list[Instance](), set[Any]()
        self._fresh, self._again = (
            deque[tuple[Instance, Variant]](),
            deque[tuple[Instance, Variant]](),
        )
        self._planned, self._needed = Counter[str](), dict[str, None]()
        self._reached, self._done = set[str](), set[str]()

    def offers(self, examples: Sequence[Instance]) -> Iterator[Offer]:
        """Each new one, the examples first."""
        self._examples = examples
        self.extra.extend(examples)
        effort = self._effort
        # What is left for each source of instances, in this order.
        left = {
            "fresh": float(effort.variants),
            "redrawn": effort.variants * effort.repeats / 3,
            "again": effort.variants * effort.repeats / 5,
            "random": effort.instances,
            "grown": effort.variants * effort.repeats / 4,
        }
        queues, tries = (
            {"fresh": self._fresh, "redrawn": self._redrawn, "again": self._again},
            iter(range(effort.tries)),
        )
        while True:
            source, variant = next((s for s in queues if queues[s] and left[s] > 0), "random"), None
            if self.extra:
                source = ""
                instance: Instance | None = self.extra.popleft()
            elif source in queues:
                parent, variant = queues[source].popleft()
                if variant.title in self._done:
                    continue
                instance = edits.changed(parent, *variant.edits)
                self._retry(queues[source], parent, variant)
            elif (left[source] > 0 or self._is_lacking()) and (
                turn := next(tries, None)
            ) is not None:
                instance = self._random(turn) if left[source] > 0 else self._generated()
            elif self._cramped and left["grown"] > 0:
                source, instance = "grown", self._grown()
            else:
                return
            if instance is None:
                continue
            instance.title = variant.title if variant else ""
            if not (is_known := (key := _key(instance)) in self._offers):
                self._offers[key] = self._offer(instance)
            offer = self._offers[key]
            if variant and variant.room and _is_cramped(variant, instance, offer):
                self._cramped.setdefault(variant.title, (parent, variant))
            if offer is None:
                continue
            self._note(offer, variant, is_known)
            if not is_known:
                if source in left and (variant or offer.trial):
                    left[source] -= max(len(instance.model.graph.node) / _USUAL_NODES, 1)
                yield offer

    def _retry(self, queue: deque[Any], parent: Instance, variant: Variant) -> None:
        """Those that draw anew each time go round again, until the schema's choice is reached."""
        is_missing = variant.duty is Duty.FIND and variant.title not in self._reached
        self._retried[key := variant.title or parent] += 1
        if (is_missing or not variant.title) and self._retried[key] < _RETRIES:
            queue.append((parent, variant))

    def _grown(self) -> Instance | None:
        """Those of high rank come first, since chance finds them least."""
        title = max(self._cramped, key=lambda title: _rank(self._cramped[title][0]))
        parent, variant = self._cramped.pop(title)
        grow = edits.growing(variant.room, self._rng)
        return edits.changed(parent, grow, *variant.edits, grow)

    def untried(self) -> list[str]:
        """What the schemas admit and no instance had, in words."""
        left = [f"where {title}" for title in self._needed if title not in self._reached]
        owed = (variant.title for _, variant in self._fresh if variant.duty)
        left += [f"where {title}" for title in owed if title not in self._reached]
        # Python's `~` stands for Not and BitwiseNot, of which a left side may admit only one.
        lacking = {
            n
            for n in self._rng.lacking
            if not n.startswith("Bitwise") or n[7:] in self._rng.lacking
        }
        return [*(f"on {name}" for name in sorted(lacking)), *dict.fromkeys(left)]

    def _random(self, turn: int) -> Instance | None:
        rng, pattern = self._rng, self._pattern
        if self._near and rng.chance(0.15):
            parent = rng.choice(self._near)
            return edits.changed(parent, *any_edit(parent, rng))
        if self._pool and (turn % 3 or not pattern.roots):
            parent = rng.choice(self._novel if self._novel and rng.chance(0.4) else self._pool)
            return edits.changed(parent, *any_edit(parent, rng))
        return self._generated()

    def _is_lacking(self) -> bool:
        return bool(self._rng.lacking and self._effort.variants > len(self._rng.lacking))

    def _generated(self) -> Instance | None:
        rng, pattern = self._rng, self._pattern
        if isinstance(pattern, Rule):
            return generator.generate(pattern._outputs, rng, pattern.min_opset)
        outputs = pattern.roots and generator.any_node(pattern._root_names(), rng)
        return generator.generate(outputs, rng, pattern.min_opset) if outputs else None

    def _offer(self, instance: Instance) -> Offer | None:
        if not bounds.is_within(instance, self.assumes, self._examples):
            return None
        result = self._rewriter.rewritten(instance, self.tracer)
        offer = Offer(instance, result, self.tracer.take())
        is_sure = instance in self._examples or all(
            edits.schema_of(instance, n) for n in instance.model.graph.node
        )
        if isinstance(result, str) and not is_sure:
            return None  # The runtime takes more for its own operators than they are defined for.
        nodes = list(all_nodes(instance.model.graph))
        operators = frozenset(f"{n.domain}::{n.op_type}".removeprefix("::") for n in nodes)
        self._rng.lacking -= operators
        if result is not None:
            offer.trial = self.trial_of(instance, result)
            path = (
                offer.steps,
                frozenset((n.op_type, len(n.input)) for n in nodes if n.op_type not in _READERS),
            )
            kinds = frozenset(value.type.tensor_type.elem_type for value in instance.inputs)
            is_early = len(self._pool) < min(_THOROUGH, self._effort.instances)
            is_thorough = is_early or (path, kinds) not in self._paths
            offer.difference = self.difference(offer.trial, is_thorough)
            if offer.trial and offer.trial.ran:
                words = {*_words(instance)}
                offer.is_new = path not in self._paths or not words <= self._paths
                self._paths |= {(path, kinds), *words, *[path] * bool(self._is_small(offer.trial))}
                self._pool += [instance] if nodes else []
                if offer.is_new and not offer.difference:
                    offer.difference = self.runaway(instance)
        if result is None or offer.ran:
            self._rng.learn(literals_of(*{code for code, _ in offer.steps - self.steps}))
            self._near += [instance] * bool(result is None and offer.steps - self.steps and nodes)
            self.steps |= offer.steps
            self._reached.update(choices_in(instance))
        return offer

    def _note(self, offer: Offer, variant: Variant | None, is_known: bool) -> None:
        """A variant that ONNX Runtime does not load, or has no kernel for, is out of bounds."""
        trial = offer.trial
        if variant and (trial is None or trial.ran or trial.lacks_kernel):
            self._reached.add(variant.title)
        if trial is None or not trial.ran:
            return
        is_small = bool(self._is_small(trial))
        if variant and variant.title:
            offer.titles += [variant.title] * (
                variant.duty >= (Duty.SOLVE if is_small else Duty.FIND)
            )
            self._done.update([variant.title] * (is_small or variant.duty < Duty.SOLVE))
        if not is_known and (offer.is_new or (variant and variant.title and is_small)):
            self._plan(offer, is_small)

    def _plan(self, offer: Offer, is_small: bool) -> None:
        if not is_small and self._planned[""] < _MOST_SHRUNK:
            self._planned[""] += 1
            self.extra += filter(
                None,
                (
                    edits.changed(offer.instance, e, edits.refitting(self._rng))
                    for e in edits.smaller(offer.instance)
                ),
            )
        self._outlines[outline := _outline(offer.instance)] += 1
        is_due = self._outlines[outline] <= max(_RETRIES * self._effort.repeats, 1)
        is_first = not self._novel
        for variant in variants(offer.instance, self._rng) if is_due or offer.is_new else ():
            count, is_needed = self._planned[variant.title], variant.duty is Duty.FIND
            most = _ATTEMPTS[variant.duty] * (1 + offer.is_new)
            if count < most and variant.title not in self._done:
                self._planned[variant.title] += 1
                self._needed |= {variant.title: None} if is_needed else {}
                is_urgent = (not count and (variant.duty or is_first)) or (is_needed and count < 4)
                (self._fresh if is_urgent else self._again).append((offer.instance, variant))
        if offer.is_new:  # Its numbers may be such that its mode makes no difference.
            self._novel.append(offer.instance)
            self._redrawn.append((offer.instance, redrawn(offer.instance, self._rng)))

    def trial(self, instance: Instance, once: bool = True) -> Trial | None:
        """None if the instance is no model that loads, or the pattern does not fire on it."""
        is_fit = bounds.is_within(instance, self.assumes, self._examples)
        result = self._rewriter.rewritten(instance, once=once) if is_fit else None
        return None if result is None else self.trial_of(instance, result)

    def trial_of(self, instance: Instance, result: onnx.ModelProto | str) -> Trial | None:
        runnable = self._rewriter.runnable
        after = result if isinstance(result, str) else runnable(result, self._reference)
        try:
            before = runnable(instance.model, self._reference)
            return Trial(instance, before, after, self.assumes, self._tolerance, self._reference)
        except CannotRunError:
            return None

    def difference(self, trial: Trial | None, is_thorough: bool = True) -> Difference | None:
        return trial.difference(is_thorough) if trial else None

    def runaway(self, instance: Instance) -> Difference | None:
        """Each rewrite may be right, and yet they never end."""
        fault = self._rewriter.runaway(instance)
        return self.difference(self.trial_of(instance, fault), False) if fault else None

    def smallest(self, found: Difference) -> Difference:
        for _ in range(_SHRINKING_STEPS):
            size = found.instance.bulk, len(found.instance.sizes)
            made = (edits.changed(found.instance, edit) for edit in edits.smaller(found.instance))
            less = (one for one in made if one and (one.bulk, len(one.sizes)) < size)
            others = (self.difference(self.trial(instance)) for instance in less)
            better = next((other for other in others if other and other.plain >= found.plain), None)
            if better is None:
                break
            found = better
        return found


def _rank(instance: Instance) -> int:
    return max(map(len, edits.data_shapes(instance).values()), default=0)


def _outline(instance: Instance) -> Any:
    """Instances that agree in this have the same kinds of variant."""
    graph = instance.model.graph
    nodes = ((n.op_type, *n.input, *(a.name for a in n.attribute)) for n in graph.node)
    ranks = map(len, instance.input_shapes().values())
    return instance.opset, len(graph.output), *nodes, *ranks, *instance.constants


def _is_cramped(variant: Variant, instance: Instance, offer: Offer | None) -> bool:
    """Whether a short axis may have hidden what it does, or made it invalid."""
    sizes = (size for shape in edits.data_shapes(instance).values() for size in shape)
    has_run = bool(offer and offer.ran)
    is_invalid = offer is None or (offer.result is not None and not has_run)
    is_due = has_run or (is_invalid and variant.room > 2)
    return is_due and min(sizes, default=variant.room) < variant.room


def _words(instance: Instance) -> Iterator[tuple[Any, ...]]:
    """Its nodes' modes and flags. Also those that all nodes of an operator share."""
    stated = Counter[tuple[Any, ...]]()
    for node in instance.model.graph.node:
        defined = edits.schema_of(instance, node)
        for one in node.attribute:
            if defined and one.name in defined.attributes and schemas.choices(defined, one.name):
                stated[node.op_type, one.name, one.s, one.i] += 1
    return ((*key, count) for key, count in stated.items())


def _key(instance: Instance) -> bytes:
    rest = instance.sizes, instance.shapes, instance.given
    return instance.model.SerializeToString() + repr(rest).encode()


def as_test(found: Difference, name: str) -> str:
    """The model and its inputs, ready to paste."""
    text = re.sub(r"\n\s*", " ", onnx.printer.to_text(found.instance.declared()).strip())
    arrays = (f'"{key}": {_source(array)}' for key, array in found.feeds.items())
    return (
        f'assert_rewrites(\n    {name},\n    """{text}""",\n    feeds={{{", ".join(arrays)}}},\n)'
    )


def _source(array: Any) -> str:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        return repr(array)
    same = (
        array.size > 1 and len({array.ravel()[i : i + 1].tobytes() for i in range(array.size)}) == 1
    )
    if same or not array.size:
        text = f'np.full({array.shape}, {array.flat[0].item() if same else 0}, "{array.dtype}")'
    elif array.size > 200:
        text = (
            f'np.resize(np.array({array.ravel()[:200].tolist()}, "{array.dtype}"), {array.shape})'
        )
    else:
        text = f'np.array({array.tolist()}, "{array.dtype}")'
    return re.sub(r"\b(nan|inf)\b", r"np.\1", text)
