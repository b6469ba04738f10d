"""Sizes as integer polynomials over atoms, in a canonical form."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

Monomial: TypeAlias = "tuple[Atom, ...]"
Bounds: TypeAlias = tuple[float, float]

# Keys of generated atoms begin with a character that no user's name does.
_RESERVED = "\0"
_LONGEST_KEY = 600
_MOST_TERMS = 64
_cached = functools.lru_cache(maxsize=1 << 15)


class TooComplexError(ArithmeticError):
    """An expression outgrew the size limit; inference puts a new unknown in its place."""


class Atom(str):
    """A name, or an operation that no polynomial expresses. Its text is its identity."""

    kind: str  # "name", "unknown", "//", "min", "max" or "broadcast"
    operands: tuple[Size, ...]
    bounds: Bounds


class Dim:
    """A size that is not a constant. Arithmetic gives an `int` as soon as the names cancel.

    `==` is true only for sizes that are equal whatever the names stand for.
    """

    __slots__ = ("_hash", "bounds", "leaves", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)
        self.bounds = _polynomial_bounds(terms)
        atoms = {atom for monomial, _ in terms for atom in monomial}
        self.leaves: frozenset[Atom] = frozenset().union(*map(_leaves, atoms))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Dim) and self.terms == other.terms)

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _add(self, other)

    __radd__ = __add__

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _multiply(self, other)

    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return self if other == 1 else _floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __str__(self) -> str:
        ordered = sorted(self.terms, key=lambda term: (term[1] < 0, not term[0]))
        return "".join(_term_text(*term) for term in ordered).removeprefix("+")

    def __repr__(self) -> str:
        return f"Dim({str(self)!r})"

    @property
    def atom(self) -> Atom | None:
        """The atom that this size consists of, if it is no more than that."""
        (monomial, coefficient), *rest = self.terms
        return monomial[0] if not rest and coefficient == 1 and len(monomial) == 1 else None


Size: TypeAlias = int | Dim


def symbol(name: str) -> Dim:
    """The size called `name`. The name is not parsed."""
    return _from_atom(name.replace(_RESERVED, "\\0"), "name", (), (0, math.inf))


def unknown(number: int) -> Dim:
    """A size that has no name, equal only to itself."""
    return _from_atom(f"{_RESERVED}{number:09}", "unknown", (), (0, math.inf))


def bounds(size: Size) -> Bounds:
    return size.bounds if isinstance(size, Dim) else (size, size)


def at_least(a: Size, b: Size) -> bool:
    """Whether a >= b can be proved."""
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a_low >= b_high or a_high < b_low:
        return a_low >= b_high
    # Between a constant and a bare name, the bounds have said all that there is to say.
    other = b if isinstance(a, int) else a if isinstance(b, int) else None
    if isinstance(other, Dim) and other.atom and not other.atom.operands:
        return False
    return _never_negative(a - b)


def minimum(a: Size, b: Size) -> Size:
    """The smaller of two sizes."""
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    """The larger of two sizes."""
    return _extreme("max", a, b)


def quotient(a: Size, b: Size) -> Size | None:
    """The size q for which a == q * b always holds, or None if none is found."""
    if b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return None if a % b else a // b
    return _long_division(a, b)


def broadcast(a: Size, b: Size) -> Size:
    """The size that a and b broadcast to, in any run in which they do."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    sizes = {*_operands_of("broadcast", a), *_operands_of("broadcast", b)}
    # A size clipped to 2 or more broadcasts with its unclipped self only where they are equal.
    sizes -= {size for size in sizes if _unclipped(size) in sizes}
    never_one = [size for size in sizes if bounds(size)[0] > 1]
    if never_one or len(sizes) == 1:
        return min(never_one or sizes, key=_key)
    return _compound("broadcast", sorted(sizes, key=_key), (0, math.inf))


