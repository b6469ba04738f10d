"""The way of a constant factor, upstream through linear operators to the constants that take it."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, analysis, build, ops
from onnxhone.captures import Weight
from onnxhone_cleanup.affine import is_half_of_gelu
from onnxhone_cleanup.weights import Numbers, scaled

RECTIFYING = frozenset(["Relu", "LeakyRelu"])  # These let a positive factor through.
_FIRST, _SECOND, _WEIGHTS, _ALL = slice(0, 1), slice(1, 2), slice(1, 3), slice(None)
# The ways to scale an operator's result: each is a range of inputs to scale instead.
_WAYS = {
    **dict.fromkeys(ops.LINEAR | RECTIFYING, (_FIRST,)),
    **dict.fromkeys(ops.NORMALIZATIONS | ops.PRODUCTS, (_WEIGHTS,)),
    **dict.fromkeys(("Add", "Sub", "Concat"), (_ALL,)),
    **dict.fromkeys(("Mul", "Div"), (_SECOND, _FIRST)),
    "MatMul": (_FIRST, _SECOND),
}
# The same, for a factor that varies along the last axis.
_WAYS_BY_COLUMN = {
    **{f: _WAYS[f] for f in ("Add", "Sub", "Mul", "LayerNormalization", "RMSNormalization")},
    "MatMul": (_SECOND,),
}
_MOST_VISITS = 96
_MOST_NODES = 24
_MOST_READERS = 4
_MOST_COPIED = 256  # Elements of a constant that others read too.
_MOST_COLUMNS = 1 << 16
_MOST_READ = 4096  # Elements of a constant that is looked at while matching.


class _Hop(NamedTuple):
    """A node's `outputs` are scaled by `factor` if its inputs are, by theirs."""

    outputs: Sequence[ir.Value]
    factor: Numbers
    inputs: dict[int, Numbers]


Route = dict[ir.Node, _Hop]


class _Search:
    """The routes by which a factor reaches constants. It gives up after a fixed effort."""

    def __init__(self, g: Graph) -> None:
        self._g, self._visits = g, itertools.count()

    def routes(self, wanted: list[tuple[Any, Numbers]], route: Route) -> Iterator[Route]:
        if not wanted:
            yield route
            return
        g, (value, factor), rest = self._g, wanted[0], wanted[1:]
        if next(self._visits) > _MOST_VISITS or len(route) > _MOST_NODES:
            return
        if factor.ndim and not (g.has_shape(value) and g.get_shape(value)[-1:] == factor.shape):
            return
        node = g.node_before(value)
        if g.is_constant(value):
            if _takes_factor(g, value, factor):
                yield from self.routes(rest, route)
        elif node in route:
            if value in route[node].outputs and route[node].factor is factor:
                yield from self.routes(rest, route)
        elif node is not None and not node.domain and g.shared(value, _readers) is not None:
            for hop in self._hops(node, value, factor):
                more = [(node.inputs[position], own) for position, own in hop.inputs.items()]
                yield from self.routes(more + rest, {**route, node: hop})

    def _hops(self, node: ir.Node, value: ir.Value, factor: Numbers) -> Iterator[_Hop]:
        g, name = self._g, node.op_type
        if (len(node.outputs) > 1 and name != "Split") or is_half_of_gelu(g, node):
            return
        if name in RECTIFYING and not np.all(factor > 0):
            return
        right = node.inputs[1] if name == "MatMul" and factor.ndim else None
        if right and not (g.has_rank(right) and g.get_rank(right) >= 2):
            return
        present = [position for position, operand in enumerate(node.inputs) if operand]
        for way in (_WAYS_BY_COLUMN if factor.ndim else _WAYS).get(name, ()):
            if name == "Div" and way is _SECOND:
                if analysis.read_affine(g, node):
                    yield _Hop(node.outputs, factor, {1: np.array(1 / factor)})
            else:
                yield _Hop(node.outputs, factor, dict.fromkeys(present[way], factor))
        if name == "Split" and not factor.ndim:
            columns = _factors_by_column(g, node, value, factor)
            if columns is not None:
                yield _Hop([value], factor, {0: columns})


def find_route(g: Graph, value: ir.Value | None, factor: Numbers, reader: ir.Node) -> Route | None:
    """A route that scales `value` for `reader`, and no value that anything else reads."""
    routes = _Search(g).routes([(value, factor)], {})
    return next((route for route in routes if _is_closed(g, route, reader)), None)


def _is_closed(g: Graph, route: Route, reader: ir.Node) -> bool:
    for value in (value for hop in route.values() for value in hop.outputs):
        readers = g.shared(value, _readers)
        if readers is None or any(node is not reader and node not in route for node in readers):
            return False
    return True


def _takes_factor(g: Graph, constant: ir.Value | None, factor: Numbers) -> bool:
    """Whether a constant can be scaled without a large copy, and without extreme results."""
    count = Weight.of(g, constant).size
    if g.get_type(constant) not in analysis.PRECISE:
        return False
    if count > _MOST_COPIED and g.is_used_more_than_once(constant):
        return False
    if count > _MOST_READ:
        return True
    numbers = analysis.read_numbers(g, constant)
    if numbers is None or not analysis.is_modest(numbers):
        return False
    before, after = (np.array(np.abs(array).max()) for array in (numbers, numbers * factor))
    return analysis.is_moderate(after) and not analysis.Affine.is_detour(before, after)


def _readers(g: Graph, value: ir.Value) -> list[ir.Node] | None:
    """None if the value is too widely known to be changed."""
    readers = g.next_nodes(value)
    visible = g.is_output(value) or g.is_used_by_subgraph(value)
    return None if visible or len(readers) > _MOST_READERS else readers


def _factors_by_column(g: Graph, split: ir.Node, part: ir.Value, factor: Numbers) -> Numbers | None:
    """What scales one part of a Split of the last axis, and leaves the others."""
    known = len(split.outputs) <= _MOST_NODES and g.has_shape(split.inputs[0])
    if not known or g.get_axis(split) != g.get_rank(part) - 1:
        return None
    widths = [size for v in split.outputs if isinstance(size := g.get_shape(v)[-1], int)]
    if len(widths) < len(split.outputs) or sum(widths) > _MOST_COLUMNS:
        return None
    return np.repeat([float(factor) if v is part else 1.0 for v in split.outputs], widths)


def follow_route(g: Builder, route: Route, value: Any, factor: Numbers) -> Any:
    """Stage the route's nodes anew, and give the scaled `value`."""

    @functools.cache
    def stage(node: ir.Node) -> ir.Node:
        hop, inputs = route[node], list(node.inputs)
        for position, own in hop.inputs.items():
            inputs[position] = follow(inputs[position], own)
        return g.remake(node, inputs, [None if v in hop.outputs else v for v in node.outputs])

    def follow(value: Any, factor: Numbers) -> Any:
        if g.is_constant(value):
            return build(g, scaled(Weight.of(g, value), factor))
        return stage(value.producer()).outputs[value.index()]

    return follow(value, factor)
