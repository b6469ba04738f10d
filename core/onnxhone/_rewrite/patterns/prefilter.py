"""Whether a value may match an expression, judged by an outline of what lies upstream of it.

Repeated layers have the same outlines, so the index asks once for all of them.
"""

from typing import Any

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph.queries import Graph
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.signatures import MOVED
from onnxhone._rewrite.patterns.expressions import (
    Application,
    Capture,
    Chain,
    Choice,
    Marked,
    Output,
)
from onnxhone._rewrite.patterns.extractors import Extractor

_DEPTH = 3
_MOST_INPUTS = 8  # Of a wider node, no input is looked at.
_TURNING = {*ops.COMMUTATIVE, *ops.MIRRORED}


class Outline:
    """A constant's `number`, or a node's `operator`; `inputs` are None beyond the depth."""

    def __init__(
        self, is_constant: bool, number: Any, operator: str, inputs: tuple[Any, ...] | None
    ) -> None:
        self.is_constant, self.number = is_constant, number
        self.operator, self.inputs = operator, inputs


class Outlines:
    """Equal outlines are one object."""

    def __init__(self, g: Graph) -> None:
        self._g, self._version = g, -1
        self._made: dict[tuple[Any, ...], Outline] = {}
        self._of: list[dict[ir.Value | None, Outline | None]] = []

    def of(self, value: ir.Value) -> Outline | None:
        if self._version != (version := self._g._editor.version):
            self._version, self._of = version, [{None: None} for _ in range(_DEPTH + 1)]
        return self._outline(value, _DEPTH)

    def _outline(self, value: Any, depth: int) -> Outline | None:
        g, known = self._g, self._of[depth]
        if value in known:
            return known[value]
        node, constant, inputs = value.producer(), value in g._inference.constants, None
        number = g.get_constant_scalar(value) if constant and g.is_constant_scalar(value) else None
        if node is not None and depth and len(node.inputs) <= _MOST_INPUTS:
            inputs = tuple([self._outline(x, depth - 1) for x in node.inputs])
        key = constant, number, operator_name(node) if node else "", inputs
        if key not in self._made:
            self._made[key] = Outline(*key)
        return known.setdefault(value, self._made[key])


def may_match(expr: Any, outline: Outline | None) -> bool:
    """`outline` is None for an absent input."""
    if isinstance(expr, Choice):
        return any(may_match(option, outline) for option in expr.options)
    if isinstance(expr, Marked):
        return may_match(expr.inner, outline)
    if isinstance(expr, Chain):
        steps = outline is not None and outline.operator in expr.step.operators
        return steps or (not expr.least and may_match(expr.inner, outline))
    if isinstance(expr, Output):
        fits = outline is not None and outline.operator in expr.application.operators
        return fits and outline is not None and _may_read(expr.application, outline)
    if outline is None or expr is None or (isinstance(expr, Capture) and not expr.kind.constant):
        return True
    if isinstance(expr, int | float):  # Loosely, since a narrow type rounds by up to an eighth.
        is_real = isinstance(number := outline.number, int | float)
        return is_real and (number == expr or not abs(number - expr) > abs(expr) / 8 + 1e-7)
    return outline.is_constant


def _may_read(application: Application, node: Outline) -> bool:
    wanted, given = application.inputs, node.inputs
    if given is None or application.variadic:
        return True
    if isinstance(application.via, Extractor):  # Its first field may be some input of the node.
        return not application.via.shallow or any(may_match(wanted[0], x) for x in given)
    # Some opsets hold later operands in attributes, which are compared otherwise.
    is_moved = node.operator in MOVED
    asked = [
        (i, e) for i, e in enumerate(wanted) if not (i and is_moved and not isinstance(e, Output))
    ]
    orders = [given, given[::-1]] if len(given) == 2 and node.operator in _TURNING else [given]
    return any(
        all(may_match(expr, order[i] if i < len(order) else None) for i, expr in asked)
        for order in orders
    )
