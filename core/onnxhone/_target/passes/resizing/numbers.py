"""The numbers in a graph that may stand for a size that has changed."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from onnxhone.analysis import count
from onnxhone.dims import Size


class Change(NamedTuple):
    """An axis, or a stretch of one, before and after."""

    old: Size
    new: Size


class Formula(NamedTuple):
    """A function that gave a number from the old size. It takes a float or a rule's tensor."""

    of: Callable[[Any], Any]
    size: Change


_DIRECT: Sequence[Callable[[Any], Any]] = (lambda n: n, lambda n: 1 / n)
# As in a variance, the scale of a product, and coordinates from 0 or -1 to 1.
_DERIVED: Sequence[Callable[[Any], Any]] = (
    *(lambda n: n - 1, lambda n: 1 / (n - 1), lambda n: n / (n - 1)),
    *(lambda n: n**0.5, lambda n: n**-0.5),
    *(lambda n: n / 2, lambda n: 2 / n, lambda n: (n - 1) / 2, lambda n: 2 / (n - 1)),
)
_EVERYWHERE = (0.5, 2)  # So common that only a size of 2 itself makes them suspect.
_MOST_AXES = 6


def product(changes: Iterable[Change]) -> Change:
    return Change(*(count(sizes) for sizes in zip(Change(1, 1), *changes)))


def after_sum(summed: Sequence[Change], others: Sequence[Change]) -> list[Formula]:
    """What a sum over these axes may be divided by."""
    sets = (itertools.combinations(others[:_MOST_AXES], n) for n in range(len(others) + 1))
    sizes = [product([*summed, *more]) for more in itertools.chain(*sets)] + [*summed]
    return _formulas((*_DIRECT, *_DERIVED), sizes)


def _formulas(functions: Sequence[Callable[[Any], Any]], sizes: Iterable[Change]) -> list[Formula]:
    fixed = [s for s in dict.fromkeys(sizes) if isinstance(s.old, int) and 1 < s.old != s.new]
    return [Formula(function, size) for function in functions for size in fixed]


class ChangedSizes:
    """Those of all the values so far."""

    def __init__(self) -> None:
        self._by_old = defaultdict[Size, dict[int, set[Size]]](dict)
        self.formulas: dict[Formula, None] = {}

    def note(self, axes: Sequence[Change], is_input: bool = False) -> None:
        for back, (old, new) in enumerate(reversed(axes)):
            if isinstance(old, int) and 1 < old != new:
                self._by_old[old].setdefault(back, set()).add(new)
        # The first of several axes counts samples, unless a sum shows otherwise.
        changed = [axis for axis in axes[len(axes) > 1 :] if axis.old != axis.new]
        found = _formulas(_DIRECT, [*changed, product(changed)])
        derived = _formulas(_DERIVED, changed if is_input else ())
        found += [f for f in derived if f.of(f.size.old) not in _EVERYWHERE]
        self.formulas.update(dict.fromkeys(found))

    def __contains__(self, number: object) -> bool:
        return number in self._by_old

    def now(self, number: Size, back: int) -> Size | None:
        """What has become of that size, best of the one so many axes from the last."""
        by_axis = self._by_old[number]
        sizes = by_axis.get(back) or set().union(*by_axis.values())
        return next(iter(sizes)) if len(sizes) == 1 else None


def readings(number: float, formulas: Iterable[Formula], precision: float) -> list[Formula]:
    """The formulas that give this number or its negative."""
    if abs(number) in (0, 1):
        return []
    return [f for f in formulas if abs(f.of(f.size.old) / abs(number) - 1) <= precision]
