"""Reductions and running sums."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np

from onnxhone import Graph, analysis, op, prefer, require
from onnxhone.analysis import Cut
from onnxhone.captures import Integral, Op, Tensor, one_of, padded, sliced
from onnxhone.dims import Size
from onnxhone_lowering.elements import Real, cast, is_finite, widened
from onnxhone_lowering.options import EXACT_SUM, LONGEST_TRIANGLE
from onnxhone_lowering.positions import positions, size_as, unsqueezed
from onnxhone_lowering.stage import LAST_RESORT, SECOND_CHOICE, lowering

# What is done to each element before the sum, and to the sum.
_SUMS: Mapping[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "ReduceL1": (abs, lambda total: total),
    "ReduceL2": (lambda x: x * x, op.Sqrt),
    "ReduceLogSum": (lambda x: x, op.Log),
    "ReduceSumSquare": (lambda x: x * x, lambda total: total),
}


def _axes(f: Op) -> list[int]:
    require(f["axes"], "the axes are not constant, or there are none")
    return list(f["axes"])


@lowering(lambda f, x: f(x), assumes="no_overflow")
def lower_sum_of_powers(f: Annotated[Op, one_of(_SUMS)], x: Real) -> Any:
    """ReduceL2(x) = Sqrt(ReduceSum(x * x)), and likewise for its kin"""
    (each, last), wide = _SUMS[f.name], widened(x.dtype)
    total = op.ReduceSum(each(cast(x, x.dtype, wide)), axes=_axes(f), keepdims=f["keepdims"])
    return cast(last(total), wide, x.dtype)


@lowering(lambda f, x: f(x), assumes=("no_nan", "no_overflow"))
def lower_log_sum_exp(f: Annotated[Op, one_of("ReduceLogSumExp")], x: Real) -> Any:
    """ReduceLogSumExp(x) = Log(ReduceSum(Exp(x - m))) + m, for a finite m near the largest"""
    axes, dtype = _axes(f), widened(x.dtype)
    wide = cast(x, x.dtype, dtype)
    top = op.Clip(op.ReduceMax(wide, axes=axes), float(dtype.min), float(dtype.max))
    result = op.Log(op.ReduceSum(op.Exp(wide - top), axes=axes)) + top
    return cast(result if f["keepdims"] else op.Squeeze(result, axes=axes), dtype, x.dtype)


@lowering(lambda f, x: f(x))
def lower_reduce_mean(g: Graph, f: Annotated[Op, one_of("ReduceMean")], x: Real) -> Any:
    """ReduceMean(x) = ReduceSum(x) / count"""
    axes, wide = _axes(f), widened(x.dtype)
    count = analysis.count([x.shape[axis] for axis in {axis % x.rank for axis in axes}])
    total = op.ReduceSum(cast(x, x.dtype, wide), axes=axes, keepdims=f["keepdims"])
    # The mean of nothing is open, and 0 does least harm.
    divisor = count if g.at_least(count, 1) else op.Max(size_as(count, wide), 1)
    return cast(total / divisor, wide, x.dtype)


@lowering(lambda f, x: f(x))
def lower_reduce_min(f: Annotated[Op, one_of("ReduceMin")], x: Real) -> Tensor:
    """ReduceMin(x) = -ReduceMax(-x)"""
    return -op.ReduceMax(-x, axes=_axes(f), keepdims=f["keepdims"])


@lowering(lambda f, x: f(x), assumes="finite")
def lower_global_pool(
    f: Annotated[Op, one_of("GlobalAveragePool", "GlobalMaxPool")], x: Real
) -> Tensor:
    """A global pool is a reduction over the axes after the channels"""
    require(x.rank > 2, "there is no axis to pool")
    reduce = op.ReduceMax if f.name == "GlobalMaxPool" else op.ReduceMean
    return reduce(x, axes=list(range(2, x.rank)))


def _running_sum(x: Tensor, along: Tensor, exclusive: Any, reverse: Any) -> Tensor:
    return op.CumSum(x, along, exclusive=exclusive, reverse=reverse)


def _axis(g: Graph, x: Tensor, along: Tensor) -> int:
    axis: int = g.get_constant_scalar(along)
    require(-x.rank <= axis < x.rank, "the axis is out of range")
    return axis % x.rank


def _counts(size: Size, exclusive: int, reverse: int, trailing: int = 0) -> Tensor:
    """For each term, along the first axis, and each sum: whether the term is part of the sum."""
    term, place = positions(size, trailing + 1), positions(size, trailing)
    early, late = (place, term) if reverse else (term, place)
    return op.Greater(late, early) if exclusive else op.Not(op.Greater(early, late))


@lowering(_running_sum, min_opset=11)
def lower_cum_sum(g: Graph, x: Tensor, along: Tensor, exclusive: Any, reverse: Any) -> Tensor:
    """CumSum(x) = x @ a triangle of ones, for finite x"""
    require(is_finite(g, x), "an infinity or a NaN would reach the earlier sums")
    axis = _axis(g, x, along)
    size = x.shape[axis]
    prefer(not isinstance(size, int) or size <= g.get_option(LONGEST_TRIANGLE), "the axis is long")
    triangle = op.Cast(_counts(size, exclusive, reverse), to=x.dtype)
    if axis == x.rank - 1:
        return x @ triangle
    perm = [*range(axis), *range(axis + 1, x.rank), axis]
    return op.Transpose(op.Transpose(x, perm=perm) @ triangle, perm=analysis.inverse(perm))


@lowering(_running_sum, min_opset=11, benefit=SECOND_CHOICE)
def lower_cum_sum_by_shifts(
    g: Graph, x: Tensor, along: Tensor, exclusive: Any, reverse: Any
) -> Any:
    """CumSum adds to x itself, moved by 1; to that itself, moved by 2, by 4 and so on"""
    axis, rank = _axis(g, x, along), x.rank
    size = x.shape[axis]
    require(isinstance(size, int), "the length of the axis is not fixed", remedy="--input-shape")
    assert isinstance(size, int)

    def moved(y: Tensor, by: int) -> Tensor:
        start, room = (by, (0, by)) if reverse else (0, (by, 0))
        longer = padded(y, [room if a == axis else (0, 0) for a in range(rank)])
        return sliced(longer, {axis: Cut(start, start + size)})

    y = moved(x, 1) if exclusive and size else x
    for power in range(max(size - 1, 0).bit_length()):
        y = y + moved(y, 2**power)
    return y


@lowering(_running_sum, min_opset=11, benefit=LAST_RESORT, assumes="no_overflow")
def lower_cum_sum_by_mask(g: Graph, x: Tensor, along: Tensor, exclusive: Any, reverse: Any) -> Any:
    """CumSum(x) = ReduceSum(Where(a triangle, x, 0))"""
    small = x.dtype.is_floating_point() or analysis.range_of(g, x).within(g.get_option(EXACT_SUM))
    require(small, "its sums may be rounded", rounding=True)
    axis = _axis(g, x, along)
    counts = _counts(x.shape[axis], exclusive, reverse, x.rank - axis - 1)
    return op.ReduceSum(op.Where(counts, unsqueezed(x, [axis + 1]), 0), axes=[axis], keepdims=0)


@lowering(lambda start, stop, step: op.Range(start, stop, step), min_opset=11)
def lower_range(start: Integral, step: Tensor, out: Tensor) -> Tensor:
    """Range(start, stop, step) = start + the running sum of steps"""
    require(start.rank == step.rank == 0, "an operand is no scalar")
    return op.CumSum(op.Expand(step, list(out.shape)), np.int64(0), exclusive=1) + start
