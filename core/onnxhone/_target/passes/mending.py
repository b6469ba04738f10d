"""Passes that take a node which an engine gets wrong out of its way."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._errors import NoMatch
from onnxhone._graph import boundary, commit, links
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import InvalidRewriteError
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.packs.selection import Entry
from onnxhone._rewrite.patterns.protocol import Priority
from onnxhone._rewrite.run import Run
from onnxhone._target.legalizer import Legalizer
from onnxhone._target.passes import advice
from onnxhone._target.passes.pipeline import Pass
from onnxhone._target.passes.rewriting import Rewriting


@dataclasses.dataclass(frozen=True)
class Likeness:
    """The nodes that an engine is likely to get wrong as it does one.

    They have its operator, and its `form` unless that is None. If the fault takes several nodes,
    they also have such neighbours.
    """

    operator: str
    form: Hashable
    before: frozenset[str]
    after: frozenset[str]

    @classmethod
    def of(cls, g: Graph, node: ir.Node, others: Sequence[ir.Node] = ()) -> "Likeness":
        before, after = (
            frozenset(operator_name(near) for near in side if near in others)
            for side in _neighbours(node)
        )
        return cls(operator_name(node), _form(g, node), before, after)

    def nodes(self, g: Graph) -> list[ir.Node]:
        return [n for n in g.nodes() if operator_name(n) == self.operator and self._fits(g, n)]

    def _fits(self, g: Graph, node: ir.Node) -> bool:
        before, after = (set(map(operator_name, side)) for side in _neighbours(node))
        is_placed = self.before <= before and self.after <= after
        return is_placed and self.form in (None, _form(g, node))


def _neighbours(node: ir.Node) -> tuple[list[ir.Node], list[ir.Node]]:
    before = filter(None, (value.producer() for value in node.inputs if value))
    return list(before), [user for value in node.outputs for user, _ in links.uses(value)]


def _form(g: Graph, node: ir.Node) -> Hashable:
    operands = [
        value and (g.has_type(value) and g.get_type(value), g.has_rank(value) and g.get_rank(value))
        for value in node.inputs
    ]
    attributes = None if traversal.subgraphs(node) else g._inference.attribute_key(node)
    return attributes, *operands, *map(g.is_constant, node.inputs)


@dataclasses.dataclass(frozen=True)
class Legalize(Pass):
    """Lowers what the target refuses. No clean-up follows, as it might undo a repair."""

    rewriting: Rewriting

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        editor = self.rewriting.editor(model, run)
        editor.inference.refresh()
        self._change(editor, run)
        lowerings = self.rewriting.stage(model, Priority.LOWER, float("inf"))
        legalizer = Legalizer(editor, self.rewriting.selection, run, self.rewriting.target)
        legalizer.lower(lowerings, Graph(editor).refusal)
        editor.sort()
        run.report.refused, run.report.fallback = advice.parted(legalizer.refusals())
        return model

    def _change(self, editor: Editor, run: Run) -> None:
        """What comes before the nodes that the backend refuses are lowered."""


@dataclasses.dataclass(frozen=True)
class LowerAlike(Legalize):
    likeness: Likeness
    entry: Entry

    def _change(self, editor: Editor, run: Run) -> None:
        guilty = set(self.likeness.nodes(Graph(editor)))
        legalizer = Legalizer(editor, self.rewriting.selection, run, self.rewriting.target)
        legalizer.lower([self.entry], guilty.__contains__)


def by_maximum(g: Builder, x: ir.Value) -> ir.Value:
    return g.make_node("Max", [x, x]).outputs[0]


def by_product(g: Builder, x: ir.Value) -> ir.Value:
    return g.make_node("Mul", [x, 1]).outputs[0]


def by_reshape(g: Builder, x: ir.Value) -> ir.Value:
    """To its own shape, plus a 0 that is computed from its elements."""

    def made(op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return g.make_node(op_type, inputs, **attributes).outputs[0]

    largest = made("ReduceMax", x, keepdims=0)
    zero = made("Cast", made("Greater", largest, largest), to=ir.DataType.INT64)
    return made("Reshape", x, made("Add", made("Shape", x), zero))


NO_OPS: dict[str, Callable[[Builder, ir.Value], ir.Value]] = {
    "Max(x, x)": by_maximum,
    "x * 1": by_product,
    "a Reshape whose target depends on the data": by_reshape,
}


@dataclasses.dataclass(frozen=True)
class Shield(Legalize):
    """Puts an exact no-op on the floats that such nodes read, or else on those that they give.

    An engine fuses nothing across it, and shares no memory.
    """

    likeness: Likeness
    no_op: str
    on_inputs: bool

    def _change(self, editor: Editor, run: Run) -> None:
        g = Graph(editor)
        for node in self.likeness.nodes(g):
            if editor.policy.keeps_node(node):
                continue
            if self.on_inputs:
                self._shield(editor, node, self._inputs(g, node), run)
                continue
            for value in [value for value in node.outputs if _is_real(g, value)]:
                if value.is_graph_output() and isinstance(graph := node.graph, ir.Graph):
                    index = list(graph.outputs).index(value)
                    value = boundary.detach_output(editor, graph, index, "inner").inputs[0] or value
                for user in dict.fromkeys(user for user, _ in list(links.uses(value))):
                    self._shield(editor, user, [value], run)

    def _inputs(self, g: Graph, node: ir.Node) -> list[ir.Value]:
        real = [value for value in node.inputs if value and _is_real(g, value)]
        fused = (
            v for v in real if (p := v.producer()) and operator_name(p) in self.likeness.before
        )
        return list(fused) or real[:1]

    def _shield(self, editor: Editor, node: ir.Node, values: list[ir.Value], run: Run) -> None:
        g = Builder(editor, node)
        try:
            copies = {value: NO_OPS[self.no_op](g, value) for value in values}
            if copies and not any((n.domain, n.op_type) in editor.policy.avoided for n in g._nodes):
                commit.amend(g, [value and copies.get(value, value) for value in node.inputs])
                run.record(run.tally("core", "shield"), traversal.label(node), (), g._nodes)
        except (NoMatch, InvalidRewriteError):  # The opset lacks the no-op for this type.
            pass
        finally:
            g._discard()


def _is_real(g: Graph, value: ir.Value) -> bool:
    return g.has_type(value) and g.get_type(value).is_floating_point() and not g.is_constant(value)
