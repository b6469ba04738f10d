"""What all the passes of one run share: the record, the count of rewrites and the warnings."""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx_ir as ir

from onnxhone._errors import Error, ModelWarning, PackWarning, one_line
from onnxhone._model.io.traversal import label, walk
from onnxhone._model.io.validation import schema
from onnxhone._model.operators.custom import Operator
from onnxhone._rewrite.packs.discovery import Installed, Pack
from onnxhone._rewrite.packs.selection import CORE, CORE_STEPS, Entry, Selection
from onnxhone._rewrite.patterns.protocol import Miss
from onnxhone._rewrite.record import Refusal, Report, Rewrite, Tally, sketch

_LOG = logging.getLogger("onnxhone")
_MOST_DRAWN = 40
Progress = Callable[[str, int], None]  # What is being done, and the rewrites so far.


class Watcher:
    """Hears why the patterns that it is interested in did not fire."""

    def watches(self, entry: Entry) -> bool:
        return False

    def missed(self, root: ir.Node, miss: Miss) -> None:
        raise NotImplementedError


class Run:
    def __init__(
        self,
        strict: bool = False,
        stop_after: int | None = None,
        progress: Progress | None = None,
        watcher: Watcher | None = None,
        silent: bool = False,
        packs: Installed | None = None,
    ) -> None:
        self.start, self.packs = time.perf_counter(), packs or Installed(self.complain)
        self.strict, self.stop_after, self.silent = strict, stop_after, silent
        self.progress = progress or (lambda stage, rewrites: None)
        self.watcher = watcher or Watcher()
        self.report = Report()
        self.title = ""  # Which of several models it is on.
        self.listeners: list[Pack] = []
        self.operators: dict[str, Operator] = {}
        self.stopped = stop_after == 0
        self.prepared = False  # Whether the step `inline` has had its turn.
        self.asks_engine = False  # Whether the engine will have the last word on refused nodes.
        self.has_new_batch = False
        self.sample_by_sample = False  # Whether a new batch is to be a Scan over the whole model.
        self.implied_opset = False  # Whether the model itself imports no standard operators.
        self.went_down = False  # Whether the opset was lowered.
        self.unconverted: list[Refusal] = []  # What the last legalizing for an opset left.
        self._blamed = set[str]()
        self._logs = _LOG.isEnabledFor(logging.DEBUG)

    def dry_run(self) -> "Run":
        """A silent run with this one's packs and operators, for trying something on a copy."""
        quiet = Run(silent=True, packs=self.packs)
        quiet.operators, quiet.asks_engine = self.operators, True
        return quiet

    def learn_operators(self, model: ir.Model, selection: Selection) -> None:
        """Those of the chosen packs and, if the model holds another domain's, of all the others."""
        # What a pack from elsewhere says of an operator wins over what a bundled one says.
        packs = sorted(selection.packs, key=lambda pack: pack.distribution != "onnxhone")
        opset = model.opset_imports.get("", 1)
        if any(n.domain or not schema(n.op_type, "", opset) for n in walk(model.graph)):
            others = (
                pack
                for pack in self.packs.all(quietly=True, whole=False)
                if pack.name not in selection.skipped
            )
            # Only a chosen pack's code computes constants.
            every = (operator for pack in others for operator in pack.operators)
            described = (o for o in every if "ai.onnx" not in o.name or not o.infer)
            self.operators = {o.name: replace(o, fold=None) for o in described} | self.operators
        self.operators |= {operator.name: operator for pack in packs for operator in pack.operators}

    def complain(self, message: str, culprit: str | None = None) -> None:
        """A pack is at fault. Each culprit is named once."""
        if self.strict:
            raise Error(message)
        if (culprit or message) not in self._blamed:
            self._blamed.add(culprit or message)
            self.warn(message, PackWarning)

    def warn(self, message: str, category: type[Warning] = ModelWarning) -> None:
        self.report.warnings.append(message)
        if not self.silent:
            warnings.warn(self.title + message, category, stacklevel=2)

    def tally(self, pack: str, name: str) -> Tally:
        key = f"{pack}:{name}"
        if key not in self.report.patterns:
            self.report.patterns[key] = Tally(
                pack, name, identity=CORE_STEPS.get(name, "") if pack == CORE else ""
            )
        return self.report.patterns[key]

    def record(
        self,
        tally: Tally,
        root: str,
        removed: Sequence[ir.Node] = (),
        added: Sequence[ir.Node] = (),
    ) -> None:
        rewrites = self.report.rewrites
        labels = [label(node) for node in removed], [label(node) for node in added]
        event = Rewrite(len(rewrites) + 1, tally.pack, tally.pattern, root, *labels)
        rewrites.append(event)
        tally.fired += 1
        tally.nodes_saved += sum(node.op_type != "Constant" for node in removed) - len(added)
        if removed and (
            tally.example is None or tally.example[0][0].op_type == "Constant" != removed[0].op_type
        ):
            tally.example = (
                [*map(sketch, removed[:_MOST_DRAWN])],
                [*map(sketch, added[:_MOST_DRAWN])],
            )
        self.stopped = event.number == self.stop_after
        if self._logs:
            _LOG.debug("rewrite %d: %s:%s at %s", event.number, tally.pack, tally.pattern, root)
        if not event.number % 256:
            self.progress("rewriting", event.number)
        for pack in self.listeners:
            try:
                assert pack.rewritten is not None
                pack.rewritten(event)
            except Exception as error:
                message = f"pack {pack.name!r} raised in onnxhone_rewritten: {one_line(error)}"
                self.complain(message, pack.name)
