"""Keeping the runtime's optimizer from crashing on float16 products."""

import onnx_ir as ir

from onnxhone import Graph, Priority, op, prefer, rule
from onnxhone.analysis import query
from onnxhone.captures import Tensor


@query
def _crashes(g: Graph, factor: ir.Value) -> bool:
    """The runtime moves a Cast past a Transpose of the first axis, in order to fuse that.

    If the ranks then forbid the fusion, it crashes. In float16 it has put the Cast there itself.
    """
    cast = g.node_before(factor, "Cast")
    transpose = g.node_before(cast.inputs[0] if cast else factor, "Transpose")
    if transpose is None or not (cast or g.get_type(factor) == ir.DataType.FLOAT16):
        return False
    perm = g.get_attribute(transpose, "perm")
    return len(perm) > 2 and list(perm[:-2]) == list(range(1, len(perm) - 1))


@rule(
    lambda a, b: a @ b,
    priority=Priority.ADAPT + 1,
    examples="""g (float16[2,1,2] x, float16[2,1] w) => (float16[1,2,1] y)
    { t = Transpose<perm = [1, 0, 2]>(x) y = MatMul(t, w) }""",
)
def factors_of_one_rank(g: Graph, a: Tensor, b: Tensor) -> Tensor:
    """a @ b = Unsqueeze(a) @ Unsqueeze(b), with both factors of one rank"""
    prefer(a.rank != b.rank and (_crashes(g, a) or _crashes(g, b)), "the runtime loads it")
    rank = max(a.rank, b.rank, 2)
    # A vector stands for a row on the left, and for a column on the right.
    axes = (
        [*range(rank - a.rank)],
        [*range(rank - 2), rank - 1] if b.rank == 1 else [*range(rank - b.rank)],
    )
    left, right = (op.Unsqueeze(x, axes=added) if added else x for x, added in zip((a, b), axes))
    vector = [rank - 2] * (a.rank == 1) + [rank - 1] * (b.rank == 1)
    return op.Squeeze(left @ right, axes=vector) if vector else left @ right
