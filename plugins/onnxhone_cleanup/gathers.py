"""Gather with constant indices or from a constant table, which can absorb its neighbours."""

from typing import Annotated, Any

import numpy as np

from onnxhone import Graph, op, ops, prefer, require, rule
from onnxhone.analysis import Shape, count
from onnxhone.captures import Constant, Op, Tensor, Weight, one_of, reshaped, where
from onnxhone_cleanup import layout_examples
from onnxhone_cleanup.reshapes import Computed, is_static

_LEAST_EMBEDDING = 4096  # Elements.

Gather = Annotated[Op, one_of("Gather")]
Picking = Annotated[Op, one_of(ops.PICKING)]
Selecting = Annotated[Op, one_of("Gather", "Slice")]
Uniform = Annotated[Tensor, where("one number", lambda g, x: g.get_uniform(x) is not None)]


def is_embedding(g: Graph, table: Any) -> bool:
    """Whether a constant is a table that quantizers shrink, provided that a Gather reads it."""
    if not g.is_constant(table) or not g.get_type(table).is_floating_point():
        return False
    return g.at_least(count(g.get_shape(table)), _LEAST_EMBEDDING)


def _within(indices: Any, size: int) -> bool:
    return bool(np.all((-size <= indices) & (indices < size)))


@rule(lambda x, i, j, a, b: op.Gather(op.Gather(x, i, axis=a), j, axis=b))
def gather_gather(x: Tensor, i: Constant, j: Constant, a: int, b: int) -> Tensor:
    """x[i][j] = x[i[j]], for constant indices"""
    axis = b % (x.rank + i.ndim - 1) - a % x.rank
    require(0 <= axis < i.ndim, "they pick along different axes")
    require(_within(j, i.shape[axis]), "an index is out of range")
    prefer(i.ndim == 1 or j.size <= i.shape[axis], "the indices would grow")
    return op.Gather(x, np.asarray(np.take(i, j, axis)), axis=a)


def _refolded(constant: Weight, shape: Shape) -> Weight:
    require(is_static(shape) and count(shape) == constant.size, "the sizes differ")
    return constant.reshape(shape)


def _reshaped_gather(f: Any, x: Tensor, i: Tensor, shape: Shape) -> Tensor:
    return reshaped(op.alone(f(x, i)), shape)


@rule(_reshaped_gather, name="GatherReshape", benefit=2.1)
def reshape_into_indices(g: Graph, f: Gather, x: Tensor, i: Weight, shape: Shape) -> Tensor:
    """Reshape(x[i]) = x[Reshape(i)], for constant indices"""
    axis = g.get_axis(f.node)
    end = len(shape) - (x.rank - axis - 1)
    require(shape[:axis] == x.shape[:axis], "the leading axes change")
    require(end >= axis and shape[end:] == x.shape[axis + 1 :], "the trailing axes change")
    return f(x, _refolded(i, shape[axis:end]), axis=axis)


@rule(_reshaped_gather, aliases="GatherReshape")
def reshape_into_table(g: Graph, f: Gather, x: Weight, i: Tensor, shape: Shape) -> Tensor:
    """Reshape(table[i]) = Reshape(table)[i], for a constant table"""
    prefer(not g.is_used_more_than_once(x.value), "the table would be copied")
    axis = g.get_axis(f.node)
    require(shape[: axis + i.rank] == (*x.shape[:axis], *i.shape), "the leading axes change")
    return f(_refolded(x, (*x.shape[: axis + 1], *shape[axis + i.rank :])), i, axis=axis)


@rule(lambda table, f, ids: op.Gather(table, f(ids), axis=0), name="GatherThroughIndices")
def gather_through_indices(g: Graph, table: Weight, f: Selecting, ids: Constant) -> Tensor:
    """table[ids[i]] = table[ids][i], for a constant table and constant ids that are no more rows"""
    prefer(ids.size <= table.shape[0], "the table would grow")
    require(_within(ids, table.shape[0]), "an id is out of range")
    # The new table has more axes, so none may be counted from the back.
    if f.name == "Gather":
        return op.Gather(table[ids], f.inputs[1], axis=g.get_axis(f.node))
    prefer(not is_embedding(g, table), "quantizers need the Gather")
    require(min(f["axes"] or [-1]) >= 0, "an axis may be negative")
    return f(table[ids], name="")


@rule(
    lambda table, i, axis: op.Gather(table, i, axis=axis),
    name="GatherOneRow",
    examples=layout_examples.GATHER_ONE_ROW,
    min_opset=8,
)
def gather_one_row(g: Graph, table: Weight, i: Computed, axis: int, out: Tensor) -> Tensor | None:
    """table[i] = Expand(table[c]), when every index is c"""
    if (index := g.get_uniform(i)) is None:
        return None
    require(_within(index, table.shape[axis]), "the index is out of range")
    prefer(not g.is_used_more_than_once(i), "the indices are needed anyway")
    # With axes before the row's, those of the indices must stand between them.
    picks = np.full([1] * (i.rank if axis % table.rank else 0), index)
    row = table[(*[slice(None)] * (axis % table.rank), picks, ...)]
    return op.Expand(row, list(out.shape))


@rule(lambda f, x: f(x), name="PickFromUniform", min_opset=8)
def pick_from_uniform(g: Graph, f: Picking, x: Uniform, out: Tensor) -> Tensor:
    """A Gather or Slice of a value whose elements are all c = Expand(c)"""
    number = np.array(g.get_uniform(x), x.dtype.numpy())
    return op.if_smaller(op.Expand(number, list(out.shape)), when=not is_static(out.shape))
