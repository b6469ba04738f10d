"""What Attention and RotaryEmbedding nodes take in or hand on, once they are formed."""

import functools
import itertools
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, prefer, require
from onnxhone.analysis import is_moderate
from onnxhone.captures import Weight
from onnxhone.ops import LAYOUT
from onnxhone_fusions import examples
from onnxhone_fusions.attention import heads
from onnxhone_fusions.attention.heads import MERGED, SPLIT, Layout, View
from onnxhone_fusions.formulas import LARGEST_FACTOR, operands, sole_source


def _split_view(g: Graph, value: ir.Value, group: int = 1) -> View:
    """A value of shape [batch, heads, positions, features], its heads read in groups."""
    require(g.get_rank(value) == 4, "the heads are not split")
    batch, count, length, width = g.get_shape(value)
    require(0 not in (batch, count, length, width), "an operand is empty")
    require(isinstance(count, int) and isinstance(width, int), "the heads have no constant size")
    sizes = {"b": batch, "h": count // group, "g": group, "s": length, "d": width}
    require(sizes["h"] * group == count, "the heads do not form groups")
    return heads.view_of(value, SPLIT, sizes)


class RotaryHeads(PatternOptimization):
    """RotaryEmbedding(split_heads(x)) = split_heads(RotaryEmbedding(x))"""

    roots = ("RotaryEmbedding",)
    examples = examples.ROTARY_HEADS
    priority = Priority.FUSE
    min_opset = 23

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        views = heads.sources(g, _split_view(g, operands(node)[0]))
        merged = [view for view in views if view.layout == view.fit(MERGED)]
        require(merged, "the heads were never merged")
        source = merged[0]
        passed = views[: views.index(source)]
        shared = any(g.is_used_more_than_once(view.value) for view in passed)
        prefer(len(passed) > 1 and not shared, "splitting the heads later would add nodes")
        return MatchResult(self, [node], functools.partial(self.apply, source))

    def apply(self, source: View, g: Builder, node: ir.Node) -> None:
        merged = g.remake(node, [source.value, *node.inputs[1:]], num_heads=source.sizes["h"])
        result = heads.view_of(merged.outputs[0], MERGED, source.sizes)
        g.replace(node.outputs[0], heads.arrange(g, result, SPLIT))


class AttentionHeads(PatternOptimization):
    """Attention takes in the splitting, repeating and merging of its heads"""

    roots = ("Attention",)
    examples = examples.ATTENTION_HEADS
    priority = Priority.FUSE + 1  # Rotary embeddings first: they leave their heads merged.
    min_opset = 23

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        query, key, value = operands(node)[:3]
        count, kv_count = (_split_view(g, x).sizes["h"] for x in (query, key))
        assert isinstance(count, int) and isinstance(kv_count, int)
        # A past or a present has as many heads as the key that it came with.
        cached = any(node.inputs[4:6]) or len(node.outputs) > 1
        for repeats in (1 if cached else heads.repeats(g, key, kv_count), 1):
            keys, values = (heads.sources(g, _split_view(g, x, repeats)) for x in (key, value))
            if not keys[-1].has("g") and not values[-1].has("g"):
                break
        sides = [
            heads.sources(g, _split_view(g, query)),
            *([view for view in views if not view.has("g")] for views in (keys, values)),
        ]
        results = heads.destinations(g, _split_view(g, node.outputs[0]))
        costs = {
            layout: sum(heads.nearest(views, layout)[0] for views in (*sides, results))
            for layout in (SPLIT, MERGED)
        }
        layout = min(costs, key=costs.__getitem__)
        prefer(layout == MERGED or repeats > 1, "there is nothing to take in")
        *taken, result = (heads.nearest(views, layout)[1] for views in (*sides, results))
        apply = functools.partial(self.apply, taken, result, layout)
        return MatchResult(self, [node], apply, only_if_smaller=True)

    def apply(
        self, taken: list[View], result: View, layout: Layout, g: Builder, node: ir.Node
    ) -> None:
        counts: dict[str, Any] = {
            name: view.sizes["h"] if layout == MERGED else None
            for name, view in zip(("q_num_heads", "kv_num_heads"), taken)
        }
        inputs = [*(heads.arrange(g, view, layout) for view in taken), *node.inputs[3:]]
        fused = g.remake(node, inputs, [None, *node.outputs[1:]], **counts)
        output = heads.view_of(fused.outputs[0], layout, result.sizes)
        g.replace(result.value, heads.arrange(g, output, result.layout))


class QueryScale(PatternOptimization):
    """Attention(x @ w + b, scale=s) = Attention(x @ (w * s) + b * s, scale=1)

    With one query and many keys, as in decoding, a plain matrix-vector product then does.
    """

    roots = ("Attention",)
    examples = examples.QUERY
    assumes = "finite"
    priority = Priority.FINISH
    min_opset = 23

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        (query, key), scale = operands(node)[:2], g.get_attribute(node, "scale", 0)
        lengths = {g.get_shape(x)[-2] for x in (query, key)}
        prefer(scale != 1 and (len(lengths) > 1 or any(node.inputs[4:6])), "it is not decoding")
        require(scale > 0, "no positive scale is stated")
        precise = g.get_type(query) == ir.DataType.FLOAT and is_moderate(scale, LARGEST_FACTOR)
        require(precise, "the weights would be rounded", rounding=True)
        run = [node]
        while (last := sole_source(g, query, "MatMul", "Add", *LAYOUT)) is not None:
            run.insert(0, last)
            if last.op_type == "MatMul":
                break
            query = min(operands(last)[: 1 + (last.op_type == "Add")], key=g.is_constant)
        require(run[0].op_type == "MatMul", "the query does not come from a linear layer")
        return MatchResult(self, run, functools.partial(self.apply, scale), benefit=1)

    def apply(self, scale: float, g: Builder, *run: ir.Node) -> ir.Node:
        x, w = run[0].inputs
        y = g.remake(run[0], [x, (Weight.of(g, w) * scale).stage(g)])
        for before, node in itertools.pairwise(run[:-1]):
            rest = [x for x in node.inputs if x is not before.outputs[0]]
            if node.op_type == "Add":
                rest = [(Weight.of(g, rest[0]) * scale).stage(g)]
            y = g.remake(node, [*y.outputs, *rest])
        return g.remake(run[-1], [*y.outputs, *run[-1].inputs[1:]], run[-1].outputs, scale=1.0)
