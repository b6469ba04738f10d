"""MNN's faults. Most of them give a wrong result, and no error."""

import itertools

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import (
    RECURRENCES,
    Faults,
    crops,
    has_broadcast_weights,
    has_lengths,
    has_negative,
    nodes_before,
    operand,
)

FAULTS = Faults()
_POOLS = "AveragePool LpPool MaxPool"
_LANES = 16  # Of the widest vectors that MNN uses.


@FAULTS.of(_POOLS, "MNN crashes unless `strides` is written")
def _without_strides(g: Graph, node: ir.Node) -> bool:
    return "strides" not in node.attributes


@FAULTS.wrong("ConstantOfShape", "MNN leaves the tensor unfilled unless `value` is written")
def _without_value(g: Graph, node: ir.Node) -> bool:
    return "value" not in node.attributes


@FAULTS.wrong("LogSoftmax", "MNN takes another axis unless `axis` is written")
def _without_axis(g: Graph, node: ir.Node) -> bool:
    return "axis" not in node.attributes


@FAULTS.wrong("LogSoftmax", "MNN reads one axis where this opset spans several")
def _over_several_axes(g: Graph, node: ir.Node) -> bool:
    return g.main_opset < 13 and g.get_axis(node) < g.get_rank(node.inputs[0]) - 1


@FAULTS.wrong("Softmax", "on a short inner axis, MNN is wrong when the scores lie far apart")
def _on_a_short_inner_axis(g: Graph, node: ir.Node) -> bool:
    length, *inner = g.get_shape(node.inputs[0])[g.get_axis(node) :]
    is_short = isinstance(length, int) and length < _LANES
    return g.main_opset >= 13 and is_short and any(size != 1 for size in inner)


@FAULTS.wrong(_POOLS, "MNN ignores `dilations`")
def _dilated(g: Graph, node: ir.Node) -> bool:
    return "dilations" in node.attributes and set(g.get_attribute(node, "dilations")) != {1}


@FAULTS.wrong("AveragePool", "MNN counts the padding wrongly where more of it is at the end")
def _padded_more_at_the_end(g: Graph, node: ir.Node) -> bool:
    if "pads" not in node.attributes or not g.get_attribute(node, "count_include_pad"):
        return False
    pads = g.get_attribute(node, "pads")
    return any(begin < end for begin, end in zip(pads, pads[len(pads) // 2 :]))


@FAULTS.wrong("MaxPool Dropout", "MNN does not compute the second output")
def _with_a_second_output(g: Graph, node: ir.Node) -> bool:
    return any(g.is_used(value) for value in node.outputs[1:])


@FAULTS.of("LSTM", "MNN crashes unless all three outputs are written")
def _with_fewer_outputs(g: Graph, node: ir.Node) -> bool:
    return len(node.outputs) < 3


@FAULTS.wrong("Cast", "MNN keeps the number, and does not make it 0 or 1")
def _to_bool(g: Graph, node: ir.Node) -> bool:
    return g.get_attribute(node, "to") == ir.DataType.BOOL != g.get_type(node.inputs[0])


@FAULTS.wrong("Split", "MNN cuts wrongly unless the parts are equal or given, and none is empty")
def _uneven(g: Graph, node: ir.Node) -> bool:
    if operand(node, 1) is not None or "split" in node.attributes:
        return 0 in (g.get_constant_or_attribute(node, "split") or ())
    length = g.get_shape(node.inputs[0])[g.get_axis(node)]
    return g.main_opset >= 18 and length % len(node.outputs) != 0


@FAULTS.wrong("Pad Resize", "MNN ignores `axes`")
def _with_axes(g: Graph, node: ir.Node) -> bool:
    return "axes" in node.attributes or (node.op_type == "Pad" and operand(node, 3) is not None)


@FAULTS.wrong("Pad", "MNN pads with 0 before opset 11; try --target-opset 11")
def _by_an_attribute(g: Graph, node: ir.Node) -> bool:
    return "value" in node.attributes and g.get_attribute(node, "value") != 0


@FAULTS.wrong("Pad", "MNN is wrong where it mirrors or repeats along the first axis and another")
def _mirrored_along_the_batch(g: Graph, node: ir.Node) -> bool:
    pads = g.get_constant_or_attribute(node, "pads") or []
    axes = [axis for axis, pair in enumerate(zip(pads, pads[len(pads) // 2 :])) if any(pair)]
    return g.get_attribute(node, "mode") != "constant" and len(axes) > 1 and axes[0] == 0


@FAULTS.wrong("Slice", "MNN takes the steps for the axes unless both are written")
def _with_steps_alone(g: Graph, node: ir.Node) -> bool:
    return operand(node, 3) is None and operand(node, 4) is not None


@FAULTS.wrong("Resize", "MNN interpolates wrongly along a single axis")
def _linear_on_rank_3(g: Graph, node: ir.Node) -> bool:
    return g.get_rank(node.inputs[0]) == 3 and g.get_attribute(node, "mode") != "nearest"


@FAULTS.wrong("GatherElements ScatterElements", "MNN does not count negative indices from the end")
def _from_the_end(g: Graph, node: ir.Node) -> bool:
    return has_negative(g, node.inputs[1])


@FAULTS.wrong("Pow", "MNN needs the exponent in the type of the base")
def _of_two_types(g: Graph, node: ir.Node) -> bool:
    return g.get_type(node.inputs[0]) != g.get_type(node.inputs[1])


@FAULTS.wrong("PRelu", "MNN applies the slopes along axis 1")
def _along_another_axis(g: Graph, node: ir.Node) -> bool:
    x, slopes = node.inputs
    shape = [1] * (g.get_rank(x) - g.get_rank(slopes)) + list(g.get_shape(slopes))
    return any(size != 1 for axis, size in enumerate(shape) if axis != 1)


@FAULTS.wrong(
    "Gemm", "MNN is wrong where the first factor is transposed and the second is constant"
)
def _transposed_by_a_weight(g: Graph, node: ir.Node) -> bool:
    return bool(g.get_attribute(node, "transA")) and g.is_constant(node.inputs[1])


@FAULTS.wrong(
    "Where", "MNN does not broadcast the last operand if the middle one has the full size"
)
def _with_a_smaller_last_operand(g: Graph, node: ir.Node) -> bool:
    shapes = (g.get_shape(value)[::-1] for value in (*node.inputs[1:], *node.outputs))
    axes = list(itertools.zip_longest(*shapes, fillvalue=1))
    if all(last == 1 for _, last, _ in axes) or all(
        middle in (1, last) for middle, last, _ in axes
    ):
        return False
    return not any(middle == 1 and g.at_least(full, 2) for middle, _, full in axes)


@FAULTS.wrong("Mul", "MNN's converter takes this for a Gelu, which it approximates")
def _gelu(g: Graph, node: ir.Node) -> bool:
    scalings = nodes_before(g, [node], "Add Erf Div")
    halved = g.next_nodes(node.outputs[0], "Mul") if node.graph is not None else True
    return bool(halved) and any(scaling.inputs[0] in node.inputs for scaling in scalings)


FAULTS.wrong(RECURRENCES, "MNN ignores `sequence_lens`")(has_lengths)


@FAULTS.of("Max Min Sum", "MNN crashes on a single input")
def _of_one(g: Graph, node: ir.Node) -> bool:
    return len(node.inputs) == 1


FAULTS.wrong("Pad", "MNN is wrong on negative pads")(crops)
FAULTS.wrong("LayerNormalization", "MNN does not broadcast the weights")(has_broadcast_weights)
