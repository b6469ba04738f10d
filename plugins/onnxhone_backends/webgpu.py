"""What the WebGPU provider computes wrongly, or only between copies."""

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import Faults, crops

FAULTS = Faults()


@FAULTS.wrong("Pad", "WebGPU wraps around before it crops")
def _wrapping_and_cropping(g: Graph, node: ir.Node) -> bool:
    return g.get_attribute(node, "mode") == "wrap" and crops(g, node)


@FAULTS.wrong("Pow", "WebGPU rounds powers of integers down")
def _of_integers(g: Graph, node: ir.Node) -> bool:
    return g.get_type(node.inputs[0]) == ir.DataType.INT32


@FAULTS.of("DequantizeLinear", "its codes come from the CPU")
def _of_a_quantizer(g: Graph, node: ir.Node) -> bool:
    return g.node_before(node.inputs[0], "QuantizeLinear") is not None
