"""ONNX Runtime's faults. Most are its own optimizer's, which its users leave on."""

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import Faults, has_broadcast_weights, has_negative
from onnxhone_backends.propagation import CROSSED, requantized_after, requantized_in_gemm

FAULTS = Faults()
CONTEXTUAL = frozenset(["Gather", *CROSSED])


@FAULTS.wrong("Gather", "the runtime turns it into a wrong Slice, as its Range counts down")
def _gather_by_falling_range(g: Graph, node: ir.Node) -> bool:
    steps = g.node_before(node.inputs[1], "Range")
    return steps is not None and has_negative(g, steps.inputs[2])


FAULTS.of(" ".join(CROSSED), "the runtime fails as it moves a signed 8-bit quantization past it")(
    requantized_after
)


@FAULTS.of("Add", "the runtime fails as it makes a Gemm of it and a signed 8-bit quantization")
def _bias_after_signed_bytes(g: Graph, node: ir.Node) -> bool:
    return any(requantized_in_gemm(g, *pair) for pair in (node.inputs, node.inputs[::-1]))


@FAULTS.of("com.microsoft::GroupQueryAttention", "the kernel does not take heads this large")
def _with_large_heads(g: Graph, node: ir.Node) -> bool:
    size = g.get_shape(node.outputs[0])[-1] // g.get_attribute(node, "num_heads")
    return isinstance(size, int) and size > 512


@FAULTS.of("GRU LSTM RNN", "the kernel needs time on the first axis")
def _batch_first(g: Graph, node: ir.Node) -> bool:
    return bool(g.get_attribute(node, "layout"))


@FAULTS.of("EyeLike MelWeightMatrix RandomNormal RandomUniform", "the kernel gives no float16")
def _stating_float16(g: Graph, node: ir.Node) -> bool:
    """The runtime's own Casts help only where the type follows from an input's."""
    is_free = node.op_type != "EyeLike" or "dtype" in node.attributes
    return is_free and g.get_type(node.outputs[0]) == ir.DataType.FLOAT16


UNTIL_1_23 = Faults()


@UNTIL_1_23.of("ConvInteger", "this release needs unsigned weights")
def _of_signed_weights(g: Graph, node: ir.Node) -> bool:
    return g.get_type(node.inputs[1]) == ir.DataType.INT8


UNTIL_1_23.of("LayerNormalization", "this release does not broadcast the weights")(
    has_broadcast_weights
)
