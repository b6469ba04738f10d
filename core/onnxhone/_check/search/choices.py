"""Seeded draws that favour edge values, and the numbers that a pattern's own code mentions."""

import math
import random
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxhone._model.io.tensors import Array
from onnxhone._rewrite.patterns.protocol import PatternOptimization

Shape = tuple[int, ...]
_EDGES = (0, 0, 1, 1, -1, 2, 0.5, -0.5, 3, -3, 1.5, -2, 6, 0.25, 0.1)
_RARE = (math.inf, -math.inf, math.nan, 1e-6, 1e4, -1e4, 1e9, -1e9)
_CALL_DEPTH = 2


class Choices(random.Random):
    def __new__(cls, *_: object, **__: object) -> "Choices":
        return super().__new__(cls)  # That of Python 3.10 takes only a seed.

    def __init__(self, seed: int, literals: Iterable[float], longest: int, most_axes: int) -> None:
        super().__init__(seed)
        self.longest, self.most_axes = longest, most_axes
        self.literals = sorted(set(literals))
        self.side: int | None = None  # If set, most axes have this size, so that shapes fit.

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def size(self) -> int:
        if self.side and self.chance(0.9):
            return self.side
        return 0 if self.chance(0.02) else self.choice([1, 2, 2, 3, *range(2, self.longest + 1)])

    def shape(self, rank: int | None = None) -> Shape:
        ranks = [0, 1, 1, 2, 2, 2, 2, 3, 3, *range(3, self.most_axes + 1)]
        return tuple(self.size() for _ in range(self.choice(ranks) if rank is None else rank))

    def broadcastable(self, shape: Shape) -> Shape:
        kind = self.random()
        if kind < 0.45:
            return shape
        if kind < 0.6:
            return ()
        if kind < 0.68:
            return (self.choice([1, 2]), *(size if self.chance(0.4) else 1 for size in shape))
        kept = shape[self.randrange(len(shape) + 1) :] if self.chance(0.5) else shape
        return tuple(
            n if self.chance(0.5) and n != 1 else 1 + (n == 1 and self.chance(0.3)) for n in kept
        )

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank) if rank else 0

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        count = min(rank, self.choice([1, 1, 1, 2, 2, 3]) if count is None else count)
        chosen = self.sample(range(rank), count)
        ordered = sorted(chosen) if self.chance(0.7) else chosen
        return [axis - rank * self.chance(0.35) for axis in ordered]

    def number(self, whole: bool = False) -> float:
        if self.literals and self.chance(0.45):
            literal = self.choice(self.literals)
            number = literal if self.chance(0.5) else self.choice(neighbours(literal))
        else:
            number = self.choice(_RARE if self.chance(0.08) else _EDGES)
        return (int(number) if math.isfinite(number) else 7) if whole else number

    def array(self, shape: Sequence[int], dtype: Any) -> Array:
        """All one number, or small ones that floats hold exactly."""
        kind, count = np.dtype(dtype).kind, math.prod(shape)
        if count == 1 or self.chance(0.35):
            numbers = [self.number(kind in "iu") if kind != "b" else self.chance(0.5)] * count
        elif kind == "b":
            numbers = [self.chance(0.5) for _ in range(count)]
        else:
            low = self.choice([-8, -8, 1])
            numbers = [self.randint(low, 8) / (1 if kind in "iu" else 4) for _ in range(count)]
        return held(numbers, dtype).reshape(shape)


def held(numbers: Any, dtype: Any) -> Array:
    """As near as a type holds them."""
    if np.dtype(dtype).kind in "iu":
        limits, given = np.iinfo(dtype), np.array(numbers, object)
        numbers = (n.item() if isinstance(n, np.generic) else n for n in given.ravel())
        whole = [min(max(n, limits.min), limits.max) if n == n else 0 for n in numbers]
        return np.array([int(n) for n in whole], dtype).reshape(given.shape)
    with np.errstate(all="ignore"):
        return np.array(numbers, np.float64).astype(dtype)


def neighbours(number: float) -> list[float]:
    near = [number + 1, number - 1, -number, number * 2, number / 2, number * 1.001, number * 0.999]
    return [*near, number + 0.5, number - 0.5]


def literals_of(pattern: PatternOptimization) -> list[float]:
    sources = getattr(pattern, "_source", None) or vars(type(pattern)).values()
    found = (number for source in sources for number in _numbers(source, _CALL_DEPTH))
    return sorted({n for n in found if not isinstance(n, bool) and abs(n) < 2**63})


def _numbers(thing: Any, depth: int) -> Iterator[float]:
    if isinstance(thing, int | float):
        yield thing
    elif isinstance(thing, tuple | frozenset):
        yield from (number for item in list(thing)[:8] for number in _numbers(item, depth))
    elif isinstance(thing, types.CodeType):
        yield from (number for item in thing.co_consts for number in _numbers(item, depth))
    elif isinstance(thing, types.FunctionType):
        named = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        for item in (*named, *(cell.cell_contents for cell in thing.__closure__ or ())):
            is_helper = getattr(item, "__module__", None) == thing.__module__ and depth
            if is_helper or not callable(item):
                yield from _numbers(item, depth - 1)
        yield from _numbers(thing.__code__, depth)
