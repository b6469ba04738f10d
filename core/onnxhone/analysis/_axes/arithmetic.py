"""Flows through elementwise operators, reductions, norms and quantization."""

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph.queries import Graph
from onnxhone.analysis._axes.flow import Flow, Rule, aligned, present


def _unary(g: Graph, node: ir.Node, axis: int) -> Flow:
    return Flow({0: axis})


def _broadcasting(g: Graph, node: ir.Node, axis: int) -> Flow:
    rank = g.get_rank(node.outputs[0])
    return Flow({}, aligned(g, node, range(len(node.inputs)), axis, rank))


def _dropout(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    return None if g.has_side_effects(node) else Flow({0: axis})


def _on_one_axis(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    return None if g.get_axis(node) == axis else Flow({0: axis})


def _from_an_axis_on(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """Rows are normalized one by one, and all by the same weights."""
    first, rank = g.get_attribute(node, "axis", -1), g.get_rank(node.inputs[0])
    weights = aligned(g, node, range(1, len(node.inputs)), axis, rank)
    if any(a >= 0 and g.get_shape(node.inputs[place])[a] != 1 for place, a in weights.items()):
        return None
    return Flow({0: axis}) if axis < first % rank else None


def _softmax(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    return (_on_one_axis if g.main_opset >= 13 else _from_an_axis_on)(g, node, axis)


def _cumulative(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    summed = g.get_constant_scalar(node.inputs[1]) % g.get_rank(node.inputs[0])
    return None if summed == axis else Flow({0: axis})


def _reduction(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    rank = g.get_rank(node.inputs[0])
    if node.op_type in ops.REDUCTIONS:
        axes = g.get_constant_or_attribute(node, "axes")
    else:
        axes = [g.get_axis(node)]
    if axes is None:
        return None
    left = sorted(set(range(rank)) - {reduced % rank for reduced in axes})
    if not g.get_attribute(node, "keepdims"):
        return Flow({0: left[axis]})
    return Flow({0: axis}) if axis in left else None


def _per_channel(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """Each channel of each item by itself. Any further input has a number for each channel."""
    if axis > 1 or len(node.outputs) > 1:  # MaxPool's indices count through all of x.
        return None
    weights = range(1, len(node.inputs)) if axis else ()
    return Flow({0: axis} | dict.fromkeys(weights, 0))


def _batch_norm(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    training = len(node.outputs) > 1 or g.get_attribute(node, "training_mode")
    if training or not g.get_attribute(node, "spatial", 1):
        return None
    return _per_channel(g, node, axis) if axis == 1 else Flow({0: axis})


def _quantization(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """The scale is given, so it does not depend on the elements that are left out."""
    scales = [place for place in (1, 2) if present(node, place)]
    if set(g.get_shape(node.inputs[1])) <= {1}:
        return Flow({0: axis})
    on_axis = g.get_attribute(node, "axis", 1) % g.get_rank(node.inputs[0]) == axis
    if g.get_attribute(node, "block_size"):
        return None if on_axis else Flow(dict.fromkeys([0, *scales], axis))
    return Flow({0: axis} | dict.fromkeys(scales if on_axis else (), 0))


RULES: dict[str, Rule] = {
    **dict.fromkeys((*ops.UNARY, "CastLike"), _unary),
    **dict.fromkeys((*ops.BROADCASTING, "PRelu"), _broadcasting),
    **dict.fromkeys((*ops.REDUCTIONS, "ArgMax", "ArgMin"), _reduction),
    **dict.fromkeys(ops.SOFTMAXES, _softmax),
    **dict.fromkeys(("LpNormalization", "TopK"), _on_one_axis),
    "CumSum": _cumulative,
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _from_an_axis_on),
    "BatchNormalization": _batch_norm,
    "Dropout": _dropout,
    **dict.fromkeys(
        (*ops.POOLS, "GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization"), _per_channel
    ),
    **dict.fromkeys(ops.QUANTIZATION, _quantization),
}
