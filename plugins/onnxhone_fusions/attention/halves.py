"""An attention whose mask is too large for 16 bits gets one that fits."""

import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    Priority,
    prefer,
    require,
)
from onnxhone.analysis import hides_keys, range_of
from onnxhone_fusions.attention import masks

_LOWEST = float(ir.DataType.FLOAT.min)
_EXAMPLE = """<ir_version: 10, opset_import: ["": 23]>
    g (float[1,2,2] q, float[1,2,2] k, float[1,2,2] v, bool[1,H,2,2] keep) => (float[1,2,2] y)
    <float zero = {0}, float low = {-1e30}> { m = Where(keep, zero, low)
    y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v, m) }"""


class NarrowMask(PatternOptimization):
    """Attention(Q, K, V, mask) = Attention(Q, K, V, Max(mask - ReduceMax(mask), -16384))

    Merely clamped, a mask would change the rows that it masks throughout. In those, it may also
    round the scores away: their queries become 0.
    """

    roots: tuple[str, ...] = ("Attention",)
    priority = Priority.NARROW
    min_opset = 23
    assumes = ("non_empty", "finite", "small_scores")
    examples: tuple[str, ...] = (_EXAMPLE.replace("H", "1"), _EXAMPLE.replace("H", "2"))
    # The mask's place among the inputs, the attribute that counts the queries' heads, and the
    # largest number of which a whole row gives no weights.
    place, heads, blocking = 3, "q_num_heads", _LOWEST

    def check(self, g: Graph, node: ir.Node) -> None:
        hides = hides_keys(g, node) or any(node.inputs[6:])
        require(not hides, "the node hides keys by itself too")
        require(not any(map(g.is_used, node.outputs[3:])), "the scores are read")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        self.check(g, node)
        mask = next(iter(node.inputs[self.place :]), None)
        require(g.get_type(mask) == ir.DataType.FLOAT, "no mask in float32 is added")
        prefer(not range_of(g, mask).within(masks.MODERATE), "the mask fits")
        return MatchResult(self, [node], self.apply)

    def apply(self, g: Builder, node: ir.Node) -> ir.Node:
        inputs, query, mask = list(node.inputs), node.inputs[0], node.inputs[self.place]
        assert query is not None and mask is not None
        found = masks.within_float16(g, masks.Mask(mask, range_of(g, mask)), self.blocking)
        inputs[0] = found.query(g, query, g.get_attribute(node, self.heads))
        inputs[self.place] = found.value
        return g.remake(node, inputs, node.outputs)
