"""Masks that an attention kernel can make by itself. Flash attention takes no other.

A matrix of zeros and ones is not made a `key_padding_mask`: it may have holes, and for that form
the CUDA provider picks a slower kernel than for an added mask.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    Priority,
    build,
    dims,
    op,
    ops,
    require,
)
from onnxhone.analysis import hides_keys, make_reshape
from onnxhone_fusions import masks
from onnxhone_ort.gpu.elements import Index, Reader
from onnxhone_ort.operators import DOMAIN

_SAMPLE, _HEAD, _QUERY, _STEPS, _LENGTH = map(dims.parse, ("_b", "_h", "_i", "_d", "_n"))
_NEAREST = 24  # Values before a mask that may be the lengths.
_HEADER = """<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]>
    g (float[1,2,2] q, float[1,2,2] k, float[1,2,2] v{}) => (float[1,2,2] y)"""
_CAUSAL = _HEADER.format("") + " <float[1,1,2,2] m = {0, -inf, 0, 0}> { y = "
_STANDARD = "Attention<q_num_heads = 1, kv_num_heads = 1>(q, k, v, m) }"


def _sizes(g: Graph, node: ir.Node, past: ir.Value | None) -> tuple[Index, dims.Size]:
    """Of the scores, and the length of the past."""
    # With a mask of another type, the runtime takes the function body, which does not mind.
    require(node.domain or g.get_attribute(node, "scale", 1) > 0, "the kernel refuses the scale")
    query, key = map(g.get_shape, node.inputs[:2])
    require({len(query), len(key)} <= {3, 4}, "the operands are packed")
    before = 0 if past is None else g.get_shape(past)[2]
    stated = g.get_attribute(node, "num_heads" if node.domain else "q_num_heads")
    return (query[0], query[1] if query[3:] else stated, query[-2], before + key[-2]), before


def _hides(number: Any) -> bool:
    return number is False or (isinstance(number, float) and number <= masks.MASKING)


def _shows(number: Any) -> bool:
    return number is True or (number is not False and number == 0)


class CausalFlag(PatternOptimization):
    """Attention(Q, K, V, a mask of just the later keys) = Attention(Q, K, V, is_causal=1)"""

    roots = ("Attention", f"{DOMAIN}::MultiHeadAttention")
    priority = Priority.FUSE + 3
    assumes = ("non_empty", "finite", "small_scores")
    examples = (
        _CAUSAL + _STANDARD,
        _CAUSAL + 'com.microsoft.MultiHeadAttention<num_heads=1, scale=1.0>(q, k, v, "", "", m) }',
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        place = 5 if node.domain else 3
        mask, past, _, *rest = [*node.inputs[place:], None, None, None]
        require(mask, "it has no mask")
        require(not any((*node.inputs[4:place], *rest)), "it has lengths or a second mask")
        require(not any(map(g.is_used, node.outputs[3:])), "the scores are read")
        shape, before = _sizes(g, node, past)
        require(shape[3] == before + shape[2], "the keys are not those of the queries")
        require(g.get_shape(mask)[-1:] == shape[3:], "the mask may be shorter than the keys")
        row = 0 if shape[2] == 1 else _QUERY

        keys = [before + row - _STEPS, *[before + row + 1 + _STEPS] * (shape[2] != 1)]
        reader = Reader(g, rows={shape[3]: keys})
        earlier, *later = (reader.broadcast(mask, shape, [_SAMPLE, _HEAD, row, k]) for k in keys)
        require(_shows(earlier) and all(map(_hides, later)), "it does not hide just the later keys")
        return MatchResult(self, [node], functools.partial(self.apply, place))

    def apply(self, place: int, g: Builder, node: ir.Node) -> ir.Node:
        inputs = [*node.inputs[:place], None, *node.inputs[place + 1 :]]
        flag: dict[str, Any] = {"unidirectional" if node.domain else "is_causal": 1}
        return g.remake(node, inputs, node.outputs, **flag)


class KeyLengths(PatternOptimization):
    """Attention(Q, K, V, a mask of the keys from n on) = Attention(Q, K, V, nonpad_kv_seqlen=n)"""

    roots = ("Attention",)
    priority = Priority.FUSE + 3
    min_opset = 24
    assumes = ("non_empty", "finite", "small_scores")
    examples = tuple(
        _HEADER.format(", int64[1,1,1,1] n")
        + f""" <int64[2] r = {{0, 1}}, float[2,1] zero = {{0, 0}}, float low = {{{low}}}>
        {{ keep = Less(r, n) m = Where(keep, zero, low) y = {_STANDARD}"""
        for low in ("-inf", "-1e30")
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        mask, *rest = [*node.inputs[3:], None]
        require(mask, "it has no mask")
        require(not any(rest) and len(node.outputs) == 1, "it has a cache or lengths")
        require(not hides_keys(g, node), "lengths would move the diagonal")
        shape, _ = _sizes(g, node, None)
        require(g.get_shape(mask)[-1:] == shape[3:], "the mask may be shorter than the keys")
        lengths = next(_of_each_sample(g, mask, shape[0]), None)
        require(lengths, "the mask is not made of a length for each sample")

        def length(index: Index) -> dims.Size:
            require({*index} <= {0, _SAMPLE}, "the lengths are not those of the samples")
            return _LENGTH

        def at(key: dims.Size) -> Any:
            reader = Reader(g, {lengths: length})  # type: ignore[dict-item]
            return reader.broadcast(mask, shape, [_SAMPLE, _HEAD, _QUERY, key])

        # Only differences of the keys and the length may count, as the length may be negative.
        shown, hidden = at(_LENGTH - 1 - _STEPS), at(_LENGTH + _STEPS)
        require(_shows(shown) and _hides(hidden), "it does not hide just the keys past the length")
        fill = -math.inf if hidden is False else hidden
        return MatchResult(self, [node], functools.partial(self.apply, lengths, shape, fill))

    def apply(self, lengths: Any, shape: Index, fill: float, g: Builder, node: ir.Node) -> ir.Node:
        (query, key, value), dtype = node.inputs[:3], g.get_type(node.inputs[0])
        counts = op.Cast(make_reshape(g, lengths, shape[:1]), to=ir.DataType.INT64)
        total = g.make_shape([shape[3]])
        is_full, counts = counts > 0, op.Min(counts, total)
        # Under a finite mask, a sample without keys sees them all.
        is_blocking = (fill <= float(dtype.min) and dtype == ir.DataType.FLOAT) or fill == -math.inf
        counts = op.Where(is_full, counts, 0 if is_blocking else total)
        if not is_blocking and fill <= masks.ROUNDS_AWAY:
            kept = op.Reshape(is_full, [-1, 1, 1, 1])
            query = masks.silenced(g, query, kept, g.get_attribute(node, "q_num_heads"))
        inputs = [query, key, value, None, None, None, build(g, counts)]
        return g.remake(node, inputs, node.outputs)


def _of_each_sample(g: Graph, mask: Any, batch: dims.Size) -> Iterator[ir.Value]:
    """The nearest values before a mask that hold one integer for each sample."""
    values = [mask]
    for value, _ in zip(values, range(_NEAREST)):
        sizes = [size for size in g.get_shape(value) if size != 1]
        is_whole = g.get_type(value) in (ir.DataType.INT32, ir.DataType.INT64)
        is_given = not g.is_constant(value) and g.get_symbolic_value(value) is None
        if is_whole and is_given and sizes == [batch] * (batch != 1):
            yield value
        node = g.node_before(value, *ops.ELEMENTWISE, *ops.LAYOUT, "Expand", "Cast", "Where")
        values += filter(None, node.inputs if node else ())
