"""FusedMatMul, for products of two computed tensors. Quantizers would not find a weight in it."""

import functools
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_fusions import (
    Affine,
    Nodes,
    affine_uses,
    is_dequantized,
    is_moderate,
    operands,
    read_polynomial,
)
from onnxhone_ort.operators import DOMAIN

_TYPES = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)


class _Operand(NamedTuple):
    value: ir.Value
    transposed: bool = False
    scale: float = 1
    nodes: Nodes = ()


class FusedMatMul(PatternOptimization):
    """alpha * MatMul(Transpose(a), Transpose(b)) = FusedMatMul(a, b), with any of the three"""

    roots = ("MatMul",)
    priority = Priority.FINISH + 1  # Whatever a standard operator can take in has gone by then.

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        if any(map(g.is_constant, node.inputs)):
            return self.none(node, "an operand is a weight")
        dtype = g.get_type(node.outputs[0])
        require(dtype in _TYPES, "ONNX Runtime has no FusedMatMul of this type")
        require(all(g.get_rank(value) >= 2 for value in node.inputs), "an operand is a vector")
        # Alpha would be rounded for float64, and in float16 a scale's place prevents overflow.
        scales = dtype == ir.DataType.FLOAT
        a, b = (self._read(g, value, scales) for value in operands(node))
        require(
            not any(g.is_constant(v) or is_dequantized(g, v) for v in (a.value, b.value)),
            "an operand is a weight, or quantized",
        )
        result = Affine(node.outputs[0])
        if scales:
            result = [use for use in affine_uses(g, result.value) if not use.offset][-1]
        require(a.nodes or b.nodes or result.nodes, "there is nothing to take in")
        require(is_moderate(a.scale * b.scale * result.scale), "the scale is extreme")
        nodes = [*a.nodes, *b.nodes, node, *result.nodes]
        return MatchResult(self, nodes, functools.partial(self.apply, a, b, result))

    def _read(self, g: Graph, value: ir.Value, scales: bool) -> _Operand:
        found, rank = _Operand(value), g.get_rank(value)
        swap = [*range(rank - 2), rank - 1, rank - 2]
        for _ in range(2):  # A Transpose and a scale, in either order.
            value, transposed, scale, nodes = found
            node, multiple = g.node_before(value, "Transpose"), read_polynomial(g, value, depth=1)
            if node is not None and not g.is_used_more_than_once(value):
                if g.get_attribute(node, "perm") == swap:
                    found = _Operand(operands(node)[0], not transposed, scale, (*nodes, node))
            elif scales and multiple.terms.keys() == {1}:
                scale *= multiple.terms[1]
                found = _Operand(multiple.x, transposed, scale, nodes + multiple.nodes)
        return found

    def apply(self, a: _Operand, b: _Operand, result: Affine, g: Builder, *_: ir.Node) -> ir.Node:
        return g.make_node(
            "FusedMatMul",
            [a.value, b.value],
            [result.value],
            domain=DOMAIN,
            alpha=float(a.scale * b.scale * result.scale),
            transA=int(a.transposed),
            transB=int(b.transposed),
        )


PATTERNS: list[PatternOptimization] = [FusedMatMul()]
