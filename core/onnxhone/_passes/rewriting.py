"""The passes that run patterns and core steps."""

import re
from collections.abc import Iterable
from typing import Any

import onnx
import onnx_ir as ir

from onnxhone._engine.inlining import inline
from onnxhone._engine.record import weight_bytes
from onnxhone._engine.run import Run
from onnxhone._engine.scheduler import Scheduler
from onnxhone._errors import Error, one_line, suggestion
from onnxhone._graph import annotation
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import Policy
from onnxhone._io import reading
from onnxhone._io.carried import model_extras
from onnxhone._io.validation import schema
from onnxhone._operators.signatures import NEWEST_OPSET, newest_schema
from onnxhone._packs.selection import Selection, select, split_names
from onnxhone._passes.pipeline import Pass, apply_foreign, infer
from onnxhone._patterns.protocol import listed


class InlineFunctions(Pass):
    """Replace calls of local functions by their bodies."""

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        inline(model, Policy(), run)
        return model


class Rewrite(Pass):
    """Run patterns and the core steps until nothing changes. The options are `optimize`'s."""

    def __init__(
        self,
        patterns: Any = "default",
        *,
        skip: str | Iterable[str] = (),
        avoid_op: str | Iterable[str] = (),
        keep: str | Iterable[str] = (),
        fold_limit: int | str | None = None,
        annotations: bool = True,
    ) -> None:
        self._patterns, self._skip = patterns, split_names(skip)
        self._avoid_op, self._keep = operator_names(avoid_op), listed(keep)
        self._fold_limit = None if fold_limit is None else byte_size(fold_limit)
        self._annotations = annotations
        # Set where the opset is about to be lowered, so that nothing is formed only to be expanded.
        self._ceiling: int | None = None

    def _prepare(self, model: ir.Model, run: Run) -> Selection:
        """Choose the patterns and inline functions. Other passes need both to have happened."""
        selection = select(self._patterns, self._skip, run.complain)
        run.listeners = [pack for pack in selection.packs if pack.rewritten and not run.silent]
        run.operators |= {o.name: o for pack in selection.packs for o in pack.operators}
        if "inline" in selection.steps:
            inline(model, Policy(self._avoid_op, self._keep), run)
        run.prepared = True
        return selection

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        selection = self._prepare(model, run)
        self._rewrite(model, selection, run)
        for entry in selection.passes:
            if run.stopped:
                break
            try:
                model = apply_foreign(entry.item, reading.copy(model))
            except Exception as error:
                cause = error if isinstance(error, Error) else one_line(error)
                run.complain(f"pass {entry.name!r} of pack {entry.pack!r} failed: {cause}")
            else:
                run.record(run.tally(entry.pack, entry.name), "")
        if selection.passes:
            self._rewrite(model, selection, run)
        return model

    def _rewrite(self, model: ir.Model, selection: Selection, run: Run) -> None:
        run.progress("rewriting", len(run.report.rewrites))
        opset, avoided = model.opset_imports.get("", 0), list(self._avoid_op)
        if self._ceiling is not None and self._ceiling < opset:
            opset = self._ceiling
            avoided += [
                s.name
                for s in onnx.defs.get_all_schemas()
                if not s.domain and not schema(s.name, "", opset)
            ]
        size = weight_bytes(model)
        policy = Policy(avoided, self._keep, self._fold_limit, size, model_extras(model).pinned)
        editor = Editor(infer(model, run, fresh=False), policy, "share" in selection.steps)
        scheduler = Scheduler(editor, selection, run, opset)
        scheduler.run()
        run.report.hints = [] if run.stopped or self._ceiling else _hints(model, scheduler)
        if self._annotations:
            annotation.annotate(editor.knowledge)
        else:
            annotation.strip(model)


def _hints(model: ir.Model, scheduler: Scheduler) -> list[str]:
    hints = []
    if held_back := scheduler.held_back():
        counts = (f"{name} ({n})" for some in held_back.values() for name, n in some.items())
        hints.append(f"--target-opset {max(held_back)} would allow: {', '.join(counts)}")
    if defaults := sum(value.is_initializer() for value in model.graph.inputs):
        hints.append(
            f"{defaults} initializers are also inputs, so they are not constants; "
            "if no caller overrides them, --freeze-defaults allows more"
        )
    if (opset := model.opset_imports.get("", 0)) > NEWEST_OPSET:
        hints.append(
            f"opset {opset} is newer than the installed onnx, so its nodes were left alone"
        )
    return hints


def operator_names(texts: str | Iterable[str]) -> list[str]:
    """A bare name that ONNX lacks is a slip, or is meant for ONNX Runtime's domain."""
    names = split_names(texts)
    for name in names:
        if "::" not in name and newest_schema(name) is None:
            nearest = suggestion(name, (known.name for known in onnx.defs.get_all_schemas()))
            raise Error(
                f"there is no operator {name!r} (another domain's is written domain::Op){nearest}"
            )
    return names


def byte_size(size: int | str) -> int:
    """Bytes, from a number or from text such as 64KB or 1.5MiB."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?", str(size).strip().lower())
    if found is None:
        raise Error(f"{size!r} is not a size; write bytes, or a number with KB, MB or GB")
    unit: int = (1024 if found[3] else 1000) ** " kmg".index(found[2] or " ")
    return int(float(found[1]) * unit)
