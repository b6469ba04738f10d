"""Which axes a node leaves independent, and where they go."""

import onnx_ir as ir

from onnxhone._errors import NoMatch
from onnxhone._graph.queries import Graph
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.patterns.binding import query
from onnxhone.analysis._axes import arithmetic, layers, layout, products
from onnxhone.analysis._axes.flow import Flow, Rule, aligned

__all__ = ["Flow", "aligned", "flow_of", "has_flows"]

_RULES = arithmetic.RULES | layers.RULES | layout.RULES | products.RULES


@query
def flow_of(g: Graph, node: ir.Node, axis: int, like: str | None = None) -> Flow | None:
    """How an axis of the first output runs through a node, if its positions stay apart.

    With `like`, the node is read as one of that standard operator.
    """
    rule = _rule(g, node) if like is None else _RULES[like]
    try:
        return rule(g, node, axis) if rule else None
    except NoMatch:  # A shape or an operand is not known.
        return None


@query
def has_flows(g: Graph, node: ir.Node) -> bool:
    """Whether `flow_of` knows the node's operator."""
    return _rule(g, node) is not None


def _rule(g: Graph, node: ir.Node) -> Rule | None:
    name = operator_name(node)
    if (described := g._inference.operators.get(name)) is not None and described.flow:
        return described.flow
    return _RULES.get(name) if g._inference.is_standard(node) else None
