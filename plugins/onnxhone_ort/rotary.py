"""Rotary position embeddings, for opsets that lack the standard operator."""

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Priority
from onnxhone.analysis import make_reshape
from onnxhone_fusions import Operands, RotaryEmbedding, Rotation, make_operands, make_table
from onnxhone_ort.operators import DOMAIN


class ContribRotaryEmbedding(RotaryEmbedding):
    """x * cos + Concat(-x2, x1) * sin = com.microsoft.RotaryEmbedding(x, positions, cos, sin)"""

    priority = Priority.FUSE + 1  # The standard operator goes first.
    min_opset = 11

    def apply(self, rotation: Rotation, g: Builder, *nodes: ir.Node) -> None:
        operands = make_operands(g, rotation)
        inputs = [operands.x, *_positions_and_tables(g, operands)]
        fused = g.make_node("RotaryEmbedding", inputs, domain=DOMAIN, **operands.attributes)
        operands.deliver(g, fused.outputs[0])


def _positions_and_tables(g: Builder, operands: Operands) -> list[ir.Value]:
    """The kernel looks each position up in tables of two axes."""
    tables = operands.rotation.cos, operands.rotation.sin
    batch, length, pairs = operands.sizes["b"], operands.sizes["s"], tables[0].shape[-1]
    if all(operands.spans(table) == (1, length) for table in tables):
        offset = g.make_initializer("first_position", np.zeros(1, np.int64))
        return [offset, *(make_table(g, table, [length, pairs]) for table in tables)]
    count = make_reshape(g, g.make_shape([batch * length]), [])
    rows = g.make_node("Range", [0, count, 1]).outputs[0]
    spread = (operands.for_each_position(g, table) for table in tables)
    flat = [g.make_node("Flatten", [table], axis=2).outputs[0] for table in spread]
    if not g.at_least(batch, 1):  # The kernel wants a row for each position even of an empty batch.
        flat = [g.make_node("Pad", [table, [0, 0, length, 0]]).outputs[0] for table in flat]
    return [make_reshape(g, rows, [batch, length]), *flat]
