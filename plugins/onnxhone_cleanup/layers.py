"""Conv, ConvTranspose, Gemm and BatchNormalization, absorbing arithmetic done by channel."""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_cleanup import affine
from onnxhone_cleanup.affine import AFFINE, Affine, Numbers, read_affine, read_numbers
from onnxhone_cleanup.sensitivity import is_rounded
from onnxhone_cleanup.weights import make_bias, make_scaled

# Each has its channels on axis 1, a weight as its second input and a bias as its third.
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "BatchNormalization", "InstanceNormalization")
_TYPES = (*affine.PRECISE, ir.DataType.FLOAT16)


class LayerAffine(PatternOptimization):
    """Layer(x, w, b) * s + t = Layer(x, w * s, b * s + t), and so for a BatchNormalization"""

    roots = (*AFFINE, "BatchNormalization")
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        layer = next(filter(None, (g.node_before(v, *_LAYERS) for v in node.inputs[:2])), None)
        if layer is None or g.is_used_more_than_once(layer.outputs[0]):
            return self.none(node, "no layer feeds this node alone")
        _, weight, bias = (*layer.inputs, None)[:3]
        require(g.is_constant(weight), "the weight is not constant")
        require(g.get_type(weight) in _TYPES, "the weight is too coarse")
        require(g.get_type(weight) == g.get_type(layer.outputs[0]), "the types are mixed")
        require(layer.op_type != "BatchNormalization" or _infers(g, layer), "it is training")
        rank, channels = _output_layout(g, layer)
        if node.op_type == "BatchNormalization":
            step = _read_batch_normalization(g, node)
        else:
            step = _read_by_channel(g, node, rank, channels)
        require(step.x is layer.outputs[0], "the layer gives an operand, not the data")
        require(affine.is_moderate(step.scale), "a factor is extreme")
        shift = step.shift
        if bias is not None:
            old = read_numbers(g, bias)
            if old is None:
                return self.none(node, "the bias is not constant and finite")
            old = old * g.get_attribute(layer, "beta", 1) * step.scale
            if shift is None or node.op_type == "BatchNormalization":
                shift = old if shift is None else old + shift
            else:
                shift = affine.shifted_bias(old, shift)
        if shift is not None and layer.op_type != "Gemm":
            shift = np.broadcast_to(shift, (channels,))
        return MatchResult(self, [layer, node], functools.partial(self.apply, step, shift))

    def apply(
        self, step: Affine, shift: Numbers | None, g: Builder, layer: ir.Node, node: ir.Node
    ) -> ir.Node:
        x, weight, bias = (*layer.inputs, None)[:3]
        if shift is not None:
            assert weight is not None
            bias = make_bias(g, bias or weight, bias.name if bias else f"{weight.name}_bias", shift)
        if np.any(step.scale != 1):
            weight = _scale_outputs(g, layer, step.scale)
        attributes: dict[str, Any] = g.get_attributes(layer) | {"beta": None}
        inputs = [x, weight, bias, *layer.inputs[3:]]
        return g.make_node(layer.op_type, inputs, name=layer.name, **attributes)


class FactorLayer(PatternOptimization):
    """Layer(x * s, w) = Layer(x, w * s), with a factor for each channel of x"""

    roots = ("Conv", "Gemm", "MatMul")
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        x, weight = node.inputs[:2]
        before = g.node_before(x, "Mul", "Div")
        if before is None or g.is_used_more_than_once(x) or not g.is_constant(weight):
            return self.none(node, "the input is not scaled for a constant weight alone")
        step = read_affine(g, before)
        if step is None or step.scale.size == 1:
            return self.none(node, "the input is not scaled by channel")
        require(g.get_type(weight) in affine.PRECISE, "the weight is too coarse")
        require(affine.is_moderate(step.scale), "a factor is extreme")
        require(not _is_normalized(g, step.x), "runtimes fuse a normalization only with its scale")
        require(not g.get_attribute(node, "transA"), "the channels are the rows of x")
        require(g.get_attribute(node, "group", 1) == 1, "the channels are grouped")
        shape, rank = g.get_shape(weight), g.get_rank(step.x)
        require(len(shape) >= 2 and rank == g.get_rank(x), "an operand lacks an axis")
        in_x = 1 if node.op_type == "Conv" else rank - 1
        by_columns = node.op_type == "Conv" or g.get_attribute(node, "transB")
        in_weight = 1 if by_columns else len(shape) - 2
        require(g.get_shape(step.x)[in_x] == shape[in_weight], "the factor may widen x")
        factors = _along(step.scale, rank, in_x, shape[in_weight])
        factors = factors.reshape(-1, *[1] * (len(shape) - in_weight - 1))

        def apply(g: Builder, before: ir.Node, node: ir.Node) -> ir.Node:
            inputs = [step.x, make_scaled(g, weight, factors), *node.inputs[2:]]
            return g.make_node(node.op_type, inputs, **g.get_attributes(node))

        return MatchResult(self, [before, node], apply)


