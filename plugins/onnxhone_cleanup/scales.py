"""Constant factors that travel through linear operators until other constants take them in."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_cleanup import affine
from onnxhone_cleanup.affine import Affine, element_count, read_affine
from onnxhone_cleanup.rebuilding import remake, remake_run
from onnxhone_cleanup.routes import (
    MOST_NODES,
    MOST_READ,
    MOVING,
    RECTIFYING,
    find_route,
    follow_route,
    takes_factor,
)

_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")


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
        route = find_route(g, step.x, step.scale, node) if step else None
        if step is None or route is None:
            return self.none(node, "no constant factor of it reaches other constants")
        require(not affine.is_rounded(g, node.outputs[0]), "the last bit of the result matters")
        return MatchResult(
            self,
            [node, *reversed(route)],
            lambda g, *_: follow_route(g, route, step.x, step.scale),
            only_if_smaller=True,
        )


class FactorAcross(PatternOptimization):
    """(x * s) @ y = x @ (y * s), when constants that y is linear in take s; and so for Conv"""

    roots = ("Mul", "Div", "Neg")
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        if g.next_node(node.outputs[0], *_PRODUCTS, *MOVING, *RECTIFYING) is None:
            return self.none(node, "the result does not go to a product")
        step = _read_factor(g, node)
        if step is None or step.scale.ndim:
            return self.none(node, "it has no scalar factor")
        passing = (*MOVING, *RECTIFYING) if step.scale > 0 else MOVING
        run: list[ir.Node] = []
        value = node.outputs[0]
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
        route = find_route(g, other, step.scale, product)
        if route is None:
            return self.none(node, "the product's other factor reaches no constants")
        require(not affine.is_rounded(g, product.outputs[0]), "the last bit of the result matters")

        def apply(g: Builder, *_: ir.Node) -> None:
            inputs = list(product.inputs)
            inputs[own] = remake_run(g, run, node.outputs[0], step.x)
            inputs[1 - own] = follow_route(g, route, other, step.scale)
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
        if concat is None or g.is_used_more_than_once(joined) or len(concat.inputs) > MOST_NODES:
            return self.none(node, "no operand is a Concat for this node alone")
        steps = {part: _own_factor(g, part) for part in concat.inputs}
        scaling = [g.node_before(part) for part, step in steps.items() if step]
        require(scaling, "no part is scaled")
        axis, shape = g.get_axis(concat), g.get_shape(joined)
        widths: Any = [g.get_shape(part)[axis] for part in concat.inputs]
        require(all(isinstance(width, int) for width in widths), "a part's width is not fixed")
        require(0 < sum(widths) <= MOST_READ, "the factors would be a large constant")
        factors = np.repeat([s.scale if (s := steps[p]) else 1.0 for p in concat.inputs], widths)
        factors = factors.reshape(-1, *[1] * (len(shape) - axis - 1))
        varies = (*[1] * len(shape), *g.get_shape(other))[axis - len(shape)] == shape[axis]
        if g.is_constant(other):
            require(takes_factor(g, other, np.abs(factors).max()), "the other factor is extreme")
            scalar = element_count(g, other) == 1
            # A short vector along the last axis is broadcast far more slowly than a scalar.
            require(varies or (scalar and axis < len(shape) - 1), "the factor would grow")
        else:
            shared = other is not None and g.shared(other, _count_products) > 1
            require(varies and shared, "nothing would be saved")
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
