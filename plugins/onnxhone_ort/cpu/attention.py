"""Attention for one new token."""

from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, prefer, require
from onnxhone.analysis import is_moderate

# The position of each operator's past keys.
_PAST = {"Attention": 4, "MultiHeadAttention": 6}


class ScaleTheQuery(PatternOptimization):
    """Attention(q, k, v, scale=s) = Attention(q * s, k, v, scale=1)

    The runtime has a fast product for a single query, but takes it only where the scale is 1.
    """

    roots = ("Attention", "com.microsoft::MultiHeadAttention")
    priority = Priority.ADAPT
    examples = """<ir_version: 11, opset_import: ["": 23]>
        g (float[1,1,1,2] q, float[1,1,2,2] k, float[1,1,2,2] v) => (float[1,1,1,2] y)
        { y = Attention<scale = 0.25>(q, k, v) }"""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        if (scale := g.get_attribute(node, "scale")) in (None, 0, 1):
            return self.none(node, "no other scale than 1 is stated")
        query, key, _, bias, *_ = *node.inputs, None, None, None
        require(g.get_type(query) == ir.DataType.FLOAT, "it would be rounded", rounding=True)
        require(scale > 0 and is_moderate(scale), "the scale is negative or extreme")
        require(not node.domain or (key and not bias), "the query is packed, or has a bias")
        require(not any(map(g.is_used, node.outputs[3:])), "the products are read")
        queries, keys = g.get_shape(query)[-2], g.get_shape(key)[-2]
        cached = any(node.inputs[_PAST[node.op_type] :][:1])
        prefer(cached or queries != keys, "there are as many queries as keys")
        prefer(not g.at_least(queries, 2), "there are several queries")
        return MatchResult(self, [node], self.apply)

    def apply(self, g: Builder, node: ir.Node) -> ir.Node:
        query = g.make_node("Mul", [node.inputs[0], g.get_attribute(node, "scale")]).outputs[0]
        return g.remake(node, [query, *node.inputs[1:]], node.outputs, scale=1.0)


PATTERNS: list[PatternOptimization] = [ScaleTheQuery()]
