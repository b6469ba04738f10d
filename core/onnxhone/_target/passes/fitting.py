"""Bringing a model to the opset, IR version and types that are asked for, or that a backend has."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.queries import Graph
from onnxhone._model.io import reading, traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.signatures import NEWEST_OPSET
from onnxhone._rewrite.patterns.protocol import Priority
from onnxhone._rewrite.record import weights
from onnxhone._rewrite.run import Run
from onnxhone._rewrite.scheduler import Scheduler
from onnxhone._target.backends.table import TYPE_NAMES, TYPES, listed_limits
from onnxhone._target.passes import placement
from onnxhone._target.passes.narrowing import CHOICES, Narrowing
from onnxhone._target.passes.opsets import ConvertOpset, fit_ir_version, without_kernel
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.retyping import retype
from onnxhone._target.passes.rewriting import Rewriting
from onnxhone._target.passes.widths import Goal, Widths
from onnxhone._target.selecting import with_lowerings


@dataclasses.dataclass(frozen=True)
class FitOpset(Pass):
    """Converts to `wanted`; without one, into the backend's range, and up to where that pays."""

    rewriting: Rewriting
    wanted: int | None

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        target = self.rewriting.target
        low, high = target.key("opsets", (1, NEWEST_OPSET))
        source = model.opset_imports.get("", low)
        opset = self.wanted or min(max(source, low), high)
        if not low <= opset <= high and target.backend:
            run.warn(f"the backend {target.backend} takes opsets {low} to {high}, not {opset}")
        if opset < source:
            run.went_down = True
            # Folding first makes constants of what must become attributes.
            limited = dataclasses.replace(target.with_any_type(), opset=opset)
            selection = with_lowerings(self.rewriting.selection, run.packs)
            model = Rewriting(selection, limited, self.rewriting.limits, False)._apply(model, run)
        if opset != source or self.wanted:
            model = ConvertOpset(opset)._apply(model, run, warns=not target.backend)
        if self.wanted:
            return model
        model = self._with_kernels(model, run) if target.key("fallback") else model
        return self._raised(model, min(target.key("best_opset", 0), high, NEWEST_OPSET), run)

    def _with_kernels(self, model: ir.Model, run: Run) -> ir.Model:
        """At the nearest opset that leaves the fewest nodes to the fallback."""
        g = Graph(self._rewritten(model, Priority.FUSE, run)[0])
        now, left, table = (
            g.main_opset,
            self._refused(g),
            self.rewriting.target.key("operators", {}),
        )
        entries = (e for name in left for e in listed_limits(table.get(name, {})) if "opsets" in e)
        opsets = {min(max(now, entry["opsets"][0]), entry["opsets"][1]) for entry in entries}
        best = model
        for opset in sorted(opsets - {now}, key=lambda opset: (abs(opset - now), opset)):
            if (found := self._converted(model, opset, run)) and found[1] < left:
                best, left = found
        return best

    def _raised(self, model: ir.Model, best: int, run: Run, stage: int = Priority.FUSE) -> ir.Model:
        """At the highest opset that lets a pattern fire, and at which nothing new is refused."""
        now, patterns = model.opset_imports.get("", best), self.rewriting.selection.patterns
        if not any(now < entry.item.min_opset <= best for entry in patterns):
            return model
        editor, scheduler = self._rewritten(model, stage, run)
        before = self._refused(Graph(editor))
        for opset in sorted((n for n in scheduler.held_back() if now < n <= best), reverse=True):
            if (found := self._converted(model, opset, run)) and found[1] <= before:
                # What is fused there may wait for a later opset.
                return self._raised(found[0], best, run, Priority.FINISH)
        return model

    def _rewritten(self, model: ir.Model, stage: int, run: Run) -> tuple[Editor, Scheduler]:
        """By the patterns before this stage."""
        editor = self.rewriting.editor(model, run)
        scheduler = Scheduler(editor, self.rewriting.selection, run)
        scheduler.run(self.rewriting.stage(model, Priority.NORMALIZE, stage))
        return editor, scheduler

    def _converted(
        self, model: ir.Model, opset: int, run: Run
    ) -> tuple[ir.Model, Counter[str]] | None:
        """A copy at this opset, and what is refused in it."""
        quiet = run.dry_run()
        try:
            converted = ConvertOpset(opset)._apply(reading.copy(model), quiet, warns=False)
        except Error:
            return None
        editor = self.rewriting.editor(converted, quiet)
        editor.inference.refresh()
        return None if quiet.report.warnings else (converted, self._refused(Graph(editor)))

    def _refused(self, g: Graph) -> Counter[str]:
        """The fallback counts too: it runs all where the device is absent, and for `--feeds`."""
        found = Counter(node.op_type for node in g.nodes() if g.refusal(node))
        backend = self.rewriting.target.backend
        lacking = without_kernel(g._inference, backend._fallback if backend else None)
        return found + Counter(f"{node.op_type} on the fallback" for node in lacking.values())


