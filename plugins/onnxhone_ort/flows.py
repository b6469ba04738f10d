"""Which axes the runtime's own operators leave independent."""

import functools
from collections.abc import Callable

import onnx_ir as ir

from onnxhone import Graph
from onnxhone.analysis import Flow, aligned, flow_of

Rule = Callable[[Graph, ir.Node, int], Flow | None]


def _like(operator: str) -> Rule:
    return functools.partial(flow_of, like=operator)


def _given(node: ir.Node, *places: int) -> dict[int, ir.Value]:
    return {place: x for place, x in enumerate(node.inputs) if x is not None and place in places}


def _quantized_pair(g: Graph, node: ir.Node, axis: int) -> Flow:
    """Each operand is followed by a scalar scale and zero point."""
    return Flow({}, aligned(g, node, (0, 3), axis, g.get_rank(node.outputs[0])))


def _biased(g: Graph, node: ir.Node, axis: int) -> Flow:
    """The bias is as long as the last axis."""
    last = axis == g.get_rank(node.inputs[0]) - 1
    return Flow({0: axis, 1: 0} if last and _given(node, 1) else {0: axis})


def _skip_norm(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    x, skip = node.inputs[:2]
    if axis == g.get_rank(x) - 1 or not g.same_shape(x, skip):
        return None
    return Flow({0: axis, 1: axis})


def _rows(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """The second factor is a matrix, in some form of its own."""
    shape = g.get_shape(node.inputs[0])
    return Flow({0: axis}, depth=shape[-1]) if axis < len(shape) - 1 else None


def _scaled_rows(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """The kernel broadcasts its scales, which may then differ from row to row."""
    first = {size for x in _given(node, 2, 4).values() for size in g.get_shape(x)}
    second = {size for x in node.inputs[2:] if x for size in g.get_shape(x)[:-1]}
    is_plain = g.get_rank(node.inputs[1]) == 2 and first | second <= {1}
    return _rows(g, node, axis) if is_plain else None


def _fused_matmul(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    a, b = map(g.get_shape, node.inputs)
    if min(len(a), len(b)) < 2 or any(g.get_attribute(node, f"transBatch{x}") for x in "AB"):
        return None
    flips = [int(bool(g.get_attribute(node, f"trans{x}"))) for x in "AB"]
    turned = {0: len(a) - 2 + flips[0], 1: len(b) - 1 - flips[1]}
    flow = flow_of(g, node, axis, like="MatMul")
    return flow and flow._replace(equal={x: turned[x] for x in flow.equal}, depth=a[-1 - flips[0]])


def _multi_head_attention(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    key, padding = map(_given(node, 1, 4).get, (1, 4))
    if key is None or g.get_rank(node.inputs[0]) != 3 or g.get_attribute(node, "unidirectional"):
        return None
    if any(map(g.is_used, node.outputs[3:])) or any(node.inputs[8:]):
        return None
    if axis > 1 or g.get_rank(key) > 4 or (padding is not None and g.get_rank(padding) != 2):
        return None
    depth = 2 * g.get_shape(key)[-2]
    if axis == 0:
        batched = dict.fromkeys(_given(node, 0, 1, 2, 4, 6, 7), 0)
        return Flow(batched, aligned(g, node, [5], 0, 4), depth)
    return Flow({0: 1}, aligned(g, node, [5], 2, 4), depth, whole=(1, 2))


def _rotary(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """A single position is an offset, from which the operator counts."""
    shape, positions = map(g.get_shape, node.inputs[:2])
    tokens = (0, len(shape) - 2)
    if axis not in tokens or len(positions) != 2 or positions[tokens.index(axis)] != shape[axis]:
        return None
    return Flow({0: axis, 1: tokens.index(axis)})


# DynamicQuantizeMatMul is absent: it takes its scale from all rows together.
FLOWS: dict[str, Rule] = {
    **dict.fromkeys(("Gelu", "QuickGelu", "QLinearLeakyRelu", "QLinearSigmoid"), _like("Relu")),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _like("QuantizeLinear")),
    **dict.fromkeys(("BiasGelu", "FastGelu"), _biased),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _quantized_pair),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_norm),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _rows),
    "SimplifiedLayerNormalization": _like("RMSNormalization"),
    "MatMulIntegerToFloat": _scaled_rows,
    "FusedMatMul": _fused_matmul,
    "MultiHeadAttention": _multi_head_attention,
    "RotaryEmbedding": _rotary,
}
