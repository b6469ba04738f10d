"""Replacing custom operators by the bodies that their packs give, to run or prove them."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._model.operators.custom import operator_key, operator_name
from onnxhone._rewrite.packs.selection import CORE, Entry, Selection
from onnxhone._rewrite.patterns.binding import Scope
from onnxhone._rewrite.patterns.protocol import MatchResult, PatternOptimization, audited
from onnxhone._rewrite.patterns.staging import stage
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.rewriting import Prepare, Rewriting


def is_foreign(operator: str) -> bool:
    """Whether it is of a domain that ONNX Runtime does not have."""
    return operator_key(operator)[0] not in ("", "ai.onnx.ml", "com.microsoft")


def spelled_out(model: ir.Model, is_wanted: Callable[[str], bool], run: Run) -> ir.Model:
    model = Prepare(Rewriting(Selection()))._apply(model, run)
    bodies = {name: one.body for name, one in run.operators.items() if one.body and is_wanted(name)}
    if not bodies:
        return model
    model.opset_imports.setdefault("", 18)
    selection = Selection([Entry(CORE, "bodies", _Bodies(bodies))], steps=frozenset(["prune"]))
    with audited(None):  # The guards in a body count, whatever is being proved.
        return Rewriting(selection)._apply(model, run)


class _Bodies(PatternOptimization):
    def __init__(self, bodies: Mapping[str, Callable[..., Any]]) -> None:
        self._bodies, self.roots = bodies, tuple(bodies)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        return MatchResult(self, [node], self._apply)

    def _apply(self, g: Builder, node: ir.Node) -> None:
        body = self._bodies[operator_name(node)]
        results = body(*Scope(g).wrapped(tuple(node.inputs)), **g.get_attributes(node))
        pairs = zip(node.outputs, results if isinstance(results, tuple) else [results])
        olds, news = zip(*((old, new) for old, new in pairs if old.name))
        stage(olds, news, None, g)
