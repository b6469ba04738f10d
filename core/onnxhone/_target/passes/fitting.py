"""Bringing a model to the opset, IR version and types that are asked for, or that a backend has."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph.queries import Graph
from onnxhone._model.io import reading
from onnxhone._model.operators.signatures import NEWEST_OPSET
from onnxhone._rewrite.patterns.protocol import Priority
from onnxhone._rewrite.run import Run
from onnxhone._rewrite.scheduler import Scheduler
from onnxhone._target.backends.table import TYPE_NAMES
from onnxhone._target.passes.narrowing import CHOICES, Narrowing
from onnxhone._target.passes.opsets import ConvertOpset, fit_ir_version
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.rewriting import Rewriting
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
        best = min(target.key("best_opset", 0), high, NEWEST_OPSET)
        return self._raised(model, best, run) if not self.wanted and opset < best else model

    def _raised(self, model: ir.Model, best: int, run: Run) -> ir.Model:
        """At the highest opset that lets a pattern fire, and at which nothing new is refused."""
        editor = self.rewriting.editor(model, run)
        scheduler = Scheduler(editor, self.rewriting.selection, run)
        scheduler.run(self.rewriting.stage(model, Priority.NORMALIZE, Priority.FUSE))
        before = _refused(Graph(editor))
        for opset in sorted((n for n in scheduler.held_back() if n <= best), reverse=True):
            quiet = run.dry_run()
            try:
                raised = ConvertOpset(opset)._apply(reading.copy(model), quiet, warns=False)
            except Error:
                continue
            editor = self.rewriting.editor(raised, quiet)
            editor.inference.refresh()
            if not _refused(Graph(editor)) - before and not quiet.report.warnings:
                return raised
        return model


def _refused(g: Graph) -> Counter[str]:
    return Counter(node.op_type for node in g.nodes() if g.refusal(node))


@dataclasses.dataclass(frozen=True)
class FitTypes(Pass):
    """Narrows as asked, and each kind of number whose wider types the backend lacks."""

    rewriting: Rewriting
    limits: tuple[Any, Any, Any]
    narrowing: Callable[..., Narrowing]  # From the three limits.

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        limits, has = list(self.limits), self.rewriting.target.key("types")
        if has is not None:
            used = {TYPE_NAMES.get(known.dtype) for known in infer(model, run).facts.values()}  # type: ignore[arg-type]
            for kind, names in enumerate(map(list, CHOICES.values())):
                widest = next((name for name in names if name in has), None)
                if limits[kind] is None and widest and used & {*names[: names.index(widest)]}:
                    limits[kind] = widest
        if not any(limit is not None for limit in limits):
            return model
        loose = self.rewriting.target.with_any_type()
        model = dataclasses.replace(self.rewriting, target=loose, last=False)._apply(model, run)
        return self.narrowing(*limits)._apply(model, run, then=self.rewriting)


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
