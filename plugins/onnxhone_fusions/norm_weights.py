"""A fused normalization takes in the scale, the bias and the Casts around it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_fusions.formulas import (
    operands,
    other_operand,
    present,
    require_fusable_type,
    sole_user,
)

_FLOAT, _FLOAT16 = ir.DataType.FLOAT, ir.DataType.FLOAT16


class _Operand(NamedTuple):
    """A number, or a tensor that has the `sizes` of a normalization's weights but for axes of 1."""

    value: ir.Value
    sizes: list[Any]

    def alone(self, g: Builder) -> ir.Value:
        """As a weight by itself."""
        if list(g.get_shape(self.value)) == self.sizes:
            return self.value
        if g.is_constant(self.value):
            return g.make_initializer(self.value.name or "", self._array(g))
        return g.make_node("Reshape", [self.value, self.sizes]).outputs[0]

    def combined(self, g: Builder, combine: Callable[..., Any], weight: ir.Value) -> ir.Value:
        require(g.get_type(weight) == _FLOAT, "float16 would round the new weight")
        array = present(g.get_computed_constant(weight), "a weight is not constant")
        with np.errstate(all="ignore"):
            result = combine(array, self._array(g))
        require(np.isfinite(result).all(), "the new weight is not finite")
        return g.make_initializer(weight.name or "", result)

    def _array(self, g: Graph) -> Any:
        array = present(g.get_computed_constant(self.value), "the operand is not constant")
        require(np.isfinite(array).all(), "the operand is not finite")
        return np.resize(array, self.sizes)


def _read_operand(g: Graph, norm: ir.Node, transpose: ir.Node | None, user: ir.Node) -> _Operand:
    """What `user` combines a normalization with. Ends the match unless it can be a weight."""
    value = (transpose or norm).outputs[0]
    require_fusable_type(g, value)
    require(g.get_type(norm.inputs[1]) == g.get_type(norm.inputs[0]), "the types are mixed")
    operand, shape = other_operand(user, value), g.get_shape(value)
    require(g.get_rank(operand) <= len(shape), "the operand raises the rank")
    perm = g.get_attribute(transpose, "perm") if transpose else list(range(len(shape)))
    instance = norm.op_type == "InstanceNormalization"
    weighted = [1] if instance else range(g.get_axis(norm), len(shape))
    places = [perm.index(axis) for axis in weighted]
    sizes = [shape[place] for place in places]
    require(all(isinstance(n, int) and n for n in sizes), "the weights have no fixed size")
    fits = (1,) * (len(shape) - g.get_rank(operand)) + g.get_shape(operand) == tuple(
        size if place in places else 1 for place, size in enumerate(shape)
    )
    require(
        (fits and places == sorted(places)) or g.is_constant_scalar(operand),
        "the operand varies along other axes than the weights",
    )
    return _Operand(operand, sizes)


class _Absorbing(PatternOptimization):
    """Takes in the `op_type` that follows a normalization, or a Transpose of one."""

    priority = Priority.FUSE
    op_type: str

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        transpose = sole_user(g, node.outputs[0], "Transpose")
        value = (transpose or node).outputs[0]
        if (user := sole_user(g, value, self.op_type)) is None:
            return self.none(node, f"no {self.op_type} is the only user")
        apply = functools.partial(self.apply, _read_operand(g, node, transpose, user))
        return MatchResult(self, [node, transpose, user], apply)

    def apply(
        self,
        operand: _Operand,
        g: Builder,
        norm: ir.Node,
        transpose: ir.Node | None,
        user: ir.Node,
    ) -> None:
        x, scale, *bias = operands(norm)
        weights = self.weights(g, scale, bias[0] if bias else None, operand)
        last = g.make_node(norm.op_type, [x, *weights], **g.get_attributes(norm))
        if transpose is not None:
            last = g.make_node("Transpose", last.outputs, **g.get_attributes(transpose))
        g.replace(user.outputs[0], last.outputs[0])

    def weights(
        self, g: Builder, scale: ir.Value, bias: ir.Value | None, operand: _Operand
    ) -> list[ir.Value | None]:
        raise NotImplementedError


