"""What TensorRT's parser refuses or misreads, by its sources.

None of it was run, and a later release may have mended it, so no fault is a `WrongResult`.
"""

from pathlib import Path

import onnx
import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import RECURRENCES, Engine, Faults, operand, squeezes_free_sizes

FAULTS = Faults()
_QUANTIZERS = "DequantizeLinear QuantizeLinear"
_QUANTIZED = ir.DataType.FLOAT4E2M1, ir.DataType.FLOAT8E4M3FN, ir.DataType.INT4, ir.DataType.INT8
_WITHOUT_UINT8 = """Abs Add ArgMax ArgMin Clip Concat ConstantOfShape Div Equal Expand EyeLike
    Gather GatherElements GatherND Greater GreaterOrEqual Less LessOrEqual Max MaxPool Min Mod Mul
    NonZero OneHot Pad ReverseSequence Scatter ScatterElements ScatterND Shrink Sign Slice Split
    Sub Tile TopK Trilu Upsample Where"""
# Other runtimes' operators, for which TensorRT brings no plugin.
_FOREIGN_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.")
_FOREIGN_OPERATORS = ("ATen", "SimplifiedLayerNormalization")


class TensorRt(Engine):
    file, faults = Path(__file__).with_name("tensorrt.toml"), (FAULTS,)

    def refusal(self, g: Graph, node: ir.Node) -> str | None:
        return None if _is_plugin(node) else super().refusal(g, node)


def _is_plugin(node: ir.Node) -> bool:
    """The parser looks for a plugin of any name that it does not know, whatever the domain."""
    if node.domain:
        return not node.domain.startswith(_FOREIGN_DOMAINS)
    return not onnx.defs.has(node.op_type) and node.op_type not in _FOREIGN_OPERATORS


@FAULTS.of(_QUANTIZERS, "TensorRT quantizes only to int8, int4, float8e4m3fn and float4e2m1")
def _of_another_type(g: Graph, node: ir.Node) -> bool:
    quantized = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
    return g.get_type(quantized) not in _QUANTIZED


@FAULTS.of(_QUANTIZERS, "TensorRT needs a zero point of 0")
def _asymmetric(g: Graph, node: ir.Node) -> bool:
    zero = g.get_computed_constant(operand(node, 2))
    return zero is not None and bool(zero.astype("float32").any())


@FAULTS.of(_QUANTIZERS, "TensorRT needs positive scales")
def _with_a_scale_up_to_0(g: Graph, node: ir.Node) -> bool:
    scale = g.get_computed_constant(node.inputs[1])
    return scale is not None and not (scale.astype("float32") > 0).all()


@FAULTS.of(_WITHOUT_UINT8, "TensorRT does not compute on uint8")
def _on_bytes(g: Graph, node: ir.Node) -> bool:
    values = (*node.inputs, *node.outputs)
    return any(g.has_type(value) and g.get_type(value) == ir.DataType.UINT8 for value in values)


@FAULTS.of("AveragePool LpPool MaxPool", "TensorRT has no dilated pools")
def _dilated(g: Graph, node: ir.Node) -> bool:
    return "dilations" in node.attributes and set(g.get_attribute(node, "dilations")) != {1}


@FAULTS.of(
    "Attention BatchNormalization LayerNormalization MaxPool",
    "TensorRT gives only the first output",
)
def _with_more_outputs(g: Graph, node: ir.Node) -> bool:
    # The parser goes by the names, whether or not anything reads them.
    return any(value.name for value in node.outputs[1:])


@FAULTS.of("Attention", "TensorRT refuses `softmax_precision`")
def _with_a_precision(g: Graph, node: ir.Node) -> bool:
    return "softmax_precision" in node.attributes


@FAULTS.of("LpPool TensorScatter", "TensorRT needs at least 4 axes")
def _below_rank_4(g: Graph, node: ir.Node) -> bool:
    return g.get_rank(node.inputs[0]) < 4


@FAULTS.of("GroupNormalization InstanceNormalization", "TensorRT needs at least 3 axes")
def _below_rank_3(g: Graph, node: ir.Node) -> bool:
    return g.get_rank(node.inputs[0]) < 3


@FAULTS.of("TopK", "TensorRT picks at most 3,840 elements")
def _of_too_many(g: Graph, node: ir.Node) -> bool:
    count = g.get_shape(node.outputs[0])[g.get_axis(node)]
    return isinstance(count, int) and count > 3840


