"""The part of a value that is read: positions along one axis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxhone.analysis import END
from onnxhone.dims import Size

MOST_POSITIONS = 1 << 16  # That are listed one by one.


@dataclass(frozen=True)
class Window:
    """`[:stop:step]` or `[start::step]`, with a negative start, of an axis of any size.

    It is empty only where the axis is. So it leaves an axis of size 1 as it is, and
    broadcasting works on the parts as it did on the whole.
    """

    start: int
    stop: int
    step: int = 1

    def of(self, size: int) -> range:
        return range(size)[self.start : self.stop : self.step]


@dataclass(frozen=True)
class Computed:
    """`count` positions that a value holds; or one for each item of a batch."""

    indices: ir.Value
    count: int = 1


# Listed positions all exist. A negative one counts from the end of an axis of symbolic size.
Listed = range | tuple[int, ...]


@dataclass(frozen=True)
class Part:
    axis: int
    positions: Listed | Window | Computed
    # The axis along which computed positions differ. It is negative if broadcasting adds it.
    batch: int | None = None

    @property
    def count(self) -> int | None:
        """How many positions there are, unless that depends on the size of the axis."""
        if isinstance(self.positions, Window):
            return None
        return self.positions.count if isinstance(self.positions, Computed) else len(self.positions)

    @property
    def listed(self) -> Listed | None:
        return None if isinstance(self.positions, Window | Computed) else self.positions

    def moved(self, axis: int, size: Size) -> "Part | None":
        """The same positions of another axis, which is as long in every run."""
        positions = self.positions
        if isinstance(size, int) and not isinstance(positions, Computed):
            if isinstance(positions, Window):
                positions = positions.of(size)
            elif isinstance(positions, tuple):
                positions = listed(index + size * (index < 0) for index in positions)
            if not positions or min(_ends(positions)) < 0 or max(_ends(positions)) >= size:
                return None
        return Part(axis, positions)

    def stretched(self, axis: int, size: Size) -> "Part | None":
        """The same positions of an axis that is either as long as this one, `size`, or 1 long."""
        positions = self.positions
        if isinstance(positions, Computed):
            return None
        if isinstance(positions, Window) or set(_ends(positions)) <= {0, -1}:
            return Part(axis, positions)
        if isinstance(positions, range) and positions.start == 0:
            return Part(axis, Window(0, positions.stop, positions.step))
        if isinstance(positions, range) and isinstance(size, int):
            window = Window(positions.start - size, END, positions.step)
            return Part(axis, window) if window.of(size) == positions else None
        return None

    def within(self, whole: "Part") -> "Part":
        """Where this part lies in a `union` that holds it."""
        if isinstance(whole.positions, Window):
            return self  # Both are counted from the same end.
        assert self.listed is not None and whole.listed is not None
        places = {index: place for place, index in enumerate(whole.listed)}
        return Part(self.axis, listed(places[index] for index in self.listed))


def listed(indices: Iterable[int]) -> Listed:
    """The indices in their order, as a range if they ascend evenly."""
    found = tuple(indices)
    step = found[1] - found[0] if len(found) > 1 else 1
    if found and found[0] >= 0 and step > 0:
        run = range(found[0], found[0] + step * (len(found) - 1) + 1, step)
        if tuple(run) == found:
            return run
    return found


def union(parts: Sequence[Part]) -> Part | None:
    """A part that holds all of these, if there is one."""
    distinct, axis = list(dict.fromkeys(parts)), parts[0].axis
    if len(distinct) == 1:
        return distinct[0]
    if any(part.axis != axis or isinstance(part.positions, Computed) for part in distinct):
        return None
    lists = [part.listed for part in distinct if part.listed is not None]
    windows = [part.positions for part in distinct if isinstance(part.positions, Window)]
    if not windows:
        few = sum(map(len, lists)) <= MOST_POSITIONS
        return Part(axis, listed(sorted(set().union(*lists)))) if few else None
    ends = [index for positions in lists for index in _ends(positions)]
    ends += [window.start or window.stop - 1 for window in windows]
    if min(ends) >= 0:
        return Part(axis, Window(0, max(ends) + 1))
    return Part(axis, Window(min(ends), END)) if max(ends) < 0 else None


def _ends(positions: Listed) -> tuple[int, ...]:
    """Positions among which are the least and the greatest."""
    return (positions[0], positions[-1]) if isinstance(positions, range) else positions
