"""Where ONNX Runtime's optimizer quantizes a signed 8-bit activation again, and gets it wrong.

It repeats a DequantizeLinear's quantization after each operator that only moves elements. From
opset 21 on it states the new QuantizeLinear's type, then makes the zero point unsigned, and fails
to load the model. Before that it states no type, and without a zero point loses negative numbers.
"""

import onnx_ir as ir

from onnxhone import Graph, ops
from onnxhone.analysis import query
from onnxhone_backends.faults import operand

CROSSED = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
Operand = ir.Value | None
_STATES_TYPE_SINCE = 21
_MOST_STEPS = 64
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def requantized_after(g: Graph, node: ir.Node) -> ir.Node | None:
    """The DequantizeLinear that is repeated wrongly in the run of `CROSSED` that ends here.

    One pair at its end protects a whole run: the runtime first repeats that pair backwards.
    """
    if g.next_nodes(node.outputs[0], "QuantizeLinear") or _is_followed(g, node):
        return None
    value = _past_no_ops(g, node.inputs[0])
    # What follows a node that is only staged cannot be seen, so a longer run may well be protected.
    for _ in range(0 if node.graph is None else _MOST_STEPS):
        before = g.node_before(value, *CROSSED)
        if before is None or g.next_nodes(value, "QuantizeLinear"):
            break
        value = _past_no_ops(g, before.inputs[0])
    return _at_risk(g, value)


@query
def requantized_in_gemm(g: Graph, product: Operand, bias: Operand) -> ir.Node | None:
    """The same for `product + bias`, which becomes a Gemm between Reshapes if sizes are fixed."""
    node = g.node_before(product, "MatMul")
    if node is None or g.is_used_more_than_once(product):
        return None
    x, w = node.inputs
    source = _at_risk(g, _past_no_ops(g, x))
    if source is None or g.get_rank(x) == 2 or g.get_rank(w) != 2:
        return None
    is_fixed = all(isinstance(size, int) for size in (*g.get_shape(x), *g.get_shape(w)))
    return source if is_fixed and g.get_shape(bias) == g.get_shape(w)[1:] else None


def unchanged_input(g: Graph, node: ir.Node) -> Operand:
    """The input that takes the node's place, if the runtime removes the node for doing nothing."""
    if node.domain or not node.inputs:
        return None
    x, result = node.inputs[0], node.outputs[0]
    if node.op_type in ("Identity", "Dropout"):
        return x
    if node.op_type in ("Cast", "CastLike"):
        typed = g.has_type(x) and g.has_type(result)
        return x if typed and g.get_type(x) == g.get_type(result) else None
    if node.op_type == "Expand":
        return x if g.same_shape(x, result) else None
    if node.op_type in _NEUTRAL:
        commutes = node.op_type in ops.COMMUTATIVE
        for kept, other in (node.inputs, node.inputs[::-1])[: 1 + commutes]:
            if g.is_constant_scalar(other, _NEUTRAL[node.op_type]):
                return kept
    return None


def _past_no_ops(g: Graph, value: Operand) -> Operand:
    for _ in range(_MOST_STEPS):
        node = g.node_before(value)
        if node is None or (earlier := unchanged_input(g, node)) is None:
            break
        value = earlier
    return value


def _is_followed(g: Graph, node: ir.Node) -> bool:
    """Whether the run goes on, to a node that has a pair to repeat backwards or may get one."""
    after = g.next_node(node.outputs[0], *CROSSED)
    if after is None or g.is_used_more_than_once(node.outputs[0]):
        return False
    ends = g.next_nodes(after.outputs[0], "QuantizeLinear")
    return not ends or (not g.is_used_more_than_once(after.outputs[0]) and _is_uniform(g, ends[0]))


def _at_risk(g: Graph, value: Operand) -> ir.Node | None:
    source = g.node_before(value, "DequantizeLinear")
    if source is None or not _is_uniform(g, source):
        return None
    steps = source.inputs[0]
    quantizer = g.node_before(steps, "QuantizeLinear")
    if all(g.is_constant(x) for x in (quantizer.inputs if quantizer else [steps]) if x):
        return None
    goes_wrong = (g.main_opset >= _STATES_TYPE_SINCE) == (operand(source, 2) is not None)
    return source if goes_wrong and g.get_type(steps) == ir.DataType.INT8 else None


def _is_uniform(g: Graph, node: ir.Node) -> bool:
    """Whether it has one constant scale and zero point for the whole tensor."""
    return all(g.is_constant_scalar(value) for value in node.inputs[1:] if value)
