"""Padding with a constant: merged, or cut off again."""

import math

from onnxhone import Graph, op, prefer, require, rule
from onnxhone.analysis import Cut
from onnxhone.captures import Tensor, padded, sliced

Widths = list[tuple[int, int]]  # For each axis, how much is added before and after.


@rule(lambda x, v, w, c, d: padded(padded(x, v, c), w, d), name="PadPad")
def pad_pad(x: Tensor, v: Widths, w: Widths, c: float, d: float) -> Tensor:
    """Two Pads with the same constant are one"""
    require(c == d and math.copysign(1, c) == math.copysign(1, d), "the constants differ")
    return padded(x, [(a[0] + b[0], a[1] + b[1]) for a, b in zip(v, w)], c)


@rule(
    lambda x, y, widths, fill, cuts: sliced(op.bind(y, op.shared(padded(x, widths, fill))), cuts),
    name="SlicePad",
    only_if_smaller=True,
)
def slice_pad(
    g: Graph, x: Tensor, y: Tensor, widths: Widths, fill: float, cuts: dict[int, Cut]
) -> Tensor:
    """A Slice of Pad(x) = a narrower Pad of x, or a Slice of x"""
    kept, inner = dict(enumerate(widths)), {}
    for axis, (start, stop, step) in cuts.items():
        size, before = x.shape[axis], widths[axis][0]
        left, right = before - start, stop - before - size
        if g.at_least(0, left) and g.at_least(0, right) and g.at_least(stop, before):
            kept[axis], inner[axis] = (0, 0), Cut(-left, size + right, step)
            continue
        prefer(isinstance(left, int) and isinstance(right, int), "the new pads would vary")
        require(g.at_least(left, 0) and g.at_least(right, 0), "it takes only some of the data")
        require(step == 1, "it skips some of the padding")
        kept[axis] = left, right  # type: ignore[assignment]
    prefer(
        not any(map(any, kept.values())) or not g.is_used_more_than_once(y), "it would pad twice"
    )
    return padded(sliced(x, inner), list(kept.values()), fill)
