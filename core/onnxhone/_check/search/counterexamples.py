"""The search: instances on which a pattern fires, and the smallest on which it is wrong."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.search import generator, mutation
from onnxhone._check.search.choices import Choices, literals_of
from onnxhone._check.search.instance import Instance
from onnxhone._check.search.running import Reference
from onnxhone._check.search.trial import Difference, Tolerance, Trial
from onnxhone._check.search.variants import variants
from onnxhone._errors import Error
from onnxhone._graph.policy import UnsupportedError
from onnxhone._model.io import reading
from onnxhone._model.io.to_proto import to_proto
from onnxhone._model.operators.inference import InferenceError
from onnxhone._rewrite.packs.discovery import Installed
from onnxhone._rewrite.packs.selection import Entry, Selection
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone._rewrite.patterns.rule import Rule
from onnxhone._rewrite.run import Run
from onnxhone._rewrite.scheduler import Scheduler
from onnxhone._target.passes.rewriting import Prepare, Rewriting

_MOST_ELEMENTS = 100_000
_SHRINKING_STEPS = 8
_T = onnx.TensorProto
# The commit rejects an operator or type that the opset lacks. For rare ones, that is no fault.
_RARE_TYPES = {_T.INT8, _T.UINT8}


@dataclass(frozen=True)
class Effort:
    """The search ends when a pattern has fired on so many instances, or after so many tries."""

    instances: int
    tries: int
    longest: int = 3  # Of the axes that are drawn.
    most_axes: int = 4
    variants: bool = False  # Whether each variant of the examples is tried too, and not counted.


class Search:
    def __init__(
        self,
        entry: Entry,
        selection: Selection,
        packs: Installed,
        effort: Effort,
        tolerance: Tolerance = Tolerance(),  # noqa: B008
        reference: Reference | None = None,
        runnable: Callable[[onnx.ModelProto], onnx.ModelProto] = lambda model: model,
    ) -> None:
        """`selection` is all that runs, `entry` among it. Results run in their `runnable` form."""
        self._runnable = runnable
        self._entry, self._selection, self._packs, self._effort = entry, selection, packs, effort
        declared = max(other.item.tolerance for other in selection.patterns)
        self._tolerance, self._reference = tolerance._replace(declared=declared), reference
        self.assumes = frozenset(
            name for e in selection.patterns for name in listed(e.item.assumes)
        )
        seed = zlib.crc32(entry.name.encode())
        self._rng = Choices(seed, literals_of(entry.item), effort.longest, effort.most_axes)
        self._seen = set[bytes]()

    def trials(self, examples: Sequence[Instance], generates: bool = True) -> Iterator[Trial]:
        """One for each instance that the pattern fires on, the examples first."""
        rng, pattern, pool = self._rng, self._entry.item, list[Instance]()
        streams: list[Iterator[Instance | None]] = []

        def mutants(parent: Instance) -> Iterator[Instance | None]:
            return (mutation.changed(parent, edit) for edit in mutation.edits(parent, rng))

        def descendant() -> Instance | None:
            parent = rng.choice(pool)
            return mutation.changed(parent, mutation.any_edit(parent, rng))

        def generated() -> Instance | None:
            if isinstance(pattern, Rule):
                return generator.generate(pattern._outputs, rng, pattern.min_opset)
            if not pattern.roots:
                return None
            return generator.generate(
                generator.any_node(pattern._root_names(), rng), rng, pattern.min_opset
            )

        def candidates() -> Iterator[Instance | None]:
            for example in examples:
                yield example
                yield from variants(example) if self._effort.variants else ()
            streams.extend(map(mutants, pool))
            for turn in range(self._effort.tries):
                if streams and turn % 4 < 2:
                    yield next(streams[(turn // 4 * 2 + turn % 4) % len(streams)])
                elif pool and (turn % 4 == 2 or not generates or (turn % 4 == 1 and not examples)):
                    yield descendant()
                else:
                    yield generated() if generates else None

        for instance in filter(None, candidates()):
            if (trial := self.trial(instance)) is not None:
                yield trial
                if trial.ran and instance.model.graph.node and not instance.title:
                    pool.append(instance)
                if len(pool) >= self._effort.instances + len(examples):
                    return

    def trial(self, instance: Instance, once: bool = True, fresh: bool = True) -> Trial | None:
        """None if the instance is no model that loads, or the pattern does not fire on it."""
        key = instance.model.SerializeToString() + repr((instance.sizes, instance.shapes)).encode()
        if (fresh and key in self._seen) or not self._is_within_bounds(instance):
            return None
        self._seen.add(key)
        if (result := self._rewritten(instance, once)) is None:
            return None
        try:
            return Trial(instance, result, self.assumes, self._tolerance, self._reference)
        except CannotRunError:
            return None

    def difference(self, trial: Trial | None) -> Difference | None:
        try:
            return trial.difference() if trial else None
        except CannotRunError:
            return None

    def smallest(self, found: Difference) -> Difference:
        for _ in range(_SHRINKING_STEPS):
            made = (
                mutation.changed(found.instance, edit) for edit in mutation.smaller(found.instance)
            )
            less = (
                i
                for i in made
                if i and (i.bulk, len(i.sizes)) < (found.instance.bulk, len(found.instance.sizes))
            )
            others = (self.difference(self.trial(instance, fresh=False)) for instance in less)
            better = next((other for other in others if other and other.plain >= found.plain), None)
            if better is None:
                break
            found = better
        return found

    def _is_within_bounds(self, instance: Instance) -> bool:
        kinds = [value.type.tensor_type.elem_type for value in instance.inputs]
        if not all(
            kind in generator.TYPES or kind in (_T.INT16, _T.UINT16, _T.UINT32, _T.UINT64)
            for kind in kinds
        ):
            return False
        # The runtime ignores what the specification forbids.
        for node in instance.model.graph.node:
            counted = node.op_type == "Attention" and any("heads" in a.name for a in node.attribute)
            if (
                counted
                and not node.domain
                and len(instance.types.get(node.input[0], (0, None))[1] or ()) == 4
            ):
                return False
        empty = any(0 in (shape or ()) for _, shape in instance.types.values())
        return instance.largest <= _MOST_ELEMENTS and not (empty and "non_empty" in self.assumes)

    def _rewritten(self, instance: Instance, once: bool) -> onnx.ModelProto | str | None:
        """A pattern that runs alone is applied `once`, with no core step to hide what it did."""
        selection, entry = self._selection, self._entry
        once = once and len(selection.patterns) == 1
        run = Run(strict=True, stop_after=1 if once else None, silent=True, packs=self._packs)
        rewriting = Rewriting(selection, lowers_all=True)
        try:
            model = Prepare(rewriting)._apply(reading.from_memory(instance.model), run)
        except Error:
            return None
        try:
            if not once:
                model = rewriting._apply(model, run)
            elif entry.item.min_opset <= instance.opset:
                bare = Selection(
                    [entry], steps=frozenset(), options=selection.options, advice=selection.advice
                )
                Scheduler(editor := Rewriting(bare).editor(model, run), bare, run).run([entry])
                editor.sort()
        except Error as error:
            rare = instance.opset < 13 or not _RARE_TYPES.isdisjoint(
                t for t, _ in instance.types.values()
            )
            is_lacking = isinstance(error.__context__, UnsupportedError)
            harmless = (rare and is_lacking) or isinstance(error, InferenceError)
            return None if harmless else str(error)
        fired = any(rewrite.pattern == entry.name for rewrite in run.report.rewrites)
        return self._runnable(to_proto(model)) if fired else None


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
