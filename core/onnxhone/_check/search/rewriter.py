"""Applying the pattern under test to an instance."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir

from onnxhone._check.search.coverage import surrounded
from onnxhone._check.search.instance import Instance, all_nodes
from onnxhone._errors import Error
from onnxhone._graph.policy import UnsupportedError
from onnxhone._model.io import reading
from onnxhone._model.io.to_proto import to_proto
from onnxhone._model.operators.inference import InferenceError
from onnxhone._rewrite.packs.discovery import Installed
from onnxhone._rewrite.packs.selection import Entry, Selection
from onnxhone._rewrite.patterns.protocol import Miss, audited
from onnxhone._rewrite.run import Run, Watcher
from onnxhone._rewrite.scheduler import Scheduler
from onnxhone._target.passes import bodies
from onnxhone._target.passes.rewriting import Prepare, Rewriting

_T = onnx.TensorProto
# The commit rejects an operator or type that the opset lacks. For rarer types, that is no fault.
_COMMON_TYPES = {_T.FLOAT, _T.FLOAT16, _T.DOUBLE, _T.INT32, _T.INT64, _T.BOOL}
Context = Callable[[], Any]


class _Nearest(Watcher):
    miss = Miss(None, "", "")

    def watches(self, entry: Entry) -> bool:
        return True

    def missed(self, root: ir.Node, miss: Miss) -> None:
        self.miss = miss if miss.reached >= self.miss.reached else self.miss


@dataclasses.dataclass(frozen=True)
class Rewriter:
    """`selection` is all that runs, `entry` among it."""

    entry: Entry
    selection: Selection
    packs: Installed
    watcher: Watcher | None = None

    def rewritten(
        self, instance: Instance, context: Context = contextlib.nullcontext, once: bool = True
    ) -> onnx.ModelProto | str | None:
        """The result; what went wrong in making it; or None if the pattern did not fire."""
        try:
            model = self.prepared(instance)
        except Error:
            return None
        try:
            result = self.applied(model, context, once)
        except Error as error:
            is_rare = instance.opset < 13 or any(
                t not in _COMMON_TYPES for t, _ in instance.types.values()
            )
            is_lacking = isinstance(error.__context__, UnsupportedError)
            return (
                None
                if (is_rare and is_lacking) or isinstance(error, InferenceError)
                else str(error)
            )
        return None if result is None else to_proto(result)

    def runaway(self, instance: Instance) -> str | None:
        """What goes wrong if the pattern is applied for as long as it matches, with all guards."""
        with audited(None):
            result = self.rewritten(instance, once=False)
        return result if isinstance(result, str) else None

    def obstacle(self, instance: Instance) -> str:
        """Why the pattern does not fire on it, if it says."""
        watched = dataclasses.replace(self, watcher=(nearest := _Nearest()))
        try:
            watched.applied(self.prepared(instance), contextlib.nullcontext)
        except Error as error:
            return str(error)
        return nearest.miss.reason

    def prepared(self, instance: Instance) -> ir.Model:
        model = reading.from_memory(instance.model)
        return (
            Prepare(Rewriting(self.selection))._apply(model, self._run())
            if model.functions
            else model
        )

    def applied(self, model: ir.Model, context: Context, once: bool = True) -> ir.Model | None:
        """A pattern that runs alone is applied `once`, with no core step to hide what it did."""
        entry = dataclasses.replace(self.entry, item=surrounded(self.entry.item, context))
        patterns = [entry if other is self.entry else other for other in self.selection.patterns]
        asked = self.selection.asked | ({entry} if self.entry in self.selection.asked else set())
        selection = dataclasses.replace(self.selection, patterns=patterns, asked=asked)
        run = self._run()
        run.learn_operators(model, selection)
        if not once or patterns[1:]:
            rewriting = Rewriting(selection, lowers_all=True)
            model = rewriting._apply(Prepare(rewriting)._apply(model, run), run)
        elif entry.item.min_opset <= model.opset_imports.get("", 18):
            bare, run.stop_after = dataclasses.replace(selection, steps=frozenset()), 1
            Scheduler(editor := Rewriting(bare).editor(model, run), bare, run).run([entry])
            editor.sort()
        return model if any(one.pattern == entry.name for one in run.report.rewrites) else None

    def runnable(
        self, model: onnx.ModelProto, but: Any = None, every: bool = False
    ) -> onnx.ModelProto:
        """With the bodies of the custom operators that ONNX Runtime lacks, or of `every` one."""
        names = {f"{node.domain}::{node.op_type}" for node in all_nodes(model.graph) if node.domain}
        names = {name for name in names - {*(but or ())} if every or bodies.is_foreign(name)}
        if not names:
            return model
        run = Run(silent=True, packs=self.packs)
        return to_proto(bodies.spelled_out(reading.from_memory(model), names.__contains__, run))

    def _run(self) -> Run:
        return Run(strict=True, watcher=self.watcher, silent=True, packs=self.packs)
