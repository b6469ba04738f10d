"""Matrix products in the form for which the runtime packs a weight once, and stores it once."""

from typing import Annotated, Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, NoMatch, Priority, op, prefer, require, rule
from onnxhone.captures import Op, Tensor, Weight, one_of
from onnxhone_lowering.einsum import LowerEinsum

_LEAST_TABLE = 256  # Elements, which outweigh a Transpose in the file.


class EinsumAsMatMul(LowerEinsum):
    """An Einsum that sums products = MatMul between Transposes, which the runtime does faster"""

    priority = Priority.FUSE + 3  # Attention is read from its Einsums first.

    def check(self, g: Graph, node: ir.Node) -> None:
        left, _, result = g.get_attribute(node, "equation").partition("->")
        terms = [set(filter(str.isalpha, term)) for term in left.split(",")]
        prefer(len(terms) == 2 and terms[0] & terms[-1] - set(result), "it is no matrix product")
        prefer(g.get_type(node.outputs[0]) == ir.DataType.FLOAT, "it is not of float32")


def weights_in(g: Graph, graph: ir.Graph | None) -> list[Any]:
    """Of the MatMul nodes of one graph."""
    products = (node for node in graph or () if node.op_type == "MatMul" and not node.domain)
    return [node.inputs[1] for node in products if g.is_constant(node.inputs[1])]


@rule(
    lambda f, table, ids: f(table, ids),
    name="TiedTable",
    priority=Priority.ADAPT,
    examples="""g (int64[2] i) => (y)
        <float[3,2] table = {1, 2, 3, 4, 5, 6}, float[2,3] head = {1, 3, 5, 2, 4, 6}>
        { e = Gather(table, i) y = MatMul(e, head) }""",
)
def tied_table(g: Graph, f: Annotated[Op, one_of("Gather")], table: Weight, ids: Tensor) -> Tensor:
    """Gather(table, i) = Transpose(Gather(w, i, axis=1)), if a MatMul has w = Transpose(table)

    The MatMul stays as it is, for the runtime to pack and for quantizers to find.
    """
    require(table.rank == 2 and g.get_axis(f.node) == 0, "it looks up no rows")
    prefer(not g.is_used_more_than_once(f.node.inputs[0]), "the table would stay")
    prefer(table.size >= _LEAST_TABLE, "the table is small")
    wanted = f.node.graph, table.dtype, table.shape[::-1]
    for w in g.shared(f.node.graph, weights_in):
        is_alike = (w.graph, g.get_type(w), g.get_shape(w)) == wanted
        if is_alike and np.array_equal(Weight.of(g, w).numpy().T, table.numpy()):
            return op.Transpose(op.Gather(w, ids, axis=1), perm=[*range(1, ids.rank + 1), 0])
    raise NoMatch("no MatMul has the same weight")
