"""The nodes that ignore some tokens of an operand, and which tokens they need."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, op, ops
from onnxhone.analysis import Shape, hides_keys
from onnxhone.captures import Tensor
from onnxhone_demand.parts import Part
from onnxhone_demand.readers import readers_of

Axes = tuple[int, int]  # That of the batch, and that of the tokens.
_HIDING = -4096  # Scores lie within 1,000 of 0, so a key that is masked by more gets no weight.
_LONGEST_CHAIN = 8
_BOOL = ir.DataType.BOOL
# The place of each operand that may be masked, and that of its mask.
_MASKED = {"Mul": [(0, 1), (1, 0)], "MatMul": [(1, 0)], "Where": [(1, 0), (2, 0)]}
_CONVERTING = ops.RESHAPING | ops.REPEATING | {"Cast", "Equal", "Not"}


class Keys(NamedTuple):
    """Those that the mask of an Attention lets some query see. A row with none has them all."""

    source: ir.Value
    # Whether each row is that of a token, whose result matters only if that token is kept.
    by_token: bool = False

    def needed(self, g: Graph) -> Tensor:
        """Without those of blind rows, if they are by token."""
        hidden = _far_below_top(self._added(g), 3)
        ignored = op.Or(hidden, self._blind(g)) if self.by_token else hidden
        return op.Not(op.ReduceMin(ignored, [1, 2], keepdims=0))

    def blind(self, g: Graph) -> Tensor:
        """The tokens whose row is masked throughout, as that of padding before a causal text."""
        return op.ReduceMax(self._blind(g), [1, 3], keepdims=0)

    def _blind(self, g: Graph) -> Tensor:
        return _far_below_top(op.ReduceMax(self._added(g), [3]), 2)

    def biased(self, g: Graph) -> Tensor:
        return op.Not(op.ReduceMin(op.Equal(self._added(g), 0), [1, 2], keepdims=0))

    def _added(self, g: Graph) -> Any:
        mask = op.Unsqueeze(self.source, [0, 1]) if g.get_rank(self.source) == 2 else self.source
        is_flags = g.get_type(self.source) == _BOOL
        return op.Where(mask, np.float32(0), -math.inf) if is_flags else mask


def _far_below_top(mask: Any, axis: int) -> Tensor:
    return op.Less(op.Sub(mask, op.ReduceMax(mask, [axis])), _HIDING)


class Weights(NamedTuple):
    """The tokens whose factor is not 0, as in a masked mean; or those that a Where takes."""

    source: ir.Value
    others: tuple[int, ...]  # Its axes beside those of the batch and the tokens.
    is_inverse: bool = False

    def needed(self, g: Graph) -> Any:
        flags: Any = self.source
        flags = flags if g.get_type(flags) == _BOOL else op.Not(op.Equal(flags, 0))
        flags = op.Not(flags) if self.is_inverse else flags
        return op.ReduceMax(flags, list(self.others), keepdims=0) if self.others else flags


class Positions(NamedTuple):
    """Those that a head reads in each sample."""

    part: Part


Need = Keys | Weights | Positions


def needs_of(g: Graph, node: ir.Node, sizes: Shape) -> Iterator[tuple[int, Axes, Need]]:
    """For each input of a batch of these `sizes` that is not needed whole: its place, and more."""
    for place, axes, need in () if node.domain else _needs(g, node):
        shape = g.get_shape(node.inputs[place])
        if len(shape) > axes[1] and (shape[axes[0]], shape[axes[1]]) == sizes:
            yield place, axes, need


def _needs(g: Graph, node: ir.Node) -> Iterator[tuple[int, Axes, Need]]:
    if node.op_type == "Attention" and (keys := keys_of(g, node)):
        yield from ((place, (0, g.get_rank(node.inputs[place]) - 2), keys) for place in (1, 2))
    elif node.op_type in _MASKED:
        for place, other in _MASKED[node.op_type]:
            x, mask = node.inputs[place], node.inputs[other]
            if mask and _is_mask(g, mask) and (need := _weights(g, node, x, mask)):
                yield place, (0, 1), need._replace(is_inverse=place == 2)
    else:
        for reader in readers_of(g, node):
            if reader.part.axis == 1:
                yield 0, (0, 1), Positions(dataclasses.replace(reader.part, axis=0))


def _weights(g: Graph, node: ir.Node, x: ir.Value | None, mask: ir.Value) -> Weights | None:
    rank = g.get_rank(mask)
    if node.op_type == "MatMul":
        fits = rank == g.get_rank(x) == 3 and g.get_shape(mask)[0] == g.get_shape(x)[0]
        return Weights(mask, (1,)) if fits else None
    fits = rank == g.get_rank(x) and g.same_shape(x, node.outputs[0])
    return Weights(mask, tuple(range(2, rank))) if fits else None


def keys_of(g: Graph, node: ir.Node) -> Keys | None:
    """Of an Attention whose mask alone says which keys count."""
    _, key, _, mask, *cache = *node.inputs, None
    if mask is None or any(cache) or len(node.outputs) > 1 or g.get_rank(mask) not in (2, 4):
        return None
    if hides_keys(g, node) or g.get_attribute(node, "softcap"):
        return None
    dtype, total = g.get_type(mask), g.get_shape(key)[-2]
    if g.get_shape(mask)[-1] != total or dtype.is_integer():
        return None
    small = expand.inputs[0] if (expand := g.node_before(mask, "Expand")) else None
    if small and g.get_rank(small) in (2, 4) and g.get_shape(small)[-1] == total:
        return Keys(small)
    return Keys(mask)


def _is_mask(g: Graph, value: ir.Value | None) -> bool:
    """Whether it is only an input of integers or flags, moved and converted."""
    for _ in range(_LONGEST_CHAIN):
        if (node := g.node_before(value, *_CONVERTING)) is None:
            break
        value = node.inputs[0]
    return value in g.inputs and not g.get_type(value).is_floating_point()
