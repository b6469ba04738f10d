"""Attention and rotary embeddings. Heads are laid out as [batch, heads, positions, features]."""

import math
from typing import Any, cast

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, build, op, require
from onnxhone.captures import reshaped
from onnxhone_lowering.contrib.stage import filled, lowering
from onnxhone_ort.operators import ms

_INT64, _SWAP = ir.DataType.INT64, [0, 2, 1, 3]
_ORDINARY = ("finite", "non_empty")


def _count(g: Builder, size: Any) -> Any:
    return op.Range(
        np.int64(0), size if isinstance(size, ir.Value) else g.make_shape(size), np.int64(1)
    )


def _split(g: Builder, x: Any, heads: int) -> Any:
    if g.get_rank(x := build(g, x)) == 4:
        return x
    batch, length, width = g.get_shape(x)
    require(isinstance(width, int), "the number of features is not fixed")
    return build(g, op.Transpose(reshaped(x, [batch, length, heads, width // heads]), perm=_SWAP))


def _merged(g: Builder, x: Any) -> Any:
    batch, heads, length, size = g.get_shape(x := build(g, x))
    return reshaped(op.Transpose(x, perm=_SWAP), [batch, length, heads * size])


def _scores(g: Builder, node: ir.Node, query: Any, key: Any) -> Any:
    scale = g.get_attribute(node, "scale") or 1 / math.sqrt(g.get_shape(query)[3])  # type: ignore[arg-type]
    return op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2])) * scale


def _hiding(is_hidden: Any, dtype: ir.DataType, number: float) -> Any:
    """What to add to the scores."""
    return op.Cast(is_hidden, to=dtype) * number


@lowering(
    "MultiHeadAttention",
    """g (float[1,2,2] q, float[1,2,2] k, float[6] b) => (y) <int32[1,2] m = {1, 0}>
    { y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, q, b, m) }""",
    """g (float[1,2,1] q, float[1,1,1,1] p, float[1,1,2,3] m) => (y, k, v) { y, k, v =
    com.microsoft.MultiHeadAttention<num_heads = 1, unidirectional = 1>
    (q, q, q, "", "", m, p, p) }""",
    assumes=_ORDINARY,
)
def lower_multi_head_attention(g: Builder, node: ir.Node, *inputs: Any) -> Any:
    """MultiHeadAttention(Q, K, V) = Softmax(scale * Q @ K^T + bias + masks) @ V"""
    *given, packed, padding, bias, past_key, past_value = filled(inputs, 8)
    require(None not in given and not any(inputs[8:]), "its operands are packed, or share a buffer")
    heads, dtype = g.get_attribute(node, "num_heads"), g.get_type(given[0])
    is_cross = g.get_rank(given[1]) == 4
    require(not is_cross or past_key is None, "its keys are a cache beside another")
    if packed is not None:  # Keys and values that are split already have their share of it.
        width = g.get_shape(given[0])[2]
        shares = (slice(width), slice(width, 2 * width), slice(2 * width, None))
        biased = [op.Add(x, op.Identity(packed)[share]) for x, share in zip(given, shares)]
        given = [biased[0], *(given if is_cross else biased)[1:]]
    query, key, value = (_split(g, x, heads) for x in given)
    if past_key is not None:
        key, value = build(
            g, (op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2))
        )
    length, total = g.get_shape(query)[2], g.get_shape(key)[2]
    scores = _scores(g, node, query, key)
    scores = scores if bias is None else scores + bias
    if padding is not None:
        filler = g.get_attribute(node, "mask_filter_value", -10000.0)
        scores = scores + _hiding(_padded(g, padding, g.get_shape(query)[0], total), dtype, filler)
    if g.get_attribute(node, "unidirectional") == 1:
        require(
            g.get_shape(given[1] if is_cross else inputs[1])[1] == length, "its keys are others"
        )
        places = op.Unsqueeze(_count(g, length) + g.make_shape(total - length), axes=[1])
        scores = op.Where(_count(g, total) > places, float(dtype.min), scores)
    return _merged(g, op.Softmax(scores, axis=3) @ value), *([] if is_cross else [key, value])


def _padded(g: Builder, mask: ir.Value, batch: Any, total: Any) -> Any:
    """From ones and zeros for each key, or from each sample's end.

    Starts follow the ends only in a list of twice the batch's length. A longer one holds offsets.
    """
    if g.get_rank(mask) == 1:
        given = op.Cast(mask, to=_INT64)
        if g.get_shape(mask) == (batch,):
            return _count(g, total) > op.Unsqueeze(given, axes=[1, 2, 3]) - 1
        both = op.Slice(op.Concat(given, given * 0, axis=0), [0], [2 * batch])
        bounds = op.Reshape(both, [2, -1, 1, 1, 1])
        has_starts = op.Equal(op.Size(given), 2 * batch)
        return (_count(g, total) > bounds[0] - 1) | (has_starts & (bounds[1] > _count(g, total)))
    require(g.get_rank(mask) in (2, 3), "its mask has four axes")
    return op.Unsqueeze(op.Less(mask, 1), axes=[1, 2][: 4 - g.get_rank(mask)])


