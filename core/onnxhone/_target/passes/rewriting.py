"""The passes that run patterns and core steps."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._errors import Error, one_line
from onnxhone._graph import annotation
from onnxhone._graph.control_flow import computed_shapes, guessed_bodies
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import Policy
from onnxhone._graph.queries import Graph
from onnxhone._model.io import reading
from onnxhone._model.io.carried import model_extras
from onnxhone._model.operators import classical
from onnxhone._rewrite.inlining import inline
from onnxhone._rewrite.packs.selection import Entry, Selection, split_names
from onnxhone._rewrite.patterns.protocol import Priority, listed
from onnxhone._rewrite.record import weight_bytes
from onnxhone._rewrite.run import Run
from onnxhone._rewrite.scheduler import Scheduler
from onnxhone._target.backends import finding
from onnxhone._target.backends.table import check_operator, misspelling
from onnxhone._target.legalizer import Legalizer
from onnxhone._target.passes import advice
from onnxhone._target.passes.pipeline import Pass, apply_foreign, infer
from onnxhone._target.selecting import select
from onnxhone._target.target import Target

Names = str | Iterable[str]


class InlineFunctions(Pass):
    """Replace calls of local functions by their bodies."""

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        inline(model, Policy(), run)
        return model


class Rewrite(Pass):
    """Run patterns and the core steps until nothing changes. The options are `optimize`'s."""

    _only_rewrites = True

    def __init__(
        self,
        patterns: Any = "default",
        *,
        skip: Names = (),
        avoid_op: Names = (),
        keep: Names = (),
        fold_limit: int | str | None = None,
        annotations: bool = True,
        backend: Any = None,
        lower_op: Names = (),
        max_rank: int | None = None,
        option: Mapping[str, Any] | Names = (),
    ) -> None:
        if max_rank is not None and (not isinstance(max_rank, int) or max_rank < 1):
            raise Error(f"--max-rank is a number of axes, not {max_rank!r}")
        self._patterns, self._skip, self._backend = patterns, split_names(skip), backend
        self._option = pairs(option, "=", "PACK.NAME=VALUE", last=False)
        self._demands = Target(None, frozenset(operator_names(lower_op, "--lower-op")), max_rank)
        self._limits = Limits(
            operator_names(avoid_op, "--avoid-op"),
            listed(keep),
            None if fold_limit is None else byte_size(fold_limit),
            annotations,
        )

    def resolved(self, run: Run) -> "Rewriting":
        """This pass with its names looked up in the installed packs."""
        target = self._demands
        for name in (*target.lowered, *self._limits.avoid_op):
            if "::" in name and (nearest := misspelling(name, run.packs.operator_names(), 0.88)):
                raise Error(f"there is no operator {name!r}{nearest}")
        if self._backend is not None:
            backend = finding.find(self._backend, run.packs)
            target = dataclasses.replace(target, backend=backend, named=self._backend)
        selection = select(self._patterns, self._skip, run.packs, target, self._option)
        return Rewriting(selection, target, self._limits)

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        rewriting = self.resolved(run)
        return rewriting._apply(Prepare(rewriting)._apply(model, run), run)


@dataclasses.dataclass(frozen=True)
class Limits:
    avoid_op: Sequence[str] = ()
    keep: Sequence[str] = ()
    fold_limit: int | None = None
    annotations: bool = True


