"""The values that a mask can hold."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Graph
from onnxhone.ops import RESHAPING
from onnxhone_fusions.attention.heads import REPEATING, count

_MOST_VALUES = 64  # Upstream of a mask that are looked at.
_LARGEST_CONSTANT = 1 << 22
# For each operator that only picks elements, the inputs that it picks from.
_PICKING = {
    **dict.fromkeys((*RESHAPING, *REPEATING, "Transpose", "Slice", "Split", "Trilu"), slice(1)),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), slice(1)),
    **dict.fromkeys(("Concat", "Max", "Min"), slice(_MOST_VALUES)),
    "Where": slice(1, 3),
}


class Bounds(NamedTuple):
    """The finite elements lie from `low` to `high`, which are infinite where nothing is known."""

    low: float = -math.inf
    high: float = math.inf
    blocks: bool = False  # Whether the graph itself puts -inf among the elements.

    @property
    def known(self) -> bool:
        return -math.inf < self.low and self.high < math.inf

    def within(self, limit: float) -> bool:
        return -limit <= self.low and self.high <= limit

    def either(self, other: "Bounds") -> "Bounds":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Bounds(low, high, self.blocks or other.blocks)

    def plus(self, other: "Bounds", dtype: ir.DataType) -> "Bounds":
        total = Bounds(self.low + other.low, self.high + other.high, self.blocks or other.blocks)
        return total.rounded(dtype)

    def negated(self) -> "Bounds":
        return Bounds() if self.blocks else Bounds(-self.high, -self.low)

    def times(self, other: "Bounds", dtype: ir.DataType) -> "Bounds":
        blocks = self.blocks or other.blocks
        if not (self.known and other.known):
            return Bounds(blocks=blocks)
        corners = [a * b for a in self[:2] for b in other[:2]]
        return Bounds(min(corners), max(corners), blocks).rounded(dtype)

    def rounded(self, dtype: ir.DataType) -> "Bounds":
        """What is too low for the type becomes -inf."""
        with np.errstate(over="ignore"):
            low = float(np.array(self.low, dtype.numpy()))
        if self.low == -math.inf or low > -math.inf:
            return self._replace(low=low)
        return Bounds(lowest(dtype), max(self.high, lowest(dtype)), blocks=True)


ZERO = Bounds(0, 0)


def lowest(dtype: ir.DataType) -> float:
    return float(dtype.min)


def bounds_of(g: Graph, value: ir.Value | None) -> Bounds:
    seen: dict[ir.Value | None, Bounds] = {}

    def visit(value: ir.Value | None) -> Bounds:
        if value not in seen and len(seen) < _MOST_VALUES:
            seen[value] = Bounds()
            seen[value] = derive(value)
        return seen.get(value, Bounds())

    def derive(value: ir.Value | None) -> Bounds:
        if not g.has_type(value):
            return Bounds()
        if not (dtype := g.get_type(value)).is_floating_point():
            return Bounds(0, 1) if dtype == ir.DataType.BOOL else Bounds()
        if (array := _elements(g, value)) is not None:
            return bounds_of_array(array)
        node = g.node_before(value, "Add", "Sub", "Mul", "Cast", *_PICKING)
        if node is None or len(node.inputs) > _MOST_VALUES:
            return Bounds()
        parts = [visit(operand) for operand in _operands(g, node)]
        if node.op_type in ("Add", "Sub"):
            return parts[0].plus(parts[1] if node.op_type == "Add" else parts[1].negated(), dtype)
        if node.op_type == "Mul":
            return parts[0].times(parts[1], dtype)
        found = ZERO if node.op_type == "Trilu" else parts[0]
        for part in parts:
            found = found.either(part)
        return found.rounded(dtype)

    return visit(value)


def bounds_of_array(array: np.ndarray) -> Bounds:
    blocked = array == -np.inf
    rest = array[~blocked]
    if not np.isfinite(rest).all():
        return Bounds(blocks=bool(blocked.any()))
    low, high = (float(rest.min()), float(rest.max())) if rest.size else (0, 0)
    return Bounds(low, high, bool(blocked.any()))


def _elements(g: Graph, value: ir.Value | None) -> np.ndarray | None:
    if g.is_constant(value):
        small = g.at_least(_LARGEST_CONSTANT, count(g.get_shape(value)))
        return g.get_computed_constant(value) if small else None
    number = g.get_uniform(value)
    return None if number is None else np.array(number)


def _operands(g: Graph, node: ir.Node) -> list[ir.Value | None]:
    if node.op_type == "Where" and (condition := g.get_uniform(node.inputs[0])) is not None:
        return [node.inputs[1 if condition else 2]]
    return list(node.inputs[_PICKING.get(node.op_type, slice(2))])
