"""The range of each value, for narrowing: proved where it can be, else measured, else assumed.

Nothing bounds a float input or what a layer with weights gives. Those are taken to be ordinary,
and from there the analysis follows what can make a number large: Exp, powers, sums, big factors.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.io.validation import schema
from onnxhone.analysis import Range
from onnxhone.analysis._ranges import Ranges

ORDINARY = 1024.0
MARGIN = 4  # Times a measured range.
_ROOM = 256  # An integer input fits its narrow type with this part of the range to spare.
_LONG_SUM = 1024  # Terms. A product of two activations over more of them is no ordinary layer.
_NEWEST_UNDERSTOOD = 24  # An operator of a later opset may grow, for all that these tables know.
_ORDINARY = Range(-ORDINARY, ORDINARY)
_SUMS = frozenset({"Add", "Sub", "Sum"})
_GROWING = frozenset(
    {"Cosh", "Det", "Exp", "Pow", "Reciprocal", "ReduceProd", "Sinh", "Tan", "Range"}
    | {"CumSum", "ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"}
)
# However large their inputs, these give ordinary numbers.
_TAMING = (
    ops.NORMALIZATIONS
    | ops.CONVOLUTIONS
    | {"Attention", "GRU", "LSTM", "RNN", "Log", "LpNormalization", "MeanVarianceNormalization"}
)


class Estimates:
    def __init__(
        self,
        g: Graph,
        limits: Mapping[str, ir.DataType],
        measured: Mapping[ir.Value, Range],
        given: Mapping[ir.Value, Range],
    ) -> None:
        self._g, self._limits, self._measured = g, limits, measured
        self._ranges = Ranges(g, given, thorough=True)
        self.assumed = set[ir.Value | None]()
        self._inverses = set[ir.Value | None]()
        graph = g._editor.model.graph
        for value in graph.inputs:
            self._settle(value, self._assumption(value), assumed=True)
        self._follow(graph)

    def __getitem__(self, value: ir.Value | None) -> Range:
        return self._ranges.of(value)

    def _assumption(self, value: ir.Value) -> Range:
        if not self._g.has_type(value):
            return Range()
        dtype = self._g.get_type(value)
        if dtype.is_floating_point():
            return _ORDINARY
        whole = Range().rounded(dtype)
        limit = self._limits.get("signed" if whole.low < 0 else "unsigned")
        if limit is None or not dtype.is_integer() or limit.bitwidth >= dtype.bitwidth:
            return whole
        low, high = int(limit.min), int(limit.max)
        return Range(low - low // _ROOM, high - high // _ROOM)

    def _settle(self, value: ir.Value, found: Range, assumed: bool) -> None:
        seen = self._measured.get(value)
        if seen is not None and (assumed or found.peak > MARGIN * seen.peak):
            low, high = (max(found.low, MARGIN * seen.low), min(found.high, MARGIN * seen.high))
            widened = Range(MARGIN * seen.low, MARGIN * seen.high) if assumed else Range(low, high)
            found, assumed = widened._replace(blocks=found.blocks), False
            if 0 < self._ranges.exact(value).low < found.high:  # It keeps its distance from 0.
                found = found._replace(low=self._ranges.exact(value).low)
        self._ranges.assume(value, found)
        if assumed:
            self.assumed.add(value)

    def _follow(self, graph: ir.Graph) -> None:
        for node in graph:
            if bodies := traversal.subgraphs(node):
                self._through(node, bodies)
                continue
            for value in node.outputs:
                if not self._g.has_type(value) or self._g.is_constant(value):
                    continue
                dtype = self._g.get_type(value)
                if dtype.is_floating_point():
                    self._settle(value, *self._real(node, value))
                else:
                    self._settle(value, self._ranges.exact(value).rounded(dtype), assumed=False)

    def _through(self, owner: ir.Node, bodies: Sequence[ir.Graph]) -> None:
        """A carried value that leaves the range that it was taken to have has no bound."""
        skipped = 2 * (owner.op_type == "Loop")
        for body in bodies:
            starts = [*[None] * skipped, *owner.inputs[skipped:]]
            for formal, start in zip(body.inputs, [*starts, *[None] * len(body.inputs)]):
                usual = self._assumption(formal)
                self._settle(formal, usual.either(self[start]) if start else usual, assumed=True)
            self._follow(body)
            carried = zip(body.inputs[skipped:], body.outputs[skipped // 2 :])
            if grown := [a for a, b in carried if self[b].peak > self[a].peak]:
                for formal in grown:
                    self._settle(formal, Range(), assumed=False)
                self._follow(body)
        for index, value in enumerate(owner.outputs):
            results = [v for body in bodies for v in body.outputs[skipped // 2 + index :][:1]]
            results += [v for v in owner.inputs[skipped + index :][:1] if v and skipped]
            found = Range.either(*(self[v] for v in results)) if results else Range()
            self._settle(value, found, not self.assumed.isdisjoint(results))

    def _real(self, node: ir.Node, value: ir.Value) -> tuple[Range, bool]:
        g, name, found = self._g, node.op_type, self._ranges.exact(value)
        reals = [v for v in node.inputs if g.has_type(v) and g.get_type(v).is_floating_point()]
        moving = [v for v in reals if not g.is_constant(v)]
        assumed = not self.assumed.isdisjoint(moving)
        peak = max([ORDINARY, *(self[v].peak for v in reals)])
        if self._is_inverse(node):
            self._inverses.add(value)
        weights = [
            self[v].peak for v in node.inputs[1:3] if name in ops.PRODUCTS and g.is_constant(v)
        ]
        if max(weights, default=0) > ORDINARY:
            return _longest_sum(self[v].peak for v in reals), True
        if not node.domain and not schema(name, "", _NEWEST_UNDERSTOOD):
            return found, assumed
        if node.domain or name in _TAMING or self._divides(node):
            return (found, assumed) if found.within(ORDINARY) else (_cut(found, ORDINARY), True)
        if name in ("MatMul", "Gemm", "Einsum"):
            return self._product(node, reals, moving), True
        if assumed and (name in _SUMS or (name == "Mul" and len(set(moving)) > 1)):
            # Ordinary numbers that are added or gated stay ordinary; else any deep model would not.
            gated = name != "Mul" or self.assumed.issuperset(moving)
            return _cut(found, peak) if gated else found, True
        if found != Range() or name in _GROWING or name in ops.AFFINE or name == "Cast":
            return found, assumed
        return Range(-peak, peak), True

    def _is_inverse(self, node: ir.Node) -> bool:
        if node.op_type == "Pow":
            return self[node.inputs[1]].high < 0
        if node.op_type in ops.MOVING | {"Sqrt", "Cast", "Mul"}:
            others = [v for v in node.inputs if v not in self._inverses]
            return len(others) < len(node.inputs) and all(
                map(self._g.is_constant, others[: 2 * (node.op_type == "Mul")])
            )
        is_over_constant = node.op_type == "Div" and self._g.is_constant(node.inputs[0])
        return node.op_type == "Reciprocal" or is_over_constant

    def _divides(self, node: ir.Node) -> bool:
        """Whether one computed value is divided by another, which is how models normalize."""
        if node.op_type not in ("Div", "Mul") or any(map(self._g.is_constant, node.inputs)):
            return False
        return node.op_type == "Div" or sum(v in self._inverses for v in node.inputs) == 1

    def _product(
        self, node: ir.Node, reals: list[ir.Value | None], moving: list[ir.Value | None]
    ) -> Range:
        g = self._g
        if len(moving) < 2:
            return _ORDINARY
        longest = _longest_sum(self[v].peak for v in reals)
        if len({_source(g, value) for value in node.inputs[:2]}) == 1:  # Squares, as in x * x.
            return longest
        first = node.inputs[0]
        while (before := g.node_before(first, *ops.LAYOUT, "Cast", "Where", "Dropout")) is not None:
            first = before.inputs[-1 if before.op_type == "Where" else 0]
        terms = g.get_shape(node.inputs[0])[-1:] if g.has_shape(node.inputs[0]) else ()
        short = node.op_type != "Einsum" and terms and g.at_least(_LONG_SUM - 1, terms[0])
        peak = max(ORDINARY, *(self[v].peak for v in reals))
        return Range(-peak, peak) if short or g.node_before(first, "Softmax", "Div") else longest


def _longest_sum(factors: Iterable[float]) -> Range:
    peak = math.prod(max(factor, 1) for factor in factors) * 2**31
    return Range(-peak, peak)


def _source(g: Graph, value: ir.Value | None) -> ir.Value | None:
    while (before := g.node_before(value, *ops.LAYOUT)) is not None:
        value = before.inputs[0]
    return value


def _cut(found: Range, peak: float) -> Range:
    return found._replace(
        low=min(max(found.low, -peak), peak), high=max(min(found.high, peak), -peak)
    )


def stated(g: Graph, nodes: Sequence[ir.Node], narrow: ir.DataType | None) -> dict[ir.Value, Range]:
    """Constants that count as no larger than the narrow type, because they only mask a Softmax."""
    largest = float(narrow.max) if narrow else math.inf
    chosen = dict.fromkeys(v for node in nodes if node.op_type == "Where" for v in node.inputs[1:])
    return {
        value: Range(-largest, -largest)
        for value in chosen
        if value and g.is_constant_scalar(value) and g.get_type(value).is_floating_point()
        if -math.inf < g.get_constant_scalar(value) < -largest and not value.is_graph_output()
        if all(user.op_type == "Where" and _ends_in_softmax(user) for user, _ in links.uses(value))
    }


def _ends_in_softmax(node: ir.Node) -> bool:
    users = [user for user, _ in links.uses(node.outputs[0])]
    return not node.outputs[0].is_graph_output() and all(
        user.op_type == "Softmax" or (user.op_type in ops.LAYOUT and _ends_in_softmax(user))
        for user in users
    )
