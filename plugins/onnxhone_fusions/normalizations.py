"""LayerNormalization, RMSNormalization and InstanceNormalization, formed from their arithmetic.

Each is formed with a scale of ones; `norm_weights` then takes the real scale and bias in.
A group norm becomes an InstanceNormalization between its two Reshapes, which ONNX Runtime runs
twice as fast as GroupNormalization, and more precisely. float64 stays as it is, because the
operators take their statistics in float32.
"""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_fusions.formulas import make_product, other_operand, sole_user
from onnxhone_fusions.reductions import is_tiny
from onnxhone_fusions.standardizing import ROOTS, Standardized, read_standardized

_FEWEST_CHANNELS = 16


class _Normalization(PatternOptimization):
    """Forms the operator that it is named after, with the normalized axes moved to the end."""

    roots = ROOTS
    priority = Priority.FUSE
    centered = True

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        found = read_standardized(g, node, self.centered)
        self.check(g, found)
        apply = functools.partial(self.apply, found)
        return MatchResult(self, dict.fromkeys(found.nodes), apply)

    def check(self, g: Graph, found: Standardized) -> None:
        require(_has_fixed_sizes(g, found), "a normalized size is not fixed, and may be 0")
        shape, axis = g.get_shape(found.x), found.axes[0]
        if axis + len(found.axes) < len(shape):
            require(len(found.axes) == 1, "several inner axes are normalized")
            pays = g.at_least(shape[axis], _FEWEST_CHANNELS) or is_tiny(g, found.x)
            require(pays, "with so few channels, the Transposes cost more than the kernel saves")

    def make(self, g: Builder, x: ir.Value, count: int, epsilon: float) -> ir.Node:
        """The operator, over the last `count` axes."""
        shape: Any = g.get_shape(x)[-count:]
        ones = np.ones(shape, g.get_type(x).numpy())
        return g.make_node(self.name, [x, ones], axis=-count, epsilon=epsilon)

    def apply(self, found: Standardized, g: Builder, *_: ir.Node) -> None:
        value, perm = found.x, [*_other_axes(g, found), *found.axes]
        if moves := perm != sorted(perm):
            value = g.make_node("Transpose", [value], perm=perm).outputs[0]
        value = self.make(g, value, len(found.axes), found.epsilon).outputs[0]
        if moves:
            value = g.make_node("Transpose", [value], perm=np.argsort(perm).tolist()).outputs[0]
        value = make_product(g, value, found.rest)
        if found.bias is not None:
            value = g.make_node("Add", [value, found.bias]).outputs[0]
        g.replace(found.rest.value, value)


class LayerNormalization(_Normalization):
    """(x - mean(x)) / sqrt(variance(x) + epsilon) = LayerNormalization(x)"""

    min_opset = 17

    def check(self, g: Graph, found: Standardized) -> None:
        require(not _is_instance_norm(g, found), "it is an instance norm")
        super().check(g, found)


class RMSNormalization(_Normalization):
    """x / sqrt(mean(x * x) + epsilon) = RMSNormalization(x)"""

    min_opset = 23
    centered = False


class InstanceNormalization(_Normalization):
    """(x - mean(x)) / sqrt(variance(x) + epsilon), for each channel = InstanceNormalization(x)"""

    def check(self, g: Graph, found: Standardized) -> None:
        require(_is_instance_norm(g, found), "the statistics are not those of each channel")
        filled = all(g.at_least(g.get_shape(found.x)[axis], 1) for axis in found.axes)
        require(filled, "a channel may be empty, on which ONNX Runtime's kernel crashes")

    def make(self, g: Builder, x: ir.Value, count: int, epsilon: float) -> ir.Node:
        channels: Any = g.get_shape(x)[1]
        ones = np.ones(channels, g.get_type(x).numpy())
        return g.make_node(self.name, [x, ones, np.zeros_like(ones)], epsilon=epsilon)


def _other_axes(g: Graph, found: Standardized) -> list[int]:
    return [axis for axis in range(g.get_rank(found.x)) if axis not in found.axes]


def _has_fixed_sizes(g: Graph, found: Standardized) -> bool:
    sizes = [g.get_shape(found.x)[axis] for axis in found.axes]
    return all(isinstance(size, int) and size > 0 for size in sizes)


def _is_instance_norm(g: Graph, found: Standardized) -> bool:
    """Where a layer norm would do as well, the scale that follows tells which one was meant."""
    shape, others = g.get_shape(found.x), _other_axes(g, found)
    if len(others) != 2 or others[0] != 0:
        return False
    if not isinstance(channels := shape[others[1]], int) or not channels:
        return False
    if not _has_fixed_sizes(g, found):
        return True
    scale, result = next(iter(found.rest.factors), None), found.rest.value
    if scale is None and (mul := sole_user(g, result, "Mul")) is not None:
        scale = other_operand(mul, result)
    if g.has_shape(scale) and set(sizes := g.get_shape(scale)) - {1}:
        sizes = ((1,) * len(shape) + sizes)[-len(shape) :]
        return any(sizes[axis] != shape[axis] for axis in found.axes)
    grouped = g.node_before(found.x, "Reshape") and sole_user(g, result, "Reshape")
    return len(found.axes) > 1 or bool(grouped)


PATTERNS: list[PatternOptimization] = [
    LayerNormalization(),
    RMSNormalization(),
    InstanceNormalization(),
]
