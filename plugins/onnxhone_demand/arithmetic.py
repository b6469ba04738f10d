"""Flows through elementwise operators, reductions, norms and quantization."""

import onnx_ir as ir

from onnxhone import Graph, ops
from onnxhone_demand.flow import Flow, Rule, aligned, present
from onnxhone_demand.parts import Part


def _unary(g: Graph, node: ir.Node, part: Part) -> Flow:
    return Flow({0: part.axis})


def _broadcasting(g: Graph, node: ir.Node, part: Part) -> Flow:
    rank = g.get_rank(node.outputs[0])
    return Flow({}, aligned(g, node, range(len(node.inputs)), part.axis, rank))


def _quantized_pair(g: Graph, node: ir.Node, part: Part) -> Flow:
    """Each operand is followed by a scalar scale and zero point."""
    return Flow({}, aligned(g, node, (0, 3), part.axis, g.get_rank(node.outputs[0])))


def _biased(g: Graph, node: ir.Node, part: Part) -> Flow:
    """The bias is as long as the last axis."""
    last = part.axis == g.get_rank(node.inputs[0]) - 1
    return Flow({0: part.axis, 1: 0} if last and present(node, 1) else {0: part.axis})


def _on_one_axis(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    return None if g.get_axis(node) == part.axis else Flow({0: part.axis})


def _from_an_axis_on(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    """Rows are normalized one by one, and all by the same weights."""
    axis, rank = g.get_attribute(node, "axis", -1), g.get_rank(node.inputs[0])
    weights = aligned(g, node, range(1, len(node.inputs)), part.axis, rank)
    if any(a >= 0 and g.get_shape(node.inputs[place])[a] != 1 for place, a in weights.items()):
        return None
    return Flow({0: part.axis}) if part.axis < axis % rank else None


def _softmax(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    return (_on_one_axis if g.main_opset >= 13 else _from_an_axis_on)(g, node, part)


def _cumulative(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    axis = g.get_constant_scalar(node.inputs[1]) % g.get_rank(node.inputs[0])
    return None if axis == part.axis else Flow({0: part.axis})


def _reduction(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    rank = g.get_rank(node.inputs[0])
    if node.op_type in ops.REDUCTIONS:
        axes = g.get_constant_or_attribute(node, "axes")
    else:
        axes = [g.get_axis(node)]
    if axes is None:
        return None
    left = sorted(set(range(rank)) - {axis % rank for axis in axes})
    if not g.get_attribute(node, "keepdims"):
        return Flow({0: left[part.axis]})
    return Flow({0: part.axis}) if part.axis in left else None


def _skip_norm(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    x, skip = node.inputs[:2]
    if part.axis == g.get_rank(x) - 1 or not g.same_shape(x, skip):
        return None
    return Flow({0: part.axis, 1: part.axis})


def _per_item(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    return None if part.axis else Flow({0: 0})


def _per_channel(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    """Each channel of each item by itself. Any further input has a number for each channel."""
    if part.axis > 1 or len(node.outputs) > 1:  # MaxPool's indices count through all of x.
        return None
    weights = range(1, len(node.inputs)) if part.axis else ()
    return Flow({0: part.axis} | dict.fromkeys(weights, 0))


def _batch_norm(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    training = len(node.outputs) > 1 or g.get_attribute(node, "training_mode")
    if training or not g.get_attribute(node, "spatial", 1):
        return None
    return _per_channel(g, node, part) if part.axis == 1 else Flow({0: part.axis})


def _quantization(g: Graph, node: ir.Node, part: Part) -> Flow | None:
    """The scale is given, so it does not depend on the elements that are left out."""
    scales = [place for place in (1, 2) if present(node, place)]
    if set(g.get_shape(node.inputs[1])) <= {1}:
        return Flow({0: part.axis})
    on_axis = g.get_attribute(node, "axis", 1) % g.get_rank(node.inputs[0]) == part.axis
    if g.get_attribute(node, "block_size"):
        return None if on_axis else Flow(dict.fromkeys([0, *scales], part.axis))
    return Flow({0: part.axis} | dict.fromkeys(scales if on_axis else (), 0))


def _contrib(*names: str) -> list[str]:
    return [f"com.microsoft::{name}" for name in names]


RULES: dict[str, Rule] = {
    **dict.fromkeys((*ops.UNARY, "CastLike"), _unary),
    **dict.fromkeys((*ops.BROADCASTING, "PRelu"), _broadcasting),
    **dict.fromkeys((*ops.REDUCTIONS, "ArgMax", "ArgMin"), _reduction),
    **dict.fromkeys(ops.SOFTMAXES, _softmax),
    **dict.fromkeys(("LpNormalization", "TopK"), _on_one_axis),
    "CumSum": _cumulative,
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _from_an_axis_on
    ),
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _per_item,
    **dict.fromkeys(
        (*ops.POOLS, "GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization"), _per_channel
    ),
    **dict.fromkeys((*ops.QUANTIZATION, *_contrib(*ops.QUANTIZATION)), _quantization),
    **dict.fromkeys(_contrib("Gelu", "QuickGelu", "QLinearLeakyRelu", "QLinearSigmoid"), _unary),
    **dict.fromkeys(_contrib("BiasGelu", "FastGelu"), _biased),
    **dict.fromkeys(_contrib("QLinearAdd", "QLinearMul"), _quantized_pair),
    **dict.fromkeys(
        _contrib("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_norm
    ),
}
