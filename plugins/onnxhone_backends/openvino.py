"""OpenVINO's faults."""

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import Faults, operand

FAULTS = Faults()


@FAULTS.of("LSTM", "OpenVINO ignores the peepholes")
def _with_peepholes(g: Graph, node: ir.Node) -> bool:
    return operand(node, 7) is not None


@FAULTS.of("Squeeze", "OpenVINO needs to know the rank of the result")
def _to_an_unknown_rank(g: Graph, node: ir.Node) -> bool:
    has_axes = "axes" in node.attributes or operand(node, 1) is not None
    return not has_axes and not all(isinstance(n, int) for n in g.get_shape(node.inputs[0]))


@FAULTS.of("LayerNormalization", "OpenVINO needs weights for each normalized axis")
def _with_weights_of_lower_rank(g: Graph, node: ir.Node) -> bool:
    axes = g.get_rank(node.inputs[0]) - g.get_axis(node)
    return any(weight is not None and g.get_rank(weight) < axes for weight in node.inputs[1:])
