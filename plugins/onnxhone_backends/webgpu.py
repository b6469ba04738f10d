"""What the WebGPU provider takes, and computes wrongly."""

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
