"""Products with one-hot vectors, which TensorFlow and JAX models use to look rows up."""

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, Priority, op, require, rule
from onnxhone.analysis import range_of
from onnxhone.captures import Constant, Integral, Tensor, Weight

_TABLE = "float[3,2] w = {1, 2, 3, 4, 5, 6}"


def _rows(g: Graph, table: Weight, positions: Tensor, wraps: bool) -> Tensor:
    """The rows of `table`, and zeros for a position outside it."""
    require(positions.dtype in (ir.DataType.INT32, ir.DataType.INT64), "Gather takes no such index")
    require(np.isfinite(table.numpy()).all(), "0 times an infinity or NaN in the table is not 0")
    length, known = table.shape[0], range_of(g, positions)
    if known.low >= (-length if wraps else 0) and known.high < length:
        return op.Gather(table, positions)
    if wraps and known.low < 0:
        positions = op.Where(positions < 0, positions + length, positions)
    # Both -1 and `length` are the row of zeros.
    shape = length + 1, table.shape[1]
    longer = Weight(table.name, table.dtype, shape, lambda: np.pad(table.numpy(), ((0, 1), (0, 0))))
    return op.Gather(longer, op.Clip(positions, -1, length))


@rule(
    lambda i, depth, values, axis, to, table: (
        op.optional(op.Cast(op.OneHot(i, depth, values, axis=axis), to=to)) @ table
    ),
    priority=Priority.FUSE,
    min_opset=12,
    examples=f"""g (int64[2] i) => (float[2,2] y)
        <int64 d = {{3}}, float[2] v = {{0, 1}}, {_TABLE}>
        {{ h = OneHot(i, d, v) y = MatMul(h, w) }}""",
)
def one_hot_product(
    g: Graph, i: Integral, depth: Constant, values: Constant, axis: int, table: Weight
) -> Tensor:
    """OneHot(i) @ table = Gather(table, i)"""
    require(values.tolist() == [0, 1] and axis in (-1, i.rank), "the rows are not one-hot")
    require(table.rank == 2 and depth.ravel().tolist() == [table.shape[0]], "it is no table")
    return _rows(g, table, i, wraps=True)


@rule(
    lambda i, steps, to, table: op.Cast(i == steps, to=to) @ table,
    priority=Priority.FUSE,
    min_opset=12,
    examples=f"""g (int64[2,1] i) => (float[2,2] y) <int64[3] r = {{0, 1, 2}}, {_TABLE}>
        {{ e = Equal(i, r) h = Cast<to = 1>(e) y = MatMul(h, w) }}""",
)
def comparison_product(g: Graph, i: Integral, steps: Constant, table: Weight) -> Tensor:
    """Cast(i == [0, 1, ...]) @ table = Gather(table, i)"""
    require(table.rank == 2 and steps.shape[-1:] == table.shape[:1], "it is no table")
    require(np.array_equal(steps.ravel(), np.arange(table.shape[0])), "it does not count the rows")
    require(i.shape[-1:] == (1,) and steps.ndim <= i.rank, "the positions are no column")
    return op.Squeeze(_rows(g, table, i, wraps=False), axes=[i.rank - 1])
