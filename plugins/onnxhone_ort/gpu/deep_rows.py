"""The CUDA provider's Attention gives no weights to a row whose mask is -1e30 or less throughout.

The original averages such a row, as GPT-2 does for padding on the left.
"""

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    Priority,
    build,
    op,
    prefer,
    require,
)
from onnxhone.analysis import hides_keys, range_of
from onnxhone_fusions import masks

_DEEP = -1e29
_LOWEST = float(ir.DataType.FLOAT.min)  # A row of this gets no weights on the CPU either.
_RAISING = 2.0**-32  # It is exact, and leaves a row deep enough to round any score away.


class RaiseDeepRows(PatternOptimization):
    """Attention(Q, K, V, mask) = Attention(Q, K, V, mask / 2^32 in the rows below -1e29)"""

    roots = ("Attention",)
    priority = Priority.ADAPT
    min_opset = 23
    assumes = ("non_empty", "finite", "small_scores")
    examples = """<ir_version: 10, opset_import: ["": 23]>
        g (float[1,2,2] q, float[1,2,2] k, float[1,2,2] v, bool[1,1,2,2] keep) => (float[1,2,2] y)
        <float zero = {0}, float low = {-1e38}> { m = Where(keep, zero, low)
        y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v, m) }"""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        mask = next(iter(node.inputs[3:]), None)
        require(mask and g.get_type(mask) == ir.DataType.FLOAT, "no mask in float32 is added")
        require(not (hides_keys(g, node) or any(node.inputs[6:])), "it hides keys by itself too")
        require(not any(map(g.is_used, node.outputs[3:])), "the scores are read")
        require(not _is_raised(g, mask), "its rows have been raised")
        prefer(range_of(g, mask).low <= _DEEP, "the mask has no such number")
        return MatchResult(self, [node], self.apply)

    def apply(self, g: Builder, node: ir.Node) -> ir.Node:
        query, key, value, mask, *cache = node.inputs
        assert mask is not None
        top = masks.row_maxima(g, mask)
        is_deep = op.And(op.Greater(top, _LOWEST), op.Less(top, _DEEP))
        raised = build(g, op.Mul(mask, op.Where(is_deep, np.float32(_RAISING), np.float32(1))))
        return g.remake(node, [query, key, value, raised, *cache], node.outputs)


def _is_raised(g: Graph, mask: ir.Value | None) -> bool:
    product = g.node_before(mask, "Mul")
    factor = product and g.node_before(product.inputs[1], "Where")
    return bool(factor and g.is_constant_scalar(factor.inputs[1], _RAISING))
