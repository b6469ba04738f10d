"""Constant factors that travel through linear operators until other constants take them in."""

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, ops, require
from onnxhone.analysis import PRECISE, Affine, is_moderate, is_rounded
from onnxhone_cleanup.affine import by_constant
from onnxhone_cleanup.examples import examples
from onnxhone_cleanup.routes import RECTIFYING, find_route, follow_route

_PASSING = ops.LINEAR - {"MatMul", "Split"}
_LONGEST_RUN = 6


def _read_factor(g: Graph, node: ir.Node) -> Affine | None:
    """A factor that may leave its place, as a scalar or as a vector along the last axis."""
    x, step = by_constant.read(g, node) or (None, None)
    if x is None or step is None or g.get_type(x) not in PRECISE:
        return None
    scale = step.scale
    require(scale.size in (1, *scale.shape[-1:]), "the factor varies along an inner axis")
    require(not scale.ndim or scale.ndim <= g.get_rank(x), "the factor raises the rank")
    require(is_moderate(scale) and scale.any(), "the factor is extreme", rounding=True)
    return Affine(x, scale.reshape(-1 if scale.size > 1 else ()))


class FactorUpstream(PatternOptimization):
    """f(x, w) * s = f(x, w * s), for any f that is linear in its constants w"""

    roots = ("Mul", "Div", "Neg")
    priority = Priority.FINISH
    assumes = "no_overflow"
    examples = examples(
        "t = MatMul(m, a) u = Add(b, t) y = Mul(u, p)",
        "t = Gemm(m, a, b) r = Relu(t) u = Transpose(r) y = Div(u, s)",
        "t = Div(m, b) u = Mul(n, p) z = Concat<axis=0>(t, u) y = Neg(z)",
        "t = MatMul(m, a) l, r = Split<axis=1, num_outputs=2>(t) u = Mul(l, s) y = Max(u, r)",
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        step = _read_factor(g, node)
        route = find_route(g, step.x, step.scale, node) if step else None
        if step is None or route is None:
            return self.none(node, "no constant factor of it reaches other constants")
        require(not is_rounded(g, node.outputs[0]), "the last bit matters", rounding=True)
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
    assumes = "no_overflow"
    examples = examples(
        "t = Div(m, s) r = Relu(t) y = Gemm(r, a, b)",
        "t = Neg(m) u = Transpose(t) z = Mul(n, b) y = MatMul(z, u)",
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        run, value = list[ir.Node](), node.outputs[0]
        while not g.is_used_more_than_once(value) and (reader := g.next_node(value)):
            run.append(reader)
            passes = reader.op_type in _PASSING or reader.op_type in RECTIFYING
            if not passes or reader.domain or len(run) > _LONGEST_RUN:
                break
            value = reader.outputs[0]
        product = g.next_node(value, *ops.PRODUCTS)
        if product is None or product not in run or value not in product.inputs[:2]:
            return self.none(node, "the result is not just a factor of one product")
        step = _read_factor(g, node)
        if step is None or step.scale.ndim:
            return self.none(node, "it has no scalar factor")
        rectified = any(passed.op_type in RECTIFYING for passed in run)
        require(step.scale > 0 or not rectified, "a negative factor does not pass a rectifier")
        other = int(product.inputs[0] is value)
        route = find_route(g, product.inputs[other], step.scale, product)
        if route is None:
            return self.none(node, "the product's other factor reaches no constants")
        require(not is_rounded(g, product.outputs[0]), "the last bit matters", rounding=True)

        def apply(g: Builder, *_: ir.Node) -> None:
            x = step.x
            for passed in run[:-1]:
                x = g.remake(passed, [x, *passed.inputs[1:]]).outputs[0]
            inputs = [x, x, *product.inputs[2:]]
            inputs[other] = follow_route(g, route, product.inputs[other], step.scale)
            g.remake(product, inputs, product.outputs)

        nodes = [node, *run[:-1], *reversed(route), product]
        return MatchResult(self, nodes, apply, benefit=1, only_if_smaller=True)
