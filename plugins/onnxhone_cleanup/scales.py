"""Constant factors that travel through linear operators until other constants take them in."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_cleanup import affine
from onnxhone_cleanup.affine import Affine, Numbers, element_count, read_affine, read_numbers
from onnxhone_cleanup.rebuilding import remake, remake_run
from onnxhone_cleanup.weights import make_scaled

_MOVING = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Expand", "Gather")
_RECTIFYING = ("Relu", "LeakyRelu")  # These let a positive factor through.
_NORMALIZING = ("LayerNormalization", "RMSNormalization", "InstanceNormalization")
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_FIRST, _SECOND, _WEIGHTS, _ALL = slice(0, 1), slice(1, 2), slice(1, 3), slice(None)
# The ways to scale an operator's result: each is a range of inputs to scale instead.
_WAYS = {
    **dict.fromkeys((*_MOVING, *_RECTIFYING, "Neg", "Split"), (_FIRST,)),
    **dict.fromkeys((*_NORMALIZING, "Gemm", "Conv", "ConvTranspose"), (_WEIGHTS,)),
    **dict.fromkeys(("Add", "Sub", "Concat"), (_ALL,)),
    "Mul": (_SECOND, _FIRST),
    "Div": (_SECOND, _FIRST),
    "MatMul": (_FIRST, _SECOND),
}
# The same, for a factor that varies along the last axis.
_WAYS_BY_COLUMN = {name: _WAYS[name] for name in ("Add", "Sub", "Mul", *_NORMALIZING[:2])}
_WAYS_BY_COLUMN["MatMul"] = (_SECOND,)
_MOST_VISITS = 96
_MOST_NODES = 24
_MOST_READERS = 4
_MOST_COPIED = 256  # Elements of a constant that others read too.
_MOST_READ = 4096  # Elements of a constant that is looked at while matching.


class _Hop(NamedTuple):
    """A node's `outputs` are scaled by `factor` if its inputs are, by theirs."""

    outputs: Sequence[ir.Value]
    factor: Numbers
    inputs: dict[int, Numbers]


_Route = dict[ir.Node, _Hop]


class _Search:
    """The routes by which a factor reaches constants. It gives up after a fixed effort."""

    def __init__(self, g: Graph) -> None:
        self._g, self._visits = g, itertools.count()

    def find(self, value: ir.Value | None, factor: Numbers, reader: ir.Node) -> _Route | None:
        """A route that scales `value` for `reader`, and no value that anything else reads."""
        routes = self._routes([(value, factor)], {})
        return next((route for route in routes if self._is_closed(route, reader)), None)

    def _routes(self, wanted: list[tuple[Any, Numbers]], route: _Route) -> Iterator[_Route]:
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
            if _takes(g, value, factor):
                yield from self._routes(rest, route)
        elif node in route:
            if value in route[node].outputs and route[node].factor is factor:
                yield from self._routes(rest, route)
        elif node is not None and not node.domain and g.shared(value, _readers) is not None:
            for hop in self._hops(node, value, factor):
                more = [(node.inputs[position], own) for position, own in hop.inputs.items()]
                yield from self._routes(more + rest, {**route, node: hop})

    def _hops(self, node: ir.Node, value: ir.Value, factor: Numbers) -> Iterator[_Hop]:
        g, name = self._g, node.op_type
        if (len(node.outputs) > 1 and name != "Split") or affine.is_half_of_gelu(g, node):
            return
        if name in _RECTIFYING and not np.all(factor > 0):
            return
        if name == "MatMul" and factor.ndim and not _is_matrix(g, node.inputs[1]):
            return
        present = [position for position, operand in enumerate(node.inputs) if operand]
        for way in (_WAYS_BY_COLUMN if factor.ndim else _WAYS).get(name, ()):
            if name == "Div" and way is _SECOND:
                if g.is_constant(node.inputs[1]):
                    yield _Hop(node.outputs, factor, {1: np.array(1 / factor)})
            else:
                yield _Hop(node.outputs, factor, dict.fromkeys(present[way], factor))
        if name == "Split" and not factor.ndim:
            columns = _factors_by_column(g, node, value, factor)
            if columns is not None:
                yield _Hop([value], factor, {0: columns})

    def _is_closed(self, route: _Route, reader: ir.Node) -> bool:
        for value in (value for hop in route.values() for value in hop.outputs):
            readers = self._g.shared(value, _readers)
            if readers is None or any(n is not reader and n not in route for n in readers):
                return False
        return True


