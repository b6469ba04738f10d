"""Attention, for opsets that lack the standard operator or a kernel for it.

Both kernels add the mask as the decomposed form does, whatever its values.
"""

import functools
import math

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, prefer, require
from onnxhone.analysis import make_reshape
from onnxhone_fusions import (
    MERGED,
    SPLIT,
    Block,
    Layout,
    Mask,
    NarrowMask,
    heads,
    masks,
    read_block,
)
from onnxhone_ort.operators import DOMAIN

# The queries of a group as further positions of one head, for a kernel that knows no groups.
_FOLDED: Layout = ("b", "gs", "hd")
_EXAMPLE = """g (float[1,2,2,D] q, float[1,H,2,D] k, float[1,H,2,D] v, float[1,1,2,2] m)
    => (float[1,2,2,D] y)
    { t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Add(p, m)
      w = Softmax<axis = -1>(s) y = MatMul(w, v) }"""


class MultiHeadAttention(PatternOptimization):
    """Softmax(scale * Q @ K^T + mask) @ V = com.microsoft.MultiHeadAttention(Q, K, V, mask)"""

    roots = ("Softmax",)
    priority = Priority.FUSE + 2  # After the standard operator, and after rotary embeddings.
    min_opset = 9
    assumes = ("non_empty", "finite", "small_scores")
    examples = _EXAMPLE.replace("H", "2").replace("D", "2")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        block = read_block(g, node)
        require(block.scores.softcap is None, "the kernel cannot cap the scores")
        require(not block.past or _heads_alike(block), "a cache needs keys and values of one size")
        return MatchResult(self, block.scores.nodes, functools.partial(self.apply, block))

    def apply(self, block: Block, g: Builder, *nodes: ir.Node) -> None:
        # Keys with their heads split are documented as a finished cache: no past, and no present.
        may_split = _heads_alike(block) and not block.past
        split = may_split and block.cost(_FOLDED, SPLIT) < block.cost(_FOLDED, MERGED)
        query, key, value, scale, present = block.operands(g, _FOLDED, SPLIT if split else MERGED)
        mask = masks.make_mask(g, block)
        require(not mask or mask.kept is None or block.group == 1, "the mask rounds scores away")
        query = mask.query(g, query, block.heads) if mask else query
        bias = mask and _folded(g, block, _bias(g, block, mask))
        fused = g.make_node(
            "MultiHeadAttention",
            [query, key, value, None, None, bias, *block.past],
            [None, *(() if split else present)],
            domain=DOMAIN,
            num_heads=block.kv_heads,
            scale=scale,
        )
        _deliver(g, block, mask, fused.outputs[0], _FOLDED)


class GroupQueryAttention(PatternOptimization):
    """Attention with grouped heads and no past = com.microsoft.GroupQueryAttention(Q, K, V, mask)

    The kernel's own masking assumes padding on the right, so it is told that nothing is padded and
    nothing causal. The batch and the query must not be empty. With a past the kernel would refuse
    most batches, so MultiHeadAttention takes those blocks.
    """

    roots = ("Softmax",)
    priority = Priority.FUSE + 2
    min_opset = 9
    assumes = ("non_empty", "finite", "small_scores")
    examples = _EXAMPLE.replace("H", "1").replace("D", "8")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        block = read_block(g, node)
        prefer(block.group > 1 or block.scores.softcap, "MultiHeadAttention does as well")
        require(not block.past and block.total == block.length, "there are more keys than queries")
        is_defined = _heads_alike(block) and block.key[0].sizes["d"] % 8 == 0
        require(is_defined, "the operator has one size for all heads, which is a multiple of 8")
        nodes = block.scores.nodes
        apply = functools.partial(self.apply, block)
        return MatchResult(self, nodes, apply, benefit=len(nodes) + 1)

    def apply(self, block: Block, g: Builder, *nodes: ir.Node) -> None:
        query, key, value, scale, present = block.operands(g, MERGED, MERGED)
        mask = masks.make_mask(g, block)
        query = mask.query(g, query, block.heads) if mask else query
        bias = mask and _bias(g, block, mask)
        length = g.make_node("Cast", [g.make_shape([block.total])], to=ir.DataType.INT32)
        lengths = g.make_node("Expand", [*length.outputs, g.make_shape([block.batch])]).outputs[0]
        last = g.make_node("Sub", [lengths, 1]).outputs[0]
        # An empty batch would crash the kernel. This way it is an ordinary error, before that.
        total = g.make_node("Gather", [lengths, 0]).outputs[0]
        fused = g.make_node(
            "GroupQueryAttention",
            [query, key, value, None, None, last, total, None, None, None, bias],
            [None, *(present or (None, None))],
            domain=DOMAIN,
            num_heads=block.heads,
            kv_num_heads=block.kv_heads,
            scale=scale,
            softcap=block.scores.softcap,
            causal=0,
        )
        _deliver(g, block, mask, fused.outputs[0], MERGED)


