"""Finding (x - mean) / sqrt(variance + epsilon), with or without the mean, from its square root."""

from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph, require
from onnxhone_fusions.formulas import (
    Nodes,
    Product,
    operands,
    other_operand,
    present,
    products_with,
    read_polynomial,
    read_product,
    require_fusable_type,
    scalar,
    sole_user,
)
from onnxhone_fusions.reductions import RESHAPING, Reduction, lines_up, read_mean

ROOTS = ("Sqrt", "Pow")


class Standardized(NamedTuple):
    """`rest.value` is `x`, standardized over `axes`, times `rest`, plus `bias`."""

    x: ir.Value
    axes: tuple[int, ...]
    epsilon: float
    rest: Product
    bias: ir.Value | None
    nodes: Nodes


class _Deviation(NamedTuple):
    """`value` is sqrt(mean(x * x) + epsilon) over `axes`, or else its inverse."""

    value: ir.Value
    inverse: bool
    x: ir.Value
    axes: tuple[int, ...]
    epsilon: float
    nodes: Nodes


def read_standardized(g: Graph, root: ir.Node, centered: bool) -> Standardized:
    """Ends the match unless `root` is the square root of such a formula."""
    deviation = _read_deviation(g, root)
    x, axes, nodes = deviation.x, deviation.axes, deviation.nodes
    if centered:
        mean = present(_read_centering(g, x), "no mean is subtracted")
        require(mean.axes == axes, "the mean and the variance are over different axes")
        x, nodes = mean.x, nodes + mean.nodes
        if (spread := _read_distributed(g, deviation, x)) is not None:
            return spread._replace(nodes=nodes + spread.nodes)

    def is_numerator(value: ir.Value) -> bool:
        again = _read_centering(g, value) if centered else None  # The mean may be computed twice.
        return value is deviation.x or (again is not None and (again.x, again.axes) == (x, axes))

    products = products_with(g, deviation.value, is_numerator)
    rest = present(
        next((p for p in products if any(map(is_numerator, p.factors))), None),
        "the deviation is not combined with the input",
    )
    if deviation.inverse:
        require(deviation.value in rest.factors and not rest.divisors, "it is another quotient")
        rest = rest.without(deviation.value)
    else:
        require(rest.divisors == (deviation.value,), "it is another quotient")
    numerator = next(filter(is_numerator, rest.factors))
    if centered and (again := _read_centering(g, numerator)) is not None:
        nodes += again.nodes
    return Standardized(
        x, axes, deviation.epsilon, rest.without(numerator), None, nodes + rest.nodes
    )


def _read_deviation(g: Graph, root: ir.Node) -> _Deviation:
    power = 0.5 if root.op_type == "Sqrt" else scalar(g, root, 1)
    require(power in (0.5, -0.5), "it is no square root")
    add = present(g.node_before(root.inputs[0], "Add"), "no epsilon is added under the root")
    require_fusable_type(g, root.outputs[0])
    position = int(g.is_constant(add.inputs[1]))
    epsilon = scalar(g, add, position) or 0
    require(epsilon > 0, "epsilon is not a positive number")
    variance = present(read_mean(g, operands(add)[1 - position]), "epsilon is not added to a mean")
    square = read_polynomial(g, variance.x, depth=1)
    require(square.terms == {2: 1}, "the mean is not that of a square")

    nodes, value = (*square.nodes, *variance.nodes, add, root), root.outputs[0]
    inverse = power == -0.5
    for _ in range(3):
        node = sole_user(g, value, "Reciprocal", "Div", "Pow", *RESHAPING)
        if node is None or not (node.op_type in RESHAPING or _inverts(g, node)):
            break
        inverse ^= node.op_type not in RESHAPING
        nodes, value = (*nodes, node), node.outputs[0]
    require(
        lines_up(g, value, square.x, variance.axes), "the deviation broadcasts along other axes"
    )
    return _Deviation(value, inverse, square.x, variance.axes, epsilon, nodes)


def _inverts(g: Graph, node: ir.Node) -> bool:
    if node.op_type == "Reciprocal":
        return True
    return scalar(g, node, 0) == 1 if node.op_type == "Div" else scalar(g, node, 1) == -1


def _read_mean_of(g: Graph, value: ir.Value, x: ir.Value) -> Reduction | None:
    mean = read_mean(g, value)
    return mean if mean and mean.x is x and lines_up(g, value, x, mean.axes) else None


def _read_centering(g: Graph, value: ir.Value) -> Reduction | None:
    """The mean in `value` = x - mean(x), with the subtraction among its nodes."""
    if (sub := g.node_before(value, "Sub")) is None:
        return None
    x, subtracted = operands(sub)
    mean = _read_mean_of(g, subtracted, x)
    return mean and mean._replace(nodes=(*mean.nodes, sub))


def _read_distributed(g: Graph, deviation: _Deviation, x: ir.Value) -> Standardized | None:
    """TensorFlow's x * k + (bias - mean * k), where k is the scale over the deviation."""
    k, scales, nodes = deviation.value, list[ir.Value](), list[ir.Node]()
    if (scaling := sole_user(g, k, "Mul" if deviation.inverse else "Div")) is not None:
        if not deviation.inverse and scaling.inputs[1] is not k:
            return None
        k, scales, nodes = scaling.outputs[0], [other_operand(scaling, k)], [scaling]
    elif not deviation.inverse:
        return None
    scaled = next((n for n in g.next_nodes(k, "Mul") if other_operand(n, k) is x), None)
    last = scaled and sole_user(g, scaled.outputs[0], "Add", "Sub")
    if scaled is None or last is None:
        return None
    shift, bias, sign = other_operand(last, scaled.outputs[0]), None, -1
    if last.op_type == "Sub":
        sign = 1 if last.inputs[1] is shift else 0
    elif (sub := g.node_before(shift, "Sub")) is not None:
        (bias, shift), sign = operands(sub), 1
        nodes.append(sub)
    product = read_product(g, shift, lambda v: v is k or _read_mean_of(g, v, x) is not None)
    if product.coefficient != sign or product.divisors or k not in product.factors:
        return None
    others = product.without(k).factors
    mean = _read_mean_of(g, others[0], x) if len(others) == 1 else None
    if mean is None or mean.axes != deviation.axes:
        return None
    rest = Product(last.outputs[0], factors=tuple(scales))
    found = (*nodes, *mean.nodes, *product.nodes, scaled, last)
    return Standardized(x, deviation.axes, deviation.epsilon, rest, bias, found)
