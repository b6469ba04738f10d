"""Arithmetic with a constant that may be merged with its neighbours."""

import onnx_ir as ir

from onnxhone import Graph, ops, prefer
from onnxhone.analysis import Affine, read_affine
from onnxhone.captures import extractor


@extractor(*ops.AFFINE, shallow=True)
def by_constant(g: Graph, node: ir.Node) -> tuple[ir.Value, Affine] | None:
    """`by_constant(x, step)`: as `affine`, with the map in one piece, and not a part of a GELU."""
    step = read_affine(g, node)
    if step is None:
        return None
    prefer(not is_half_of_gelu(g, node), "the factor belongs to a GELU")
    return step.x, step


def is_half_of_gelu(g: Graph, node: ir.Node) -> bool:
    """Whether a node is the 0.5 of a spelt-out GELU, which fusions and runtimes look for."""
    half = {"Mul": 0.5, "Div": 2}.get(node.op_type)
    if half is None or not any(g.is_constant_scalar(value, half) for value in node.inputs):
        return False
    products = [node, g.next_node(node.outputs[0], "Mul")]
    products += [g.node_before(value, "Mul") for value in node.inputs]
    sums = (g.node_before(value, "Add") for mul in products if mul for value in mul.inputs)
    return any(g.node_before(value, "Erf", "Tanh") for add in sums if add for value in add.inputs)