class NarrowBias(NarrowMask):
    """The same as NarrowMask, for the bias of com.microsoft.MultiHeadAttention"""

    roots, min_opset = (f"{DOMAIN}::MultiHeadAttention",), 11
    examples = (
        """<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[1,2,2] q, float[1,2,2] k, float[1,2,2] v, bool[1,1,2,2] keep) => (float[1,2,2] y)
        <float zero = {0}, float low = {-1e30}> { m = Where(keep, zero, low)
        y = com.microsoft.MultiHeadAttention<num_heads = 2, scale = 0.5>(q, k, v, "", "", m) }""",
    )
    place, heads, blocking = 5, "num_heads", -math.inf

    def check(self, g: Graph, node: ir.Node) -> None:
        others = (*node.inputs[3:5], *node.inputs[8:])
        is_plain = g.get_rank(node.inputs[0]) == 3 and not any(others)
        require(is_plain, "it has packed operands, a bias of the query, or a mask of its own")
        require(not g.get_attribute(node, "unidirectional"), "the node hides keys by itself too")
        require(not any(map(g.is_used, node.outputs[3:])), "the scores are read")


def _heads_alike(block: Block) -> bool:
    return block.key[0].sizes["d"] == block.value[0].sizes["d"]


def _bias(g: Builder, block: Block, mask: Mask) -> ir.Value:
    whole = masks.for_each_score(g, block, mask.value)
    return make_reshape(g, whole, masks.four_axes(g, whole))


def _folded(g: Builder, block: Block, bias: ir.Value) -> ir.Value:
    """The mask for queries whose groups are folded into their positions."""
    count = g.get_shape(bias)[1]
    if block.group == 1:
        return bias
    if count == 1:
        return g.make_node("Tile", [bias, [1, 1, block.group, 1]]).outputs[0]
    require(count == block.heads, "the mask may or may not differ between heads")
    return g.make_node("Reshape", [bias, [0, block.kv_heads, -1, 0]]).outputs[0]


def _deliver(g: Builder, block: Block, mask: Mask | None, output: ir.Value, layout: Layout) -> None:
    """A row of -inf comes out as NaN, which the original's guard would have made zeros."""
    if mask is None or not block.scores.guarded or (mask.bounds.known and not mask.bounds.blocks):
        block.deliver(g, output, layout)
        return
    output = heads.arrange(g, heads.view_of(output, layout, block.result[0].sizes), MERGED)
    batch, count, length, _ = masks.four_axes(g, mask.value)
    if count == 1:  # The rows are then found once for all layers.
        top = make_reshape(g, masks.row_maxima(g, mask.value), [batch, length, 1])
        blocked = g.make_node("Less", [top, float(g.get_type(output).min)])
    else:
        blocked = g.make_node("IsNaN", [output])
    block.deliver(g, g.make_node("Where", [*blocked.outputs, 0, output]).outputs[0], MERGED)
