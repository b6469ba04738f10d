"""Attention and rotary embeddings, spelled out."""

import numpy as np

from tests.differential.graphs import spelling as s
from tests.differential.graphs.draft import need
from tests.differential.graphs.layers import project
from tests.differential.graphs.layout import repeat

_HEADS_FIRST = (0, 2, 1, 3)


def _heads(d, x, heads, width):
    y = (
        project(d, x, heads * width)
        if d.chance(0.7)
        else d.input(x.dtype, [*x.shape[:2], heads * width])
    )
    return s.transpose(d, s.reshape(d, y, [*y.shape[:2], heads, width]), _HEADS_FIRST)


def _tables(d, x, half, interleaved):
    shape = [d.one_of(1, x.shape[0]), d.mostly(1, x.shape[1]), x.shape[2], half][
        d.one_of(0, 0, 2) :
    ]
    angles = d.weight(x.dtype, shape)
    last = angles.rank - 1
    if interleaved:
        angles = repeat(d, angles, last, 2)
    else:
        angles = s.concat(d, [angles, d.mostly(angles, -angles)], last)
    return d.op("Cos", angles), d.op("Sin", angles)


def _rotated(d, x, tables, interleaved):
    (cos, sin), width = tables, tables[0].shape[-1]
    if width != x.shape[3]:
        part, rest = (s.cut(d, x, {3: bounds}) for bounds in ((0, width, 1), (width, s.END, 1)))
        return s.concat(d, [_rotated(d, part, tables, interleaved), rest], 3)
    if interleaved:
        a, b = (s.cut(d, x, {3: (start, s.END, 2)}) for start in (0, 1))
    elif d.chance(0.5):
        a, b = s.split(d, x, 3, [width // 2] * 2)
    else:
        a, b = (s.cut(d, x, {3: bounds}) for bounds in ((0, width // 2, 1), (width // 2, s.END, 1)))
    parts = [-b, a] if d.mostly(True, False) else [b, -a]
    if interleaved:
        turned = s.reshape(
            d, s.concat(d, [s.unsqueeze(d, part, [4]) for part in parts], 4), x.shape
        )
    else:
        turned = s.concat(d, parts, 3)
    return x * cos + turned * sin


def _tokens(d, x):
    need(x.is_float)
    return x if x.rank == 3 else d.input(x.dtype, [d.size(), d.size(), 4])


def rotary(d, x):
    x, interleaved = _heads(d, _tokens(d, x), d.one_of(1, 2), d.one_of(4, 8)), d.chance(0.3)
    return _rotated(d, x, _tables(d, x, d.one_of(2, x.shape[3] // 2), interleaved), interleaved)


def _masked(d, scores):
    """The scores with a mask, and whether that can make a row NaN."""
    batch, heads, rows, columns = scores.shape
    shape = [
        d.one_of(batch, batch, 1),
        d.one_of(1, 1, heads),
        d.one_of(rows, rows, 1),
        d.mostly(columns, 1),
    ]
    shape = shape[d.one_of(0, 0, 0, 1, 2) :]
    way = d.one_of("none", "bias", "added", "added", "chosen", "causal", "product")
    if way in ("none", "bias"):
        return scores if way == "none" else scores + d.weight(scores.dtype, shape), False
    low = d.one_of(-np.inf, np.finfo(scores.dtype).min, -1e4)
    if way == "causal":
        ahead = s.unsqueeze(d, s.count_up(d, columns - rows, columns), [1])
        keep = d.op("Not", d.op("Less", ahead, s.count_up(d, 0, columns), dtype=bool))
    else:
        keep = d.operand(np.dtype(bool), shape)
    if way == "product":
        low = max(low, np.finfo(scores.dtype).min)
        return scores + d.op("Sub", 1, s.cast(d, keep, scores.dtype)) * low, False
    if way == "chosen":
        return d.op("Where", keep, scores, low), low == -np.inf
    return scores + d.op("Where", keep, 0, low, dtype=scores.dtype), low == -np.inf


def attention(d, x):
    x = _tokens(d, x)
    source = x if d.chance(0.7) else d.input(x.dtype, [d.mostly(x.shape[0], 1), d.size(), 4])
    groups, times, width = d.one_of(1, 2), d.one_of(1, 1, 2), d.one_of(2, 4, 8)
    q = _heads(d, x, groups * times, width)
    k, v = (_heads(d, source, groups, size) for size in (width, d.mostly(width, 2)))
    for part in q, k:
        d.note_empty("Attention", part)
    if source is x and d.chance(0.25):
        tables = _tables(d, q, width // 2, False)
        q, k = (_rotated(d, part, tables, False) for part in (q, k))
    if d.chance(0.3):
        past = d.size()
        k, v = (
            s.concat(d, [d.input(x.dtype, s.resized(new.shape, 2, past)), new], 2) for new in (k, v)
        )
        d.shown += [k, v][: d.one_of(0, 1, 2, 2)]
    if times > 1 and (groups > 1 or d.chance(0.7)):
        k, v = (repeat(d, part, 1, times) for part in (k, v))
    where, scale = d.one_of("q", "k", "both", "scores", "scores", "none"), d.mostly(0.5, -0.5)
    q = s.scaled(d, q, scale) if where in ("q", "both") else q
    k = s.swap_last(d, k)
    scores = s.matmul(d, q, s.scaled(d, k, scale) if where in ("k", "both") else k)
    scores = s.scaled(d, scores, scale) if where == "scores" else scores
    need(scores.rank == 4)
    scores, may_be_nan = _masked(d, d.op("Tanh", scores / 2) * 2 if d.chance(0.1) else scores)
    weights = s.softmax(d, scores, d.mostly(3, 2))
    if d.chance(0.8 if may_be_nan else 0.1):
        weights = d.op("Where", d.op("IsNaN", weights, dtype=bool), d.mostly(0, 1), weights)
    y = s.matmul(d, weights, v)
    if d.chance(0.2):
        return y
    y = s.transpose(d, y, _HEADS_FIRST)
    y = s.reshape(d, y, [*y.shape[:2], y.shape[2] * y.shape[3]])
    return project(d, y, 4) if d.chance(0.5) else y


ATTENTION = [attention, attention, attention, rotary]
