"""The numbers that a value can hold."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import NoMatch
from onnxhone._graph.queries import Graph
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._rewrite.patterns.binding import query
from onnxhone.analysis._shapes import count
from onnxhone.dims import Size
from onnxhone.dims._algebra import bounds

_LARGEST_CONSTANT = 1 << 22  # Elements that are read while matching.
_LARGEST_SIZE = 2**31 - 1
INF = math.inf


class Range(NamedTuple):
    """The elements lie from `low` to `high`, which are infinite where nothing is known.

    It says nothing of NaN. With `blocks`, the graph itself also puts -inf among them, as in a mask.
    """

    low: float = -INF
    high: float = INF
    blocks: bool = False

    @classmethod
    def of(cls, array: Any) -> "Range":
        """The range of an array's elements."""
        array = np.asarray(array)
        if array.dtype.kind in "iub":
            return cls(int(array.min()), int(array.max())) if array.size else cls(0, 0)
        if array.dtype.kind in "cOSU":
            return cls()
        array = array if array.dtype.kind == "f" else array.astype(np.float32)
        if array.size and (low := array.min().item()) > -INF:
            return cls(low, array.max().item())
        rest = array[array > -INF]
        low, high = (float(rest.min()), float(rest.max())) if rest.size else (0, 0)
        blocks = bool((array == -INF).any())
        return cls(blocks=blocks) if np.isnan(array).any() else cls(low, high, blocks)

    @property
    def known(self) -> bool:
        return self.low > -INF and self.high < INF

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def within(self, limit: float) -> bool:
        return self.peak <= limit

    def either(self, *others: "Range") -> "Range":
        lows, highs, blocks = zip(self, *others)
        return Range(min(lows), max(highs), any(blocks))

    def plus(self, other: "Range") -> "Range":
        low, high = self.low + other.low, self.high + other.high
        return Range(_or(low, -INF), _or(high, INF), self.blocks or other.blocks)

    def negated(self) -> "Range":
        return Range(-self.high, INF if self.blocks else -self.low)

    def times(self, other: "Range") -> "Range":
        blocks = self.blocks or other.blocks
        corners = [a * b if a and b else 0 for a in self[:2] for b in other[:2]]
        flips = (self.blocks and other.low < 0) or (other.blocks and self.low < 0)
        high = INF if flips or (self.blocks and other.blocks) else max(corners)
        return Range(min(corners), high, blocks)

    def inverted(self) -> "Range":
        if self.low > 0 or self.high < 0:
            ends = Range(1 / self.high, 1 / self.low)
            return ends.either(Range(0, 0)) if self.blocks else ends
        return Range()  # A zero may have either sign.

    def absolute(self) -> "Range":
        return Range(max(self.low, -self.high, 0), INF if self.blocks else self.peak)

    def squared(self) -> "Range":
        return self.absolute().times(self.absolute())

    def through(self, rising: Callable[[Any], Any]) -> "Range":
        """After a function that never decreases."""
        with np.errstate(all="ignore"):
            low, high = (float(rising(np.float64(end))) for end in (self.floor, self.high))
        return Range(_or(low, -INF), _or(high, INF))

    @property
    def floor(self) -> float:
        """The least element, -inf included."""
        return -INF if self.blocks else self.low

    def rounded(self, dtype: ir.DataType) -> "Range":
        """In a type. Integers that leave it wrap around, and floats become infinite."""
        if not dtype.is_floating_point():
            whole = _WHOLE.get(dtype, Range())
            fits = whole.low <= self.floor and self.high <= whole.high and self.known
            return Range(math.floor(self.low), math.ceil(self.high)) if fits else whole
        if dtype not in _ROUNDED:
            return Range(blocks=self.blocks)
        with np.errstate(over="ignore"):
            low, high = np.array(self[:2], np.float64).astype(dtype.numpy()).tolist()
        if self.low == -INF or low > -INF:
            return Range(low, high, self.blocks)
        return Range(float(dtype.min), max(high, float(dtype.min)), blocks=True)


def _or(number: float, otherwise: float) -> float:
    return otherwise if number != number else number


_T = ir.DataType
_ROUNDED = (_T.FLOAT, _T.DOUBLE, _T.FLOAT16, _T.BFLOAT16)
_WHOLE = {dtype: Range(int(dtype.min), int(dtype.max)) for dtype in _T if dtype.is_integer()}
_WHOLE[_T.BOOL] = Range(0, 1)


@query
def range_of(g: Graph, value: ir.Value | None) -> Range:
    """What a value can hold, whatever the model's inputs are."""
    analyses = g._inference.analyses
    if Ranges not in analyses:
        analyses[Ranges] = Ranges(g)
    found: Range = analyses[Ranges].of(value)
    return found


Rule = Callable[..., Range]  # From the analysis, the node, and the ranges of the inputs it reads.


