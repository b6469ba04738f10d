"""Staging a node, or a run of nodes, again on other inputs."""

from collections.abc import Iterable, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder


def remake(g: Builder, node: ir.Node, inputs: Sequence[Any], outputs: Any = 1) -> ir.Node:
    """The node keeps its name. Its outputs get new ones, unless they replace the old."""
    return g.make_node(node.op_type, inputs, outputs, name=node.name, **g.get_attributes(node))


def remake_run(g: Builder, run: Iterable[ir.Node], old: Any, new: ir.Value) -> ir.Value:
    """The end of a run of nodes that each feed the next, if the first read `new` for `old`."""
    for node in run:
        inputs = [new if value is old else value for value in node.inputs]
        old, new = node.outputs[0], remake(g, node, inputs).outputs[0]
    return new
