"""Walking a model's graphs and nodes, and putting them in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._model.io.carried import graph_extras

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def subgraphs(node: ir.Node) -> Sequence[ir.Graph]:
    """The graphs in a node's attributes."""
    found: tuple[ir.Graph, ...] = ()
    for attribute in node.attributes.data.values():
        kind = attribute.type
        if (kind is _GRAPH or kind is _GRAPHS) and attribute.value is not None:
            found += (attribute.value,) if kind is _GRAPH else tuple(attribute.value)
    return found


def walk(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """Each node once, those of a subgraph before the node that owns it."""
    for node in nodes:
        for graph in subgraphs(node):
            yield from walk(graph)
        yield node


def graphs(graph: ir.Graph) -> list[ir.Graph]:
    """A graph and all those inside it."""
    return [graph, *(inner for node in walk(graph) for inner in subgraphs(node))]


def values(graph: ir.Graph) -> list[ir.Value]:
    """The named values that one graph defines."""
    given = dict.fromkeys(
        [*graph.inputs, *graph.initializers.values(), *graph_extras(graph).sparse]
    )
    return [*given, *(value for node in graph for value in node.outputs if value.name)]


def label(node: ir.Node) -> str:
    """What to call a node in a message."""
    return node.name or f"{node.op_type}:{next((v.name for v in node.outputs if v.name), '')}"


def describe(node: ir.Node) -> str:
    return f"{node.op_type} node {label(node)!r}"


def in_order(
    nodes: Sequence[ir.Node], reads: Callable[[ir.Node], Iterable[ir.Value | None]]
) -> list[ir.Node]:
    """`nodes` with each after those among them that it reads, and otherwise as they were."""
    waiting, ordered = set(nodes), list[ir.Node]()
    for first in nodes:
        if first not in waiting:
            continue
        path = {first: iter(reads(first))}
        while path:
            node, inputs = next(reversed(path.items()))
            for value in inputs:
                if value is not None and (producer := value.producer()) in waiting:
                    assert producer is not None
                    if producer in path:
                        raise Error(f"the graph has a cycle through {describe(producer)}")
                    path[producer] = iter(reads(producer))
                    break
            else:
                path.popitem()
                waiting.remove(node)
                ordered.append(node)
    return ordered


def all_reads(node: ir.Node) -> Sequence[ir.Value | None]:
    """A node's inputs and those of every node inside it."""
    if not subgraphs(node):
        return node.inputs
    return [value for inner in walk([node]) for value in inner.inputs]
