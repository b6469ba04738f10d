"""Neighbours that a pattern joins, and that chance alone would seldom bring together."""

import numpy as np

from tests.differential.graphs import arithmetic, formulas, layers, layout
from tests.differential.graphs import spelling as s
from tests.differential.graphs.draft import need


def in_a_row(*steps):
    """The motif that applies these in turn. Of a tuple, one is drawn."""

    def motif(d, x):
        for step in steps:
            x = (d.one_of(*step) if isinstance(step, tuple) else step)(d, x)
        return x

    return motif


def _matrix(d, x):
    return x if x.rank == 2 else d.input(x.dtype, [d.size(), d.size()])


def _framed(d, x):
    need(x.rank)
    pads = [d.one_of(0, 0, d.mostly(1, -1), 2) for _ in range(2 * x.rank)]
    return layout.pad(d, x, pads, value=d.mostly(None, 1.0))


def _bordered(d, x):
    axis = d.axis(x)
    shapes = [s.resized(x.shape, axis, d.one_of(1, 2)) for _ in range(d.one_of(1, 2))]
    borders = [s.fill(d, s.sizes(d, shape), shape, d.mostly(0, 1), x.dtype) for shape in shapes]
    return s.concat(d, d.shuffled([x, *borders]), axis)


def _signed(d, x):
    return d.op(d.one_of("Add", "Sub"), *d.shuffled([d.operand(x.dtype, x.shape), -x]))


def _decided(d, x):
    other = d.constant(np.full([1] * d.random.randint(0, x.rank + 1), d.chance(0.5)), bool)
    return d.op(d.one_of("And", "Or", "Xor", "Equal"), *d.shuffled([x, other]))


def _linear_on_rows(d, x):
    x = x if x.rank == 3 else d.input(x.dtype, [d.size(), d.size(), 4])
    rows = s.reshape(d, x, [x.shape[0] * x.shape[1], x.shape[2]])
    weight, bias = d.weight(x.dtype, [x.shape[2], 3]), d.weight(x.dtype, d.narrower([3]))
    y = d.op("Gemm", rows, weight, bias, shape=[rows.shape[0], 3], alpha=d.mostly(None, 2.0))
    return s.reshape(d, y, [*d.mostly(x.shape[:2], x.shape[1::-1]), 3])


def _plain_gemm(d, x):
    weight = d.one_of(d.weight, d.operand)(x.dtype, [x.shape[1], 4])
    return d.op("Gemm", x, weight, shape=[x.shape[0], 4], beta=d.mostly(None, 0.5))


def _widened_norm(d, x):
    need(x.is_float and x.rank)
    wide = s.cast(d, d.input(np.float16, x.shape), np.float32)
    norm = d.one_of(formulas.fused_norm, formulas.normalized)
    return s.cast(d, norm(d, wide), np.float16)


def _never_negative(d, x):
    run = s.count_up(d, d.one_of(0, 0, 1, -1), x.shape[d.axis(x)])
    grid = s.unsqueeze(d, run, [0]) + d.one_of(0, 1, -1)
    return d.op(d.one_of("GreaterOrEqual", "Less"), grid, d.one_of(0, 1), dtype=bool)


def _unranked(d, x):
    """Squeeze without axes hides the rank, unless every size is known to be 1 or not."""
    stretched = d.input(x.dtype, [1, d.size() + 2, d.size() + 2])
    return d.op("Squeeze", stretched, shape=stretched.shape[1:])


_RESHAPES, _TERMS = tuple(layout.RESHAPES), (arithmetic.by_channel, arithmetic.binary)
_UNIT_AXES = layout.unsqueezed, layout.squeezed
ANY_TYPE = [
    in_a_row(_framed, (_framed, layout.sliced, layout.one_part)),
    in_a_row(layout.filled, (arithmetic.unary, arithmetic.converted, layout.sliced, *_RESHAPES)),
    in_a_row((layout.tiled, layout.expanded), (layout.expanded, arithmetic.binary)),
    in_a_row(arithmetic.compared, (_decided, arithmetic.logic), (_decided, arithmetic.unary)),
    in_a_row(_unranked, _UNIT_AXES, (*_UNIT_AXES, *layout.CUTS, *arithmetic.ELEMENTWISE)),
    _bordered,
    _signed,
    _never_negative,
]
FLOATS = [
    in_a_row(_matrix, layout.transposed, (layers.gemm, _plain_gemm), (layout.transposed, *_TERMS)),
    in_a_row(layers.dense, (layout.one_part, layout.parted_axis, layout.transposed), _TERMS),
    in_a_row(layers.conv, _RESHAPES, _TERMS),
    in_a_row(layers.dense, formulas.gelu),
    in_a_row(_linear_on_rows, _TERMS),
    _widened_norm,
]
