"""Motifs that work element by element, and reductions."""

import numpy as np
from onnx import TensorProto, helper

from tests.differential.graphs import spelling as s
from tests.differential.graphs.draft import need
from tests.differential.graphs.indexing import gathered
from tests.differential.graphs.layout import (
    RESHAPES,
    expanded,
    filled,
    joined,
    merged_axes,
    one_part,
    padded,
    parted_axis,
    rejoined,
    sliced,
)

# With how often a graph starts from each.
DTYPES = {
    np.dtype(name): share
    for share, names in [
        (28, ["float32"]),
        (4, ["float16", "float64", "int64"]),
        (1.5, ["int32", "uint8", "int8", "bool"]),
        (0.7, ["int16", "uint16", "uint32", "uint64"]),
    ]
    for name in names
}
_UNARY = """Neg Neg Abs Relu Relu Identity Sigmoid Tanh Erf Sign Floor Ceil Round Sin LeakyRelu
    Softplus HardSigmoid Not Not Dropout""".split()  # noqa: SIM905


def _other(d, x, dtype=None):
    """An operand that broadcasts with x, and now and then widens it."""
    dtype, shape = dtype or x.dtype, d.narrower(x.shape)
    if d.chance(0.1):
        shape = (d.one_of(1, 1, 2), *(d.size() if size == 1 else size for size in x.shape))
    if d.chance(0.1):
        return s.expand(d, d.operand(dtype, d.narrower(x.shape)), x.shape)
    return d.weight(dtype, shape) if d.chance(0.6) else d.operand(dtype, d.one_of(shape, x.shape))


def positive(d, x):
    need(x.is_float)
    return d.op("Abs", x) + d.one_of(0.5, 1)


def unary(d, x):
    name = d.one_of(*_UNARY)
    y = d.op(name, x)
    return d.op(name, y) if d.chance(0.25) else y


def binary(d, x):
    name = d.one_of("Add", "Add", "Sub", "Mul", "Mul", "Min", "Max", "Sum", "And", "Or", "Xor")
    return d.op(name, *d.shuffled([x, x if d.chance(0.05) else _other(d, x)]))


def with_numbers(d, x):
    for _ in range(d.one_of(1, 1, 2, 3)):
        name, number = d.one_of("Add", "Sub", "Mul", "Mul", "Div"), d.number(x.dtype)
        operands = [x, s.scalar(d, x, number) if name != "Div" else number or 1]
        x = d.op(name, *(operands if name == "Div" else d.shuffled(operands)))
    return x


def by_channel(d, x):
    axis = d.one_of(x.rank - 1, min(1, x.rank - 1), d.axis(x))
    shape = [x.shape[axis], *[1] * (x.rank - axis - 1)]
    for name in d.one_of(["Mul"], ["Add"], ["Mul", "Add"], ["Sub", "Mul"]):
        x = d.op(name, x, d.weight(x.dtype, shape))
    return x


def divided(d, x):
    divisor = positive(d, _other(d, x))
    way = d.one_of("Div", "Reciprocal", "one")
    if way == "Div":
        return x / divisor
    return x * (
        d.op("Reciprocal", divisor)
        if way == "Reciprocal"
        else d.op("Div", s.scalar(d, x, 1), divisor)
    )


def powered(d, x):
    exponent = d.one_of(1, 2, 0.5, 0.5, -1, 0, 3)
    return d.op("Pow", x if exponent in (0, 1, 2, 3) else positive(d, x), s.scalar(d, x, exponent))


def remainder(d, x):
    return d.op("Mod", x, d.one_of(2, 3, 5), fmod=1 if x.is_float else d.one_of(0, 1))


def clip(d, x, low, high):
    if d.chance(0.7) or None in (low, high):
        bounds = {"min": low, "max": high}
        return d.op("Clip", x, **{k: v if v is None else float(v) for k, v in bounds.items()})
    for name, bound in d.shuffled([("Max", low), ("Min", high)]):
        x = d.op(name, x, bound)
    return x


def clipped(d, x):
    need(x.dtype.kind != "u")
    for _ in range(d.one_of(1, 2)):
        x = clip(d, x, d.one_of(None, 0, -1, 1, -3), d.one_of(None, 6, 1, 0, 2))
    return x


