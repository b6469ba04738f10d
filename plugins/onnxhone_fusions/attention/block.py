"""An attention block as a whole: its sizes, its operands, and its key/value cache."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Builder, Graph, analysis, dims, require
from onnxhone_fusions.attention import heads
from onnxhone_fusions.attention.heads import SPLIT, Layout, Sizes, View
from onnxhone_fusions.attention.products import Matrices
from onnxhone_fusions.attention.scores import Scores, read_scores

# Attributes are float32, and some kernels take the square root of the scale or divide by the cap.
_SMALLEST_FACTOR, _LARGEST_FACTOR = 1e-18, 1e18


class Operands(NamedTuple):
    """The inputs of a fused node, and the old values that its present outputs replace."""

    query: ir.Value
    key: ir.Value
    value: ir.Value
    scale: float
    present: tuple[ir.Value | None, ...]


@dataclasses.dataclass
class Block:
    """Each operand comes as all the values that hold it, the one at its MatMul first."""

    scores: Scores
    batch: dims.Size
    kv_heads: int
    group: int  # Query heads for each head of the key.
    length: dims.Size  # Of the query.
    total: dims.Size  # Of the key, with its past.
    query: list[View]
    key: list[View]
    value: list[View]
    result: list[View]
    past: tuple[ir.Value | None, ...] = ()
    present: tuple[ir.Value, ...] = ()
    key_factor: float = 1.0  # What the key is multiplied by after it has joined its past.
    exclusive: frozenset[ir.Value] = frozenset()  # Keys and values that no other node needs.

    @property
    def heads(self) -> int:
        return self.kv_heads * self.group

    def cost(self, query: Layout, key: Layout) -> float:
        """By how many Reshapes and Transposes the graph grows if a kernel takes these layouts."""
        wanted = (self.query, query), (self.result, query), (self.key, key), (self.value, key)
        return sum(heads.nearest(views, layout)[0] for views, layout in wanted)

    def operands(self, g: Builder, query: Layout, key: Layout) -> Operands:
        q = heads.nearest(self.query, query)[1]
        k, v = (heads.nearest(views, key)[1] for views in (self.key, self.value))
        scale = self.scores.scale * self.key_factor * q.factor * k.factor
        for factor in (scale, self.scores.softcap or 1):
            require(
                _SMALLEST_FACTOR < factor < _LARGEST_FACTOR, "the scale is extreme", rounding=True
            )
        for past, joined in zip(self.past, self.present):
            self._measure_by_past(g, past, joined)
        present = self.present or (self._cached(g, self.key, k), self._cached(g, self.value, v))
        arranged = [heads.arrange(g, *pair) for pair in ((q, query), (k, key), (v, key))]
        dtype = self.scores.dtype
        if any(g.get_type(view.value) != dtype for view in (k, v)):
            present = ()
        new_query, new_key, new_value = (
            x if g.get_type(x) == dtype else g.make_node("Cast", [x], to=dtype).outputs[0]
            for x in arranged
        )
        return Operands(new_query, new_key, new_value, scale, present if any(present) else ())

    def deliver(self, g: Builder, output: ir.Value, layout: Layout) -> None:
        """Stage that `output`, which has `layout`, is the block's result."""
        target = heads.nearest(self.result, layout)[1]
        fused = heads.view_of(output, layout, target.sizes)
        g.replace(target.value, heads.arrange(g, fused, target.layout))

    def _measure_by_past(self, g: Builder, past: ir.Value | None, present: ir.Value) -> None:
        """The mask may depend on the shape of the present, which the kernel gives too late."""
        for node in g.next_nodes(present, "Shape"):
            axes = slice(g.get_attribute(node, "start"), g.get_attribute(node, "end"))
            before = g.make_node("Shape", [past], **g.get_attributes(node)).outputs[0]
            g.make_node("Add", [before, g.make_shape([0, 0, self.length, 0][axes])], node.outputs)

    def _cached(self, g: Graph, views: list[View], taken: View) -> ir.Value | None:
        """An output of the graph that starts a cache with the operand that the kernel takes."""
        own = self.exclusive & {view.value for view in views}
        for view in views[: views.index(taken) + 1]:
            if view.factor != taken.factor or view.has("p"):
                continue
            for node in g.next_nodes(view.value, "Transpose"):
                split = heads.later(g, view, node)
                if split is None or split.layout != split.fit(SPLIT):
                    continue
                unread = not g.is_used_more_than_once(split.value)
                if g.is_output(split.value) and (unread or split.value in own):
                    return split.value
        return None


