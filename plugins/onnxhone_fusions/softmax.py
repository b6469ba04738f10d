"""Softmax and LogSoftmax, found from their Exp.

Log(Softmax(x)) is left alone: it gives -inf where LogSoftmax gives a number.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_fusions.formulas import Nodes, operands, present, require_fusable_type, sole_user
from onnxhone_fusions.reductions import RESHAPING, Reduction, is_tiny, lines_up, read_reduction

_TYPES = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)


class _Sum(NamedTuple):
    value: ir.Value
    axis: int
    nodes: Nodes


def _read_sum(g: Graph, exp: ir.Node) -> _Sum:
    """The sum of the exponentials along one axis."""
    powers = exp.outputs[0]
    require(g.get_type(powers) in _TYPES, "ONNX Runtime has no Softmax of this type")
    adding = present(next(iter(g.next_nodes(powers, "ReduceSum")), None), "nothing sums it")
    value = (sole_user(g, adding.outputs[0], *RESHAPING) or adding).outputs[0]
    total = present(read_reduction(g, value, "ReduceSum"), "the axes are not constant")
    axis, *more = total.axes
    require(not more and lines_up(g, value, powers, [axis]), "the sum is not along one axis")
    if axis < g.get_rank(powers) - 1:
        require(g.main_opset >= 13, "in this opset, Softmax spans all later axes")
        require(is_tiny(g, powers), "on an inner axis, ONNX Runtime's Softmax is slower than this")
    return _Sum(value, axis, (exp, *total.nodes))


def _read_shift(g: Graph, value: ir.Value, axis: int) -> Reduction | None:
    """The maximum in `value` = x - max(x), with the subtraction among its nodes."""
    if (sub := g.node_before(value, "Sub")) is None:
        return None
    x, largest = operands(sub)
    found = read_reduction(g, largest, "ReduceMax")
    if found is None or (found.x, found.axes) != (x, (axis,)):
        return None
    return found._replace(nodes=(*found.nodes, sub)) if lines_up(g, largest, x, [axis]) else None


def _read_quotient(g: Graph, exp: ir.Node, total: _Sum) -> ir.Node:
    div = present(sole_user(g, total.value, "Div"), "nothing is divided by the sum")
    require(operands(div) == [exp.outputs[0], total.value], "it is another quotient")
    return div


class _Forming(PatternOptimization):
    roots: Sequence[str] = ("Exp",)
    priority = Priority.FUSE

    def form(self, op_type: str, x: ir.Value, axis: int, *nodes: ir.Node) -> MatchResult:
        """The operator replaces the last of `nodes`."""
        return MatchResult(
            self, nodes, lambda g, *_: g.make_node(op_type, [x], nodes[-1].outputs, axis=axis)
        )


class Softmax(_Forming):
    """exp(x - max(x)) / sum(exp(x - max(x))) = Softmax(x)"""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        total = _read_sum(g, node)
        shift = present(_read_shift(g, operands(node)[0], total.axis), "no maximum is subtracted")
        div = _read_quotient(g, node, total)
        return self.form("Softmax", shift.x, total.axis, *shift.nodes, *total.nodes, div)


class UnshiftedSoftmax(_Forming):
    """exp(x) / sum(exp(x)) = Softmax(x), which also has a result where exp(x) is out of range"""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        total, (x,) = _read_sum(g, node), operands(node)
        require(g.get_type(x) != ir.DataType.FLOAT16, "ordinary values overflow in float16")
        return self.form("Softmax", x, total.axis, *total.nodes, _read_quotient(g, node, total))


class LogSoftmax(_Forming):
    """x - max(x) - log(sum(exp(x - max(x)))) = LogSoftmax(x)"""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        total, (shifted,) = _read_sum(g, node), operands(node)

        require_fusable_type(g, shifted)
        shift = present(_read_shift(g, shifted, total.axis), "no maximum is subtracted")
        log = present(sole_user(g, total.value, "Log"), "the sum has no logarithm")
        sub = present(sole_user(g, log.outputs[0], "Sub"), "the logarithm is not subtracted")
        require(operands(sub) == [shifted, log.outputs[0]], "it is another difference")
        return self.form("LogSoftmax", shift.x, total.axis, *shift.nodes, *total.nodes, log, sub)


class SoftmaxShift(_Forming):
    """Softmax(x - max(x)) = Softmax(x)"""

    roots = ("Softmax",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        (shifted,), axis = operands(node), g.get_axis(node)
        if (shift := _read_shift(g, shifted, axis)) is None:
            return self.none(node, "no maximum is subtracted")
        require(g.main_opset >= 13 or axis == g.get_rank(shifted) - 1, "it spans several axes")
        return self.form("Softmax", shift.x, axis, *shift.nodes, node)


PATTERNS: list[PatternOptimization] = [Softmax(), UnshiftedSoftmax(), LogSoftmax(), SoftmaxShift()]