@FAULTS.of("Resize Upsample", "TensorRT interpolates along the last 3 axes, or 2 if cubic")
def _along_an_outer_axis(g: Graph, node: ir.Node) -> bool:
    inner = {"linear": 3, "cubic": 2}.get(g.get_attribute(node, "mode"))
    if inner is None:
        return False
    sizes = zip(g.get_shape(node.inputs[0])[:-inner], g.get_shape(node.outputs[0]))
    return any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in sizes)


@FAULTS.of("Resize", "TensorRT takes `axes` only with sizes or constant scales")
def _by_free_scales_on_some_axes(g: Graph, node: ir.Node) -> bool:
    if "axes" not in node.attributes or operand(node, 3) or g.is_constant(operand(node, 2)):
        return False
    rank = g.get_rank(node.inputs[0])
    return [axis % rank for axis in g.get_attribute(node, "axes")] != list(range(rank))


@FAULTS.of("Resize", "TensorRT takes `tf_half_pixel_for_nn` only with the default rounding")
def _rounded_otherwise(g: Graph, node: ir.Node) -> bool:
    is_tf = g.get_attribute(node, "coordinate_transformation_mode") == "tf_half_pixel_for_nn"
    return bool(is_tf and g.get_attribute(node, "nearest_mode") != "round_prefer_floor")


@FAULTS.of("Einsum", "TensorRT takes only lower-case letters")
def _with_capitals(g: Graph, node: ir.Node) -> bool:
    return any(letter.isupper() for letter in g.get_attribute(node, "equation"))


@FAULTS.of(RECURRENCES, "TensorRT needs the same activations in both directions")
def _with_unequal_directions(g: Graph, node: ir.Node) -> bool:
    names = g.get_attributes(node).get("activations", ())
    is_both = g.get_attribute(node, "direction") == "bidirectional"
    return bool(is_both and names[: len(names) // 2] != names[len(names) // 2 :])


@FAULTS.of("DeformConv", "TensorRT needs the same padding at both ends")
def _padded_unevenly(g: Graph, node: ir.Node) -> bool:
    pads = g.get_attributes(node).get("pads", ())
    return bool(pads[: len(pads) // 2] != pads[len(pads) // 2 :])


@FAULTS.of("Dropout", "TensorRT has no training mode")
def _in_training(g: Graph, node: ir.Node) -> bool:
    return bool(g.get_constant_scalar(operand(node, 2)))


@FAULTS.of("STFT", "TensorRT takes only real signals")
def _complex(g: Graph, node: ir.Node) -> bool:
    return g.get_shape(node.inputs[0])[2:] == (2,)


@FAULTS.of("EyeLike", "TensorRT needs a fixed shape")
def _of_free_sizes(g: Graph, node: ir.Node) -> bool:
    return not all(isinstance(size, int) for size in g.get_shape(node.inputs[0]))


@FAULTS.of("Loop", "TensorRT needs a trip count to stack outputs")
def _stacking_without_a_count(g: Graph, node: ir.Node) -> bool:
    count, stacks = node.inputs[0], len(node.outputs) > len(node.inputs[2:])
    # The parser takes a count this large for none.
    return stacks and (count is None or g.get_constant_scalar(count) >= 2**31 - 1)


@FAULTS.of("Scan", "TensorRT needs at least one state")
def _without_a_state(g: Graph, node: ir.Node) -> bool:
    return bool(len(node.inputs) == g.get_attribute(node, "num_scan_inputs"))


# Release 11.2 brought rank 5, and its notes name these modes for it.
@FAULTS.of("GridSample", "TensorRT takes the modes of opset 20 for `nearest`")
def _by_a_renamed_mode(g: Graph, node: ir.Node) -> bool:
    is_renamed = g.get_attributes(node).get("mode") in ("linear", "cubic")
    return is_renamed and g.get_rank(node.inputs[0]) == 4


@FAULTS.of("Trilu", "TensorRT keeps the lower triangle unless `upper` is written")
def _without_upper(g: Graph, node: ir.Node) -> bool:
    return "upper" not in node.attributes


@FAULTS.of("RoiAlign", "TensorRT takes one sample a bin unless `sampling_ratio` is written")
def _without_a_ratio(g: Graph, node: ir.Node) -> bool:
    return "sampling_ratio" not in node.attributes


FAULTS.of("Squeeze", "TensorRT needs the axes where a size is free")(squeezes_free_sizes)