class Ranges:
    """Computed on demand. `given` are ranges that are measured or assumed.

    Unless it is `thorough`, it reads no large weights.
    """

    def __init__(
        self,
        g: Graph,
        given: Mapping[ir.Value, Range] | None = None,
        thorough: bool = False,
    ) -> None:
        self.g, self.thorough = g, thorough
        self._found: dict[ir.Value | None, Range] = {None: Range(), **(given or {})}  # type: ignore[dict-item]

    def of(self, value: ir.Value | None) -> Range:
        found, pending = self._found, [value]
        while pending:
            if (current := pending[-1]) in found:
                pending.pop()
            elif missing := [v for v in self._reads(current) if v not in found]:
                pending += missing
            else:
                found[current] = self._derive(current)
        return found[value]

    def assume(self, value: ir.Value, found: Range) -> None:
        self._found[value] = found

    def size(self, size: Size) -> Range:
        low, high = bounds(size)
        return Range(max(low, -_LARGEST_SIZE), min(high, max(_LARGEST_SIZE, low)))

    def exact(self, value: ir.Value) -> Range:
        """What a value's node would give if its type had room for anything."""
        node, reads = value.producer(), self._reads(value)
        if node is None or (rule := self._rule(value)) is None:
            return self._direct(value) or Range()
        try:
            return rule[1](self, node, *map(self.of, reads))
        except (NoMatch, ArithmeticError):
            return Range()

    def _rule(self, value: ir.Value | None) -> tuple[slice, Rule] | None:
        node = value.producer() if value else None
        if node is None or node.domain or not self.g._inference.is_standard(node):
            return None
        if self.g.is_constant(value) or self.g._facts.get(value, UNKNOWN).exact:
            return None
        if value is not node.outputs[0] and node.op_type != "Split":
            return (slice(0), _position) if node.op_type in ("TopK", "MaxPool") else None
        return _RULES.get(node.op_type)

    def _reads(self, value: Any) -> Sequence[ir.Value | None]:
        rule = self._rule(value)
        return value.producer().inputs[rule[0]] if rule else ()

    def _direct(self, value: ir.Value) -> Range | None:
        g = self.g
        if g.is_constant(value):
            small = self.thorough or g._inference.constants[value].size <= _LARGEST_CONSTANT
            return Range.of(g.get_computed_constant(value)) if small else None
        known = g._facts.get(value, UNKNOWN)
        if not known.exact or not known.values:
            return None
        return Range.either(*map(self.size, known.values))  # type: ignore[arg-type]

    def _derive(self, value: Any) -> Range:
        return (
            self.exact(value).rounded(self.g.get_type(value)) if self.g.has_type(value) else Range()
        )


def _picked(ranges: Ranges, node: ir.Node, *parts: Range) -> Range:
    return Range.either(*parts)


def _where(ranges: Ranges, node: ir.Node, a: Range, b: Range) -> Range:
    condition = ranges.g.get_uniform(node.inputs[0])
    return a.either(b) if condition is None else a if condition else b


def _product(ranges: Ranges, node: ir.Node, a: Range, b: Range) -> Range:
    return a.squared() if node.inputs[0] is node.inputs[1] else a.times(b)


def _quotient(ranges: Ranges, node: ir.Node, a: Range, b: Range) -> Range:
    if ranges.g.get_type(node.inputs[0]).is_floating_point() or b.low > 0:
        return a.times(b.inverted())
    return Range(-a.peak, a.peak)


def _power(ranges: Ranges, node: ir.Node, base: Range, exponent: Range) -> Range:
    if exponent[:2] == (2, 2):
        return base.squared()
    if exponent[:2] == (3, 3):
        return base.through(lambda x: x**3)
    if base.floor < 0 or exponent.blocks or (base.low == 0 and exponent.low < 0):
        return Range()
    with np.errstate(all="ignore"):
        return Range.of(np.power.outer(np.array(base[:2], float), np.array(exponent[:2], float)))


def _largest(ranges: Ranges, node: ir.Node, *parts: Range) -> Range:
    solid = [part.low for part in parts if not part.blocks]
    low = max(solid) if solid else min(part.low for part in parts)
    return Range(low, max(part.high for part in parts), not solid)


def _least(ranges: Ranges, node: ir.Node, *parts: Range) -> Range:
    return Range.either(*parts)._replace(high=min(part.high for part in parts))


def _clipped(ranges: Ranges, node: ir.Node, x: Range) -> Range:
    given = [*node.inputs[1:], None, None]
    low, high = (
        ranges.of(value) if value else Range.of(ranges.g.get_constant_or_attribute(node, side))
        for value, side in zip(given, ("min", "max"))
    )
    return _least(ranges, node, _largest(ranges, node, x, low), high)


def _terms(ranges: Ranges, node: ir.Node) -> Range:
    """How many elements go into each result of a reduction."""
    g = ranges.g
    shape, axes = g.get_shape(node.inputs[0]), g.get_constant_or_attribute(node, "axes")
    if node.op_type == "CumSum":
        axis = g.get_constant_or_attribute(node, "axis")
        axes = None if axis is None else np.ravel(axis).tolist()
    size = count(shape if axes is None else [shape[axis] for axis in axes])
    return ranges.size(size).either(Range(0, 0) if node.op_type == "CumSum" else Range(1, 1))


