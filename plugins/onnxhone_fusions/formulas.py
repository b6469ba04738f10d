"""Elementwise arithmetic read as formulas, so that a fusion need not list its spellings.

Reading stops at a value with several uses, since a fusion could not remove what computes it.
"""

import math
from typing import Annotated, Any, NamedTuple, TypeAlias

import onnx_ir as ir

from onnxhone import Graph, analysis, ops, require
from onnxhone.captures import Extractor, Tensor, extractor, where

# How far constants may be off: in float32, sqrt(2) written as 1.41421; in float16, two roundings.
_TOLERANCE = {ir.DataType.FLOAT: 4e-6, ir.DataType.FLOAT16: 1e-3}
_DEPTH = 6  # No exporter's formula is deeper, and the bound keeps matching linear.
LARGEST_FACTOR = 1e6  # Factors beyond this are there to overflow or underflow, or to prevent it.

# Attributes and statistics are float32, too coarse for float64. bfloat16 blurs the constants.
Narrow: TypeAlias = Annotated[
    Tensor,
    where("of type float32 or float16", lambda g, x: g.has_type(x) and g.get_type(x) in _TOLERANCE),
]


def is_close(dtype: ir.DataType, found: float, wanted: float) -> bool:
    """Whether rounding constants to this type explains the difference."""
    return math.isclose(found, wanted, rel_tol=_TOLERANCE.get(dtype, 0))


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def other_operand(node: ir.Node, value: ir.Value | None) -> ir.Value:
    first, second = operands(node)
    return second if first is value else first


@analysis.query
def sole_user(g: Graph, value: ir.Value, *op_types: str) -> ir.Node | None:
    return None if g.is_used_more_than_once(value) else g.next_node(value, *op_types)


def sole_source(g: Graph, value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = g.node_before(value, *op_types)
    return None if node is None or g.is_used_more_than_once(value) else node


@extractor(*ops.AFFINE)
def line(g: Graph, node: ir.Node) -> tuple[ir.Value, float, float] | None:
    """`line(x, scale, offset)`: as `affine`, for numbers that keep the rank and are not extreme."""
    if node.op_type != "Neg" and not any(map(g.is_constant_scalar, node.inputs)):
        return None
    if (step := analysis.read_affine(g, node)) is None:
        return None
    ranks = [g.get_rank(value) for value in node.inputs if value is not step.x]
    scale, offset = step.scale.item(), 0 if step.shift is None else step.shift.item()
    fits = not any(ranks) or ranks[0] <= g.get_rank(step.x)
    usable = fits and scale and analysis.is_moderate(scale, LARGEST_FACTOR)
    return (step.x, scale, offset) if usable else None


def scaling(g: Graph, node: ir.Node | None) -> tuple[ir.Value, float] | None:
    """The operand of a Mul or Div by a positive number, and the factor."""
    found = line.read(g, node) if node and node.op_type in ("Mul", "Div") else None
    return (found[0], found[1]) if found and found[1] > 0 else None


class Polynomial(NamedTuple):
    """The sum of `terms[n] * x**n`."""

    x: ir.Value
    terms: dict[int, float]


@analysis.query
def read_polynomial(g: Graph, value: ir.Value, depth: int = _DEPTH) -> Polynomial:
    """`value` as a polynomial in one tensor, be that only itself. No terms cancel in it."""
    itself, node = Polynomial(value, {1: 1}), sole_source(g, value, *ops.AFFINE, "Pow")
    if node is None or not depth:
        return itself
    if node.op_type == "Pow":
        base, power = operands(node)
        powers = [n for n in (2, 3) if g.is_constant_scalar(power, n)]
        fits = powers and analysis.keeps_shape(g, base, power)
        return Polynomial(base, {powers[0]: 1}) if fits else itself
    if step := line.read(g, node):
        operand, scale, offset = step
        x, terms = read_polynomial(g, operand, depth - 1)
        if offset and 0 in terms:  # Adding a number and taking it away is a way to round.
            x, terms = operand, {1: 1}
        return Polynomial(
            x, {n: c * scale for n, c in terms.items()} | ({0: offset} if offset else {})
        )
    if node.op_type not in ("Add", "Mul"):
        return itself
    a, b = (read_polynomial(g, operand, depth - 1) for operand in operands(node))
    pairs = [*a.terms.items(), *b.terms.items()]
    if node.op_type == "Mul":
        pairs = [(m + n, c * d) for m, c in a.terms.items() for n, d in b.terms.items()]
    return Polynomial(a.x, dict(pairs)) if a.x is b.x and len(dict(pairs)) == len(pairs) else itself


def _read_product(g: Graph, node: ir.Node | None, depth: int) -> tuple[float, list[ir.Value]]:
    """A number and the tensors that it multiplies; none if the node is no product."""
    if node is None or not depth:
        return 1, []
    step = line.read(g, node)
    if not step and node.op_type != "Mul":
        return 1, []
    number, factors = step[1] if step else 1, list[ir.Value]()
    for part in [step[0]] if step else operands(node):
        more, inner = _read_product(g, sole_source(g, part, "Mul", "Div", "Neg"), depth - 1)
        number, factors = number * more, factors + (inner or [part])
    return number, factors


class Gate(NamedTuple):
    """The product `scale * x * (f(t) + offset) * others`, where t has these `terms` in x."""

    terms: dict[int, float]
    offset: float
    scale: float
    others: list[ir.Value]
    dtype: ir.DataType

    def product(self, fused: Any, multiple: float = 1) -> Any:
        """The whole product, if `x * (f(t) + offset)` is this multiple of `fused`."""
        if not is_close(self.dtype, scale := self.scale * multiple, 1):
            fits = self.dtype.tiny <= abs(scale) <= self.dtype.max
            require(fits, "the factor does not fit", rounding=True)
            fused = fused * scale
        return math.prod(self.others, start=fused)


def gated(*functions: str) -> Extractor:
    """`gated("Erf")(x, op.Erf(t), gate)`: x times a function of itself, in any order of factors."""

    def gated(g: Graph, node: ir.Node) -> tuple[ir.Value, ir.Value, Gate] | None:
        if not _is_near(node, functions, _DEPTH):
            return None
        if line.read(g, sole_user(g, node.outputs[0], "Mul", "Div")):
            return None  # The product goes on.
        number, factors = _read_product(g, node, _DEPTH)
        for factor in factors:
            value, outer = read_polynomial(g, factor)
            if (f := g.node_before(value, *functions)) is None or outer.keys() - {0} != {1}:
                continue
            x, terms = read_polynomial(g, operands(f)[0])
            if x in (others := factors.copy()):
                others.remove(x)
                others.remove(factor)
                offset, scale = outer.get(0, 0) / outer[1], number * outer[1]
                return x, value, Gate(terms, offset, scale, others, g.get_type(x))
        return None

    return extractor("Mul", "Div")(gated)


def _is_near(node: ir.Node | None, functions: tuple[str, ...], depth: int) -> bool:
    """A quick first test: whether only arithmetic lies between such a function and this node."""
    if node is None or not depth or node.op_type not in ops.AFFINE:
        return node is not None and node.op_type in functions
    return any(_is_near(value.producer(), functions, depth - 1) for value in operands(node))
