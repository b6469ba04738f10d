"""What the WebGPU provider computes wrongly, or only between copies."""

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import Faults, crops

FAULTS = Faults()


@FAULTS.wrong("Pad", "WebGPU wraps around before it crops")
def _wrapping_and_cropping(g: Graph, node: ir.Node) -> bool:
    return g.get_attribute(node, "mode") == "wrap" and crops(g, node)


@FAULTS.wrong("Conv com.microsoft::FusedConv", "WebGPU misreads channels that come in threes")
def _of_channels_in_threes(g: Graph, node: ir.Node) -> bool:
    made, read, *window = g.get_shape(node.inputs[1])
    is_product = {*window} == {1} and not any(g.get_attribute(node, "pads") or ())
    is_product &= {*(g.get_attribute(node, "strides") or [1])} == {1}
    in_threes = read != 3 and read % 3 == 0 and read % 4 != 0 and made % 4 == 0
    return in_threes and len(window) < 3 and not is_product and g.get_attribute(node, "group") == 1


@FAULTS.wrong("Pow", "WebGPU rounds powers of integers down")
def _of_integers(g: Graph, node: ir.Node) -> bool:
    return g.get_type(node.inputs[0]) == ir.DataType.INT32


@FAULTS.of("DequantizeLinear", "its codes come from the CPU")
def _of_a_quantizer(g: Graph, node: ir.Node) -> bool:
    return g.node_before(node.inputs[0], "QuantizeLinear") is not None
