"""The standard Attention operator."""

import functools

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority
from onnxhone_fusions import examples
from onnxhone_fusions.attention import masks
from onnxhone_fusions.attention.block import Block, read_block
from onnxhone_fusions.attention.heads import MERGED, SPLIT


class Attention(PatternOptimization):
    """Softmax(scale * Q @ K^T + mask) @ V = Attention(Q, K, V, mask)

    The batch, the query and the key must not be empty; the cache may be. Where nothing is known
    of a float32 mask and no guard follows Softmax, a row that the caller fills with -inf gives
    zeros where it gave NaN.
    """

    roots = ("Softmax",)
    examples = examples.ATTENTION
    priority = Priority.FUSE + 1  # Rotary embeddings first: they leave their heads merged.
    min_opset = 23
    assumes = ("non_empty", "finite", "small_scores")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        block = read_block(g, node)
        return MatchResult(self, block.scores.nodes, functools.partial(self.apply, block))

    def apply(self, block: Block, g: Builder, *nodes: ir.Node) -> None:
        merged = block.cost(MERGED, MERGED) < block.cost(SPLIT, SPLIT)
        layout = MERGED if merged else SPLIT
        query, key, value, scale, present = block.operands(g, layout, layout)
        mask = masks.make_mask(g, block)
        query = mask.query(g, query, block.heads) if mask else query
        fused = g.make_node(
            "Attention",
            [query, key, value, mask and _kernel_mask(g, block, mask), *block.past],
            [None, *present],
            scale=scale,
            softcap=block.scores.softcap,
            softmax_precision=int(ir.DataType.FLOAT) if block.scores.widened else None,
            q_num_heads=block.heads if merged else None,
            kv_num_heads=block.kv_heads if merged else None,
        )
        block.deliver(g, fused.outputs[0], layout)


def _kernel_mask(g: Builder, block: Block, mask: masks.Mask) -> ir.Value:
    """A mask with which fully masked rows come out as they did.

    The kernel gives zeros for a row of -inf or of the lowest value. Softmax gives NaN for the one,
    which a guard turns into zeros, and equal weights for the other.
    """
    value, dtype = mask.value, g.get_type(mask.value)
    if dtype == ir.DataType.FLOAT:
        value = masks.above_lowest(g, mask)
    elif not mask.shifted and not mask.bounds.within(masks.MODERATE):
        # The runtime's Add works in float32, but its kernel would round a masked row's scores away.
        top = g.make_node("Max", [masks.row_maxima(g, value), float(dtype.min)]).outputs[0]
        value = g.make_node("Sub", [value, top]).outputs[0]
    if mask.bounds.blocks and not block.scores.guarded:
        top = masks.row_maxima(g, value)
        nan_if_blocked = g.make_node("Sub", [top, top]).outputs[0]
        value = g.make_node("Add", [value, nan_if_blocked]).outputs[0]
    return masks.for_each_score(g, block, value)
