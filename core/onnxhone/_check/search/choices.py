"""Seeded draws that favour edge values, and the literals in a pattern's own code."""

import math
import random
import types
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxhone._model.io.tensors import Array
from onnxhone._rewrite.patterns.protocol import PatternOptimization

Shape = tuple[int, ...]
_EDGES = (0, 0, 1, 1, -1, 2, 0.5, -0.5, 3, -3, 1.5, -2, 6, 0.25, 0.1)
_RARE = (math.inf, -math.inf, math.nan, 1e-6, 1e4, -1e4, 1e9, -1e9)
_CALL_DEPTH = 2
SEED = 0
MOST_AXES, LONG = 5, 13
_RANKS = (0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, MOST_AXES)


class Choices(random.Random):
    def __new__(cls, *_: object, **__: object) -> "Choices":
        return super().__new__(cls)  # That of Python 3.10 takes only a seed.

    def __init__(self, literals: Iterable[float | str], longest: int) -> None:
        super().__init__(SEED)
        self.longest = longest
        self.literals, self.words = list[float](), set[str]()
        self.learn(literals)
        self.side: int | None = None  # If set, most axes have this size, so that shapes fit.
        self.wanted: dict[str, Any] = {}  # Attributes whose value is not left to chance.
        self.lacking = set[str]()  # Operators that are drawn before others.
        self.redrawn = Counter[str]()  # How often each change has been asked for.

    def learn(self, literals: Iterable[float | str]) -> None:
        every = list(literals)
        self.words.update(one for one in every if isinstance(one, str))
        numbers = (n for n in every if not isinstance(n, str | bool) and abs(n) < 2**63)
        self.literals = sorted({*self.literals, *numbers})

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, name: str, values: Sequence[Any]) -> Any:
        """One of an attribute's values, mostly the first."""
        usual = values[0] if self.chance(0.6) else self.choice(values)
        return self.wanted.get(name, usual)

    def operator(self, names: Iterable[str]) -> str:
        names = sorted(names)
        return self.choice([name for name in names if name in self.lacking] or names)

    def size(self) -> int:
        if self.side and self.chance(0.9):
            return self.side
        return 0 if self.chance(0.02) else self.choice([1, 2, 2, 3, *range(2, self.longest + 1)])

    def shape(self, rank: int | None = None) -> Shape:
        rank = self.choice(_RANKS) if rank is None else rank
        sizes = [min(self.size(), 2 if rank > 4 else LONG) for _ in range(rank)]
        if rank and not self.side and self.chance(0.25):  # Room for steps and windows.
            sizes = [min(size, 2) for size in sizes]
            sizes[self.choice([-1, self.randrange(rank)])] = self.randint(4, LONG)
        return tuple(sizes)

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


def literals_of(*things: Any) -> Iterator[float | str]:
    """Of patterns, and of code."""
    for thing in things:
        is_pattern = isinstance(thing, PatternOptimization)
        sources = getattr(thing, "_source", None) or (
            vars(type(thing)).values() if is_pattern else [thing]
        )
        yield from (literal for source in sources for literal in _literals(source, _CALL_DEPTH))


def _literals(thing: Any, depth: int) -> Iterator[float | str]:
    if isinstance(thing, int | float | str):
        yield thing
    elif isinstance(thing, tuple | frozenset):
        items = thing if isinstance(thing, tuple) else sorted(thing, key=repr)
        yield from (literal for item in items[:8] for literal in _literals(item, depth))
    elif isinstance(thing, types.CodeType):
        yield from (literal for item in thing.co_consts for literal in _literals(item, depth))
    elif isinstance(thing, types.FunctionType):
        named = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        for item in (*named, *(cell.cell_contents for cell in thing.__closure__ or ())):
            is_helper = getattr(item, "__module__", None) == thing.__module__ and depth
            if is_helper or not callable(item):
                yield from _literals(item, depth - 1)
        yield from _literals(thing.__code__, depth)
