"""Constant factors that travel through linear operators until other constants take them in."""

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_cleanup import affine
from onnxhone_cleanup.affine import Affine, read_affine
from onnxhone_cleanup.rebuilding import remake, remake_run
from onnxhone_cleanup.routes import MOVING, RECTIFYING, find_route, follow_route
from onnxhone_cleanup.sensitivity import is_rounded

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

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        step = _read_factor(g, node)
        route = find_route(g, step.x, step.scale, node) if step else None
        if step is None or route is None:
            return self.none(node, "no constant factor of it reaches other constants")
        require(not is_rounded(g, node.outputs[0]), "the last bit of the result matters")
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

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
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
        require(not is_rounded(g, product.outputs[0]), "the last bit of the result matters")

        def apply(g: Builder, *_: ir.Node) -> None:
            inputs = list(product.inputs)
            inputs[own] = remake_run(g, run, node.outputs[0], step.x)
            inputs[1 - own] = follow_route(g, route, other, step.scale)
            remake(g, product, inputs, product.outputs)

        nodes = [node, *run, *reversed(route), product]
        return MatchResult(self, nodes, apply, benefit=1, only_if_smaller=True)


PATTERNS: list[PatternOptimization] = [FactorUpstream(), FactorAcross()]
