"""OpenCV's faults."""

import itertools

import onnx_ir as ir

from onnxhone import Graph, ops
from onnxhone_backends.faults import (
    Faults,
    has_broadcast_weights,
    has_lengths,
    nodes_before,
    operand,
)

FAULTS = Faults()
FUSED_FAULTS = Faults()  # `--target-opset 23` forms these operators all the same.
LAYOUT_FAULTS = Faults()
_BLOCKING = ops.CONVOLUTIONS | ops.POOLS  # They give their results with the channels in blocks.
_KEEPING = ops.ELEMENTWISE | {"BatchNormalization", "Concat", "InstanceNormalization", "Pad"}
_MOST_STEPS = 64


@FAULTS.of("Mul", "OpenCV crashes on a Gelu that is spelled as x * (0.5 * (1 + ...))")
def _gelu_halved_first(g: Graph, node: ir.Node) -> bool:
    sums = nodes_before(g, [node], "Mul Add")
    firsts = nodes_before(g, sums, "Erf Div") + nodes_before(g, sums, "Tanh Mul Add Mul Mul Mul")
    return any(first.inputs[0] in node.inputs for first in firsts)


@FUSED_FAULTS.of(
    "Attention", "OpenCV needs computed queries, keys and values, and no count of keys"
)
def _of_constants(g: Graph, node: ir.Node) -> bool:
    return any(map(g.is_constant, node.inputs[:3])) or any(node.inputs[6:])


@FUSED_FAULTS.of("RotaryEmbedding", "OpenCV needs positions where cos or sin is a constant")
def _of_constant_angles(g: Graph, node: ir.Node) -> bool:
    return not any(node.inputs[3:]) and any(map(g.is_constant, node.inputs[1:3]))


@FAULTS.of("Resize", "OpenCV does not take `axes`")
def _with_axes(g: Graph, node: ir.Node) -> bool:
    return "axes" in node.attributes


@FAULTS.of("Resize", "OpenCV does not resize a single axis")
def _of_rank_3(g: Graph, node: ir.Node) -> bool:
    return g.get_rank(node.inputs[0]) == 3


@FAULTS.of("Resize", "OpenCV fails unless `mode` is written")
def _without_mode(g: Graph, node: ir.Node) -> bool:
    return "mode" not in node.attributes


@FAULTS.of("GRU", "on a batch, OpenCV fails from the second run on unless `initial_h` is written")
def _without_a_state(g: Graph, node: ir.Node) -> bool:
    if operand(node, 5) is not None:
        return False
    x, axis = node.inputs[0], 0 if g.get_attribute(node, "layout") else 1
    return not g.has_shape(x) or g.get_shape(x)[axis] != 1


@FAULTS.of("GRU", "from the second run on, OpenCV reads an unnamed `Y` as each absent input")
def _with_unnamed_operands(g: Graph, node: ir.Node) -> bool:
    is_staged = node.graph is None  # Its outputs get their names later.
    return not is_staged and None in node.inputs and not node.outputs[0].name


@LAYOUT_FAULTS.of("InstanceNormalization", "after a convolution, OpenCV has it only for images")
def _on_blocks_of_another_rank(g: Graph, node: ir.Node) -> bool:
    if g.get_rank(node.inputs[0]) == 4:
        return False
    values = [node.inputs[0]]
    for value in itertools.islice(values, _MOST_STEPS):
        source = g.node_before(value)
        if source is not None and source.op_type in _BLOCKING:
            return True
        if source is not None and source.op_type in _KEEPING:
            values += [x for x in source.inputs if x and x not in values and not g.is_constant(x)]
    return len(values) > _MOST_STEPS


FAULTS.of("LayerNormalization", "OpenCV does not broadcast the weights")(has_broadcast_weights)
FAULTS.wrong("LSTM", "OpenCV ignores `sequence_lens`")(has_lengths)
