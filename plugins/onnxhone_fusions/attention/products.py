"""The two matrix products of an attention block, spelled as MatMul or as Einsum."""

from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph, require
from onnxhone.analysis import Shape

PRODUCTS = ("MatMul", "Einsum")


class Matrices(NamedTuple):
    """A value, read as a stack of matrices by taking its axes in `order`."""

    value: ir.Value
    order: tuple[int, ...]
    shape: Shape  # In that order.


class Product(NamedTuple):
    """output = left @ right"""

    left: Matrices
    right: Matrices
    output: Matrices


def read_product(g: Graph, node: ir.Node, scores: ir.Value) -> Product:
    """`scores`, which is the output or the left operand, has its axes in order."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    ranks = {g.get_rank(value) for value in values}
    require(len(values) == 3 and ranks in ({3}, {4}), "the ranks are not all 3 or all 4")
    orders = [tuple(range(*ranks))] * 3
    if node.op_type == "Einsum":
        values, orders = _as_matmul(g.get_attribute(node, "equation"), values, scores)
    left, right, output = (
        Matrices(value, order, tuple(g.get_shape(value)[axis] for axis in order))
        for value, order in zip(values, orders)
    )
    require(scores in (left.value, output.value), "the scores are the right operand")
    require(left.shape[:-1] == output.shape[:-1], "the left operand is broadcast")
    require(0 not in (*left.shape, *right.shape), "an operand is empty")
    # Unlike MatMul, Einsum would broadcast the axis that it sums over.
    require(node.op_type == "MatMul" or left.shape[-1] == right.shape[-2], "sizes may differ")
    return Product(left, right, output)


def _as_matmul(
    equation: str, values: list[ir.Value], scores: ir.Value
) -> tuple[list[ir.Value], list[tuple[int, ...]]]:
    """An Einsum's operands and output as those of a MatMul, and the order of their axes."""
    terms = equation.replace(" ", "").replace("->", ",").split(",")
    plain = all(term.isalpha() and len(set(term)) == len(term) for term in terms)
    require(len(terms) == 3 and plain, "the equation has an ellipsis or a diagonal, or no output")
    given = terms[values.index(scores)]
    stack, row = given[:-2], given[-2]
    if row not in terms[0]:
        terms, values = [terms[1], terms[0], terms[2]], [values[1], values[0], values[2]]
    inner, column = ("".join(sorted(set(terms[i]) - {*stack, row})) for i in (0, 2))
    wanted = stack + row + inner, stack + inner + column, stack + row + column
    same = all(sorted(term) == sorted(labels) for term, labels in zip(terms, wanted))
    require(same and inner != column, "the equation is not a matrix product")
    return values, [tuple(map(term.index, labels)) for term, labels in zip(terms, wanted)]
