"""A mean, sum or maximum of a tensor, and whether it broadcasts back over the same axes."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_fusions.formulas import Nodes, is_close, operands, read_product

RESHAPING = ("Reshape", "Unsqueeze", "Squeeze", "Flatten")
_FEW_ELEMENTS = 512


class Reduction(NamedTuple):
    x: ir.Value
    axes: tuple[int, ...]  # Counted from the front, and in order.
    nodes: Nodes


def lines_up(g: Graph, value: ir.Value, x: ir.Value, axes: Sequence[int]) -> bool:
    """Whether `value` has the shape of `x`, but size 1 on `axes`."""
    wanted = tuple(1 if axis in axes else size for axis, size in enumerate(g.get_shape(x)))
    return (1,) * (len(wanted) - g.get_rank(value)) + g.get_shape(value) == wanted


def is_tiny(g: Graph, value: ir.Value) -> bool:
    """Whether starting a node costs more than its work, so that fewer nodes are always faster."""
    count = prod(g.get_shape(value))
    return isinstance(count, int) and count <= _FEW_ELEMENTS


def read_reduction(g: Graph, value: ir.Value, *op_types: str) -> Reduction | None:
    """The reduction that `value` is, in whatever shape."""
    reshape = g.node_before(value, *RESHAPING)
    node = g.node_before(reshape.inputs[0] if reshape else value, *op_types)
    if node is None:
        return None
    x = operands(node)[0]
    rank = g.get_rank(x)
    pools = node.op_type == "GlobalAveragePool"
    axes = range(2, rank) if pools else g.get_constant_or_attribute(node, "axes")
    if not axes or not rank:
        return None
    nodes = (node, reshape) if reshape else (node,)
    return Reduction(x, tuple(sorted({axis % rank for axis in axes})), nodes)


def read_mean(g: Graph, value: ir.Value) -> Reduction | None:
    """The mean that `value` is, in whatever shape."""
    product = read_product(g, value, lambda part: g.node_before(part, "Mul", "Div", "Neg") is None)
    if len(product.factors) != 1 or product.divisors:
        return None
    found = read_reduction(g, product.factors[0], "ReduceMean", "GlobalAveragePool", "ReduceSum")
    if found is None:
        return None
    sums = found.nodes[0].op_type == "ReduceSum"
    # A float16 sum overflows where the mean does not.
    if sums and g.get_type(value) != ir.DataType.FLOAT:
        return None
    count = prod(g.get_shape(found.x)[axis] for axis in found.axes) if sums else 1
    if not isinstance(count, int) or not is_close(g, value, product.coefficient * count, 1):
        return None
    return found._replace(nodes=found.nodes + product.nodes)