@lowering(
    "Attention",
    """g (float[1,2,1] x, float[1,3] w, float[3] b) => (y) <int32[1] n = {1}>
    { y = com.microsoft.Attention<num_heads = 1>(x, w, b, n) }""",
    """g (float[1,3,1] x, float[1,3] w, float[3] b) => (y) <int32[2] n = {3, 1}>
    { y = com.microsoft.Attention<num_heads = 1>(x, w, b, n) }""",
    assumes=_ORDINARY,
)
def lower_projecting_attention(g: Builder, node: ir.Node, x: Any, w: Any, *rest: Any) -> Any:
    """The runtime's Attention = MultiHeadAttention of the three parts of x @ w + b"""
    packed, padding, past, bias = filled(rest, 4)
    stated, sizes = g.get_attributes(node), () if padding is None else g.get_shape(padding)
    require(sizes[1:] != (1,), "its mask has one column, which the kernel ignores")
    batch, length, _ = g.get_shape(x)
    if len(sizes) == 1 and sizes[0] != batch:  # MultiHeadAttention takes no starts.
        total = length if past is None else length + g.get_shape(past)[3]
        is_shown = ~op.Squeeze(_padded(g, padding, batch, total), axes=[1, 2])
        padding = op.Cast(is_shown, to=ir.DataType.INT32)
    is_plain = not stated.pop("do_rotary", 0) and not stated.pop("past_present_share_buffer", 0)
    require(is_plain, "it rotates, or shares a buffer")
    stated.pop("rotary_embedding_dim", None)
    first, second, _ = stated.pop("qkv_hidden_sizes", None) or [g.get_shape(w)[1] // 3] * 3
    whole = op.MatMul(x, w) if packed is None else op.MatMul(x, w) + packed
    parts = whole[..., :first], whole[..., first : first + second], whole[..., first + second :]
    cache = [] if past is None else [op.Gather(past, 0), op.Gather(past, 1)]
    y, *present = ms.MultiHeadAttention(*parts, None, padding, bias, *cache, outputs=3, **stated)
    return y, op.Concat(*(op.Unsqueeze(half, axes=[0]) for half in present), axis=0)


def _rotated(g: Builder, x: Any, tables: Any, positions: Any, interleaved: bool) -> Any:
    """`positions` has two axes: the batch or 1, and the length."""
    pairs, size = cast(list[int], [g.get_shape(tables[0])[1], g.get_shape(x)[3]])
    require(isinstance(pairs, int) and isinstance(size, int), "the size of a head is not fixed")
    cos, sin = (op.Unsqueeze(op.Gather(table, positions), axes=[1]) for table in tables)
    turned = np.arange(2 * pairs)
    first, second = turned.reshape(-1, 2).T if interleaved else turned.reshape(2, -1)
    rest = np.arange(2 * pairs, size)
    a, b, c = (op.Gather(x, part, axis=3) for part in (first, second, rest))
    joined = op.Concat(a * cos - b * sin, b * cos + a * sin, *([c] if rest.size else []), axis=3)
    order = np.argsort([*first, *second, *rest])
    return build(g, op.Gather(joined, order, axis=3) if interleaved else joined)


@lowering(
    "RotaryEmbedding",
    """g (float[1,2,2] x, float[3,1] c, float[3,1] s) => (y) <int64[1] at = {1}>
    { y = com.microsoft.RotaryEmbedding(x, at, c, s) }""",
    assumes=_ORDINARY,
)
def lower_contrib_rotary(g: Builder, node: ir.Node, x: Any, positions: Any, *tables: Any) -> Any:
    """The runtime's RotaryEmbedding turns each pair of features by its position's angle"""
    stated, pairs = g.get_attributes(node), g.get_shape(tables[0])[1]
    require(stated.get("scale", 1) == 1 and not stated.get("is_packed_batching"), "it is packed")
    require(stated.get("rotary_embedding_dim", 0) in (0, 2 * pairs), "its tables are wider")
    heads = _split(g, x, stated.get("num_heads") or g.get_shape(x)[-1] // (2 * pairs))  # type: ignore[arg-type]
    is_whole = g.get_shape(heads)[3] == 2 * pairs
    require(is_whole or stated.get("rotary_embedding_dim"), "its tables are narrower than a head")
    if g.get_rank(positions) < 2:  # It holds the first one.
        positions = op.Unsqueeze(_count(g, g.get_shape(heads)[2]) + positions, axes=[0])
    y = _rotated(g, heads, tables, positions, stated.get("interleaved") == 1)
    return y if g.get_rank(x) == 4 else _merged(g, y)


def _cached(g: Builder, past: Any, new: Any, starts: Any, total: ir.Value) -> Any:
    """Each sample's past up to its start, then its new rows, then zeros."""
    (batch, heads, room, size), length = g.get_shape(past), g.get_shape(new)[2]
    rows = op.Pad(op.Concat(past, new, axis=2), pads=[0, 0, 0, 0, 0, 0, 1, 0])
    place, each = op.Unsqueeze(_count(g, total), axes=[0]), room + length + 1
    later = op.Min(place - starts, g.make_shape(length)) + g.make_shape(room)
    source = op.Unsqueeze(op.Where(place < starts, place, later), axes=[1])
    first = reshaped(build(g, _count(g, batch * heads) * g.make_shape(each)), [batch, heads, 1])
    flat = reshaped(build(g, rows), [batch * heads * each, size])
    return build(g, op.Gather(flat, first + source))


_PLAIN = {"local_window_size": -1, "smooth_softmax": 0, "qk_output": 0, "sliding_window_cache": 0}
_GROUPED = """g (float[1,2,16] q, float[1,2,8] k, float[1,1,1,8] p) => (y, a, b)
    <int32[1] last = {{{0}}}, int32 total = {{{1}}}> {{ y, a, b = com.microsoft.GroupQueryAttention
    <num_heads = 2, kv_num_heads = 1>(q, k, k, {2}, {2}, last, total) }}"""


@lowering(
    "GroupQueryAttention",
    _GROUPED.format(1, 2, '""'),
    _GROUPED.format(2, 3, "p"),
    assumes=_ORDINARY,
)
def lower_group_query_attention(g: Builder, node: ir.Node, *inputs: Any) -> Any:
    """GroupQueryAttention is causal attention to each sample's cache, with shared heads"""
    query, key, value, *past, last, total, cos, sin, positions, bias = filled(inputs, 11)
    stated = g.get_attributes(node)
    is_plain = all(stated.get(name, usual) in (usual, -1) for name, usual in _PLAIN.items())
    require(is_plain and not any(inputs[11:]), "it has a window, a sink, or a quantized cache")
    heads, groups, dtype = stated["num_heads"], stated["kv_num_heads"], g.get_type(query)
    if key is None:
        whole = op.Identity(_split(g, query, heads + 2 * groups))
        query, key, value = whole[:, :heads], whole[:, heads:-groups], whole[:, -groups:]
    query, key, value = _split(g, query, heads), _split(g, key, groups), _split(g, value, groups)
    length, known = g.get_shape(query)[2], g.get_symbolic_value(total)
    known = known[0] if isinstance(known, tuple) else known
    total = op.Cast(reshaped(total, ()), to=_INT64) if known is None else g.make_shape(known)
    ends = op.Reshape(op.Cast(last, to=_INT64), [-1, 1]) + 1
    # A first prompt starts at 0, however it is padded.
    is_later = op.Cast(op.Greater(total, g.make_shape(length)), to=_INT64)
    starts = build(g, (ends - g.make_shape(length)) * is_later)
    places = op.Add(starts, _count(g, length))
    if stated.get("do_rotary") == 1:  # To these kernels, any other number is false.
        is_given = positions is not None
        require(not is_given, "it is given positions, which releases read in different ways")
        how = (cos, sin), places, stated.get("rotary_interleaved") == 1
        query, key = _rotated(g, query, *how), _rotated(g, key, *how)
    room: Any = length
    if past[0] is not None:
        require(g.get_type(past[0]) == dtype, "its cache has another type")
        room = build(g, op.Max(total, g.make_shape(g.get_shape(past[0])[2])))
        key, value = (_cached(g, *pair, starts, room) for pair in zip(past, (key, value)))
    shared = np.arange(heads) // (heads // groups)
    keys, values = (op.Gather(x, shared, axis=1) if groups < heads else x for x in (key, value))
    scores, cap = _scores(g, node, query, keys), stated.get("softcap")
    require(not cap or cap > 0, "the kernel ignores a negative cap")
    scores = op.Tanh(scores / cap) * cap if cap else scores
    require(bias is None or past[0] is None, "its bias may be shorter than its cache")
    scores = scores if bias is None else scores + bias
    newest = op.Min(places, ends - 1) if stated.get("causal", 1) else ends - 1
    is_hidden = _count(g, room) > op.Unsqueeze(newest, axes=[1, 3])
    weights = op.Softmax(op.Where(is_hidden, -math.inf, scores), axis=3)
    return _merged(g, weights @ values), key, value
