"""Gemm: the layout nodes around it, and its bias."""

import functools
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_cleanup.arithmetic import keeps_shape
from onnxhone_cleanup.reshapes import RESHAPING, make_reshape


class FlattenedGemm(PatternOptimization):
    """Reshape(Gemm(Reshape(x), w, b)) = x @ w + b, when the Reshapes only join and part rows"""

    roots = ("Reshape", "Unsqueeze")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        gemm = g.node_before(node.inputs[0], "Gemm")
        flatten = g.node_before(gemm.inputs[0], *RESHAPING) if gemm else None
        if gemm is None or flatten is None:
            return self.none(node, "the input is not a Gemm of a reshaped value")
        _, weight, bias = (*gemm.inputs, None)[:3]
        plain = [g.get_attribute(gemm, name) for name in ("alpha", "beta", "transA")] == [1, 1, 0]
        require(plain, "the Gemm scales, or transposes its rows")
        depth, width = g.get_shape(weight)
        if g.get_attribute(gemm, "transB"):
            depth, width = width, depth
            own = g.is_constant(weight) and not g.is_used_more_than_once(weight)
            require(own, "transposing the weight would take a node")
        shape = g.get_shape(node.outputs[0])
        require(len(shape) > 2 and shape[-1] == width, "the last Reshape does more than part rows")
        require(g.at_least(width, 1) and g.at_least(depth, 1), "the weight may be empty")
        require(bias is None or g.get_shape(bias)[:-1] in ((), (1,)), "the bias differs by row")

        def apply(g: Builder, node: ir.Node, gemm: ir.Node, flatten: ir.Node) -> ir.Node:
            x = make_reshape(g, flatten.inputs[0], (*shape[:-1], depth))  # type: ignore[arg-type]
            w = weight
            if g.get_attribute(gemm, "transB"):
                w = g.make_node("Transpose", [weight], perm=[1, 0]).outputs[0]
            product = g.make_node("MatMul", [x, w])
            return product if bias is None else g.make_node("Add", [product.outputs[0], bias])

        return MatchResult(self, [node, gemm, flatten], apply)


class TransposeGemm(PatternOptimization):
    """Gemm(Transpose(a), b) = Gemm(a, b, transA), and so for b"""

    roots = ("Gemm",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        inputs, attributes, absorbed = list(node.inputs), g.get_attributes(node), []
        for position, flag in enumerate(("transA", "transB")):
            transpose = g.node_before(inputs[position], "Transpose")
            if transpose is not None and g.get_attribute(transpose, "perm") == [1, 0]:
                inputs[position] = transpose.inputs[0]
                attributes[flag] = int(not attributes.get(flag))
                absorbed.append(transpose)
        if not absorbed:
            return self.none(node, "neither factor is transposed")
        return MatchResult(
            self, [node, *absorbed], lambda g, *_: g.make_node("Gemm", inputs, **attributes)
        )


class GemmAdd(PatternOptimization):
    """Gemm(a, b) + c = Gemm(a, b, c), when c is no wider than the product"""

    roots = ("Add",)
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        for product, term in (node.inputs, node.inputs[::-1]):
            gemm = g.node_before(product, "Gemm")
            if gemm is None or any(gemm.inputs[2:]) or g.is_used_more_than_once(product):
                continue
            if keeps_shape(g, product, term):
                return MatchResult(self, [gemm, node], functools.partial(self.apply, term))
        return self.none(node, "no operand is a Gemm without bias that the other one fits")

    def apply(self, term: ir.Value | None, g: Builder, gemm: ir.Node, node: ir.Node) -> ir.Node:
        attributes: dict[str, Any] = g.get_attributes(gemm) | {"beta": None}
        return g.make_node("Gemm", [*gemm.inputs[:2], term], **attributes)


class ZeroBias(PatternOptimization):
    """Gemm, Conv or ConvTranspose with a bias of zeros = the same without one"""

    roots = ("Gemm", "Conv", "ConvTranspose")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if len(node.inputs) < 3 or g.get_uniform(node.inputs[2]) != 0:
            return self.none(node, "it has no bias, or one that may not be zero")
        require(node.op_type != "Gemm" or g.main_opset >= 11, "this opset's Gemm needs a bias")
        return MatchResult(self, [node], self.apply)

    def apply(self, g: Builder, node: ir.Node) -> ir.Node:
        return g.make_node(node.op_type, node.inputs[:2], **g.get_attributes(node))


PATTERNS: list[PatternOptimization] = [
    FlattenedGemm(),
    TransposeGemm(),
    GemmAdd(),
    ZeroBias(),
]