def substitute(size: Size, sizes: Mapping[str, Size]) -> Size:
    """`size` with the names in `sizes` replaced."""
    if isinstance(size, int) or sizes.keys().isdisjoint(size.leaves):
        return size

    def replaced(atom: Atom) -> Size:
        if not atom.operands:
            return sizes.get(atom, of_atom(atom))
        operands = (substitute(operand, sizes) for operand in atom.operands)
        return functools.reduce(_OPERATIONS[atom.kind], operands)

    return total(product(map(replaced, monomial)) * factor for monomial, factor in size.terms)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result *= size
    return result


def total(sizes: Iterable[Size]) -> Size:
    result: Size = 0
    for size in sizes:
        result += size
    return result


def of_atom(atom: Atom) -> Dim:
    return Dim((((atom,), 1),))


def _from_atom(key: str, kind: str, operands: tuple[Size, ...], limits: Bounds) -> Dim:
    atom = Atom(key)
    atom.kind, atom.operands, atom.bounds = kind, operands, limits
    return of_atom(atom)


def _compound(kind: str, operands: Iterable[Size], limits: Bounds) -> Dim:
    operands = tuple(operands)
    key = f"{_RESERVED}{kind}({','.join(map(_key, operands))})"
    if len(key) > _LONGEST_KEY:
        raise TooComplexError("the expression is too long")
    return _from_atom(key, kind, operands, limits)


def _key(size: Size) -> str:
    """Text that only equal sizes share, whatever characters their names hold."""
    return "+".join(
        f"{factor}{''.join(f'*{len(atom)}:{atom}' for atom in monomial)}"
        for monomial, factor in _terms(size)
    )


def _leaves(atom: Atom) -> frozenset[Atom]:
    if not atom.operands:
        return frozenset([atom])
    return frozenset().union(*(size.leaves for size in atom.operands if isinstance(size, Dim)))


def _terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Dim):
        return size.terms
    return (((), int(size)),) if size else ()


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = sorted((monomial, factor) for monomial, factor in sums.items() if factor)
    if not kept or not kept[-1][0]:
        return sums.get((), 0)
    if len(kept) > _MOST_TERMS or any(len(m) > 16 or abs(f) >> 256 for m, f in kept):
        raise TooComplexError("the expression has too many terms")
    return Dim(tuple(kept))


@_cached
def _add(a: Dim, b: Size) -> Size:
    return _collect(a.terms + _terms(b))


@_cached
def _multiply(a: Dim, b: Size) -> Size:
    return _collect((tuple(sorted(m + n)), f * g) for m, f in a.terms for n, g in _terms(b))


