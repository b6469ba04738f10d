"""Motifs that pick or place elements by position, and that compute with sizes."""

import operator

import numpy as np

from tests.differential.graphs import spelling as s
from tests.differential.graphs.draft import need
from tests.differential.graphs.layout import filled, joined
from tests.differential.graphs.sizes import each, ever, is_fixed, largest, smallest


def _limit(size):
    """Constant indices below this are valid in every run in which the axis has elements."""
    need(largest(size))
    return smallest(each(lambda n: n or largest(size), size))


def _run(d, size):
    start = d.one_of(0, 0, 0, 1)
    stop, step = d.one_of(size, size, size - 1, size // 2), d.one_of(1, 1, 1, 2)
    if is_fixed(stop) and d.chance(0.6):
        return d.constant(np.arange(start, stop, step))
    run = s.count_up(d, start, stop, step)
    return run - s.size_scalar(d, size) if d.chance(0.1) else run


def gathered(d, x):
    axis = d.axis(x)
    limit = _limit(x.shape[axis])
    shape = d.one_of((), (), (1,), (2,), (limit,), (2, 2), (1, 3))
    picks = d.numbers.integers(-limit * (d.opset >= 11), limit, shape)
    return s.gather(d, x, d.constant(picks, d.one_of(np.int64, np.int64, np.int32)), axis)


def gathered_from_parts(d, x):
    return gathered(d, d.one_of(joined, gathered, filled)(d, x))


def gathered_run(d, x):
    axis = d.axis(x)
    run = _run(d, x.shape[axis])
    return s.gather(d, x, s.unsqueeze(d, run, [d.one_of(0, 1)]) if d.chance(0.3) else run, axis)


def looked_up(d, x):
    table = d.weight(x.dtype, [5, *(d.one_of(1, 2, 4) for _ in range(d.one_of(0, 1, 2)))])
    shape = x.shape[:2]
    if d.chance(0.3):
        return s.gather(d, table, s.fill(d, s.sizes(d, shape), shape, 2, np.int64), 0)
    ids = d.input(np.int64, shape, lambda _, sizes: d.numbers.integers(0, 4, sizes))
    if d.chance(0.3):
        ids = s.gather(d, d.constant(d.numbers.integers(0, 5, 4)), ids, 0)
    return s.gather(d, table, ids, 0)


def _block(d, x):
    """The indices of GatherND or ScatterND for a block of x, and the shape of that block."""
    runs = [_run(d, size) for size in x.shape[: d.axis(x) + 1]]
    depth, shape = len(runs), [run.shape[0] for run in runs]
    grids = [
        s.unsqueeze(
            d,
            s.expand(d, s.reshape(d, run, [run.shape[0], *[1] * (depth - axis - 1)]), shape),
            [depth],
        )
        for axis, run in enumerate(runs)
    ]
    return s.concat(d, grids, depth), (*shape, *x.shape[depth:])


def gathered_block(d, x):
    indices, shape = _block(d, x)
    return d.op("GatherND", x, indices, shape=shape)


def scattered(d, x):
    indices, shape = _block(d, x)
    for _ in range(d.one_of(1, 1, 2)):
        reduction = d.mostly(None, "add") if x.dtype.itemsize >= 4 else None
        x = d.op(
            "ScatterND", x, indices, d.operand(x.dtype, shape), shape=x.shape, reduction=reduction
        )
    return x


def gathered_elements(d, x):
    axis = d.axis(x)
    limit = _limit(x.shape[axis])
    shape = s.resized(x.shape, axis, d.size())
    indices = d.input(np.int64, shape, lambda _, sizes: d.numbers.integers(0, limit, sizes))
    return d.op("GatherElements", x, indices, shape=shape, axis=axis)


def masked_by_position(d, x):
    need(x.rank >= 2)
    rows = s.unsqueeze(d, s.count_up(d, 0, x.shape[-2]) - d.one_of(0, 0, 1), [1])
    other = s.count_up(d, 0, x.shape[-1]) if d.chance(0.6) else d.one_of(0, 1, -1)
    keep = d.op(
        d.one_of("GreaterOrEqual", "Less", "Greater", "LessOrEqual"), rows, other, dtype=bool
    )
    return d.op("Where", keep, x, d.number(x.dtype))


def triangle(d, x):
    need(x.rank >= 2 and x.dtype.itemsize >= 4)
    return d.op("Trilu", x, d.constant(d.one_of(0, 1, -1)), upper=d.one_of(0, 1))


def _quotient(a, b):
    return abs(a) // abs(b) * (1 if a * b >= 0 else -1)


_ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _quotient,
    "Mod": operator.mod,
    "Min": min,
    "Max": max,
}


def computed_size(d, x, depth=3):
    """A vector of one integer that is worked out from sizes, and that integer."""
    if not depth or d.chance(0.2):
        if d.chance(0.1):
            return s.unsqueeze(d, d.op("Size", x, shape=(), dtype=np.int64), [0]), s.count(x)
        axis = d.axis(x)
        return s.measure(d, x, axis), x.shape[axis]
    left, a = computed_size(d, x, depth - 1)
    b = d.one_of(1, 2, 2, 3, 4, -1, -2, 0)
    right, b = computed_size(d, x, depth - 1) if d.chance(0.35) else (d.constant([b]), b)
    name = d.one_of(*_ARITHMETIC, "Where", "Abs", "float")
    if name == "Where":
        test, holds = d.one_of(
            ("Equal", operator.eq), ("Less", operator.lt), ("Greater", operator.gt)
        )
        chosen = d.op("Where", d.op(test, left, right, dtype=bool), left + 1, right)
        return chosen, each(lambda a, b: a + 1 if holds(a, b) else b, a, b)
    if name == "Abs":
        return d.op("Abs", -left), each(abs, a)
    if name == "float":
        half = d.op("Ceil", s.cast(d, left, np.float32) / 2)
        return s.cast(d, half, np.int64), (a + 1) // 2
    need(name not in ("Div", "Mod") or not ever(operator.not_, b))
    return d.op(name, left, right), each(_ARITHMETIC[name], a, b)


def sized_by_arithmetic(d, x):
    need(x.rank)
    vector, size = computed_size(d, x)
    way = d.one_of("value", "fill", "range", "start", "end", "stop")
    if way == "value":
        return x + s.cast(d, s.squeeze(d, vector, [0]), x.dtype)
    if way == "fill":
        return s.fill(d, vector, [size], 1, x.dtype)
    if way in ("range", "stop"):
        bounds, step = [d.constant(1), s.squeeze(d, vector, [0])], d.one_of(1, 2, -1, -2)
        length = each(lambda n: len(range(1, n, step)), size)
        return s.cast(d, d.op("Range", *bounds, step, shape=[length]), x.dtype)
    bounds = (
        {"starts": vector, "ends": [s.END]} if way == "start" else {"starts": [0], "ends": vector}
    )
    length = each(
        lambda n, k: len(range(n)[k:] if way == "start" else range(n)[:k]), x.shape[0], size
    )
    return d.op("Slice", x, shape=s.resized(x.shape, 0, length), **bounds)


def measured(d, x):
    return s.shape_of(d, x)


PICKS = [
    gathered_from_parts,
    gathered,
    gathered,
    gathered_run,
    looked_up,
    gathered_block,
    scattered,
    gathered_elements,
]
SIZES = [sized_by_arithmetic] * 5 + [masked_by_position, triangle, measured]
