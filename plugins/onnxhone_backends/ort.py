"""ONNX Runtime's faults. Most are its own optimizer's, which its users leave on."""

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import Faults, has_broadcast_weights, has_negative

FAULTS = Faults()
_MOVING = "MaxPool Reshape Slice Squeeze Transpose Unsqueeze"
CONTEXTUAL = frozenset(["Gather", *_MOVING.split()])


@FAULTS.of("Gather", "the runtime turns it into a wrong Slice, as its Range counts down")
def _gather_by_falling_range(g: Graph, node: ir.Node) -> bool:
    steps = g.node_before(node.inputs[1], "Range")
    return steps is not None and has_negative(g, steps.inputs[2])


@FAULTS.of(
    _MOVING,
    "from opset 21 on, the runtime fails as it moves a signed 8-bit quantization past it",
)
def _after_signed_bytes(g: Graph, node: ir.Node) -> bool:
    source = g.node_before(node.inputs[0], "DequantizeLinear") if g.main_opset >= 21 else None
    if source is None or g.is_constant(source.inputs[0]):
        return False
    requantized = g.next_nodes(node.outputs[0], "QuantizeLinear")
    return g.get_type(source.inputs[0]) == ir.DataType.INT8 and not requantized


UNTIL_1_23 = Faults()
UNTIL_1_23.of("LayerNormalization", "this release does not broadcast the weights")(
    has_broadcast_weights
)
