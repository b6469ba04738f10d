"""Where the elements of a tensor go, through Reshapes and Transposes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxhone import dims
from onnxhone.analysis._shapes import Shape, count


@dataclasses.dataclass(eq=False)
class _Factor:
    """A stretch of an axis that stays in one piece."""

    size: dims.Size


class Plan(NamedTuple):
    """Reshape to `shape`, then Transpose by `perm`."""

    shape: tuple[dims.Size, ...]
    perm: list[int]

    @property
    def result(self) -> tuple[dims.Size, ...]:
        return tuple(self.shape[axis] for axis in self.perm)

    @property
    def transposes(self) -> bool:
        return self.perm != sorted(self.perm)

    def cost(self, source: Shape, shape: Shape) -> int:
        """The number of nodes that take `source` to `shape` this way."""
        if not self.transposes:
            return int(source != shape)
        return 1 + (self.shape != source) + (self.result != shape)


class Permutation:
    """The factors of a tensor's axes, in their order `before` and `after` some Transposes.

    Sizes are divided as if none were 0: an empty tensor has no elements to misplace.
    """

    def __init__(self, shape: Shape) -> None:
        self.before = [_Factor(size) for size in shape if size != 1]
        self.after = self.before.copy()

    def transpose(self, shape: Shape, perm: Sequence[int]) -> bool:
        """Reshape to `shape` and transpose. False if that shape cuts across the factors."""
        axes = self._axes(self.after, shape)
        if axes is not None:
            self.after = [factor for axis in perm for factor in axes[axis]]
        return axes is not None

    def plans(self, source: Shape, shape: Shape) -> list[Plan]:
        """Ways to do it with one Transpose: of the input as it is, into the output, or neither."""
        plans = []
        axes = self._axes(self.before, source)
        if axes is not None and (perm := _order(axes, self.after, shape)) is not None:
            plans.append(Plan(tuple(source), perm))
        axes = self._axes(self.after, shape)
        if axes is not None and (back := _order(axes, self.before, source)) is not None:
            plans.append(Plan(tuple(shape[axis] for axis in back), inverse(back)))
        axes = []
        for factor in self.before:
            if axes and self.after.index(factor) == self.after.index(axes[-1][-1]) + 1:
                axes[-1].append(factor)
            else:
                axes.append([factor])
        perm = sorted(range(len(axes)), key=lambda axis: self.after.index(axes[axis][0]))
        return [*plans, Plan(tuple(map(_size, axes)), perm)]

    def _axes(self, factors: list[_Factor], shape: Shape) -> list[list[_Factor]] | None:
        """The factors that make up each axis of `shape`. One that spans two axes is split."""
        axes, taken = [], 0
        for size in shape:
            start, missing = taken, size
            while missing != 1:
                if taken == len(factors):
                    return None
                factor = factors[taken]
                if (rest := dims.quotient(missing, factor.size)) is not None:
                    missing = rest
                elif (rest := dims.quotient(factor.size, missing)) is not None:
                    factor.size, missing, inner = missing, 1, _Factor(rest)
                    for order in (self.before, self.after):
                        order.insert(order.index(factor) + 1, inner)
                else:
                    return None
                taken += 1
            axes.append(factors[start:taken])
        return axes if taken == len(factors) else None


def inverse(perm: Sequence[int]) -> list[int]:
    """The permutation that undoes `perm`."""
    return sorted(range(len(perm)), key=perm.__getitem__)


def _size(axis: list[_Factor]) -> dims.Size:
    return count([factor.size for factor in axis])


def _order(axes: list[list[_Factor]], factors: list[_Factor], shape: Shape) -> list[int] | None:
    """The order of `axes` that lines up `factors`, with those of size 1 where `shape` has them."""
    units = [i for i, axis in enumerate(axes) if not axis]
    order = sorted(set(range(len(axes))) - set(units), key=lambda i: factors.index(axes[i][0]))
    if [factor for i in order for factor in axes[i]] != factors:
        return None
    places = [i for i, size in enumerate(shape) if size == 1]
    for unit, place in zip(units, places if len(places) == len(units) else units.copy()):
        order.insert(place, unit)
    return order


def regroup(roles: str, sizes: Mapping[str, dims.Size], shape: Shape) -> tuple[str, ...] | None:
    """Which of the factors, each named by a letter and in this order, each axis of `shape` holds.

    `regroup("bshd", sizes, [b, s, h * d])` is `("b", "s", "hd")`. None if an axis cuts a factor.
    """
    rest, layout = [role for role in roles if sizes.get(role, 1) != 1], []
    for size in shape:
        axis = ""
        while count([sizes[role] for role in axis]) != size:
            if not rest:
                return None
            axis += rest.pop(0)
        layout.append(axis)
    return None if rest else tuple(layout)