class NormScale(_Absorbing):
    """Norm(x, scale, bias) * c = Norm(x, scale * c, bias * c)"""

    roots = ("LayerNormalization", "RMSNormalization", "InstanceNormalization")
    op_type = "Mul"

    def weights(
        self, g: Builder, scale: ir.Value, bias: ir.Value | None, operand: _Operand
    ) -> list[ir.Value | None]:
        if bias is not None and g.get_uniform(bias) != 0:
            bias = operand.combined(g, np.multiply, bias)
        if g.get_uniform(scale) == 1:
            return [operand.alone(g), bias]
        return [operand.combined(g, np.multiply, scale), bias]


class SharedNormScales(NormScale):
    """Norm(x) * a, Norm(x) * b = Norm(x, a), Norm(x, b)

    Two norms of one input, as in a block with parallel branches, share their arithmetic once equal
    nodes are merged. With more than two, sharing is faster than a kernel for each.
    """

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        value = node.outputs[0]
        users = g.next_nodes(value, "Mul") if g.count_uses(value) == 2 else []
        if len(users) != 2:
            return self.none(node, "two Muls are not the only users")
        scales = [_read_operand(g, node, None, user) for user in users]
        require(all(g.is_constant(scale.value) for scale in scales), "a scale is not constant")

        def apply(g: Builder, *_: ir.Node) -> None:
            for scale, user in zip(scales, users):
                self.apply(scale, g, node, None, user)

        return MatchResult(self, [node, *users], apply)


class NormBias(_Absorbing):
    """Norm(x, scale, bias) + c = Norm(x, scale, bias + c)"""

    roots = ("LayerNormalization", "InstanceNormalization")
    op_type = "Add"

    def weights(
        self, g: Builder, scale: ir.Value, bias: ir.Value | None, operand: _Operand
    ) -> list[ir.Value | None]:
        if bias is None or g.get_uniform(bias) == 0:
            return [scale, operand.alone(g)]
        return [scale, operand.combined(g, np.add, bias)]


class HalfPrecisionNorm(PatternOptimization):
    """Cast(Norm(Cast(x, float32)), float16) = Norm(x), which works in float32 by itself"""

    roots = ("LayerNormalization", "RMSNormalization")
    priority = Priority.FUSE

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        up = present(g.node_before(node.inputs[0], "Cast"), "the input is not cast")
        down = present(sole_user(g, node.outputs[0], "Cast"), "the result is not cast")
        types = [g.get_type(v) for v in (up.inputs[0], *node.inputs[:2], down.outputs[0])]
        require(types == [_FLOAT16, _FLOAT, _FLOAT, _FLOAT16], "they are other Casts")
        require(g.get_attribute(node, "stash_type") == _FLOAT, "it works in another type")
        # The first Cast is not claimed: it may stay for other users.
        return MatchResult(self, [node, down], functools.partial(self.apply, operands(up)[0]))

    def apply(self, x: ir.Value, g: Builder, norm: ir.Node, down: ir.Node) -> ir.Node:
        weights = [self._narrowed(g, weight) for weight in operands(norm)[1:]]
        return g.make_node(norm.op_type, [x, *weights], down.outputs, **g.get_attributes(norm))

    def _narrowed(self, g: Builder, weight: ir.Value) -> ir.Value:
        cast = g.node_before(weight, "Cast")
        if cast is not None and g.get_type(cast.inputs[0]) == _FLOAT16:
            return operands(cast)[0]
        wide = present(g.get_computed_constant(weight), "a weight is computed in float32")
        with np.errstate(over="ignore"):
            narrow = wide.astype(np.float16)
        require(np.array_equal(narrow, wide), "float16 would round a weight")
        return g.make_initializer(weight.name or "", narrow)


PATTERNS: list[PatternOptimization] = [
    NormScale(),
    SharedNormScales(),
    NormBias(),
    HalfPrecisionNorm(),
]
