"""The legalizer: nodes that the target refuses are offered to patterns until none is left."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxhone._graph.builder import Builder
from onnxhone._graph.commit import Change
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import DeclinedError
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.packs.selection import Entry, Selection
from onnxhone._rewrite.patterns.protocol import Miss
from onnxhone._rewrite.record import Refusal
from onnxhone._rewrite.run import Run
from onnxhone._rewrite.scheduler import Match, Scheduler
from onnxhone._target.backends.backend import OnFallback
from onnxhone._target.target import Target


class Legalizer(Scheduler):
    """Replacements that the target accepts go first. Failing those, one may take a detour."""

    def __init__(self, editor: Editor, selection: Selection, run: Run, target: Target) -> None:
        super().__init__(editor, selection, run)
        self._target = target
        self._heard = set(selection.patterns)
        self._detours = False
        self._lowered_from = defaultdict[ir.Node, frozenset[str]](frozenset)
        self._misses = defaultdict[ir.Node, list[Miss]](list)
        self._origins: dict[ir.Node, str] = {}  # The first output of the node that was refused.
        # Gives the first outputs of the nodes whose detours would end in refused ones.
        self.look_ahead: Callable[[], set[str]] = set
        self._hopeless: set[str] | None = None

    def lower(self, entries: Sequence[Entry], offered: Callable[[ir.Node], object]) -> bool:
        """Says whether anything changed."""
        editor, index, first = self._editor, self._index(entries), self._editor.version
        while not self._run.stopped:
            version = editor.version
            nodes = [node for node in self._g.nodes() if offered(node)]
            editor.dirty.clear()
            self._apply_all(self._collect(nodes, index))
            self._steps.settle()
            if not nodes or (editor.version == version and self._detours):
                break
            self._detours = editor.version == version
            if self._detours and self._hopeless is None:
                self._origins.clear()
                self._hopeless = self.look_ahead()
        return editor.version != first

    def offers(self, entries: Sequence[Entry], node: ir.Node) -> tuple[list[Entry], str]:
        """The lowerings that match a node, best first; and the flag that would allow another."""
        matches = sorted(
            self._collect([node], self._index(entries)), key=lambda m: -m.result.benefit
        )
        remedies = (miss.remedy for miss in self._misses[node] if miss.remedy)
        return [match.entry for match in matches], next(remedies, "")

    def dead_ends(self) -> set[str]:
        """The origins of new nodes that stay refused, though no flag would help."""
        g, origins = self._g, self._origins
        left = (node for node in g.nodes() if node in origins and g.refusal(node))
        has_fallback = self._target.key("fallback")  # That is better than a warning.
        return {origins[node] for node in left if has_fallback or not self._obstacle(node)}

    def refusals(self) -> list[Refusal]:
        g = self._g
        return [
            Refusal(traversal.label(node), operator_name(node), reason, self._obstacle(node))
            for node in g.nodes()
            if (reason := g.refusal(node))
        ]

    def _obstacle(self, node: ir.Node) -> str:
        """Why no lowering took a node, if one named a flag that would help."""
        return next((miss.reason for miss in reversed(self._misses[node]) if miss.remedy), "")

    def _hear(self, entry: Entry, root: ir.Node, miss: Miss) -> None:
        self._misses[root].append(miss)
        super()._hear(entry, root, miss)

    def _accept(self, match: Match, g: Builder, change: Change) -> None:
        if match.entry.item.tolerance and isinstance(g.refusal(match.root), OnFallback):
            raise DeclinedError("the fallback runs the node exactly")
        own, earlier = operator_name(match.root), self._lowered_from[match.root]
        is_step = match.entry.item.plainer and str(match.entry) not in earlier
        barred = earlier | {str(match.entry) if is_step else own}
        origin = self._origins.get(match.root) or match.root.outputs[0].name or ""
        demanded = self._target.demand(g, match.root)
        detours = self._detours and (demanded or origin not in (self._hopeless or ()))
        for node in traversal.walk(change.added):
            if (reason := g.refusal(node)) and (not detours or operator_name(node) in barred):
                raise DeclinedError(f"its {node.op_type} is refused too: {reason}")
            self._lowered_from[node], self._origins[node] = barred, origin
