"""Which integer kernels the runtime may make around a quantized activation, and which saturate.

Without VNNI, x86 multiplies unsigned by signed bytes and adds pairs of the products in 16 bits.
Two unsigned operands are widened first, and a signed activation gets no such kernel.
"""

from collections.abc import Iterator

import onnx_ir as ir

from onnxhone import Graph, ops, require
from onnxhone.analysis import query
from onnxhone_backends import unchanged_input

_SAFE_WEIGHT = 64  # 2 * 255 * 64 fits in 16 bits.
_PRODUCTS = ("Conv", "Gemm", "MatMul")
# The runtime moves a quantization across these, removes them, or folds them into a neighbour.
_TRANSPARENT = ops.MOVING | {"Cast", "Clip", "MaxPool", "Pad", "Relu"}


def products_around(g: Graph, quantizer: ir.Node) -> list[ir.Node]:
    """Those that read the activation and the one that gives it: a kernel has one type for both."""
    readers = g.next_nodes(quantizer.outputs[0])
    found = [node for reader in readers for node in _readers(g, reader.outputs[0])]
    if source := g.node_before(_origin(g, quantizer.inputs[0])):
        found.append(_biased_product(g, source) or source)
    return [node for node in dict.fromkeys(found) if not node.domain and node.op_type in _PRODUCTS]


@query
def wide_factor(g: Graph, weights: ir.Value | None) -> ir.Value | None:
    """The signed bytes behind a product's second operand, unless they are known to be small."""
    source = g.node_before(
        _origin(g, weights), "DequantizeLinear", "com.microsoft::DequantizeLinear"
    )
    if source is None or g.get_type(source.inputs[0]) != ir.DataType.INT8:
        return None
    steps = g.get_computed_constant(source.inputs[0])
    if steps is None or steps.min(initial=0) < -_SAFE_WEIGHT or steps.max(initial=0) > _SAFE_WEIGHT:
        return source.inputs[0]
    return None


def gets_weights_quantized(g: Graph, product: ir.Node) -> bool:
    """Between two pairs, the runtime makes signed bytes of float weights, in the full range."""
    if not g.is_constant(_origin(g, product.inputs[1])):
        return False
    last = product
    if (after := g.next_node(product.outputs[0], "Add")) and _biased_product(g, after) is product:
        last = after
    elif product.op_type == "MatMul":
        return False
    return any(node.op_type == "QuantizeLinear" for node in _readers(g, last.outputs[0]))


@query
def gets_integer_gemm(g: Graph, result: ir.Value, weights: ir.Value, bias: ir.Value) -> bool:
    """That needs zero points, and a bias in int32, which the runtime makes before a pair."""
    factor = g.node_before(weights, "DequantizeLinear")
    if factor is None or not any(factor.inputs[2:]):
        return False
    if source := g.node_before(bias, "DequantizeLinear"):
        return g.get_type(source.inputs[0]) == ir.DataType.INT32
    is_quantized = g.next_node(result, "QuantizeLinear") and not g.is_output(result)
    return bool(is_quantized) and g.is_constant(bias)


def reads_quantized(g: Graph, product: ir.Node) -> bool:
    source = g.node_before(_origin(g, product.inputs[0]))
    return source is not None and source.op_type == "DequantizeLinear"


@query
def is_made_unsigned(g: Graph, steps: ir.Value) -> bool:
    """On x86-64 the runtime does that itself to a pair with one zero point and one reader."""
    quantizer, reader = g.node_before(steps, "QuantizeLinear"), g.next_node(steps)
    if quantizer is None or reader is None or len(quantizer.inputs) < 3:
        return False
    is_shared = g.is_used_more_than_once(steps) or g.is_used_more_than_once(reader.outputs[0])
    return not is_shared and g.is_constant_scalar(quantizer.inputs[2])


def _passed_on(g: Graph, node: ir.Node) -> ir.Value | None:
    """The input whose quantization may end up on the node's result."""
    is_transparent = not node.domain and node.op_type in _TRANSPARENT
    return node.inputs[0] if is_transparent else unchanged_input(g, node)


def _origin(g: Graph, value: ir.Value | None) -> ir.Value | None:
    while (node := g.node_before(value)) and (earlier := _passed_on(g, node)):
        value = earlier
    return value


def _readers(g: Graph, value: ir.Value) -> Iterator[ir.Node]:
    values = [value]
    for value in values:
        require(not g.is_used_by_subgraph(value), "a subgraph may multiply it")
        for node in g.next_nodes(value):
            require(not g.has_side_effects(node), "a node of unknown meaning may multiply it")
            if _passed_on(g, node) is value:
                values += node.outputs
            else:
                yield node


def _biased_product(g: Graph, node: ir.Node) -> ir.Node | None:
    """The MatMul that may become one Gemm with this Add."""
    for value in node.inputs if node.op_type == "Add" else ():
        if product := g.node_before(value, "MatMul"):
            shape = g.get_shape(value) if g.has_shape(value) else ()
            if len(shape) == 2 or all(isinstance(size, int) for size in shape):
                return product
    return None