def _sum(ranges: Ranges, node: ir.Node, x: Range) -> Range:
    if not x.known:
        return Range(0 if x.low >= 0 else -INF, 0 if x.high <= 0 else INF, x.blocks)
    return x.times(_terms(ranges, node))


def _extreme(ranges: Ranges, node: ir.Node, x: Range) -> Range:
    """That of no elements is the type's limit. Narrowing (`thorough`) keeps an infinite one."""
    g, given = ranges.g, node.inputs[0]
    infinite = ranges.thorough and g.get_type(given).is_floating_point()
    if infinite or g.at_least(count(g.get_shape(given)), 1):
        return x
    return x._replace(low=-INF) if node.op_type == "ReduceMax" else x._replace(high=INF)


def _remainder(ranges: Ranges, node: ir.Node, a: Range, b: Range) -> Range:
    signed = b if not ranges.g.get_attribute(node, "fmod") else a
    peak = b.peak - ranges.g.get_type(node.inputs[0]).is_integer()
    return Range(0 if signed.floor >= 0 else -peak, peak)


def _position(ranges: Ranges, node: ir.Node) -> Range:
    g, x = ranges.g, node.inputs[0]
    size = ranges.size(count(g.get_shape(x))).high if g.has_shape(x) else _LARGEST_SIZE
    return Range(0, _LARGEST_SIZE if node.op_type == "Shape" else size)


def _integer_product(ranges: Ranges, node: ir.Node) -> Range:
    shape = ranges.g.get_shape(node.inputs[1])
    terms = count(shape[1:]) if node.op_type == "ConvInteger" else shape[-2:][0]
    return Range(-(255**2), 255**2).times(ranges.size(terms))


def _fixed(low: float, high: float) -> tuple[slice, Rule]:
    return slice(0), lambda ranges, node: Range(low, high)


def _unary(rule: Callable[[Range], Range]) -> tuple[slice, Rule]:
    return _FIRST, lambda ranges, node, x: rule(x)


def _rising(function: Callable[[Any], Any]) -> tuple[slice, Rule]:
    return _unary(lambda x: x.through(function))


_FIRST, _ALL = slice(1), slice(None)
_AVERAGES = ("ReduceMean", "GlobalAveragePool", "GlobalMaxPool")
_RULES: dict[str, tuple[slice, Rule]] = {
    **dict.fromkeys((*ops.MOVING, *_AVERAGES, "Cast", "CastLike", "TopK"), (_FIRST, _picked)),
    **dict.fromkeys(("Concat", "Mean"), (_ALL, _picked)),
    **dict.fromkeys(("Trilu", "AveragePool"), _unary(lambda x: x.either(Range(0, 0)))),
    **dict.fromkeys(("ReduceSum", "CumSum"), (_FIRST, _sum)),
    **dict.fromkeys(("Sin", "Cos", "Tanh", "Erf", "Sign", "Softsign"), _fixed(-1, 1)),
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", "Hardmax"), _fixed(0, 1)),
    **dict.fromkeys(("ReduceSumSquare", "ReduceL1", "ReduceL2"), _fixed(0, INF)),
    **dict.fromkeys(("Shape", "Size", "ArgMax", "ArgMin", "NonZero"), (slice(0), _position)),
    **dict.fromkeys(("Gelu", "HardSwish", "Mish"), _unary(lambda x: Range(-0.4, max(x.high, 0)))),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (slice(0), _integer_product)),
    "ConstantOfShape": (slice(0), lambda r, node: Range.of(r.g.get_attribute(node, "value"))),
    "ReduceMax": (_FIRST, _extreme),
    "ReduceMin": (_FIRST, _extreme),
    "Range": (slice(2), _picked),
    "Where": (slice(1, 3), _where),
    "Max": (_ALL, _largest),
    "Min": (_ALL, _least),
    "Clip": (_FIRST, _clipped),
    "Add": (_ALL, lambda ranges, node, a, b: a.plus(b)),
    "Sub": (_ALL, lambda ranges, node, a, b: a.plus(b.negated())),
    "Sum": (_ALL, lambda r, node, a, *rest: functools.reduce(Range.plus, rest, a)),
    "Mul": (_ALL, _product),
    "Div": (_ALL, _quotient),
    "Pow": (_ALL, _power),
    "Mod": (_ALL, _remainder),
    "Neg": _unary(Range.negated),
    "Abs": _unary(Range.absolute),
    "Reciprocal": _unary(Range.inverted),
    "Relu": _rising(lambda x: max(x, 0)),
    "Sqrt": _rising(lambda x: np.sqrt(max(x, 0))),
    "Log": _rising(np.log),
    "Exp": _rising(np.exp),
    "Softplus": _rising(lambda x: np.logaddexp(x, 0)),
    "Floor": _rising(np.floor),
    "Ceil": _rising(np.ceil),
    "Round": _rising(np.rint),
}
