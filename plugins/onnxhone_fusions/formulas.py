"""Elementwise arithmetic read as formulas, so that a fusion need not list its spellings.

Reading stops at a value with several uses, since a fusion could not remove what computes it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar, cast

import onnx_ir as ir

from onnxhone import Builder, Graph, require

# The types in which ONNX Runtime has every fused kernel, and by how much constants may be off:
# in float32, sqrt(2) written as 1.41421; in float16, two roundings.
_TOLERANCE = {ir.DataType.FLOAT: 4e-6, ir.DataType.FLOAT16: 1e-3}
_DEPTH = 6  # No exporter's formula is deeper, and the bound keeps matching linear.
_LARGEST = 1e6  # Factors beyond this are there to overflow or underflow, or to prevent it.

T = TypeVar("T")
Nodes = tuple[ir.Node, ...]
Wanted = Callable[[ir.Value], bool]


def present(found: T | None, reason: str) -> T:
    """What was looked for. The match ends if it was not found."""
    require(found is not None, reason)
    return cast(T, found)


def require_fusable_type(g: Graph, value: ir.Value | None) -> None:
    require(g.get_type(value) in _TOLERANCE, "only float32 and float16 are fused")


def is_close(g: Graph, value: ir.Value | None, found: float, wanted: float) -> bool:
    """Whether rounding constants to the type of `value` explains the difference."""
    return math.isclose(found, wanted, rel_tol=_TOLERANCE[g.get_type(value)])


def is_moderate(factor: float) -> bool:
    """Whether multiplying by a factor earlier or later only changes the rounding."""
    return 1 / _LARGEST <= abs(factor) <= _LARGEST


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def other_operand(node: ir.Node, value: ir.Value) -> ir.Value:
    first, second = operands(node)
    return second if first is value else first


def sole_user(g: Graph, value: ir.Value, *op_types: str) -> ir.Node | None:
    return None if g.is_used_more_than_once(value) else g.next_node(value, *op_types)


def scalar(g: Graph, node: ir.Node, position: int) -> float | None:
    """An operand of a binary node, if it is one finite number that leaves the other's rank."""
    value, other = node.inputs[position], node.inputs[1 - position]
    if not g.is_constant_scalar(value):
        return None
    if g.get_rank(value) > (g.get_rank(other) if g.has_rank(other) else 0):
        return None
    number = float(g.get_constant_scalar(value))
    return number if math.isfinite(number) else None


class Affine(NamedTuple):
    """`value` is `scale` times some other value, plus `offset`, and `nodes` compute it."""

    value: ir.Value
    scale: float = 1
    offset: float = 0
    nodes: Nodes = ()


def _affine_step(g: Graph, node: ir.Node) -> tuple[ir.Value, float, float] | None:
    """The operand, scale and offset of a node that combines one tensor with a number."""
    if node.op_type == "Neg":
        return operands(node)[0], -1, 0
    for position in (1, 0):
        if (number := scalar(g, node, position)) is None:
            continue
        scale, offset = {
            "Add": (1, number),
            "Sub": (1, -number) if position else (-1, number),
            "Mul": (number, 0),
            "Div": (1 / number if position and number else 0, 0),
        }[node.op_type]
        return (operands(node)[1 - position], scale, offset) if is_moderate(scale) else None
    return None


_AFFINE = ("Add", "Sub", "Mul", "Div", "Neg")


def affine_uses(g: Graph, value: ir.Value) -> Iterator[Affine]:
    """`value`, and then each value that is computed from it with numbers alone."""
    found = Affine(value)
    for _ in range(_DEPTH):
        yield found
        node = sole_user(g, found.value, *_AFFINE)
        if node is None or (step := _affine_step(g, node)) is None:
            return
        _, scale, offset = step
        if offset and found.offset:  # Adding a number and taking it away is a way to round.
            return
        found = Affine(
            node.outputs[0],
            found.scale * scale,
            found.offset * scale + offset,
            (*found.nodes, node),
        )


class Polynomial(NamedTuple):
    """The sum of `terms[n] * x**n`, and the nodes that compute it."""

    x: ir.Value
    terms: dict[int, float]
    nodes: Nodes = ()


def read_polynomial(g: Graph, value: ir.Value, depth: int = _DEPTH) -> Polynomial:
    """`value` as a polynomial in one tensor, be that only itself. No terms cancel in it."""
    node = g.node_before(value, *_AFFINE, "Pow")
    expands = node is not None and depth and not g.is_used_more_than_once(value)
    found = _expand(g, node, depth - 1) if node is not None and expands else None
    return found or Polynomial(value, {1: 1})


