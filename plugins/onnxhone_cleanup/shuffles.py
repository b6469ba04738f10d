"""Cutting a value up and joining it in another order, as a roll or a merge of patches does."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    Option,
    PatternOptimization,
    Priority,
    dims,
    ops,
    prefer,
    require,
)
from onnxhone.analysis import cuts_of, make_reshape
from onnxhone_cleanup import layout_examples

SHORTEST_ROW = Option("gather_row", 16, "Gather copies rows of fewer elements too slowly.")

_MOST_NODES = 32
_MOST_ELEMENTS = 1 << 22


def _sliced(g: Graph, node: ir.Node, x: Any) -> list[Any]:
    cuts = cuts_of(g, node)
    require(0 not in cuts, "it cuts the leading axis")
    return [x[tuple(slice(*cuts.get(axis, [None])) for axis in range(x.ndim))]]


def _split(g: Graph, node: ir.Node, x: Any) -> list[Any]:
    require(axis := g.get_axis(node), "it splits the leading axis")
    lengths: list[Any] = [g.get_shape(output)[axis] for output in node.outputs]
    return list(np.split(x, np.cumsum(lengths[:-1], dtype=np.int64), axis))


def _joined(g: Graph, node: ir.Node, *parts: Any) -> list[Any]:
    require(axis := g.get_axis(node), "it joins along the leading axis")
    return [np.concatenate(parts, axis)]


def _transposed(g: Graph, node: ir.Node, x: Any) -> list[Any]:
    perm = g.get_attribute(node, "perm")
    require(perm[:1] == [0], "it moves the leading axis")
    return [x.transpose(perm)]


# None of these mixes the items of the leading axis, so following one item tells about all.
_MOVES: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(
        ops.RESHAPING, lambda *given: [given[-1]]
    ),  # Each result is reshaped afterwards.
    "Slice": _sliced,
    "Split": _split,
    "Concat": _joined,
    "Transpose": _transposed,
}


def _moved(node: ir.Node) -> list[ir.Value | None]:
    return list(node.inputs if node.op_type == "Concat" else node.inputs[:1])


def _item_shape(g: Graph, value: ir.Value | None, items: dims.Size) -> list[int]:
    """The shape that a value has when the leading axis holds one item."""
    require(shape := g.get_shape(value), "a value is a scalar")
    sizes = [dims.quotient(shape[0], items), *shape[1:]]
    known = [size for size in sizes if isinstance(size, int)]
    require(len(known) == len(sizes), "a size other than the number of items varies")
    require(0 < math.prod(known) <= _MOST_ELEMENTS, "an item is empty, or too large to follow")
    return known


class ShuffleGather(PatternOptimization):
    """Slices, Concats, Reshapes and Transposes that only reorder the rows of x = one Gather"""

    roots = ("Concat",)
    examples = layout_examples.SHUFFLE_GATHER
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if len(node.inputs) > _MOST_NODES or not all(
            g.node_before(part, *_MOVES) for part in node.inputs
        ):
            return self.none(node, "a part is not cut from anything")
        last = node
        for _ in range(_MOST_NODES):
            later = g.next_node(last.outputs[0], *ops.LAYOUT)
            if later is None or g.is_output(last.outputs[0]):
                break
            last = later
        nodes, x = self._region(g, last)
        result, source = last.outputs[0], g.get_shape(x)
        require(len(source) > 1, "it has no rows")
        prefer(g.at_least(source[-1], g.get_option(SHORTEST_ROW)), "the rows are short")
        runs = [math.prod(g.get_shape(part)[g.get_axis(node) :]) for part in node.inputs]
        prefer(all(g.at_least(run, source[-1]) for run in runs), "the rows are broken up")
        items = self._items(g, x, result)
        require(items != 0, "it is empty")
        rows = self._rows(g, nodes, x, items)
        shape, count = g.get_shape(result), math.prod(_item_shape(g, x, items)[:-1])
        if (shape[0], shape[-1]) == (items, source[-1]) and len(shape) > 1:
            rows = rows.reshape(shape[1:-1])

        def apply(g: Builder, *_: ir.Node) -> None:
            table = make_reshape(g, x, [items, count, source[-1]])
            gathered = g.make_node("Gather", [table, rows], axis=1).outputs[0]
            g.replace(result, make_reshape(g, gathered, shape))

        return MatchResult(self, nodes, apply, only_if_smaller=True)

    def _region(self, g: Graph, last: ir.Node) -> tuple[list[ir.Node], ir.Value]:
        """The moving nodes that lead to `last`, in order, and the value that they start from."""
        nodes, sources, seen = list[ir.Node](), set[ir.Value | None](), set[ir.Node]()

        def visit(node: ir.Node) -> None:
            seen.add(node)
            prefer(len(seen) <= _MOST_NODES, "too many nodes take part")
            for value in _moved(node):
                if (earlier := g.node_before(value, *_MOVES)) is None:
                    sources.add(value)
                elif earlier not in seen:
                    visit(earlier)
            require(len(sources) <= 1, "the parts come from several values")
            nodes.append(node)

        visit(last)
        (source,) = sources
        assert source is not None
        return nodes, source

    def _items(self, g: Graph, *values: ir.Value) -> dims.Size:
        """The least of the leading sizes, which the others must be multiples of."""
        a, b = (math.prod(g.get_shape(value)[:1]) for value in values)
        return b if g.at_least(a, b) else a

    def _rows(self, g: Graph, nodes: list[ir.Node], x: ir.Value, items: dims.Size) -> Any:
        """Which row of x each row of the result is, found by moving the elements' numbers."""
        shapes = {v: _item_shape(g, v, items) for v in (x, *(v for n in nodes for v in n.outputs))}
        numbers: dict[ir.Value | None, Any] = {
            x: np.arange(math.prod(shapes[x]), dtype=np.int32).reshape(shapes[x])
        }
        for node in nodes:
            arrays = _MOVES[node.op_type](g, node, *(numbers[value] for value in _moved(node)))
            numbers.update((v, array.reshape(shapes[v])) for v, array in zip(node.outputs, arrays))
        result, width = numbers[nodes[-1].outputs[0]], shapes[x][-1]
        require(result.size % width == 0, "the rows are broken up")
        result = result.reshape(-1, width)
        rows = result[:, 0] // width
        require(
            (result == rows[:, None] * width + np.arange(width)).all(), "the rows are broken up"
        )
        return rows
