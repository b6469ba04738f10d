"""What lies just upstream of a node: enough to rule out most rules without running them."""

from typing import Any

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone._operators.custom import operator_name

REACH = 3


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