def _expand(g: Graph, node: ir.Node, depth: int) -> Polynomial | None:
    if node.op_type == "Pow":
        power, base = scalar(g, node, 1), operands(node)[0]
        return Polynomial(base, {int(power): 1}, (node,)) if power and power in (2, 3) else None
    if (step := _affine_step(g, node)) is not None:
        operand, scale, offset = step
        inner = read_polynomial(g, operand, depth)
        if offset and 0 in inner.terms:
            inner = Polynomial(operand, {1: 1})
        terms = {n: c * scale for n, c in inner.terms.items()} | ({0: offset} if offset else {})
        return Polynomial(inner.x, terms, (*inner.nodes, node))
    if node.op_type not in ("Add", "Mul"):
        return None
    a, b = (read_polynomial(g, operand, depth) for operand in operands(node))
    if node.op_type == "Add":
        pairs = [*a.terms.items(), *b.terms.items()]
    else:
        pairs = [(m + n, c * d) for m, c in a.terms.items() for n, d in b.terms.items()]
    if a.x is not b.x or len(dict(pairs)) < len(pairs):
        return None
    return Polynomial(a.x, dict(pairs), (*a.nodes, *b.nodes, node))


class Product(NamedTuple):
    """`value` is `coefficient` times the `factors` over the `divisors`, and `nodes` compute it."""

    value: ir.Value
    coefficient: float = 1
    factors: tuple[ir.Value, ...] = ()
    divisors: tuple[ir.Value, ...] = ()
    nodes: Nodes = ()

    def without(self, factor: ir.Value) -> "Product":
        at = self.factors.index(factor)
        return self._replace(factors=self.factors[:at] + self.factors[at + 1 :])


def read_product(g: Graph, value: ir.Value, wanted: Wanted, depth: int = _DEPTH) -> Product:
    """`value` as a product, taken apart as far as that brings out `wanted` values."""
    whole, node = Product(value, factors=(value,)), g.node_before(value, "Mul", "Div", "Neg")
    shared = depth < _DEPTH and g.is_used_more_than_once(value)
    if node is None or not depth or shared or wanted(value):
        return whole
    if (step := _affine_step(g, node)) is not None:
        a, b = read_product(g, step[0], wanted, depth - 1), Product(value, step[1])
    else:
        a, b = (read_product(g, operand, wanted, depth - 1) for operand in operands(node))
        if node.op_type == "Div":
            b = Product(b.value, 1 / b.coefficient, b.divisors, b.factors, b.nodes)
    factors, divisors = a.factors + b.factors, a.divisors + b.divisors
    if not any(map(wanted, factors + divisors)):
        return whole
    nodes = (*a.nodes, *b.nodes, node)
    return Product(value, a.coefficient * b.coefficient, factors, divisors, nodes)


def products_with(g: Graph, value: ir.Value, wanted: Wanted) -> Iterator[Product]:
    """Ever larger products of which `value` is a part, with it and `wanted` values brought out."""
    last = value
    for _ in range(_DEPTH - 2):
        if (node := sole_user(g, last, "Mul", "Div")) is None:
            return
        last = node.outputs[0]
        yield read_product(g, last, lambda part: part is value or wanted(part))


class Gated(NamedTuple):
    """`x` times a function of it: the nodes of both, and what else the product holds."""

    x: ir.Value
    rest: Product
    nodes: Nodes

    def replace(self, g: Builder, result: ir.Value) -> None:
        """Stage that `result` stands for `x` times the function."""
        g.replace(self.rest.value, make_product(g, result, self.rest))


def read_gated(g: Graph, x: ir.Value, gate: Affine, nodes: Sequence[ir.Node]) -> Gated:
    """The product of `x` and `gate`: `gate.scale` times the function that `nodes` compute."""
    found = [
        product.without(x)
        .without(gate.value)
        ._replace(coefficient=product.coefficient * gate.scale)
        for product in products_with(g, gate.value, lambda part: part is x)
        if x in product.factors and gate.value in product.factors and not product.divisors
    ]
    require(found, "the result is not multiplied by the input")
    rest = next((p for p in found if is_close(g, x, p.coefficient, 1)), found[0])
    return Gated(x, rest, (*nodes, *gate.nodes, *rest.nodes))


def make_product(g: Builder, value: ir.Value, rest: Product) -> ir.Value:
    """`value` times the coefficient and the factors of `rest`."""
    if not is_close(g, rest.value, rest.coefficient, 1):
        dtype = g.get_type(rest.value)
        require(dtype.tiny <= abs(rest.coefficient) <= dtype.max, "the factor does not fit")
        value = g.make_node("Mul", [value, float(rest.coefficient)]).outputs[0]
    for factor in rest.factors:
        value = g.make_node("Mul", [value, factor]).outputs[0]
    return value