def read_block(g: Graph, softmax: ir.Node) -> Block:
    """The block around a Softmax. Ends the match if there is none."""
    scores = read_scores(g, softmax)
    (query, key, _), (weights, value, result) = scores.product, scores.weighting
    length, (width, total), value_width = query.shape[-2], key.shape[-2:], value.shape[-1]
    require(value.shape[-2] == total, "keys and values may differ in number")
    batch, count = _batch_and_heads(g, scores)
    repeats = count if key.shape[1:-2] == (1,) else heads.repeats(g, key.value, count)
    for group in dict.fromkeys([repeats, 1]):
        sizes = {"b": batch, "h": count // group, "g": group, "s": total}
        keys = _kv_views(g, key, query, "ds", {**sizes, "d": width})
        values = _kv_views(g, value, weights, "sd", {**sizes, "d": value_width})
        if keys and values:
            break
    require(keys and values, "the key or the value is broadcast over the batch")
    queries = _view(query, "sd", {**sizes, "s": length, "d": width})
    results = _view(result, "sd", {**sizes, "s": length, "d": value_width})
    block = Block(
        scores,
        batch=batch,
        kv_heads=count // group,
        group=group,
        length=length,
        total=total,
        query=heads.sources(g, queries, scaled=True),
        key=[view for view in keys if not view.has("g")],
        value=[view for view in values if not view.has("g")],
        result=heads.destinations(g, results),
        exclusive=frozenset([*_exclusive(g, keys), *_exclusive(g, values)]),
    )
    return _with_cache(g, block)


def _batch_and_heads(g: Graph, scores: Scores) -> tuple[dims.Size, int]:
    """Where heads are folded into the batch, any split is right; the block's own saves nodes."""
    for node in scores.nodes[:-1]:
        if (shape := g.get_shape(node.outputs[0]))[2:] == scores.product.output.shape[-2:]:
            require(isinstance(shape[1], int), "the number of heads is not constant")
            assert isinstance(shape[1], int)
            return shape[0], shape[1]
    result = scores.weighting.output
    folded, _, width = result.shape
    for node in reversed(heads.rearrangements(g, result.value)):
        if g.has_shape(node.outputs[0]) and g.get_rank(node.outputs[0]):
            count = dims.quotient(g.get_shape(node.outputs[0])[-1], width)
            if isinstance(count, int) and (batch := dims.quotient(folded, count)) is not None:
                return batch, count
    return folded, 1


def _view(matrices: Matrices, last: str, sizes: Sizes) -> View:
    leading = analysis.regroup("bhg", sizes, matrices.shape[:-2])
    require(leading is not None, "the leading axes are not the batch and the heads")
    assert leading is not None
    axes = sorted(zip(matrices.order, (*leading, *last)))
    return heads.view_of(matrices.value, tuple(roles for _, roles in axes), sizes)


def _kv_views(
    g: Graph, operand: Matrices, partner: Matrices, last: str, sizes: Sizes
) -> list[View]:
    """The sources of a key or value; none unless one of them has no repeated heads."""
    leading, full = operand.shape[:-2], partner.shape[:-2]
    if leading != full:
        if sizes["h"] != 1 or leading != (sizes["b"], 1) or full != (sizes["b"], sizes["g"]):
            return []
        sizes = {**sizes, "g": 1}  # MatMul broadcasts the one head.
    views = heads.sources(g, _view(operand, last, sizes), scaled=last == "ds")
    return [] if views[-1].has("g") else views


def _exclusive(g: Graph, views: Sequence[View]) -> list[ir.Value]:
    """The kernel may give these: none of its inputs can depend on them."""
    found = []
    for view in views:
        users = g.next_nodes(view.value)
        if g.node_before(view.value, "Concat"):  # Its shape can be had from the past.
            users = [user for user in users if user.op_type != "Shape" or user.domain]
        if len(users) != 1 or g.is_used_by_subgraph(view.value):
            break
        found.append(view.value)
    return found


def _with_cache(g: Graph, block: Block) -> Block:
    """The block with the Concats of its cache taken in, if it has them."""
    ends = block.key[-1], block.value[-1]
    past, new = [], []
    for view in ends:
        node = g.node_before(view.value, "Concat")
        if (
            node is None
            or g.get_type(view.value) != block.scores.dtype
            or view.value not in block.exclusive
            or view.has("p")
            or view.layout != view.fit(SPLIT)
            or len(node.inputs) != 2
            or g.get_axis(node) != 2
            or not all(map(g.has_shape, node.inputs))
            or g.get_shape(node.inputs[1])[2] != block.length
        ):
            return block
        assert node.inputs[1] is not None
        past.append(node.inputs[0])
        sizes = {**view.sizes, "s": block.length}
        new.append(heads.sources(g, heads.view_of(node.inputs[1], SPLIT, sizes)))
    return dataclasses.replace(
        block,
        key=new[0],
        value=new[1],
        past=tuple(past),
        present=tuple(view.value for view in ends),
        key_factor=ends[0].factor,
    )
