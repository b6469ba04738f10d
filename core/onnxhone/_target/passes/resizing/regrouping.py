"""The target of a Reshape whose input has changed its size."""

from collections.abc import Callable, Sequence

from onnxhone import dims
from onnxhone._target.passes.resizing.numbers import Change
from onnxhone.analysis import count
from onnxhone.dims import Size


class FixedSizeError(Exception):
    """A node does not work at the new size."""


def regrouped(
    factors: Sequence[Change],
    target: Sequence[Size],
    free: int | None,
    outer_follows: Callable[[Size, Change], bool],
) -> list[list[Change]]:
    """The factors of the input that each axis of the old result holds.

    `free` is the axis of the target's -1. Unless that takes a part, `outer_follows` decides which
    of the two parts of a size that is split takes the change.
    """
    rest, groups = [f for f in factors if f.old != 1], [list[Change]() for _ in target]
    for axis, size in enumerate(target):
        while size != 1:
            if not rest:
                raise FixedSizeError("has a target that cannot be related to its input")
            old, new = factor = rest.pop(0)
            if (left := dims.quotient(size, old)) is not None:
                groups[axis].append(factor)
                size = left
                continue
            if (inner := dims.quotient(old, size)) is None:
                raise FixedSizeError("regroups axes in a way that does not carry over")
            reaches = dims.quotient(inner, count(target[axis + 1 : free])) not in (None, 1)
            is_free = free is not None and (free == axis or (free > axis and reaches))
            follows = old != new and (free == axis if is_free else outer_follows(size, factor))
            part = new // (inner if follows else size)
            if isinstance(new, int) and part * (inner if follows else size) != new:
                raise FixedSizeError(f"splits {old} into {size} by {inner}, which {new} cannot be")
            groups[axis].append(Change(size, part if follows else size))
            rest.insert(0, Change(inner, inner if follows else part))
            size = 1
    for place, factor in enumerate(factors):
        if factor.old == 1 != factor.new:
            groups[_place_of_unit([f.old for f in factors], place, target)].append(factor)
    return groups


def _place_of_unit(source: Sequence[Size], place: int, target: Sequence[Size]) -> int:
    """A size of 1 leaves no trace, unless the same run of 1s stands in the same place."""
    before = count(source[:place])
    ours, theirs = (
        [axis for axis, size in enumerate(shape) if size == 1 and count(shape[:axis]) == before]
        for shape in (source, target)
    )
    if len(ours) != len(theirs):
        raise FixedSizeError(
            "does not show where an axis of size 1 goes; if it counts samples, give --batch-axis"
        )
    return theirs[ours.index(place)]
