"""The links between onnx-ir's objects, read and changed in constant time.

This is the only module that touches their private fields. The public methods copy all of a value's
uses or a node's inputs at each call, which is quadratic on a wide graph, and cannot hand a value
over to another producer.
"""

from collections.abc import Collection, Iterable, Sequence

import onnx_ir as ir

_WIDE = 64


def uses(value: ir.Value) -> Collection[tuple[ir.Node, int]]:
    """A live view, which must not be held across a change."""
    return value._uses


def unattached_node(
    domain: str,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    attributes: Sequence[ir.Attr],
    outputs: int,
) -> ir.Node:
    """A node that its inputs do not know of."""
    node = ir.Node(domain, op_type, (), attributes, num_outputs=outputs, name="")
    node._inputs = tuple(inputs)
    return node


def attach(node: ir.Node, graph: ir.Graph, inputs: Iterable[ir.Value | None]) -> None:
    node._inputs = tuple(inputs)
    for index, value in enumerate(node._inputs):
        if value is not None:
            value._add_usage(node, index)
    node._graph = graph
    graph._nodes.append(node)


def detach(node: ir.Node) -> None:
    """Take a node out of its graph. It still shows what it read."""
    for index, value in enumerate(node._inputs):
        if value is not None:
            value._remove_usage(node, index)
    if node._graph is not None:
        node._graph._nodes.remove(node)
    node._graph = None


def set_input(node: ir.Node, index: int, value: ir.Value) -> None:
    inputs = node._inputs if isinstance(node._inputs, list) else list(node._inputs)
    inputs[index]._remove_usage(node, index)  # type: ignore[union-attr]
    inputs[index] = value
    value._add_usage(node, index)
    # A wide node keeps the list until `reorder`, so that each change does not copy it.
    node._inputs = inputs if len(inputs) > _WIDE else tuple(inputs)  # type: ignore[assignment]


def set_outputs(node: ir.Node, outputs: Iterable[ir.Value]) -> None:
    node._outputs = tuple(outputs)
    for index, value in enumerate(node._outputs):
        value._producer, value._index = node, index


def set_output(node: ir.Node, index: int, value: ir.Value) -> None:
    """Make `value` an output of `node`. Its users follow it without being touched."""
    release(node._outputs[index])
    node._outputs = (*node._outputs[:index], value, *node._outputs[index + 1 :])
    value._producer, value._index = node, index


def release(value: ir.Value) -> None:
    value._producer = value._index = None


def reorder(graph: ir.Graph, nodes: Sequence[ir.Node]) -> None:
    """Give a graph these nodes, in this order."""
    for node in nodes:
        node._inputs, node._graph = tuple(node._inputs), graph
    graph._nodes = type(graph._nodes)(nodes)


def order_uses(nodes: Iterable[ir.Node]) -> None:
    """List each value's uses in the order of these nodes, whatever changes led to them."""
    for node in nodes:
        for index, value in enumerate(node._inputs):
            if value is not None and len(value._uses) > 1:
                value._remove_usage(node, index)
                value._add_usage(node, index)


def forget_use(value: ir.Value, user: ir.Node, index: int) -> None:
    value._remove_usage(user, index)
