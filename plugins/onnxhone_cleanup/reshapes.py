"""Reshape, Squeeze, Unsqueeze and Flatten: operators that keep the elements in their order."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, dims, require

RESHAPING = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
Shape = Sequence[dims.Size]
_LONGEST_RUN = 6


def constant_target(g: Graph, source: Shape, shape: Shape) -> list[int] | None:
    """A Reshape target without allowzero that takes `source` to `shape`, even if it is empty."""
    target: list[int] = []
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if axis < len(source) and source[axis] == size else -1)
    others = [size for size, written in zip(shape, target) if written != -1]
    # -1 is the count divided by the other sizes, so none of those may be 0.
    deducible = len(others) == len(shape) - 1 and all(g.at_least(size, 1) for size in others)
    return target if len(others) == len(shape) or deducible else None


def padded(shape: Shape, rank: int) -> tuple[dims.Size, ...]:
    """`shape` as broadcasting reads it."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def unit_axes(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that `long` has beyond those of `short`, if that is all they differ in."""
    rest, axes = list(short), []
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            rest.pop(0)
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def _one_node(g: Graph, source: Shape, shape: Shape) -> tuple[str, dict[str, Any]] | None:
    """An operator and its constant operand that take `source` to `shape`."""
    if axes := unit_axes(source, shape):
        return "Unsqueeze", {"axes": axes}
    if axes := unit_axes(shape, source):
        return "Squeeze", {"axes": axes}
    if (target := constant_target(g, source, shape)) is not None:
        return "Reshape", {"shape": target}
    # Before opset 9, Flatten takes only floats.
    for axis in range(1, len(source)) if len(shape) == 2 and g.main_opset >= 9 else ():
        if (math.prod(source[:axis]), math.prod(source[axis:])) == tuple(shape):
            return "Flatten", {"axis": axis}
    return None


def make_reshape(g: Builder, x: ir.Value, shape: Shape) -> ir.Value:
    """`x` in this shape, by one node where a constant can say how."""
    source = g.get_shape(x)
    if tuple(shape) == source:
        return x
    if (found := _one_node(g, source, shape)) is not None:
        return g.make_node(found[0], [x], **found[1]).outputs[0]
    # Without allowzero, a size that turns out to be 0 copies the input's size in its place.
    safe = all(g.at_least(n, 1) or (n,) == source[i : i + 1] for i, n in enumerate(shape))
    require(safe or g.main_opset >= 14, "a size may be 0, and this opset has no allowzero")
    target = g.make_shape(shape)
    return g.make_node("Reshape", [x, target], allowzero=None if safe else 1).outputs[0]


