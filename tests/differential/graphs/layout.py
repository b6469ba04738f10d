"""Motifs that move elements about. A motif takes the draft and a value, and gives a value."""

import math

import numpy as np

from tests.differential.graphs import spelling as s
from tests.differential.graphs.draft import need
from tests.differential.graphs.sizes import always, each, is_fixed


def transposed(d, x):
    need(x.rank)
    return s.transpose(d, x, d.shuffled(range(x.rank)))


def merged_axes(d, x):
    need(x.rank >= 2)
    first = d.random.randrange(x.rank - 1)
    last = d.random.randint(first + 2, x.rank)
    return s.reshape(d, x, [*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:]])


def parted_axis(d, x):
    axis = d.axis(x)
    factor, size = d.one_of(1, 2, 2, 3, *d.symbols), x.shape[axis]
    need(always(lambda n, f: f and not n % f, size, factor))
    parts = d.shuffled([factor, size // factor])
    return s.reshape(d, x, [*x.shape[:axis], *parts, *x.shape[axis + 1 :]])


def reshaped(d, x):
    earlier = [v.shape for v in d.values if s.count(v) == s.count(x)]
    return s.reshape(d, x, d.one_of(*earlier, d.shuffled(x.shape)))


def flattened(d, x):
    axis = d.random.randint(0, x.rank)
    shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    return d.op("Flatten", x, shape=shape, axis=d.spelled(axis, x.rank) if axis < x.rank else axis)


def unsqueezed(d, x):
    added = d.one_of(1, 1, 2)
    return s.unsqueeze(d, x, d.random.sample(range(x.rank + added), added))


def squeezed(d, x):
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    if d.chance(0.2) and all(always(lambda n: n != 1, size) or size == 1 for size in x.shape):
        return d.op("Squeeze", x, shape=[size for size in x.shape if size != 1])
    return s.squeeze(d, x, d.subset(units))


def _wider(d, shape):
    lead = [d.size() for _ in range(d.one_of(0, 0, 1))]
    return [*lead, *(d.size() if size == 1 else d.one_of(1, size) for size in shape)]


def expanded(d, x):
    return s.expand(d, x, _wider(d, x.shape))


def tiled(d, x):
    need(x.rank)
    repeats = [d.size() if size == 1 else d.one_of(1, 1, 1, 2) for size in x.shape]
    shape = [size * times for size, times in zip(x.shape, repeats)]
    return d.op("Tile", x, s.sizes(d, repeats), shape=shape)


def repeat(d, x, axis, times):
    new = d.mostly(axis + 1, axis)
    wide = s.unsqueeze(d, x, [new])
    wide = s.expand(d, wide, s.resized(wide.shape, new, times))
    return s.reshape(d, wide, s.resized(x.shape, axis, x.shape[axis] * times))


def repeated(d, x):
    x = d.input(x.dtype, [d.size(), d.size(), d.one_of(64, d.size())]) if d.chance(0.3) else x
    return repeat(d, x, d.axis(x), d.one_of(1, 2, 3))


def filled(d, x):
    return s.fill(d, s.sizes(d, x.shape), x.shape, d.number(x.dtype), x.dtype)


def _bounds(d, size):
    if d.chance(0.15):
        return (
            d.one_of(-1, -1, 1, -7, s.END),
            d.one_of(-s.END, -s.END - 1, 0, -3),
            d.one_of(-1, -1, -2),
        )
    start = d.one_of(0, 0, 0, 1, 1, 2, -1, -2, -9, size // 2, size - 1, d.size())
    end = d.one_of(
        s.END, s.END, 2**31 - 1, size, size, -1, 1, 2, 3, 100, size // 2, start + 1, d.size()
    )
    return start, end, d.one_of(1, 1, 1, 1, 2, 3)


def sliced(d, x):
    axes = {d.axis(x) for _ in range(d.one_of(1, 1, 2))}
    y = s.cut(d, x, {axis: _bounds(d, x.shape[axis]) for axis in d.shuffled(axes)})
    need(s.count(y) != 0 or d.chance(0.1))
    return y


def _lengths(d, size):
    parts = d.one_of(1, 2, 2, 3)
    if size % parts == 0 and d.chance(0.6):
        return [size // parts] * parts
    first = d.one_of(size // 2, each(min, size, d.one_of(0, 1, 1, 2)))
    return d.shuffled([first, size - first])


def _parts(d, x, axis):
    lengths = _lengths(d, x.shape[axis])
    if d.chance(0.5):
        return s.split(d, x, axis, lengths)
    ends = [sum(lengths[: i + 1]) for i in range(len(lengths))]
    starts, ends[-1] = [0, *ends[:-1]], d.one_of(ends[-1], s.END)
    return [s.cut(d, x, {axis: (d.mostly(a, a + 1), b, 1)}) for a, b in zip(starts, ends)]


def one_part(d, x):
    return d.random.choice(_parts(d, x, d.axis(x)))


def rejoined(d, x):
    axis = d.axis(x)
    parts = _parts(d, x, axis)
    if d.chance(0.3):
        parts[:1] = _parts(d, parts[0], axis)
    if d.chance(0.4):
        parts = [d.one_of(lambda p: p, lambda p: -p, lambda p: p * 2)(part) for part in parts]
    return s.concat(d, d.shuffled(parts) if d.chance(0.4) else parts, d.mostly(axis, 0))


def unbound(d, x):
    axis = d.axis(x)
    need(x.shape[axis] in (2, 3, 4))
    parts = [s.squeeze(d, part, [axis]) for part in s.split(d, x, axis, [1] * x.shape[axis])]
    return parts[0] * parts[-1]


def joined(d, x):
    axis = d.axis(x)
    shapes = [
        s.resized(x.shape, axis, d.one_of(0, 1, d.size(), d.size()))
        for _ in range(d.one_of(0, 1, 1, 2))
    ]
    others = [
        s.fill(d, s.sizes(d, shape), shape, 0, x.dtype)
        if d.chance(0.25)
        else d.one_of(d.weight, d.operand)(x.dtype, shape)
        for shape in shapes
    ]
    return s.concat(d, d.shuffled([x, *others]), axis)


def stacked(d, x):
    axis = d.random.randint(0, x.rank)
    parts = [s.unsqueeze(d, part, [axis]) for part in (x, d.operand(x.dtype, x.shape))]
    return s.concat(d, parts, axis)


def pad(d, x, pads, **attributes):
    shape = [size + before + after for size, before, after in zip(x.shape, pads, pads[x.rank :])]
    return d.op(
        "Pad", x, shape=shape, pads=pads if is_fixed(*pads) else s.sizes(d, pads), **attributes
    )


def padded(d, x):
    need(x.rank)
    mode = d.one_of(None, None, None, "constant", "edge", "reflect")
    choices = (
        (0, 0, 0, 1)
        if mode in ("edge", "reflect")
        else (0, 0, 0, 0, 0, 1, 1, 2, -1, *d.symbols[:1])
    )
    pads = [d.one_of(*choices) for _ in range(2 * x.rank)]
    return pad(d, x, pads, mode=mode, value=d.one_of(None, None, 0.0, 1.0))


def cut_apart(d, x):
    """What was joined or padded is cut again, often at the seams."""
    need(x.rank)
    y = d.one_of(joined, joined, padded)(d, x)
    axis = next((a for a in range(x.rank) if x.shape[a] != y.shape[a]), 0)
    added = y.shape[axis] - x.shape[axis]
    if d.chance(0.3):
        first, second = s.split(d, y, axis, d.shuffled([x.shape[axis], added]))
        d.shown.append(second)
        return first
    seams = x.shape[axis], added, 0 - added, 0 - x.shape[axis], 1, -1
    return s.cut(d, y, {axis: (d.one_of(0, 0, *seams), d.one_of(s.END, s.END, *seams), 1)})


def shuffled_rows(d, x):
    """A roll or a merge of patches, on rows that are long enough to be gathered."""
    y = d.input(x.dtype, [d.size(), d.one_of(2, 4), 4, 16])
    for axis in d.subset([1, 2]):
        rolls = d.chance(0.6)
        bounds = [(1, s.END, 1), (0, 1, 1)] if rolls else [(0, s.END, 2), (1, s.END, 2)]
        parts = [s.cut(d, y, {axis: part}) for part in bounds]
        y = s.concat(d, parts, axis if rolls else 3)
    return d.one_of(*RESHAPES)(d, y)


def through_sequence(d, x):
    need(d.opset >= 11)
    axis, sequence = d.axis(x), d.value(object, ())
    if d.chance(0.5):
        parts = [x, d.operand(x.dtype, x.shape)]
        d.unchecked("SequenceConstruct", [part.name for part in parts], [sequence])
        lengths = [x.shape[axis]] * 2
    else:
        lengths = _lengths(d, x.shape[axis])
        given = (
            d.constant(lengths[0])
            if len(set(lengths)) == 1 and is_fixed(*lengths) and lengths[0]
            else s.sizes(d, lengths)
        )
        d.unchecked("SplitToSequence", [x.name, given.name], [sequence], axis=axis)
    d.values.remove(sequence)
    if d.chance(0.4):
        position, longer = d.random.randint(-len(lengths), len(lengths)), d.value(object, ())
        d.unchecked("SequenceInsert", [sequence.name, x.name, d.constant(position).name], [longer])
        lengths.insert(position, x.shape[axis])
        sequence = d.values.pop()
    if d.chance(0.5):
        y = d.value(x.dtype, s.resized(x.shape, axis, sum(lengths)))
        return d.unchecked("ConcatFromSequence", [sequence.name], [y], axis=axis)[0]
    position = d.random.randrange(-len(lengths), len(lengths))
    y = d.value(x.dtype, s.resized(x.shape, axis, lengths[position]))
    return d.unchecked("SequenceAt", [sequence.name, d.constant(position, np.int32).name], [y])[0]


RESHAPES = [
    transposed,
    transposed,
    merged_axes,
    parted_axis,
    reshaped,
    flattened,
    unsqueezed,
    squeezed,
]
COPIES = [expanded, expanded, tiled, repeated, filled, unsqueezed]
CUTS = [
    cut_apart,
    cut_apart,
    shuffled_rows,
    sliced,
    sliced,
    one_part,
    rejoined,
    unbound,
    joined,
    joined,
    stacked,
    padded,
    through_sequence,
]
