"""OpenVINO's faults."""

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import Faults, operand, squeezes_free_sizes

FAULTS = Faults()
NAN_FAULTS = Faults()  # The portable default cannot heed these: MNN gets the mirrored form wrong.


@NAN_FAULTS.wrong("Greater GreaterOrEqual", "OpenVINO takes it to be true of NaN")
def _of_floats(g: Graph, node: ir.Node) -> bool:
    return g.get_type(node.inputs[0]).is_floating_point()


@FAULTS.wrong("LSTM", "OpenVINO ignores the peepholes")
def _with_peepholes(g: Graph, node: ir.Node) -> bool:
    return operand(node, 7) is not None


@FAULTS.of("If", "OpenVINO takes a condition of one axis at most")
def _on_a_matrix(g: Graph, node: ir.Node) -> bool:
    return g.get_rank(node.inputs[0]) > 1


FAULTS.of("Squeeze", "OpenVINO needs to know the rank of the result")(squeezes_free_sizes)


@FAULTS.of("LayerNormalization", "OpenVINO needs weights for each normalized axis")
def _with_weights_of_lower_rank(g: Graph, node: ir.Node) -> bool:
    axes = g.get_rank(node.inputs[0]) - g.get_axis(node)
    return any(weight is not None and g.get_rank(weight) < axes for weight in node.inputs[1:])