@_cached
def _long_division(a: Size, b: Size) -> Size | None:
    def leading(size: Size) -> tuple[Monomial, int]:
        return max(_terms(size), key=lambda term: (len(term[0]), term[0][::-1]))

    divisor, divisor_factor = leading(b)
    result: Size = 0
    while a != 0:
        monomial, factor = leading(a)
        rest = list(monomial)
        for atom in divisor:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % divisor_factor:
            return None
        step = _collect([(tuple(rest), factor // divisor_factor)])
        result, a = result + step, a - step * b
    return result


@_cached
def _floor_divide(a: Size, b: Size) -> Size:
    if b == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (exact := quotient(a, b)) is not None:
        return exact
    if isinstance(b, Dim):
        common = math.gcd(*(factor for size in (a, b) for _, factor in _terms(size)))
        if common > 1:
            return (a // common) // (b // common)
        signed = bounds(a)[0] < 0 or b.bounds[0] < 0
        return _compound("//", (a, b), (-math.inf if signed else 0, math.inf))
    if b < 0:
        return -a // -b
    whole = _collect((monomial, factor // b) for monomial, factor in _terms(a))
    return whole + _divide_remainder(a - whole * b, b)


def _divide_remainder(rest: Size, divisor: int) -> Size:
    """rest // divisor, where every coefficient of `rest` lies in [0, divisor)."""
    if isinstance(rest, int):
        return 0
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms if monomial))
    if common > 1:
        return _collect((m, factor // common) for m, factor in rest.terms) // (divisor // common)
    for monomial, factor in rest.terms:
        if factor == 1 and len(monomial) == 1 and monomial[0].kind == "//":
            inner, inner_divisor = monomial[0].operands
            if isinstance(inner_divisor, int):
                others = rest - of_atom(monomial[0])
                return (inner + others * inner_divisor) // (inner_divisor * divisor)
    low, high = (limit // divisor if math.isfinite(limit) else limit for limit in rest.bounds)
    return int(low) if low == high else _compound("//", (rest, divisor), (low, high))


def _operands_of(kind: str, size: Size) -> tuple[Size, ...]:
    atom = size.atom if isinstance(size, Dim) else None
    return atom.operands if atom and atom.kind == kind else (size,)


def _unclipped(size: Size) -> Size | None:
    """s, if `size` is min(c, s) for a constant c > 1."""
    limit, *rest = _operands_of("min", size)
    return rest[0] if isinstance(limit, int) and limit > 1 and len(rest) == 1 else None


@_cached
def _extreme(kind: str, a: Size, b: Size) -> Size:
    def beats(x: Size, y: Size) -> bool:
        return at_least(x, y) if kind == "max" else at_least(y, x)

    if beats(a, b):
        return a
    if beats(b, a):
        return b
    kept: list[Size] = []
    for size in sorted({*_operands_of(kind, a), *_operands_of(kind, b)}, key=_key):
        if not any(beats(other, size) for other in kept):
            kept = [other for other in kept if not beats(size, other)] + [size]
    if len(kept) == 1:
        return kept[0]
    choose = max if kind == "max" else min
    lows, highs = zip(*map(bounds, kept))
    kept.sort(key=lambda size: isinstance(size, Dim))
    return _compound(kind, kept, (choose(lows), choose(highs)))


@_cached
def _never_negative(size: Size, depth: int = 4) -> bool:
    """Bounds alone miss that n - n//2 >= 0, so try it with an atom replaced by its definition."""
    if bounds(size)[0] >= 0:
        return True
    if not depth or isinstance(size, int):
        return False
    for monomial, factor in size.terms:
        if len(monomial) != 1 or monomial[0].kind not in ("min", "max", "//"):
            continue
        atom = monomial[0]
        rest = size - of_atom(atom) * factor
        if atom.kind != "//":
            holds_for = any if (atom.kind == "max") == (factor > 0) else all
            return holds_for(_never_negative(rest + o * factor, depth - 1) for o in atom.operands)
        dividend, divisor = atom.operands
        if isinstance(divisor, int):
            least = dividend - (divisor - 1) if factor > 0 else dividend
            return _never_negative(rest * divisor + least * factor + divisor - 1, depth - 1)
    return False


def _polynomial_bounds(terms: Iterable[tuple[Monomial, int]]) -> Bounds:
    lowest: float = 0
    highest: float = 0
    for monomial, factor in terms:
        ends: list[float] = [factor]
        for atom in monomial:
            ends = [a * b if a and b else 0 for a in (min(ends), max(ends)) for b in atom.bounds]
        lowest, highest = lowest + min(ends), highest + max(ends)
    return lowest, highest


def _term_text(monomial: Monomial, factor: int) -> str:
    # A factor or a leading minus binds tighter than //, so beside one a quotient needs brackets.
    parts = [_atom_text(atom, bare=len(monomial) == 1 and factor == 1) for atom in monomial]
    if abs(factor) != 1 or not parts:
        parts.insert(0, str(abs(factor)))
    return ("-" if factor < 0 else "+") + "*".join(parts)


def _atom_text(atom: Atom, bare: bool) -> str:
    if atom.kind == "name":
        return str(atom)
    if atom.kind == "unknown":
        return f"?{int(atom[1:])}"
    if atom.kind != "//":
        return f"{atom.kind}({','.join(map(str, atom.operands))})"
    sides = map(str, atom.operands)
    text = "//".join(s if s.isidentifier() or s.isdigit() else f"({s})" for s in sides)
    return text if bare else f"({text})"


_OPERATIONS: dict[str, Callable[[Size, Size], Size]] = {
    "//": _floor_divide,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}