def _is_normalized(g: Graph, x: ir.Value) -> bool:
    cast = g.node_before(x, "Cast")
    quotient = g.node_before(cast.inputs[0] if cast else x, "Div")
    return quotient is not None and g.node_before(quotient.inputs[1], "Sqrt") is not None


def _infers(g: Graph, normalization: ir.Node) -> bool:
    """Whether a BatchNormalization uses its stored statistics, one of each for a channel."""
    return (
        len(normalization.outputs) == 1
        and not g.get_attribute(normalization, "training_mode")
        and g.get_attribute(normalization, "spatial", 1) == 1
    )


def _output_layout(g: Graph, layer: ir.Node) -> tuple[int, Any]:
    """The rank of a layer's output, and how many channels it has."""
    shape = g.get_shape(layer.inputs[1])
    if layer.op_type == "Gemm":
        require(g.main_opset < 29 or g.get_rank(layer.inputs[0]) == 2, "it is not of matrices")
        return 2, shape[0 if g.get_attribute(layer, "transB") else 1]
    if layer.op_type == "ConvTranspose":
        return len(shape), shape[1] * g.get_attribute(layer, "group")
    rank = len(shape) if layer.op_type == "Conv" else g.get_rank(layer.inputs[0])
    require(rank >= 2, "there is no axis of channels")
    return rank, shape[0]


def _scale_outputs(g: Builder, layer: ir.Node, scale: Numbers) -> ir.Value:
    weight = layer.inputs[1]
    shape: Any = g.get_shape(weight)
    if scale.size == 1 or (layer.op_type == "Gemm" and not g.get_attribute(layer, "transB")):
        return make_scaled(g, weight, scale)
    if layer.op_type == "ConvTranspose":
        groups = g.get_attribute(layer, "group")
        view = (groups, shape[0] // groups, shape[1], -1)
        return make_scaled(g, weight, scale.reshape(groups, 1, -1, 1), view)
    return make_scaled(g, weight, scale.reshape(-1, *[1] * (len(shape) - 1)))


def _along(numbers: Numbers, rank: int, axis: int, size: Any) -> Numbers:
    """A constant as a scalar or a vector, if it varies along that axis alone."""
    require(numbers.ndim <= rank, "the constant raises the rank")
    if numbers.size == 1:
        return numbers.reshape(())
    padded = (1,) * (rank - numbers.ndim) + numbers.shape
    require(padded[axis] == numbers.size == size, "the constant does not go by channel")
    return numbers.reshape(-1)


def _read_by_channel(g: Graph, node: ir.Node, rank: int, channels: int) -> Affine:
    step = read_affine(g, node)
    require(step is not None, "it is not arithmetic with a finite constant")
    assert step is not None
    require(not affine.is_half_of_gelu(g, node), "the factor belongs to a GELU")
    require(not is_rounded(g, node.outputs[0]), "the last bit of the result matters")
    require(
        step.shift is None or affine.is_modest(step.shift), "a large term may be meant to round"
    )
    shift = None if step.shift is None else _along(step.shift, rank, 1, channels)
    return Affine(step.x, _along(step.scale, rank, 1, channels), shift)


def _read_batch_normalization(g: Graph, node: ir.Node) -> Affine:
    require(_infers(g, node), "it is training")
    x, *operands = node.inputs
    known = [numbers for value in operands if (numbers := read_numbers(g, value)) is not None]
    require(len(known) == len(operands), "a statistic is not constant and finite")
    weight, bias, mean, variance = known
    variance = variance + g.get_attribute(node, "epsilon")
    require(np.all(variance > 0), "it divides by zero")
    scale = weight / np.sqrt(variance)
    require(affine.is_modest(mean * scale), "the mean would cancel most digits of the product")
    assert x is not None
    return Affine(x, scale, bias - mean * scale)


PATTERNS: list[PatternOptimization] = [LayerAffine(), FactorLayer()]