def _takes(g: Graph, constant: ir.Value | None, factor: Numbers) -> bool:
    """Whether a constant can be scaled without a large copy, and without extreme results."""
    count = element_count(g, constant)
    if count > _MOST_COPIED and g.is_used_more_than_once(constant):
        return False
    if count > _MOST_READ:
        return True
    numbers = read_numbers(g, constant)
    if numbers is None or not affine.is_modest(numbers):
        return False
    return affine.is_moderate(np.array(np.abs(numbers * factor).max()))


def _readers(g: Graph, value: ir.Value) -> list[ir.Node] | None:
    """None if the value is too widely known to be changed."""
    readers = g.next_nodes(value)
    visible = g.is_output(value) or g.is_used_by_subgraph(value)
    return None if visible or len(readers) > _MOST_READERS else readers


def _is_matrix(g: Graph, value: ir.Value | None) -> bool:
    return g.has_rank(value) and g.get_rank(value) >= 2


def _factors_by_column(g: Graph, split: ir.Node, part: ir.Value, factor: Numbers) -> Numbers | None:
    """What scales one part of a Split of the last axis, and leaves the others."""
    if len(split.outputs) > _MOST_NODES or not all(
        map(g.has_shape, (*split.inputs, *split.outputs))
    ):
        return None
    if g.get_axis(split) != g.get_rank(part) - 1:
        return None
    widths = [size for v in split.outputs if isinstance(size := g.get_shape(v)[-1], int)]
    if len(widths) < len(split.outputs) or sum(widths) > affine.MOST_ELEMENTS:
        return None
    return np.repeat([float(factor) if v is part else 1.0 for v in split.outputs], widths)


def _follow(g: Builder, route: _Route, value: Any, factor: Numbers) -> ir.Value:
    """Stage the route's nodes anew, and give the scaled `value`."""

    @functools.cache
    def stage(node: ir.Node) -> ir.Node:
        hop, inputs = route[node], list(node.inputs)
        for position, own in hop.inputs.items():
            inputs[position] = scaled(inputs[position], own)
        return remake(g, node, inputs, [None if v in hop.outputs else v for v in node.outputs])

    def scaled(value: Any, factor: Numbers) -> ir.Value:
        if g.is_constant(value):
            return make_scaled(g, value, factor)
        node = g.node_before(value)
        assert node is not None
        return stage(node).outputs[node.outputs.index(value)]

    return scaled(value, factor)


def _read_factor(g: Graph, node: ir.Node) -> Affine | None:
    """A factor that may leave its place, as a scalar or as a vector along the last axis."""
    step = read_affine(g, node)
    if step is None or g.get_type(step.x) not in affine.PRECISE:
        return None
    scale = step.scale
    require(scale.size in (1, *scale.shape[-1:]), "the factor varies along an inner axis")
    require(not scale.ndim or scale.ndim <= g.get_rank(step.x), "the factor raises the rank")
    require(affine.is_moderate(scale) and scale.any(), "the factor is extreme")
    require(not affine.is_half_of_gelu(g, node), "the factor belongs to a GELU")
    return Affine(step.x, scale.reshape(-1 if scale.size > 1 else ()))


class FactorUpstream(PatternOptimization):
    """f(x, w) * s = f(x, w * s), for any f that is linear in its constants w"""

    roots = ("Mul", "Div", "Neg")
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        step = _read_factor(g, node)
        route = step and _Search(g).find(step.x, step.scale, node)
        if step is None or route is None:
            return self.none(node, "no constant factor of it reaches other constants")
        require(not affine.is_rounded(g, node.outputs[0]), "the last bit of the result matters")
        return MatchResult(
            self,
            [node, *reversed(route)],
            lambda g, *_: _follow(g, route, step.x, step.scale),
            only_if_smaller=True,
        )


