"""GatherND and GatherElements, as a Gather by flat places."""

from typing import Any

from onnxhone import Graph, op, require
from onnxhone.captures import Integral, Tensor
from onnxhone_lowering.positions import element_numbers, row_numbers, rows_of
from onnxhone_lowering.stage import lowering


@lowering(
    lambda x, at, batch: op.GatherND(x, at, batch_dims=batch),
    min_opset=11,
    assumes="non_empty",
    examples="g (float[N,3] x, int64[N,1] i) => (y) { y = GatherND<batch_dims = 1>(x, i) }",
)
def lower_gather_nd(g: Graph, x: Tensor, at: Integral, batch: Any) -> Tensor:
    """GatherND(x, at) = Gather(the rows of x, Sum(at * strides))

    On an empty tensor, an index that is out of range now fails; the runtime let it pass.
    """
    if at.shape[-1] == 1 and not batch:
        return op.Gather(x, op.Squeeze(at, axes=[at.rank - 1]))
    pairs = zip(x.shape[:batch], at.shape)
    alike = all(a == b or not isinstance(a - b, int) for a, b in pairs)
    require(alike, "the batches differ")
    numbers, leading = row_numbers(g, x, at, batch)
    return op.Gather(rows_of(x, x.shape, leading), numbers)


@lowering(
    lambda x, at, axis: op.GatherElements(x, at, axis=axis),
    min_opset=11,
    examples="g (float[N,M] x, int64[N,M] i) => (y) { y = GatherElements<axis = 1>(x, i) }",
)
def lower_gather_elements(g: Graph, x: Tensor, at: Integral, axis: Any) -> Tensor:
    """GatherElements(x, at) = Gather(flat x, at * stride + the place along the other axes)"""
    if x.rank == 1:
        return op.Gather(x, at)
    return op.Gather(rows_of(x, x.shape, x.rank), element_numbers(g, x, at, axis))
