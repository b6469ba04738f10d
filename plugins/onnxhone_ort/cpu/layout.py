"""Which layouts the runtime is likely to use, and what they cost. Only profit rests on this.

On x86-64 it runs two-dimensional convolutions on blocks of channels, and keeps that layout through
some operators. Around any other it converts the whole tensor, there and back.
"""

import onnx_ir as ir

from onnxhone import Graph, ops
from onnxhone.analysis import count, query
from onnxhone.dims import Size

BLOCK = 8  # Channels.
_ALIGNMENT = 4
_DEPTH = 6
_LONG_RUN = 64  # Elements after the axis, on which each step then works as one vector.
_SHORT_AXIS = 32  # The runtime swaps two neighbouring axes quickly, unless one is shorter.
_CONVS = ("Conv", "com.microsoft::FusedConv")

KEPT = frozenset({"Relu", "Sigmoid", "Tanh", "HardSigmoid", "Gelu", "Add", "Sum", "Mul"})
KEPT |= {"com.microsoft::Gelu", "com.microsoft::QuickGelu"}
# These are kept only as the activation of a convolution that nothing else reads.
ACTIVATIONS = frozenset({"LeakyRelu", "Clip", "HardSwish"})


def has_blocked_kernel(g: Graph, conv: ir.Node) -> bool:
    """Whether a Conv is dense or depthwise, with constant weights that fill their blocks."""
    weight = conv.inputs[1]
    if not all(value is None or g.is_constant(value) for value in conv.inputs[1:3]):
        return False
    if g.get_type(weight) != ir.DataType.FLOAT or g.get_rank(weight) < 3:
        return False
    filters, channels = g.get_shape(weight)[:2]
    if (group := g.get_attribute(conv, "group")) > 1:
        return channels == 1 and filters == group and not group % _ALIGNMENT
    return g.at_least(filters, BLOCK) and (g.at_least(BLOCK, channels) or not channels % _ALIGNMENT)


def _is_blocked_conv(g: Graph, node: ir.Node) -> bool:
    return has_blocked_kernel(g, node) and g.get_rank(node.inputs[1]) == 4


@query
def is_blocked(g: Graph, value: ir.Value | None, depth: int = _DEPTH) -> bool:
    """Whether a value comes from a blocked convolution, through operators that keep the layout."""
    node = g.node_before(value, *_CONVS, *KEPT, *ACTIVATIONS, *ops.POOLS)
    if node is None or node.op_type in ("Conv", "FusedConv"):
        return node is not None and _is_blocked_conv(g, node)
    if node.op_type in ACTIVATIONS:
        return is_convolved(g, node.inputs[0])
    if not depth:  # A long run of residual sums.
        return any(is_convolved(g, x) for x in node.inputs)
    return all(g.same_shape(x, node.inputs[0]) and is_blocked(g, x, depth - 1) for x in node.inputs)


@query
def is_convolved(g: Graph, value: ir.Value | None) -> bool:
    """Whether a blocked convolution gives a value to one reader, which it may then take in."""
    conv = g.node_before(value, "Conv")
    return conv is not None and _is_blocked_conv(g, conv) and not g.is_used_more_than_once(value)


@query
def is_wanted_blocked(g: Graph, value: ir.Value, depth: int = 2) -> bool:
    """Whether a blocked convolution reads a value, at once or after an activation."""
    if any(_is_blocked_conv(g, conv) for conv in g.next_nodes(value, *_CONVS)):
        return True
    after = g.next_nodes(value, *(KEPT | ACTIVATIONS) - ops.BROADCASTING) if depth else []
    return any(is_wanted_blocked(g, node.outputs[0], depth - 1) for node in after)


def transposes_slowly(g: Graph, size: Size, *after: Size) -> bool:
    """Whether moving an axis behind those `after` it costs more than working on it in place."""
    long_run = not g.at_least(_LONG_RUN - 1, count(after))
    return long_run and (len(after) > 1 or g.at_least(_SHORT_AXIS - 1, size))
