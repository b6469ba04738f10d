"""Gather with constant indices or from a constant table, which can absorb its neighbours."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, dims, op, require, rule
from onnxhone_cleanup.reshapes import RESHAPING
from onnxhone_cleanup.weights import is_embedding

_PICKING = ("Gather", "GatherElements", "GatherND", "Slice")


def _static(shape: tuple[dims.Size, ...]) -> list[int] | None:
    sizes = [size for size in shape if isinstance(size, int)]
    return sizes if len(sizes) == len(shape) else None


def _is_table(g: Graph, value: ir.Value | None) -> bool:
    """Whether a value is a constant of numbers, which a lazy initializer can be made from."""
    return g.is_constant(value) and g.get_type(value) != ir.DataType.STRING


def _within(indices: Any, size: dims.Size) -> bool:
    return isinstance(size, int) and bool(((-size <= indices) & (indices < size)).all())


def _uniform(g: Graph, value: ir.Value | None) -> Any:
    """The number that every element equals, also if they are picked from such a value."""
    for _ in range(4):
        if (node := g.node_before(value, "Expand", *RESHAPING, *_PICKING)) is not None:
            value = node.inputs[0]
    return g.get_uniform(value)


@rule(lambda x, i, j, a, b: op.Gather(op.Gather(x, i, axis=a), j, axis=b))
def gather_gather(g: Graph, x: Any, i: Any, j: Any, a: int, b: int) -> Any:
    """x[i][j] = x[i[j]], for constant indices"""
    require(g.is_constant(i) and g.is_constant(j), "the indices are not constant")
    first: Any = g.get_computed_constant(i)
    second: Any = g.get_computed_constant(j)
    axis = b % (g.get_rank(x) + first.ndim - 1) - a % g.get_rank(x)
    require(0 <= axis < first.ndim, "they pick along different axes")
    require(_within(second, first.shape[axis]), "an index is out of range")
    require(first.ndim == 1 or second.size <= first.shape[axis], "the indices would grow")
    return op.Gather(x, np.asarray(np.take(first, second, axis)), axis=a)


class GatherReshape(PatternOptimization):
    """Reshape(Gather(table, i)) = Gather of a reshaped constant table, or at reshaped constant i"""

    roots = RESHAPING

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        gather = g.node_before(node.inputs[0], "Gather")
        if gather is None or g.is_used_more_than_once(node.inputs[0]):
            return self.none(node, "the input is not a Gather of its own")
        (table, indices), axis = gather.inputs, g.get_axis(gather)
        shape, picks = g.get_shape(node.outputs[0]), g.get_shape(indices)
        before, after = g.get_shape(table)[:axis], g.get_shape(table)[axis + 1 :]
        require(shape[:axis] == before, "the leading axes change")
        end = len(shape) - len(after)
        if g.is_constant(indices) and end >= axis and shape[end:] == after:
            which, old, new = 1, picks, shape[axis:end]
        else:
            require(_is_table(g, table) and not g.is_used_more_than_once(table), "no own table")
            require(shape[axis : axis + len(picks)] == picks, "the axes of the indices change")
            which, old = 0, g.get_shape(table)
            new = (*old[: axis + 1], *shape[axis + len(picks) :])
        require(_static(new) is not None and math.prod(new) == math.prod(old), "the sizes differ")

        def apply(g: Builder, *_: ir.Node) -> ir.Node:
            operands = [table, indices]
            constant = operands[which]
            assert constant is not None
            load, dtype = g.get_constant_loader(constant), g.get_type(constant)
            operands[which] = g.make_lazy_initializer(
                constant.name or "", dtype, new, lambda: load().reshape(_static(new) or ())
            )
            return g.make_node("Gather", operands, name=gather.name, axis=axis)

        return MatchResult(self, [gather, node], apply)


class GatherThroughIndices(PatternOptimization):
    """table[ids[i]] = table[ids][i], for a constant table and constant ids that are no more rows"""

    roots = ("Gather",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        table, pick = node.inputs[0], g.node_before(node.inputs[1], "Gather", "Slice")
        if pick is None or not _is_table(g, table) or not g.is_constant(pick.inputs[0]):
            return self.none(node, "the table or the ids are not constant")
        require(g.get_axis(node) == 0, "it does not pick rows")
        require(
            pick.op_type == "Gather" or not is_embedding(g, table), "quantizers need the Gather"
        )
        rows, *row = g.get_shape(table)
        require(g.at_least(rows, math.prod(g.get_shape(pick.inputs[0]))), "the table would grow")
        ids: Any = g.get_computed_constant(pick.inputs[0])
        require(_within(ids, rows), "an id is out of range")

        def apply(g: Builder, *_: ir.Node) -> ir.Node:
            assert table is not None
            load = g.get_constant_loader(table)
            picked = g.make_lazy_initializer(
                table.name or "", g.get_type(table), [*ids.shape, *row], lambda: load()[ids]
            )
            if pick.op_type == "Gather":
                return g.make_node("Gather", [picked, pick.inputs[1]], axis=g.get_axis(pick))
            # The new table has more axes, so none may be counted from the back.
            axes = g.get_constant_or_attribute(pick, "axes")
            require(axes is not None and min(axes, default=0) >= 0, "an axis may be negative")
            return g.make_node("Slice", [picked, *pick.inputs[1:]], **g.get_attributes(pick))

        return MatchResult(self, [pick, node], apply)


class GatherOneRow(PatternOptimization):
    """table[i] = Expand(table[c]), when every index is c"""

    roots = ("Gather",)
    min_opset = 8

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        table, indices = node.inputs
        if not _is_table(g, table) or g.is_constant(indices):
            return self.none(node, "the table is not constant, or the indices are")
        index, axis, sizes = _uniform(g, indices), g.get_axis(node), g.get_shape(table)
        require(index is not None, "the indices may differ")
        require(_within(np.array(index), sizes[axis]), "the index is out of range")
        require(g.get_type(table) != ir.DataType.BFLOAT16, "ONNX Runtime cannot expand bfloat16")
        require(not g.is_used_more_than_once(indices), "the indices are needed anyway")
        # With axes before the row's, those of the indices must stand between them.
        picks = np.full([1] * (g.get_rank(indices) if axis else 0), index)
        shape = [*sizes[:axis], *picks.shape, *sizes[axis + 1 :]]

        def apply(g: Builder, node: ir.Node) -> ir.Node:
            load = g.get_constant_loader(table)
            row = g.make_lazy_initializer(
                "row", g.get_type(table), shape, lambda: np.take(load(), picks, axis)
            )
            return g.make_node("Expand", [row, g.make_shape(g.get_shape(node.outputs[0]))])

        return MatchResult(self, [node], apply)


class PickFromUniform(PatternOptimization):
    """A Gather or Slice of a value whose elements are all c = Expand(c)"""

    roots = _PICKING
    min_opset = 8

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        number = _uniform(g, node.inputs[0])
        if number is None:
            return self.none(node, "the elements may differ")
        dtype, shape = g.get_type(node.inputs[0]), g.get_shape(node.outputs[0])
        require(dtype != ir.DataType.BFLOAT16, "ONNX Runtime cannot expand bfloat16")
        scalar = np.array(number, dtype.numpy())
        return MatchResult(
            self,
            [node],
            lambda g, _: g.make_node("Expand", [scalar, g.make_shape(shape)]),
            only_if_smaller=_static(shape) is None,
        )


PATTERNS: list[PatternOptimization] = [
    gather_gather,
    GatherReshape(),
    GatherThroughIndices(),
    GatherOneRow(),
    PickFromUniform(),
]
