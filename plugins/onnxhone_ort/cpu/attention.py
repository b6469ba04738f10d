"""Attention for a single query, such as the token that a classifier reads, and for quantizers."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    Priority,
    op,
    prefer,
    require,
    rule,
)
from onnxhone.analysis import is_moderate
from onnxhone.captures import Constant, Tensor, Weight, padded
from onnxhone_ort.cpu.products import weights_in

# The position of each operator's past keys.
_PAST = {"Attention": 4, "MultiHeadAttention": 6}
_FEW_KEYS = 4


class ScaleTheQuery(PatternOptimization):
    """Attention(q, k, v, scale=s) = Attention(q * s, k, v, scale=1)

    The runtime has a fast product for a single query, but takes it only where the scale is 1.
    """

    roots = ("Attention", "com.microsoft::MultiHeadAttention")
    priority = Priority.ADAPT + 1
    assumes = "finite"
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


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    return op.either(product := x @ weight, product + bias)


def _by_head(weight: Weight, bias: Constant | None, heads: int, is_biased: bool) -> Weight:
    """[heads, inputs, features]. A bias is the row for a further input that is always 1."""
    require(weight.rank == 2, "a weight is not a matrix")
    rows, columns = weight.shape
    require(bias is None or bias.shape == (columns,), "a bias is not a vector")
    require(not columns % heads, "the heads do not divide the features")
    whole, shape = weight, (rows + is_biased, columns)
    if is_biased:
        last = np.zeros(columns) if bias is None else bias
        whole = Weight(weight.name, weight.dtype, shape, lambda: np.vstack([weight.numpy(), last]))
    return whole.reshape(shape[0], heads, columns // heads).transpose(1, 0, 2)


@rule(
    lambda q, x, wk, bk, wv, bv, heads, scale, softcap, mask=None: op.Attention(
        q,
        _linear(x, wk, bk),
        _linear(x, wv, bv),
        mask,
        q_num_heads=heads,
        kv_num_heads=heads,
        scale=scale,
        softcap=softcap,
    ),
    priority=Priority.ADAPT,
    min_opset=23,
    assumes="finite",
    examples="""<ir_version: 11, opset_import: ["": 23]>
        g (float[1,1,2] q, float[1,T,1] x) => (float[1,1,2] y)
        <float[1,2] w = {1, 2}, float[1,2] u = {-1, 3}, float[2] b = {1, -2}>
        { k = MatMul(x, w) p = MatMul(x, u) v = Add(p, b)
          y = Attention<q_num_heads = 1, kv_num_heads = 1, scale = 0.5>(q, k, v) }""",
)
def project_the_query(
    g: Graph,
    q: Tensor,
    x: Tensor,
    wk: Weight,
    bk: Constant,
    wv: Weight,
    bv: Constant,
    heads: int,
    scale: float,
    softcap: float,
    mask: Tensor,
) -> Tensor:
    """Attention(q, x @ wk, x @ wv) = Attention(q @ wk^T, x, x) @ wv, head by head

    For one query, the two products with a weight then take one row instead of one for each key.
    """
    require(q.rank == x.rank == 3 and heads and scale, "the heads are split, or no scale is stated")
    prefer(g.at_least(1, q.shape[1]), "there may be several queries")
    require(x.dtype == ir.DataType.FLOAT, "the steps would be rounded to 16 bits", rounding=True)
    prefer(not g.at_least(_FEW_KEYS, x.shape[1]), "there are few keys")
    is_biased = bk is not None or bv is not None
    keys, values = _by_head(wk, bk, heads, is_biased), _by_head(wv, bv, heads, is_biased)
    source = op.Unsqueeze(padded(x, [(0, 0), (0, 0), (0, 1)], 1) if is_biased else x, axes=[1])
    split = op.Transpose(op.Reshape(q, [0, 0, heads, keys.shape[2]]), perm=[0, 2, 1, 3])
    query = split @ keys.transpose(0, 2, 1)
    mixed = op.Attention(query, source, source, mask, scale=scale, softcap=softcap or None)
    return op.Reshape(op.Transpose(mixed @ values, perm=[0, 2, 1, 3]), [0, 0, wv.shape[1]])


class AttentionAsFunction(PatternOptimization):
    """Attention(q, k, v) = a call of a local function that holds it, which the runtime inlines

    Its `quantize_dynamic` takes every node named Attention for com.microsoft's, and then writes a
    model that does not load. It does not look into functions or subgraphs.
    """

    roots = ("Attention",)
    priority = Priority.ADAPT + 3  # No other pattern would find it afterwards.
    examples = ScaleTheQuery.examples

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        types = map(g.get_type, g.shared(node.graph, weights_in))
        prefer(ir.DataType.FLOAT in types, "the quantizer has no weight to take")
        prefer(not g.refusal(node), "a call would hide that the backend refuses it")
        return MatchResult(self, [node], self.apply)

    def apply(self, g: Builder, node: ir.Node) -> None:
        places = [place for place, value in enumerate(node.outputs) if value.name]

        def body() -> list[ir.Value]:
            outputs = g.remake(node, node.inputs, len(node.outputs)).outputs
            return [outputs[place] for place in places]

        call = g.make_call("onnxhone::ScaledDotProductAttention", body)
        for place, new in zip(places, call.outputs):
            g.replace(node.outputs[place], new)