def converted(d, x):
    y = x
    for dtype in (d.one_of(*DTYPES), d.one_of(x.dtype, x.dtype, *DTYPES))[: d.one_of(1, 2, 2)]:
        if y.is_float and dtype.kind in "iu":  # Out of range, the result is not defined.
            y = d.op("Clip", y, min=0.0 if dtype.kind == "u" else -99.0, max=99.0)
        if d.chance(0.15):
            y = d.op("CastLike", y, d.operand(dtype, ()), shape=y.shape, dtype=dtype)
        else:
            y = s.cast(d, y, dtype)
    return y


def compared(d, x):
    name = d.one_of("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    truth = d.op(name, *d.shuffled([x, _other(d, x)]), dtype=bool)
    return d.op("Not", truth) if d.chance(0.3) else truth


def chosen(d, x):
    condition = compared(d, x) if d.chance(0.5) else _other(d, x, np.dtype(bool))
    branches = d.one_of(lambda: [x, _other(d, x)], lambda: [x, x], lambda: [1, 0])()
    return d.op("Where", condition, *d.shuffled(branches), dtype=x.dtype)


def logic(d, x):
    need(x.dtype == bool)
    other = d.op("Not", _other(d, x))
    return d.op(d.one_of("And", "Or"), d.op("Not", x), other)


def masked(d, x):
    mask = s.cast(
        d, d.operand(d.mostly(np.dtype(bool), np.dtype("int32")), d.narrower(x.shape)), x.dtype
    )
    inner = x * mask
    if d.chance(0.6):
        inner = d.op(d.one_of("Add", "Sub"), *d.shuffled([inner, _other(d, x)]))
    return inner * mask


def reduced(d, x):
    kind = d.one_of("Sum", "Mean", "Max", "Min", *(("L2", "L1") if x.is_float else ()))
    need(x.dtype.itemsize > 1)
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = d.subset(units if units and d.chance(0.4) else range(x.rank))
    return s.reduce(d, kind, x, axes, keep=d.chance(0.5))


def along_an_axis(d, x):
    axis, name = d.axis(x), d.one_of("Softmax", "LogSoftmax", "CumSum", "ArgMax")
    if name == "CumSum":
        return d.op(name, x, d.constant(axis), reverse=d.one_of(0, 1), exclusive=d.one_of(0, 1))
    if name == "ArgMax":
        return d.op(name, x, shape=s.resized(x.shape, axis, 1), dtype=np.int64, axis=axis)
    return d.op(name, x, axis=d.spelled(axis, x.rank))


def between_transposes(d, x):
    need(x.rank >= 2)
    perm = d.shuffled(range(x.rank))
    y = s.transpose(d, x, perm)
    if d.chance(0.4):
        y = y + s.transpose(d, d.operand(x.dtype, x.shape), perm)
    for _ in range(d.one_of(1, 2)):
        y = d.one_of(unary, binary, by_channel, reduced, along_an_axis, *_CUTTING)(d, y)
    need(y.rank == x.rank)
    return s.transpose(d, y, np.argsort(perm).tolist())


def between_reshapes(d, x):
    y = d.one_of(unary, binary, with_numbers, by_channel)(
        d, d.one_of(merged_axes, parted_axis)(d, x)
    )
    need(s.count(y) == s.count(x))
    return s.reshape(d, y, x.shape)


def in_bfloat16(d, x):
    """A type for which ONNX Runtime has few kernels, so that a replacement may lack one."""
    need(x.is_float and d.opset >= 13)
    y = s.cast(d, x, helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    for _ in range(d.one_of(0, 1, 2, 3)):
        y = d.one_of(*RESHAPES, sliced, one_part, filled, gathered)(d, y)
    d.values[:] = [value for value in d.values if value.dtype != y.dtype]  # numpy cannot read it.
    return s.cast(d, y, x.dtype)


def after_expanding(d, x):
    return d.one_of(unary, binary, with_numbers, converted, chosen)(d, expanded(d, x))


_CUTTING = sliced, padded, rejoined, joined
ELEMENTWISE = [
    unary,
    unary,
    binary,
    binary,
    with_numbers,
    with_numbers,
    by_channel,
    divided,
    powered,
    remainder,
    clipped,
]
LOGIC = [in_bfloat16, converted, converted, compared, chosen, logic, masked, binary, unary]
REGIONS = [
    reduced,
    along_an_axis,
    between_transposes,
    between_transposes,
    between_reshapes,
    after_expanding,
]
