"""Single operations, each in one of the many ways in which exporters write it."""

import math

import numpy as np
from onnx import numpy_helper

from tests.differential.graphs.draft import broadcast, code, need
from tests.differential.graphs.sizes import RUNS, each, in_runs, is_fixed, shape_in

END = 2**63 - 1


def cast(d, x, dtype):
    return d.op("Cast", x, dtype=dtype, to=code(dtype))


def shape_of(d, x):
    return d.op("Shape", x, shape=[x.rank], dtype=np.int64)


def measure(d, x, axis):
    """A vector that holds one size of x."""
    way = d.one_of("Gather", "scalar", "Slice", "Shape")
    if way == "Shape" and d.opset >= 15:
        return d.op("Shape", x, shape=[1], dtype=np.int64, start=axis, end=axis + 1)
    if way == "Slice":
        return cut(d, shape_of(d, x), {0: (axis, axis + 1, 1)})
    index = d.spelled(axis, x.rank)
    if way == "Gather":
        return d.op("Gather", shape_of(d, x), [index], shape=[1])
    return unsqueeze(d, d.op("Gather", shape_of(d, x), index, shape=[]), [0])


def size_vector(d, size):
    """A vector that holds one size: measured, worked out from measured ones, or else fed."""
    if is_fixed(size) and d.chance(0.8):
        return d.constant([size])
    places = [(x, axis) for x in d.values for axis in range(x.rank)]
    if same := [(x, axis) for x, axis in places if x.shape[axis] == size]:
        return measure(d, *d.random.choice(same))
    if is_fixed(size):
        return d.constant([size])
    varying = {x.shape[axis]: None for x, axis in places if not is_fixed(x.shape[axis])}
    for known in d.shuffled(varying):
        if is_fixed(gap := size - known):
            return size_vector(d, known) + gap if gap > 0 else size_vector(d, known) - -gap
        if is_fixed(both := size + known):
            return d.op("Sub", [both], size_vector(d, known))
        for other in (2, 3, 4, 6, 8, *varying):
            if known * other == size:
                return size_vector(d, known) * size_vector(d, other)
            if known + other == size:
                return size_vector(d, known) + size_vector(d, other)
            if is_fixed(other) and known // other == size:
                return size_vector(d, known) / other
    fed = d.input(np.int64, [1], lambda run, _: [in_runs(size)[run]])
    d.values.remove(fed)  # Other motifs would compute with it, and miss that it is a size.
    return fed


def size_scalar(d, size):
    return d.constant(size) if is_fixed(size) else squeeze(d, size_vector(d, size), [0])


def sizes(d, shape):
    if is_fixed(*shape) and (not shape or d.chance(0.8)):
        return d.constant(shape)
    if (whole := [x for x in d.values if x.shape == tuple(shape)]) and d.chance(0.5):
        return shape_of(d, d.random.choice(whole))
    vector = concat(d, [size_vector(d, size) for size in shape], 0)
    return cast(d, cast(d, vector, np.int32), np.int64) if d.chance(0.1) else vector


def reshape(d, x, shape):
    target, allowzero = list(shape), d.opset >= 14 and d.chance(0.25)
    if not allowzero:
        copied = [i for i, n in enumerate(shape[: x.rank]) if n == x.shape[i] and d.chance(0.4)]
        target = [0 if axis in copied else size for axis, size in enumerate(target)]
    if target and d.chance(0.5):
        varying = [axis for axis, size in enumerate(target) if not is_fixed(size)]
        target[d.random.choice(varying or range(len(target)))] = -1
    d.note_empty("Reshape", x)
    for run in range(RUNS):
        given, meant, source = (shape_in(run, sizes) for sizes in (target, shape, x.shape))
        if allowzero and -1 in given and 0 in given:
            d.left_out.add(run)  # The specification forbids it.
        copies = any(old and new == size == 0 for old, new, size in zip(source, given, meant))
        if not allowzero and copies and -1 in given:
            d.left_out.add(run)  # It runs, but not to the shape that later nodes are made for.
        if not allowzero and copies and meant.count(0) > 1:
            d.left_out.add(run)  # Inference takes a computed size of 0 at its word here.
    return d.op("Reshape", x, sizes(d, target), shape=shape, allowzero=1 if allowzero else None)


def unsqueeze(d, x, axes):
    shape = list(x.shape)
    for axis in sorted(axes):
        shape.insert(axis, 1)
    return d.op("Unsqueeze", x, shape=shape, axes=[d.spelled(axis, len(shape)) for axis in axes])


