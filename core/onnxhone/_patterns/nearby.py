"""What lies just upstream of a node: enough to rule out most rules without running them."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone._operators.custom import operator_name
from onnxhone._operators.signatures import MOVED
from onnxhone._patterns.expressions import Capture, Choice, Expr, Output
from onnxhone._patterns.matching import MIRRORED, has_variadic

REACH = 3
CONSTANT = "Constant"


def operands(g: Graph, node: ir.Node) -> tuple[str, ...]:
    """For each of a node's first inputs, the type of its producer, or that it is a constant."""
    constants, found = g._knowledge.constants, []
    for value in node.inputs[:3]:
        producer = value.producer() if value else None
        found.append(producer.op_type if producer else CONSTANT if value in constants else "")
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


def could_read(root: Any, found: Sequence[str]) -> bool:
    """Whether a rule's root could have the `operands` that were found, in some order."""
    if isinstance(root, Choice):
        return any(could_read(option, found) for option in root.options)
    inputs = root.application.inputs
    if has_variadic(root.application):
        return True
    inputs = inputs[: 1 if root.application.op_type in MOVED else 3]
    return all(any(_could_be(expr, kind) for kind in (*found, "")) for expr in inputs)


def _could_be(expr: Any, kind: str) -> bool:
    if isinstance(expr, Choice):
        return any(_could_be(option, kind) for option in expr.options)
    if isinstance(expr, Output):
        return expr.application.op_type in (kind, MIRRORED.get(kind))
    return expr is None or isinstance(expr, Capture) or kind == CONSTANT


def needed(expr: Any, depth: int) -> frozenset[Any]:
    """The operators and numbers that every match has within `depth` steps of its root."""
    if not depth:
        return frozenset()
    if isinstance(expr, Choice):
        return frozenset.intersection(*(needed(option, depth) for option in expr.options))
    if not isinstance(expr, Output):
        return frozenset([expr] if isinstance(expr, int | float) else [])
    application = expr.application
    # In some opsets, such an operator's numbers are attributes.
    inputs = [
        e for e in application.inputs if isinstance(e, Expr) or application.op_type not in MOVED
    ]
    own = frozenset([] if application.name in MIRRORED else [application.name])
    return own.union(*(needed(operand, depth - 1) for operand in inputs))