class FactorAcross(PatternOptimization):
    """(x * s) @ y = x @ (y * s), when constants that y is linear in take s; and so for Conv"""

    roots = ("Mul", "Div", "Neg")
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        if g.next_node(node.outputs[0], *_PRODUCTS, *_MOVING, *_RECTIFYING) is None:
            return self.none(node, "the result does not go to a product")
        step = _read_factor(g, node)
        if step is None or step.scale.ndim:
            return self.none(node, "it has no scalar factor")
        passing = (*_MOVING, *_RECTIFYING) if step.scale > 0 else _MOVING
        run, value = [], node.outputs[0]
        while len(run) < 6 and not g.is_used_more_than_once(value):
            if (passed := g.next_node(value, *passing)) is None:
                break
            run.append(passed)
            value = passed.outputs[0]
        product = g.next_node(value, *_PRODUCTS)
        if product is None or g.is_used_more_than_once(value) or value not in product.inputs[:2]:
            return self.none(node, "the result is not just a factor of one product")
        own = product.inputs.index(value)
        other = product.inputs[1 - own]
        route = _Search(g).find(other, step.scale, product)
        if route is None:
            return self.none(node, "the product's other factor reaches no constants")
        require(not affine.is_rounded(g, product.outputs[0]), "the last bit of the result matters")

        def apply(g: Builder, *_: ir.Node) -> None:
            inputs = list(product.inputs)
            inputs[own] = remake_run(g, run, node.outputs[0], step.x)
            inputs[1 - own] = _follow(g, route, other, step.scale)
            remake(g, product, inputs, product.outputs)

        nodes = [node, *run, *reversed(route), product]
        return MatchResult(self, nodes, apply, benefit=1, only_if_smaller=True)


class FactorsOfParts(PatternOptimization):
    """Concat(a * s, b) * t = Concat(a, b) * (t * [s, 1]), when t is constant or shared"""

    roots = ("Mul",)
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        joined, other = (
            node.inputs if g.node_before(node.inputs[0], "Concat") else node.inputs[::-1]
        )
        concat = g.node_before(joined, "Concat")
        if concat is None or g.is_used_more_than_once(joined) or len(concat.inputs) > _MOST_NODES:
            return self.none(node, "no operand is a Concat for this node alone")
        steps = {part: _own_factor(g, part) for part in concat.inputs}
        scaling = [g.node_before(part) for part, step in steps.items() if step]
        require(scaling, "no part is scaled")
        axis, shape = g.get_axis(concat), g.get_shape(joined)
        widths: Any = [g.get_shape(part)[axis] for part in concat.inputs]
        require(all(isinstance(width, int) for width in widths), "a part's width is not fixed")
        require(0 < sum(widths) <= _MOST_READ, "the factors would be a large constant")
        factors = np.repeat([s.scale if (s := steps[p]) else 1.0 for p in concat.inputs], widths)
        factors = factors.reshape(-1, *[1] * (len(shape) - axis - 1))
        varies = (*[1] * len(shape), *g.get_shape(other))[axis - len(shape)] == shape[axis]
        if g.is_constant(other):
            require(_takes(g, other, np.abs(factors).max()), "the other factor is extreme")
            scalar = element_count(g, other) == 1
            # A short vector along the last axis is broadcast far more slowly than a scalar.
            require(varies or (scalar and axis < len(shape) - 1), "the factor would grow")
        else:
            require(varies and g.shared(other, _count_products) > 1, "nothing would be saved")
            require(np.all(np.abs(factors) == 1), "only a sign is sure not to overflow")

        def apply(g: Builder, *_: ir.Node) -> ir.Node:
            parts = [step.x if (step := steps[part]) else part for part in concat.inputs]
            merged = g.make_node("Mul", [other, factors.astype(g.get_type(joined).numpy())])
            return g.make_node("Mul", [remake(g, concat, parts).outputs[0], merged.outputs[0]])

        return MatchResult(self, [node, concat, *scaling], apply, benefit=1)


def _own_factor(g: Graph, part: ir.Value | None) -> Affine | None:
    node = g.node_before(part, "Mul", "Div", "Neg")
    step = _read_factor(g, node) if node and not g.is_used_more_than_once(part) else None
    return step if step and not step.scale.ndim else None


def _count_products(g: Graph, value: ir.Value) -> int:
    """How many products could share one signed copy of a value, that copy included."""
    products = g.next_nodes(value, "Mul")
    return sum(
        any(g.is_constant(v) or g.node_before(v, "Concat") for v in mul.inputs if v is not value)
        for mul in products
    )


PATTERNS: list[PatternOptimization] = [FactorUpstream(), FactorAcross(), FactorsOfParts()]