class ConstantReshape(PatternOptimization):
    """Reshape(x, computed sizes) = Reshape(x, a target with 0 and -1), where that always agrees"""

    roots = ("Reshape",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        x, given = node.inputs
        if g.is_constant(given):
            return self.none(node, "the target is constant")
        source = g.get_shape(x) if g.has_shape(x) else ()
        constant = constant_target(g, source, g.get_shape(node.outputs[0]))
        target = self._copying(g, node, source) if constant is None else constant
        return MatchResult(
            self,
            [node],
            lambda g, _: g.make_node("Reshape", [x, target]),
            only_if_smaller=not all(isinstance(size, int) for size in target),
        )

    def _copying(self, g: Graph, node: ir.Node, source: Shape) -> Shape:
        """The target as it is, -1 included, with 0 for each size that the input has there."""
        given: Any = g.get_symbolic_value(node.inputs[1])
        require(isinstance(given, tuple), "the target is not known")
        target = [
            0 if isinstance(n, dims.Dim) and (n,) == source[i : i + 1] else n
            for i, n in enumerate(given)
        ]
        require(target != list(given), "0 and -1 cannot stand for the sizes")
        if g.get_attribute(node, "allowzero"):
            kept = [n for n, written in zip(given, target) if n == written]
            require(_never_zero(g, kept), "a size may be 0")
        return target


def _never_zero(g: Graph, sizes: Shape) -> bool:
    return all(size == -1 or g.at_least(size, 1) for size in sizes)


def _ignores_input_shape(g: Graph, node: ir.Node) -> bool:
    """Whether this is a Reshape in whose target no 0 can copy a size."""
    if node.op_type != "Reshape":
        return False
    target = g.get_symbolic_value(node.inputs[1])
    known = isinstance(target, tuple) and _never_zero(g, target)
    return known or bool(g.get_attribute(node, "allowzero"))


class ReshapeReshape(PatternOptimization):
    """A run of Reshape, Squeeze, Unsqueeze and Flatten = one of them, or none"""

    roots = RESHAPING

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        run = [node]
        while len(run) < _LONGEST_RUN and (inner := g.node_before(run[-1].inputs[0], *RESHAPING)):
            run.append(inner)
        if len(run) == 1:
            return self.none(node, "the input is not reshaped")
        while len(run) > 1:
            if self._takes_one_node(g, run[-1].inputs[0], node.outputs[0]):
                return MatchResult(self, run, self.merge)
            inner = run.pop()
        if _ignores_input_shape(g, node):
            return MatchResult(self, [node, inner], self.bypass)
        require(g.has_shape(node.outputs[0]), "the shape is not known")
        return MatchResult(self, [node, inner], self.merge, only_if_smaller=True)

    def _takes_one_node(self, g: Graph, x: ir.Value | None, y: ir.Value) -> bool:
        if not g.has_shape(x) or not g.has_shape(y):
            return False
        return _one_node(g, g.get_shape(x), g.get_shape(y)) is not None

    def merge(self, g: Builder, *run: ir.Node) -> ir.Value:
        x = run[-1].inputs[0]
        assert x is not None
        return make_reshape(g, x, g.get_shape(run[0].outputs[0]))

    def bypass(self, g: Builder, node: ir.Node, inner: ir.Node) -> ir.Node:
        return g.make_node("Reshape", [inner.inputs[0], node.inputs[1]], **g.get_attributes(node))


class UnitAxes(PatternOptimization):
    """Two of Unsqueeze and Squeeze = one or none, even if the rank of the input is not known"""

    roots = ("Unsqueeze", "Squeeze")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inner = g.node_before(node.inputs[0], *self.roots)
        if inner is None or g.has_shape(inner.inputs[0]):
            return self.none(node, "the input is not such a node, or has a known rank")
        first, second = (g.get_constant_or_attribute(n, "axes") for n in (inner, node))
        require(first and second, "the axes are not constant")
        x = inner.inputs[0]
        if inner.op_type != node.op_type:
            require(sorted(first) == sorted(second), "they do not undo each other")
            return MatchResult(self, [node, inner], lambda *_: x)
        require(len({axis < 0 for axis in first + second}) == 1, "the axes count from both ends")
        longer, shorter = (first, second) if node.op_type == "Squeeze" else (second, first)
        axes = sorted([*longer, *(self._skipping(axis, longer) for axis in shorter)])
        return MatchResult(
            self, [node, inner], lambda g, *_: g.make_node(node.op_type, [x], axes=axes)
        )

    def _skipping(self, axis: int, added: list[int]) -> int:
        """Where an axis is once those in `added` are there too."""
        for other in sorted(added, key=abs):
            if abs(other) <= abs(axis):
                axis += -1 if axis < 0 else 1
        return axis


class ReshapeStack(PatternOptimization):
    """Concat(Reshape(a), Reshape(b)) = Reshape(Concat(a, b)), when the outer axes stay"""

    roots = ("Concat",)
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if g.node_before(node.inputs[0], *RESHAPING) is None or len(node.inputs) < 2:
            return self.none(node, "the inputs are not reshaped")
        parts: list[Any] = [g.node_before(value, *RESHAPING) for value in node.inputs]
        require(all(parts), "not every input is reshaped")
        axis, source = g.get_axis(node), g.get_shape(parts[0].inputs[0])
        require(axis < len(source), "the new axis is the last")
        require(source[:axis] == g.get_shape(node.outputs[0])[:axis], "the outer axes change")
        require(all(g.get_shape(part.inputs[0]) == source for part in parts), "the shapes differ")
        require(all(g.same_shape(node.inputs[0], x) for x in node.inputs), "the shapes differ")
        # A Reshape that follows may get by with a constant target where this one would not.
        last = g.next_node(node.outputs[0], *RESHAPING)
        if last is None or last.inputs[0] is not node.outputs[0] or g.is_output(node.outputs[0]):
            last = node
        apply = functools.partial(self.apply, axis)
        return MatchResult(self, [last, node, *parts], apply, only_if_smaller=True)

    def apply(self, axis: int, g: Builder, last: ir.Node, _: ir.Node, *parts: ir.Node) -> None:
        joined = g.make_node("Concat", [part.inputs[0] for part in parts], axis=axis)
        result = last.outputs[0]
        g.replace(result, make_reshape(g, joined.outputs[0], g.get_shape(result)))


PATTERNS: list[PatternOptimization] = [
    ConstantReshape(),
    ReshapeReshape(),
    UnitAxes(),
    ReshapeStack(),
]