@dataclasses.dataclass(frozen=True)
class FitTypes(Pass):
    """Changes types as asked, and as the backend needs."""

    rewriting: Rewriting
    limits: tuple[Any, Any, Any]
    least: Any
    changes_io: bool
    narrowing: Callable[..., Narrowing]  # From the limits.

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        limits, target = list(self.limits), self.rewriting.target
        if self.least is not None:
            model = self.narrowing(min_float_type=self.least)._apply(model, run, self.rewriting)
        if target.backend and _has_halves(model):
            has = target.key("types", TYPES)
            is_lacking = not {"float16", "bfloat16"} & {*has} and "float32" in has
            goal = Goal({"float": TYPES["float32"]}, target, widens=True, only_gains=not is_lacking)
            goal = dataclasses.replace(goal, changes_io=self.changes_io and is_lacking)
            model = _retyped(infer(model, run), goal, run)
        if (has := target.key("types")) is not None:
            used = {TYPE_NAMES.get(known.dtype) for known in infer(model, run).facts.values()}  # type: ignore[arg-type]
            for kind, names in enumerate(map(list, CHOICES.values())):
                widest = next((name for name in names if name in has), None)
                if limits[kind] is None and widest and used & {*names[: names.index(widest)]}:
                    limits[kind] = widest
        narrows = any(limit is not None for limit in limits)
        if narrows or target.key("fallback"):
            loose = dataclasses.replace(self.rewriting, target=target.with_any_type(), last=False)
            model = loose._apply(model, run)
        if target.key("fallback"):
            model = placement.with_short_integers(model, self.rewriting, run)
        return self.narrowing(*limits)._apply(model, run, self.rewriting) if narrows else model


def _has_halves(model: ir.Model) -> bool:
    """Without inference: they come from an input, a constant or a Cast."""
    graphs = traversal.graphs(model.graph)
    types = {value.dtype for graph in graphs for value in traversal.values(graph)}
    types |= {tensor.dtype for _, tensor in weights(model.graph)}
    casts = (node for graph in graphs for node in graph if operator_name(node) == "Cast")
    numbers = {*types, *(node.attributes.get_int("to") for node in casts)}
    return bool(numbers & {TYPES["float16"], TYPES["bfloat16"]})


def _retyped(inference: Inference, goal: Goal, run: Run) -> ir.Model:
    widths = Widths(inference, goal)
    return retype(inference, widths, run) if widths.gains else inference.model


@dataclasses.dataclass(frozen=True)
class FitVersion(Pass):
    """Lowers the IR version to the backend's."""

    rewriting: Rewriting

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        target = self.rewriting.target
        most = target.key("max_ir_version", model.ir_version)
        if model.ir_version > most and (needed := fit_ir_version(model, most)) > most:
            run.warn(
                f"the backend {target.backend} takes IR version {most}, but {needed} is needed"
            )
        return model