def squeeze(d, x, axes):
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return d.op("Squeeze", x, shape=shape, axes=[d.spelled(axis, x.rank) for axis in axes])


def transpose(d, x, perm):
    implied = list(perm) == list(range(x.rank))[::-1] and d.chance(0.3)
    shape = [x.shape[axis] for axis in perm]
    return d.op("Transpose", x, shape=shape, perm=None if implied else list(perm))


def swap_last(d, x):
    need(x.rank >= 2)
    return transpose(d, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def cut(d, x, cuts):
    """Slice. `cuts` holds a start, an end and a step for each axis."""
    shape = x.shape
    for axis, bounds in cuts.items():
        length = each(lambda n, a, b, c: len(range(n)[max(a, -n) : b : c]), shape[axis], *bounds)
        shape = resized(shape, axis, length)
    starts, ends, steps = (list(column) for column in zip(*cuts.values()))
    starts, ends = (bounds if is_fixed(*bounds) else sizes(d, bounds) for bounds in (starts, ends))
    axes = [d.spelled(axis, x.rank) for axis in cuts]
    if axes == list(range(len(axes))) and d.chance(0.3):
        axes = None
    if set(steps) == {1} and (d.opset < 10 or d.chance(0.5)):
        steps = None
    return d.op("Slice", x, shape=shape, starts=starts, ends=ends, axes=axes, steps=steps)


def concat(d, parts, axis):
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    need(all(resized(part.shape, axis, 0) == resized(shape, axis, 0) for part in parts))
    return d.op("Concat", *parts, shape=shape, axis=d.spelled(axis, len(shape)))


def split(d, x, axis, lengths):
    outputs = [d.value(x.dtype, resized(x.shape, axis, length)) for length in lengths]
    how = {"split": list(lengths) if is_fixed(*lengths) else sizes(d, lengths)}
    if len(set(lengths)) == 1 and d.chance(0.5):
        how = {"num_outputs": len(lengths)} if d.opset >= 18 else {}
    return d.node("Split", [x], outputs, axis=d.spelled(axis, x.rank), **how)


def gather(d, x, indices, axis):
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return d.op("Gather", x, indices, shape=shape, axis=d.spelled(axis, x.rank))


def expand(d, x, shape):
    target = sizes(d, shape)
    if d.opset >= 9 and d.chance(0.2):  # How PyTorch lets -1 stand for "as it is".
        ones = fill(d, shape_of(d, target), target.shape, 1, np.int64)
        target = d.op("Where", d.op("Equal", target, ones * -1, dtype=bool), ones, target)
    return d.op("Expand", x, target, shape=broadcast(x.shape, shape))


def fill(d, target, shape, number, dtype):
    value = numpy_helper.from_array(np.array([number]).astype(dtype))
    return d.op("ConstantOfShape", target, shape=shape, dtype=dtype, value=value)


def count_up(d, start, stop, step=1):
    length = each(lambda a, b: len(range(a, b, step)), start, stop)
    return d.op("Range", size_scalar(d, start), size_scalar(d, stop), step, shape=[length])


def reduce(d, kind, x, axes, keep=True):
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
    written = [d.spelled(axis, x.rank) for axis in axes]
    if len(axes) == x.rank and d.chance(0.5):
        written = None
    return d.op(f"Reduce{kind}", x, shape=shape, axes=written, keepdims=int(keep))


def statistic(d, kind, x, axes):
    """A reduction that keeps the rank."""
    if d.chance(0.85):
        return reduce(d, kind, x, axes, keep=d.mostly(True, False))
    return unsqueeze(d, reduce(d, kind, x, axes, keep=False), axes)


def matmul(d, a, b):
    need(a.rank and b.rank and a.shape[-1] == b.shape[-min(b.rank, 2)])
    columns = b.shape[-1:] if b.rank > 1 else ()
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    return d.op("MatMul", a, b, shape=shape)


def softmax(d, x, axis):
    return d.op("Softmax", x, axis=d.spelled(axis, x.rank))


def scalar(d, x, number):
    """A number to combine with x: now and then a little off, or with a rank of its own."""
    number = d.mostly(number, number * 1.01, number + 1, -number)
    return d.constant(
        np.full([1] * d.mostly(int(x.rank and d.chance(0.1)), x.rank + 1), number), x.dtype
    )


def scaled(d, x, factor):
    return x * scalar(d, x, factor) if d.chance(0.5) else x / scalar(d, x, 1 / factor)


def count(x):
    return math.prod(x.shape)