@dataclasses.dataclass(frozen=True)
class Rewriting(Pass):
    """`Rewrite`, ready to run. Only the `last` one of a run adapts, and says what is left."""

    selection: Selection
    target: Target = dataclasses.field(default_factory=Target)
    limits: Limits = Limits()
    last: bool = True
    lowers_all: bool = False  # For the test kit and the prover: every node counts as refused.

    def editor(self, model: ir.Model, run: Run) -> Editor:
        limits, selection = self.limits, self.selection
        policy = Policy(
            limits.avoid_op,
            limits.keep,
            limits.fold_limit,
            weight_bytes(model),
            model_extras(model).pinned.union(*map(computed_shapes, guessed_bodies(model))),
            selection.options,
            self.target,
        )
        return Editor(infer(model, run, fresh=False), policy, "share" in selection.steps)

    def stage(self, model: ir.Model, low: float, high: float) -> list[Entry]:
        """The patterns of these priorities that the opset allows."""
        opset = model.opset_imports.get("", 0)
        opset = opset if low >= Priority.LOWER else min(opset, self.target.opset or opset)
        usable = (entry for entry in self.selection.patterns if entry.item.min_opset <= opset)
        return [entry for entry in usable if low <= entry.item.priority < high]

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        selection, early = self.selection, self.stage(model, -_ANY, Priority.ADAPT)
        run.progress("rewriting", len(run.report.rewrites))
        scheduler = Scheduler(editor := self.editor(model, run), selection, run)
        scheduler.run(early)
        if selection.passes:
            model = self._apply_passes(model, run)
            scheduler = Scheduler(editor := self.editor(model, run), selection, run)
            scheduler.run(early)
        hints = advice.hints(editor, scheduler, self.target, run.went_down) if self.last else []
        lowering = Legalizer(editor, selection, run, self.target)
        offered = set(editor.position).__contains__ if self.lowers_all else Graph(editor).refusal
        first = Priority.NARROW if self.lowers_all else Priority.LOWER
        lowerings = self.stage(model, first, _ANY) if self.target or self.lowers_all else []
        if self.target.backend:
            lowering.look_ahead = lambda: self._dead_ends(editor, lowerings, run)
        if lowerings and lowering.lower(lowerings, offered):
            editor.sort()
            scheduler.run(early)
            if not self.lowers_all and lowering.lower(lowerings, offered):
                editor.sort()  # Tidying made a refused node again.
        if self.last and (adapting := self.stage(model, Priority.ADAPT, Priority.NARROW)):
            scheduler.run(adapting, afresh=False)
        if self.target.opset:
            run.unconverted = lowering.refusals()
        if self.last and not run.stopped:
            run.report.hints += hints
            if self.target:
                advice.report_refusals(editor, lowering.refusals(), self.target, run)
                run.report.needs = advice.oldest_release(editor, self.target, run)
        if self.last and run.implied_opset and all(node.domain for node in editor.position):
            model.opset_imports.pop("", None)
        if self.limits.annotations:
            annotation.annotate(editor.inference, selection.named_sizes)
        else:
            annotation.strip(model)
        return model

    def _dead_ends(self, real: Editor, lowerings: list[Entry], run: Run) -> set[str]:
        """Where a detour ends shows only afterwards, so it is tried on a copy."""
        quiet = run.dry_run()
        real.sort()
        editor = self.editor(reading.copy(real.model), quiet)
        editor.inference.refresh()
        trial = Legalizer(editor, self.selection, quiet, self.target)
        trial.lower(lowerings, Graph(editor).refusal)
        return trial.dead_ends()

    def _apply_passes(self, model: ir.Model, run: Run) -> ir.Model:
        for entry in self.selection.passes:
            if run.stopped:
                break
            try:
                model = apply_foreign(entry.item, reading.copy(model))
            except Exception as error:
                cause = error if isinstance(error, Error) else one_line(error)
                run.complain(f"pass {entry.name!r} of pack {entry.pack!r} failed: {cause}")
            else:
                run.record(run.tally(entry.pack, entry.name), "")
        return model


_ANY = float("inf")
_IMPLIED_OPSET = 13  # For the rewrites of a classical model that imports no standard operators.


@dataclasses.dataclass(frozen=True)
class Prepare(Pass):
    """What every other pass needs: the packs' custom operators, and functions inlined."""

    rewriting: Rewriting

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        selection, limits = self.rewriting.selection, self.rewriting.limits
        run.listeners = [pack for pack in selection.packs if pack.rewritten and not run.silent]
        if "inline" in selection.steps:
            inline(model, Policy(limits.avoid_op, limits.keep), run)
        if "" not in model.opset_imports and classical.DOMAIN in model.opset_imports:
            model.opset_imports[""], run.implied_opset = _IMPLIED_OPSET, True
        run.learn_operators(model, selection)
        run.prepared = True
        if backend := self.rewriting.target.backend:
            run.report.backend = str(backend)
        return model


def operator_names(texts: Names, flag: str) -> list[str]:
    """A bare name that ONNX lacks is a slip, or is meant for ONNX Runtime's domain."""
    names = split_names(texts)
    for name in names:
        check_operator(name, flag)
    return [name.removeprefix("ai.onnx::") for name in names]


def pairs(given: Any, separator: str, example: str, last: bool = True) -> dict[str, Any]:
    """A mapping, from one or from texts split at their `last` separator, or else their first."""
    if isinstance(given, Mapping):
        return dict(given)
    found: dict[str, Any] = {}
    for text in listed(given):
        name, between, rest = text.rpartition(separator) if last else text.partition(separator)
        if not name or not between:
            raise Error(f"{text!r} is not of the form {example}")
        if found.setdefault(name, rest) != rest:
            raise Error(f"{name!r} is given both {found[name]} and {rest}")
    return found


def byte_size(size: int | str) -> int:
    """Bytes, from a number or from text such as 64KB or 1.5MiB."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?", str(size).strip().lower())
    if found is None:
        raise Error(f"{size!r} is not a size; write bytes, or a number with KB, MB or GB")
    unit: int = (1024 if found[3] else 1000) ** " kmg".index(found[2] or " ")
    return int(float(found[1]) * unit)
