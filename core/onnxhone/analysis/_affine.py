"""Nodes that compute `x * scale + shift` with constants, and when such constants may be merged."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from onnxhone import ops
from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._rewrite.patterns.binding import query
from onnxhone._rewrite.patterns.protocol import prefer, require
from onnxhone._rewrite.patterns.weights import MOST_READ

Numbers = NDArray[np.float64]
# In the 16-bit types, a merged constant is rounded too coarsely and overflows too soon.
PRECISE = (ir.DataType.FLOAT, ir.DataType.DOUBLE)

_FACTOR_RANGE = 2.0**40  # Factors within it overflow or vanish only on data that nearly does.
_LONGEST_DETOUR = 1024.0
_LARGEST_TERM = 1024.0
_TERM_RATIO = 256.0  # Between the largest elements of two terms and of their sum.
_SWALLOWED = 2.0**-20
_ONE = np.ones(())


@dataclass(frozen=True)
class Affine:
    """`x * scale + shift`. The arrays keep the shapes that they are broadcast from."""

    x: ir.Value
    scale: Numbers
    shift: Numbers | None = None

    @property
    def scales(self) -> bool:
        return bool(self.scale.ndim or self.scale != 1)

    @property
    def node_count(self) -> int:
        """How many nodes `build` makes at most."""
        return 1 if self.shift is None or (not self.scale.ndim and abs(self.scale) == 1) else 2

    def then(self, outer: "Affine") -> "Affine":
        """This map followed by `outer`. Ends the match if more than rounding would change."""
        shift = outer.shift
        if self.shift is not None:
            require(is_moderate(outer.scale), "a factor is extreme", rounding=True)
            require(is_modest(self.shift), "a large term may be meant to round", rounding=True)
            moved = _combined(np.multiply, self.shift, outer.scale)
            shift = moved if shift is None else self.merged_terms(moved, shift)
        scale = _combined(np.multiply, self.scale, outer.scale)
        moderate = all(map(is_moderate, (self.scale, outer.scale, scale)))
        require(moderate, "a factor is extreme", rounding=True)
        is_detour = self.is_detour(self.scale, scale)
        require(not is_detour, "the first product may overflow or vanish", rounding=True)
        return Affine(self.x, scale, shift)

    @staticmethod
    def merged_terms(a: Numbers, b: Numbers) -> Numbers:
        """a + b, unless they cancel as in (x + 1e8) - 1e8, or one is lost as in (x - 1) + 1e-9."""
        total = _combined(np.add, a, b)
        peaks = [_peak(a), _peak(b), _peak(total)]
        near = max(peaks) <= _TERM_RATIO * min(peaks)
        require(near, "the terms cancel, or differ too much in size", rounding=True)
        _require_both_count(a, b)
        return total

    @staticmethod
    def is_detour(first: Numbers, whole: Numbers) -> bool:
        """Whether `x * first` lies far outside the range from x to `x * whole`."""
        first, whole = np.abs(first), np.abs(whole)
        above = first > np.maximum(whole, 1) * _LONGEST_DETOUR
        return bool(np.any(above | (first < np.minimum(whole, 1) / _LONGEST_DETOUR)))

    def build(self, g: Builder) -> ir.Value:
        y, dtype = self.x, g.get_type(self.x).numpy()
        if self.shift is not None and self.scales and self.node_count == 1:
            return g.make_node("Sub", [self.shift.astype(dtype), y]).outputs[0]
        if self.scales:
            y = g.make_node("Mul", [y, self.scale.astype(dtype)]).outputs[0]
        if self.shift is not None:
            y = g.make_node("Add", [y, self.shift.astype(dtype)]).outputs[0]
        return y


def read_affine(g: Graph, node: ir.Node | None) -> Affine | None:
    """What a node does, if it is floating-point arithmetic on one value and a finite constant."""
    if node is None or node.domain or node.op_type not in ops.AFFINE:
        return None
    first, last = node.inputs[0], node.inputs[-1]
    x, constant = (last, first) if g.is_constant(first) else (first, last)
    if x is None or g.is_constant(x) or not (node.op_type == "Neg" or g.is_constant(constant)):
        return None
    if not g.has_type(x) or not g.get_type(x).is_floating_point():
        return None
    if node.op_type == "Neg":
        return Affine(x, np.array(-1.0))
    numbers = read_numbers(g, constant)
    if numbers is None:
        return None
    if node.op_type == "Mul":
        return Affine(x, numbers)
    if node.op_type == "Div":
        usable = x is first and numbers.all() and is_moderate(numbers)
        return Affine(x, np.array(1 / numbers)) if usable else None
    if node.op_type == "Add":
        return Affine(x, _ONE, numbers)
    return Affine(x, _ONE, np.array(-numbers)) if x is first else Affine(x, np.array(-1.0), numbers)


@query
def read_numbers(g: Graph, value: ir.Value | None) -> Numbers | None:
    """A constant that is small, finite and not empty."""
    if not g.is_constant(value) or not 0 < g._inference.constants[value].size <= MOST_READ:  # type: ignore[index]
        return None
    numbers = np.array(g.get_computed_constant(value), np.float64)
    return numbers if np.isfinite(numbers).all() else None


def is_moderate(factors: Any, limit: float = _FACTOR_RANGE) -> bool:
    """Whether each factor but 0 lies from 1 / limit to limit in size."""
    if not np.ndim(factors):
        return bool(factors == 0 or 1 / limit <= abs(factors) <= limit)
    sizes = np.abs(factors[factors != 0])
    return bool(np.all((sizes <= limit) & (sizes >= 1 / limit)))


def is_modest(terms: Any) -> bool:
    """Adding a large term and taking it away again is a way to round."""
    return _peak(terms) <= _LARGEST_TERM


def _peak(numbers: Numbers) -> float:
    return np.abs(numbers).max(initial=0).item()  # type: ignore[no-any-return]


def _combined(operation: np.ufunc, a: Numbers, b: Numbers) -> Numbers:
    size = math.prod(np.broadcast_shapes(a.shape, b.shape))
    prefer(size == max(a.size, b.size), "the merged constant would be larger than either")
    with np.errstate(over="ignore"):
        return np.array(operation(a, b))


def _require_both_count(a: Numbers, b: Numbers) -> None:
    small, large = np.minimum(np.abs(a), np.abs(b)), np.maximum(np.abs(a), np.abs(b))
    is_swallowed = np.any((small > 0) & (small < large * _SWALLOWED))
    require(not is_swallowed, "a tiny term would be lost", rounding=True)
