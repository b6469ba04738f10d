"""Reshape, Squeeze, Unsqueeze and Flatten: operators that keep the elements in their order."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, dims, require

RESHAPING = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
Shape = Sequence[dims.Size]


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


def make_reshape(g: Builder, x: ir.Value, shape: Shape) -> ir.Value:
    """`x` in this shape, by one node where a constant can say how."""
    source = g.get_shape(x)
    if tuple(shape) == source:
        return x
    if axes := unit_axes(source, shape):
        node = g.make_node("Unsqueeze", [x], axes=axes)
    elif axes := unit_axes(shape, source):
        node = g.make_node("Squeeze", [x], axes=axes)
    elif (target := constant_target(g, source, shape)) is not None:
        node = g.make_node("Reshape", [x, target])
    else:
        copies_safely = all(
            g.at_least(n, 1) or (n,) == source[i : i + 1] for i, n in enumerate(shape)
        )
        require(
            copies_safely or g.main_opset >= 14, "a size may be 0, and this opset has no allowzero"
        )
        node = g.make_node(
            "Reshape", [x, g.make_shape(shape)], allowzero=None if copies_safely else 1
        )
    return node.outputs[0]


class ConstantReshape(PatternOptimization):
    """Reshape(x, computed sizes) = Reshape(x, a constant with 0 and -1), where that always agrees"""

    roots = ("Reshape",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        x, given = node.inputs
        require(not g.is_constant(given), "the target is constant")
        target = constant_target(g, g.get_shape(x), g.get_shape(node.outputs[0]))
        if target is None and not g.get_attribute(node, "allowzero"):
            target = self._copied(g.get_shape(x), g.get_symbolic_value(given))
        require(target is not None, "0 and -1 cannot stand for the sizes")
        return MatchResult(self, [node], lambda g, node: g.make_node("Reshape", [x, target]))

    def _copied(self, source: Shape, given: Any) -> list[Any] | None:
        """The target as it is, -1 included, with 0 for each size that the input has in that place."""
        if not isinstance(given, tuple):
            return None
        target = [
            0 if isinstance(n, dims.Dim) and (n,) == source[i : i + 1] else n
            for i, n in enumerate(given)
        ]
        return target if all(isinstance(size, int) for size in target) else None


class ReshapeReshape(PatternOptimization):
    """A run of Reshape, Squeeze, Unsqueeze and Flatten = one of them, or none"""

    roots = RESHAPING

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        run, shape = [node], g.get_shape(node.outputs[0])
        while len(run) < 6 and (inner := g.node_before(run[-1].inputs[0], *RESHAPING)) is not None:
            run.append(inner)
        if len(run) == 1:
            return self.none(node, "the input is not reshaped")
        while len(run) > 2 and not self._takes_one_node(g, run[-1].inputs[0], shape):
            run.pop()
        source = run[-1].inputs[0]
        if self._takes_one_node(g, source, shape):
            return MatchResult(self, run, lambda g, *_: make_reshape(g, source, shape))  # type: ignore[arg-type]
        if self._ignores_its_input(g, node):
            return MatchResult(self, run, self.bypass)
        return MatchResult(
            self, run, lambda g, *_: make_reshape(g, source, shape), only_if_smaller=True
        )  # type: ignore[arg-type]

    def _takes_one_node(self, g: Graph, x: ir.Value | None, shape: Shape) -> bool:
        if not g.has_shape(x):
            return False
        source = g.get_shape(x)
        ways = unit_axes(source, shape), unit_axes(shape, source), constant_target(g, source, shape)
        return any(way is not None for way in ways)

    def _ignores_its_input(self, g: Graph, node: ir.Node) -> bool:
        """Whether no 0 in the target can copy a size."""
        if node.op_type != "Reshape":
            return False
        target = g.get_symbolic_value(node.inputs[1])
        never_zero = isinstance(target, tuple) and all(n == -1 or g.at_least(n, 1) for n in target)
        return never_zero or bool(g.get_attribute(node, "allowzero"))

    def bypass(self, g: Builder, node: ir.Node, inner: ir.Node) -> ir.Node:
        return g.make_node("Reshape", [inner.inputs[0], node.inputs[1]], **g.get_attributes(node))


PATTERNS: list[PatternOptimization] = [ConstantReshape(), ReshapeReshape()]
