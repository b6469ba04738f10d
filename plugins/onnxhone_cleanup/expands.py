"""Expand, Tile and ConstantOfShape: copies that broadcasting can often stand in for."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, dims, require
from onnxhone_cleanup.elementwise import BROADCASTING, UNARY
from onnxhone_cleanup.rebuilding import remake
from onnxhone_cleanup.reshapes import RESHAPING, Shape, make_reshape, padded

_STRETCHING = ("Expand", "ConstantOfShape")
_EXPANDED_TYPES = frozenset(
    {"BOOL", "FLOAT16", "FLOAT", "DOUBLE"}
    | {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
)
_MOST_OPERANDS = 8
# ONNX Runtime broadcasts run by run: on a large tensor, short runs are slower than an Expand.
_LONG_RUN, _LARGE = 64, 1 << 15


def _estimate(sizes: Shape) -> int:
    return math.prod(size if isinstance(size, int) else _LONG_RUN for size in sizes)


def _source_shape(g: Graph, stretch: ir.Node) -> Shape:
    return () if stretch.op_type == "ConstantOfShape" else g.get_shape(stretch.inputs[0])


def _source(g: Graph, stretch: ir.Node) -> Any:
    if stretch.op_type == "ConstantOfShape":
        return g.get_attribute(stretch, "value").reshape(())
    return stretch.inputs[0]


def _supplied(shapes: Sequence[Shape], result: Shape) -> bool:
    """Whether each size of `result` is found in one of `shapes`, which broadcast to it."""
    columns = zip(*(padded(shape, len(result)) for shape in shapes))
    return max(map(len, shapes)) == len(result) and all(
        size in column for size, column in zip(result, columns)
    )


def _run_length(shape: Shape, result: Shape) -> int:
    """For how many elements in a row an operand is either read in order or stays the same."""
    axes = [(a == 1, b) for a, b in zip(padded(shape, len(result)), result) if b != 1]
    runs = ([size for _, size in run] for _, run in itertools.groupby(axes[::-1], lambda a: a[0]))
    return _estimate(next(runs, []))


def _may_hide_zero_divisor(g: Graph, node: ir.Node) -> bool:
    """Whether an integer division may get by with a divisor of 0 by having no elements."""
    result = node.outputs[0]
    if node.op_type not in ("Div", "Mod") or g.get_type(result).is_floating_point():
        return False
    return not (g.get_uniform(node.inputs[1]) or g.at_least(math.prod(g.get_shape(result)), 1))


class NeedlessExpand(PatternOptimization):
    """f(Expand(x), y) = f(x, y), when broadcasting with y gives the same shape"""

    roots = BROADCASTING

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        for index, value in enumerate(node.inputs[:_MOST_OPERANDS]):
            stretch = g.node_before(value, *_STRETCHING)
            if stretch is not None and self._is_needless(g, node, index, stretch):
                return MatchResult(self, [node, stretch], functools.partial(_bypass, index))
        return self.none(node, "no operand is expanded needlessly")

    def _is_needless(self, g: Graph, node: ir.Node, index: int, stretch: ir.Node) -> bool:
        shapes: list[Shape] = [g.get_shape(value) for value in node.inputs]
        result, expanded, source = (
            g.get_shape(node.outputs[0]),
            shapes[index],
            _source_shape(g, stretch),
        )
        shapes[index] = source
        # An axis that the Expand leaves alone needs no other operand to supply it.
        rank = len(result)
        kept = zip(padded(source, rank), padded(expanded, rank), result)
        untouched = [size if before == after else 1 for before, after, size in kept]
        if max(map(len, shapes)) != rank or not _supplied([*shapes, untouched], result):
            return False
        if index and _may_hide_zero_divisor(g, node):
            return False
        run = _run_length(source, result)
        return run >= min(_LONG_RUN, _run_length(expanded, result)) or _estimate(result) < _LARGE


def _bypass(index: int, g: Builder, node: ir.Node, before: ir.Node) -> ir.Node:
    inputs = [*node.inputs[:index], _source(g, before), *node.inputs[index + 1 :]]
    return g.make_node(node.op_type, inputs, **g.get_attributes(node))


class NeedlessLeadingAxes(PatternOptimization):
    """f(Unsqueeze(x, 0), y) = f(x, y), when broadcasting with y adds those axes anyway"""

    roots = (*BROADCASTING, "Expand", "MatMul")
    priority = Priority.FINISH  # Fused operators want their masks and tables in full rank.
    min_opset = 8

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        operands = node.inputs[: 1 if node.op_type == "Expand" else _MOST_OPERANDS]
        for index, value in enumerate(operands):
            before = g.node_before(value, "Unsqueeze", "Reshape")
            if before is not None and self._is_needless(g, node, index, before):
                return MatchResult(self, [node, before], functools.partial(_bypass, index))
        return self.none(node, "no operand is given needless axes")

    def _is_needless(self, g: Graph, node: ir.Node, index: int, before: ir.Node) -> bool:
        source, shape = g.get_shape(before.inputs[0]), g.get_shape(before.outputs[0])
        if padded(source, len(shape)) != shape:
            return False
        if node.op_type == "Expand":
            return g.at_least(g.get_shape(node.inputs[1])[0], len(shape))
        if node.op_type == "MatMul" and len(source) < 2:
            return False
        return any(g.get_rank(x) >= len(shape) for i, x in enumerate(node.inputs) if i != index)


class ExpandLast(PatternOptimization):
    """f(Expand(x), y) = Expand(f(x, y)) if x or y is a scalar, so that f works on fewer elements"""

    roots = _STRETCHING

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        value = node.outputs[0]
        user = g.next_node(value, *UNARY, *BROADCASTING)
        if user is None or g.is_used_more_than_once(value) or len(user.inputs) > _MOST_OPERANDS:
            return self.none(node, "it does not feed one elementwise operator alone")
        others = (g.get_shape(x) for x in user.inputs if x is not None and x is not value)
        scalar = set(_source_shape(g, node)) <= {1} or all(set(shape) <= {1} for shape in others)
        require(scalar, "neither it nor the other operands are scalars")
        require(user.op_type != "Clip" or user.inputs[0] is value, "it is a bound")
        dtype = g.get_type(user.outputs[0])
        require(dtype.name in _EXPANDED_TYPES, "runtimes may have no Expand for the result's type")
        require(not _may_hide_zero_divisor(g, user), "a divisor may be 0")
        return MatchResult(self, [node, user], self.apply)

    def apply(self, g: Builder, stretch: ir.Node, user: ir.Node) -> ir.Node:
        inputs = [_source(g, stretch) if x is stretch.outputs[0] else x for x in user.inputs]
        small = remake(g, user, inputs)
        return g.make_node("Expand", [small.outputs[0], stretch.inputs[-1]], user.outputs)


class ExpandTarget(PatternOptimization):
    """Expand(x, sizes) needs only 1 for a size that x has, and is a Reshape if none is left"""

    roots = ("Expand",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        x, given = node.inputs
        assert x is not None
        source, shape = g.get_shape(x), g.get_shape(node.outputs[0])
        if padded(source, len(shape)) == shape:
            return MatchResult(self, [node], lambda g, _: make_reshape(g, x, shape))
        require(not g.is_constant(given), "the target is constant")
        target = _least_target(source, shape)
        require(tuple(target) != g.get_symbolic_value(given), "it has no size to spare")
        return MatchResult(
            self,
            [node],
            lambda g, _: g.make_node("Expand", [x, target]),
            only_if_smaller=not all(isinstance(size, int) for size in target),
        )


def _least_target(source: Shape, shape: Shape) -> list[dims.Size]:
    return [1 if had == size else size for had, size in zip(padded(source, len(shape)), shape)]


class ExpandExpand(PatternOptimization):
    """Expand(Expand(x)) = Expand(x)"""

    roots = ("Expand",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inner = g.node_before(node.inputs[0], *_STRETCHING)
        if inner is None:
            return self.none(node, "the input is not expanded")
        source, shape = _source_shape(g, inner), g.get_shape(node.outputs[0])
        given = g.get_symbolic_value(node.inputs[1])
        if isinstance(given, tuple) and _supplied([source, given], shape):
            return MatchResult(self, [node, inner], functools.partial(_bypass, 0))
        return MatchResult(
            self,
            [node, inner],
            lambda g, *_: g.make_node("Expand", [_source(g, inner), _least_target(source, shape)]),
            only_if_smaller=True,
        )


class ReshapeFilled(PatternOptimization):
    """A tensor filled with one number is made in its final shape, not reshaped or cut to it"""

    roots = (*RESHAPING, "Transpose", "Slice", "Tile")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inner = g.node_before(node.inputs[0], "ConstantOfShape")
        if inner is None:
            return self.none(node, "the input does not come from ConstantOfShape")
        return MatchResult(self, [node, inner], self.apply, only_if_smaller=True)

    def apply(self, g: Builder, node: ir.Node, inner: ir.Node) -> ir.Node:
        shape = g.make_shape(g.get_shape(node.outputs[0]))
        return g.make_node("ConstantOfShape", [shape], **g.get_attributes(inner))


class TileAsExpand(PatternOptimization):
    """Tile(x) = Expand(x), when only axes of size 1 repeat and broadcasting may then do instead"""

    roots = ("Tile",)
    min_opset = 8

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        require(g.next_node(node.outputs[0], *UNARY, *BROADCASTING, "Expand"), "it saves nothing")
        source, shape = g.get_shape(node.inputs[0]), g.get_shape(node.outputs[0])
        repeats = g.get_symbolic_value(node.inputs[1])
        require(
            isinstance(repeats, tuple) and len(repeats) == len(shape), "the repeats are not known"
        )
        assert isinstance(repeats, tuple)
        require(all(1 in pair for pair in zip(source, repeats)), "a longer axis repeats")
        return MatchResult(self, [node], lambda g, _: g.make_node("Expand", node.inputs))


PATTERNS: list[PatternOptimization] = [
    NeedlessExpand(),
    NeedlessLeadingAxes(),
    ExpandLast(),
    ExpandTarget(),
    ExpandExpand(),
    ReshapeFilled(),
    TileAsExpand(),
]
