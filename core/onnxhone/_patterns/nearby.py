"""What lies just upstream of a node: enough to rule out most rules without running them."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone._operators.custom import operator_name
from onnxhone._operators.signatures import MOVED
from onnxhone._patterns.expressions import Capture, Chain, Choice, Marked, Output, Tensor
from onnxhone._patterns.extractors import Extractor

REACH = 3
CONSTANT = "Constant"
_MOST_OPERANDS = 3


def operands(g: Graph, node: ir.Node) -> tuple[str, ...]:
    """For each of a node's first inputs, the type of its producer, or that it is a constant."""
    constants, found = g._knowledge.constants, []
    for value in node.inputs[:_MOST_OPERANDS]:
        producer = value.producer() if value else None
        found.append(
            CONSTANT if value in constants else operator_name(producer) if producer else ""
        )
    return tuple(found)


def nearby(g: Graph, node: ir.Node) -> frozenset[Any]:
    """The operators and scalar constants within `REACH` steps of a node, and its own operator."""
    found: set[Any] = {operator_name(node)}
    level = [node]
    for _ in range(REACH):
        values, level = {value for near in level for value in near.inputs if value}, []
        for value in values:
            if (producer := value.producer()) is not None:
                found.add(operator_name(producer))
                level.append(producer)
            if g.is_constant_scalar(value):
                found.add(g.get_constant_scalar(value))
    return frozenset(found)


def holds_number(found: frozenset[Any], number: float) -> bool:
    """Loosely, since a narrow type rounds a number by up to an eighth."""
    slack = abs(number) / 8 + 1e-7
    return number in found or any(
        isinstance(item, float) and abs(item - number) <= slack for item in found
    )


def could_read(root: Any, name: str, found: Sequence[str]) -> bool:
    """Whether a rule's root could be a node of this name with these `operands`, in some order."""
    if isinstance(root, Choice):
        return any(could_read(option, name, found) for option in root.options)
    if isinstance(root, Marked):
        return could_read(root.inner, name, found)
    if isinstance(root, Chain):
        first = found[0] if found else ""
        goes_on = first in root.step.operators or (root.least < 2 and _could_be(root.inner, first))
        return not root.least or isinstance(root.step, Extractor) or goes_on
    application, via = root.application, root.application.via
    if name not in application.operators:
        return False
    if application.variadic or (isinstance(via, Extractor) and not via.shallow):
        return True
    inputs = application.inputs[
        : 1 if name in MOVED or isinstance(via, Extractor) else _MOST_OPERANDS
    ]
    return all(
        _could_be(expr, "") or any(_could_be(expr, kind) for kind in found)
        for position, expr in enumerate(inputs)
        if position < len(found) or isinstance(expr, Output)
    )


def _could_be(expr: Any, kind: str) -> bool:
    if isinstance(expr, Choice):
        return any(_could_be(option, kind) for option in expr.options)
    if isinstance(expr, Marked):
        return _could_be(expr.inner, kind)
    if isinstance(expr, Chain):
        return kind in expr.step.operators or (not expr.least and _could_be(expr.inner, kind))
    if isinstance(expr, Output):
        return kind in expr.application.operators
    if isinstance(expr, Capture):
        return expr.optional or not expr.kind.constant or kind == CONSTANT
    return expr is None or kind == CONSTANT


def needed(expr: Any, depth: int) -> frozenset[Any]:
    """The operators and numbers that every match has within `depth` steps of its root."""
    if not depth:
        return frozenset()
    if isinstance(expr, Choice):
        return frozenset.intersection(*(needed(option, depth) for option in expr.options))
    if isinstance(expr, Marked):
        return needed(expr.inner, depth)
    if not isinstance(expr, Output):
        return frozenset([expr] if isinstance(expr, int | float) else [])
    application = expr.application
    if isinstance(application.via, Extractor):
        return frozenset()
    # In some opsets, such an operator's numbers are attributes.
    moved = not application.operators.isdisjoint(MOVED)
    inputs = [e for e in application.inputs if isinstance(e, Tensor) or not moved]
    own = application.operators if len(application.operators) == 1 else frozenset()
    return own.union(*(needed(operand, depth - 1) for operand in inputs))
