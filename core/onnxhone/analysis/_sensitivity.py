"""Readers that would magnify a difference in the last bit of a value, or in the sign of a zero."""

from collections.abc import Iterable

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.patterns.binding import query

# These often take whole numbers to whole numbers, so a step may just as well come after them.
_PASSING = (
    ops.MOVING
    | ops.AFFINE
    | ops.CLAMPING
    | {"Abs", "Cast", "CastLike", "Concat", "CumSum", "Dropout", "Mean", "Pad", "Sum", "Trilu"}
    | {"MaxPool", "Pow", "Reciprocal", "ReduceMax", "ReduceMin", "ScatterND", "Sqrt", "Where"}
    | {"ArrayFeatureExtractor", "FeatureVectorizer", "Imputer", "Scaler"}
)
_STEPPING = (
    ops.DISCONTINUOUS
    | {"BitCast", "Range", "Binarizer", "LabelEncoder", "OneHotEncoder"}
    | {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
)


@query
def is_rounded(g: Graph, value: ir.Value | None) -> bool:
    """Whether a later Floor, comparison or the like may make a whole step of the last bit.

    The search has no limit, and an operator of unknown meaning counts as such a reader.
    """
    analyses = g._inference.analyses
    if _Rounded not in analyses:
        analyses[_Rounded] = _Rounded(g)
    return value in analyses[_Rounded].current()


@query
def is_divisor(g: Graph, value: ir.Value | None) -> bool:
    """Whether a reader would turn the sign of a zero into that of an infinity."""
    return any(node.inputs[-1] is value for node in g.next_nodes(value, "Div", "Reciprocal"))


class _Rounded:
    """Marks spread upstream from each such reader. They are only added, so the work is linear."""

    def __init__(self, g: Graph) -> None:
        self._g, self._editor, self._marked = g, g._editor, set[ir.Value]()
        self._seen = len(self._editor.journal)
        self._visit(self._editor.position)

    def current(self) -> set[ir.Value]:
        journal, position = self._editor.journal, self._editor.position
        if self._seen < len(journal):
            self._visit(filter(position.__contains__, journal[self._seen :]))
            self._seen = len(journal)
        return self._marked

    def _visit(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            if self._steps(node):
                self._mark(list(node.inputs))
            elif not self._marked.isdisjoint(node.outputs):
                self._mark(self._sources(node))

    def _steps(self, node: ir.Node) -> bool:
        g = self._g
        if node.op_type in ("Cast", "CastLike"):
            output = node.outputs[0]
            return not (g.has_type(output) and g.get_type(output).is_floating_point())
        if not g._inference.is_standard(node):
            return operator_name(node) not in g._inference.operators
        return node.op_type in _STEPPING

    def _sources(self, node: ir.Node) -> list[ir.Value | None]:
        if bodies := traversal.subgraphs(node):
            return [*node.inputs, *(value for body in bodies for value in body.outputs)]
        return list(node.inputs) if node.op_type in _PASSING else []

    def _mark(self, pending: list[ir.Value | None]) -> None:
        g = self._g
        while pending:
            value = pending.pop()
            if value is None or value in self._marked:
                continue
            if g.has_type(value) and not g.get_type(value).is_floating_point():
                continue
            self._marked.add(value)
            # The input of a body comes from its owner, or from the trip before.
            carried = value.is_graph_input() and self._editor.owner.get(value.graph)  # type: ignore[arg-type]
            if node := value.producer() or carried:
                pending += self._sources(node)
