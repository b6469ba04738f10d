"""Real numbers in a normal form: polynomials over inputs, conditions and function values.

Most identities end as two equal polynomials, and Z3 gets only what is left. Coefficients that
agree within a tolerance are equal, since a folded constant has been rounded.
"""

import functools
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from typing import Any

import z3

from onnxhone._check.prove.logic import Condition, OutOfTimeError, UndecidedError, negation

_MOST_TERMS = 20_000
_LARGEST_EXPONENT = 40  # Up to it, exp(c) is taken out as a coefficient.


class Atom:
    """A factor that is not taken apart. `term` makes it for Z3."""

    def __init__(self, number: int, kind: str, inner: Any, make: Callable[[], Any]) -> None:
        self.number, self.kind, self.inner, self._make = number, kind, inner, make

    @functools.cached_property
    def term(self) -> Any:
        return self._make()


Monomial = tuple[tuple[int, int], ...]  # Atoms by number, with their powers.
Polynomial = dict[Monomial, float]  # Never changed once it is made.


def number(value: float) -> Polynomial:
    return {(): float(value)} if value else {}


def constant_of(p: Polynomial) -> float | None:
    return p.get((), 0.0) if len(p) <= (() in p) else None


class Algebra:
    def __init__(self, tolerance: float, deadline: float) -> None:
        self.tolerance, self._deadline = tolerance, deadline
        self.atoms: list[Atom] = []
        self._by_key: dict[Hashable, Atom] = {}
        self._known = defaultdict[frozenset[Monomial], list[Polynomial]](list)
        self._terms: dict[int, Any] = {}

    def atom(self, kind: str, key: Hashable, inner: Any, make: Callable[[], Any]) -> Polynomial:
        if (kind, key) not in self._by_key:
            self.atoms.append(Atom(len(self.atoms), kind, inner, make))
            self._by_key[kind, key] = self.atoms[-1]
        return {((self._by_key[kind, key].number, 1),): 1.0}

    def sole_atom(self, p: Polynomial, kind: str) -> Atom | None:
        if len(p) != 1:
            return None
        ((monomial, factor),) = p.items()
        alone = factor == 1 and len(monomial) == 1 and monomial[0][1] == 1
        return atom if alone and (atom := self.atoms[monomial[0][0]]).kind == kind else None

    def add(self, *parts: Polynomial) -> Polynomial:
        return self._collect(item for part in parts for item in part.items())

    def subtract(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return self.add(a, self.scale(b, -1))

    def scale(self, p: Polynomial, factor: float) -> Polynomial:
        return {monomial: c * factor for monomial, c in p.items()} if factor else {}

    def multiply(self, a: Polynomial, b: Polynomial) -> Polynomial:
        for p, other in (a, b), (b, a):
            if (factor := constant_of(p)) is not None:
                return self.scale(other, factor)
        if len(a) * len(b) > 4 * _MOST_TERMS:
            raise UndecidedError("the formula is too large")
        pairs = itertools.product(a.items(), b.items())
        return self._collect(
            (monomial, c * d * e)
            for (m, c), (n, d) in pairs
            for monomial, e in self._product(m, n).items()
        )

    def indicator(self, condition: Condition) -> Polynomial:
        """1 where a condition holds, and 0 elsewhere."""
        if isinstance(condition, bool):
            return number(condition)
        if z3.is_not(condition):
            return self.subtract(number(1), self.indicator(negation(condition)))
        return self.atom("if", condition.get_id(), condition, lambda: z3.If(condition, 1.0, 0.0))

    def select(self, condition: Condition, a: Polynomial, b: Polynomial) -> Polynomial:
        if isinstance(condition, bool):
            return a if condition else b
        return self.add(b, self.multiply(self.indicator(condition), self.subtract(a, b)))

    def positive(self, p: Polynomial) -> Condition:
        if (constant := constant_of(p)) is not None:
            return constant > 0
        factor, unit = self.normal(p)
        return self.term(unit) > 0 if factor > 0 else self.term(unit) < 0

    def zero(self, p: Polynomial) -> Condition:
        if (constant := constant_of(p)) is not None:
            return constant == 0
        return self.term(self.normal(p)[1]) == 0

    def rectified(self, p: Polynomial) -> Polynomial:
        """max(p, 0), in one form for p and -p."""
        if constant_of(p) is None and self.normal(p)[0] < 0:
            return self.add(p, self.rectified(self.scale(p, -1)))
        return self.select(self.positive(p), p, {})

    def alias(self, p: Polynomial) -> Polynomial:
        """The same number as one atom, which keeps what is built on it small."""
        return p if len(p) < 2 else self._applied("alias", p, lambda x: x)

    def inverse(self, p: Polynomial) -> Polynomial:
        """Anything, where p is 0."""
        if not p:
            return {}
        outside, rest = self._factored(p)
        ((monomial, factor),) = outside.items()
        found = number(1 / factor)
        for index, power in monomial:
            atom = self.atoms[index]
            if atom.kind == "exp":
                found = self.multiply(found, self.exp(self.scale(atom.inner, -1)))
            elif atom.kind != "if":  # That is 1, or p is 0.
                found = self.multiply(found, self._product(((index, -power),), ()))
        if constant_of(rest) is not None:
            return found
        (((index, _),),) = self._applied("sum", rest, lambda x: x)
        return self.multiply(found, {((index, -1),): 1.0})

    def sqrt(self, p: Polynomial) -> Polynomial:
        """Anything, where p is negative."""
        if (constant := constant_of(p)) is not None:
            return number(max(constant, 0) ** 0.5)
        size = abs(self.normal(p)[0])
        root = self._applied(
            "sqrt", self.scale(p, 1 / size), lambda x: z3.If(x > 0, _above(_f("sqrt", x), 0), 0)
        )
        return self.scale(root, size**0.5)

    def exp(self, p: Polynomial) -> Polynomial:
        constant = p.get((), 0.0)
        constant = constant if abs(constant) < _LARGEST_EXPONENT else 0.0
        if not (rest := self.subtract(p, number(constant))):
            return number(math.exp(constant))

        def make(x: Any) -> Any:
            return z3.If(x > 0, _above(_f("exp", x), 1), z3.If(x < 0, _unit(_f("exp", x)), 1))

        return self.scale(self._applied("exp", rest, make), math.exp(constant))

    def log(self, p: Polynomial) -> Polynomial:
        """Anything, where p is not positive."""
        if (constant := constant_of(p)) is not None:
            return number(math.log(constant) if constant > 0 else 0)
        ((monomial, factor),) = self._factored(p)[0].items()
        exponents = [self.atoms[i].inner for i, _ in monomial if self.atoms[i].kind == "exp"]
        taken = self.add(number(math.log(abs(factor))), *exponents)
        rest = self.multiply(p, self.exp(self.scale(taken, -1)))
        if constant_of(rest) is not None:
            return self.add(taken, self.log(rest))
        return self.add(taken, self._applied("log", rest, lambda x: _signed(x - 1, _f("log", x))))

    def function(
        self, name: str, p: Polynomial, symmetry: int = 0, squashes: bool = False
    ) -> Polynomial:
        """It is even (1), odd (-1) or neither. One that `squashes` keeps a sign, below 1."""
        flips = symmetry and self.normal(p)[0] < 0

        def make(x: Any) -> Any:
            return _signed(x, _unit(_f(name, x))) if squashes else _f(name, x)

        found = self._applied(name, self.scale(p, -1) if flips else p, make)
        return self.scale(found, symmetry) if flips else found

    def floor(self, p: Polynomial) -> Polynomial:
        if (constant := constant_of(p)) is not None:
            return number(math.floor(constant))
        kinds = {self.atoms[i].kind if n > 0 else "" for monomial in p for i, n in monomial}
        if kinds <= {"floor", "if", "int"} and all(c == round(c) for c in p.values()):
            return p
        # The last bit matters here, so nearly equal arguments are not taken for one.
        key = frozenset(p.items())
        return self.atom("floor", key, p, lambda: z3.ToReal(z3.ToInt(self._term(p))))

    def agree(self, a: Polynomial, b: Polynomial) -> bool:
        """Whether two are equal once both are multiplied by the sums and roots that divide them."""
        for _ in range(8):
            if not (gap := self.subtract(a, b)):
                return True
            divisors = [
                (i, -n)
                for m in gap
                for i, n in m
                if n < 0 and self.atoms[i].kind in ("sum", "sqrt")
            ]
            if not divisors:
                break
            a, b = (self.multiply(p, {(max(divisors),): 1.0}) for p in (a, b))
        return False

    def larger(self, a: Polynomial, b: Polynomial) -> Polynomial:
        if (
            any(abs(p.get((), 0)) * self.tolerance > 1 for p in (a, b))
            and constant_of(self.subtract(a, b)) is None
        ):
            # In a difference, such a constant would swallow the others.
            x, y = sorted((self._interned(a), self._interned(b)), key=id)
            return self.atom(
                "max",
                (id(x), id(y)),
                None,
                lambda: z3.If(self.term(x) > self.term(y), self.term(x), self.term(y)),
            )
        return self.add(b, self.rectified(self.subtract(a, b)))

    def normal(self, p: Polynomial) -> tuple[float, Polynomial]:
        """A factor, and the one polynomial that stands for all multiples of p."""
        factor = p[max(p)] if p else 1.0
        return factor, self._interned(self.scale(p, 1 / factor))

    def term(self, p: Polynomial) -> Any:
        p = self._interned(p)
        if id(p) not in self._terms:
            self._terms[id(p)] = self._term(p)
        return self._terms[id(p)]

    def _term(self, p: Polynomial) -> Any:
        parts = []
        for monomial, factor in p.items():
            atoms = [(self.atoms[index], power) for index, power in monomial]
            product = None if factor == 1 else z3.RealVal(_simplest(factor))
            for atom, power in atoms:
                for _ in range(abs(power) * (atom.kind != "if")):
                    one = atom.term if power > 0 else 1 / atom.term
                    product = one if product is None else product * one
            product = z3.RealVal(1) if product is None else product
            conditions = [atom.inner for atom, _ in atoms if atom.kind == "if"]
            parts.append(z3.If(z3.And(conditions), product, 0) if conditions else product)
        return z3.Sum(parts) if len(parts) > 1 else parts[0] if parts else z3.RealVal(0)

    def _applied(self, kind: str, p: Polynomial, make: Callable[[Any], Any]) -> Polynomial:
        p = self._interned(p)
        return self.atom(kind, id(p), p, lambda: make(self.term(p)))

    def _interned(self, p: Polynomial, adds: bool = True) -> Any:
        rivals = self._known[frozenset(p)]
        for rival in rivals:
            if rival is p or all(
                math.isclose(c, rival[m], rel_tol=self.tolerance) for m, c in p.items()
            ):
                return rival
        rivals += [p] * adds
        return p if adds else None

    def _factored(self, p: Polynomial) -> tuple[Polynomial, Polynomial]:
        """One term, and what it is multiplied by to give p."""
        if len(p) == 1:
            return p, number(1)
        candidates = []
        for index in dict.fromkeys(
            next((i for i, _ in m if self.atoms[i].kind == "exp"), None) for m in p
        ):
            outside: Any = number(1) if index is None else {((index, 1),): 1.0}
            rest = (
                p
                if index is None
                else self.multiply(p, self.exp(self.scale(self.atoms[index].inner, -1)))
            )
            factor = rest[max(rest)]
            candidates.append((self.scale(outside, factor), self.scale(rest, 1 / factor)))
        # A sum of exponentials has a form for each of its terms. One that was met before is taken.
        found = next((c for c in candidates if self._interned(c[1], adds=False)), candidates[0])
        return found[0], self._interned(found[1])

    def _product(self, a: Monomial, b: Monomial) -> Polynomial:
        powers = dict(a)
        for index, power in b:
            powers[index] = powers.get(index, 0) + power
        plain, others, exponents = [], list[Polynomial](), list[Polynomial]()
        for index, power in sorted(powers.items()):
            atom = self.atoms[index]
            if atom.kind == "exp" and power:
                exponents.append(self.scale(atom.inner, power))
            elif atom.kind == "sqrt" and abs(power) > 1:
                others += [atom.inner if power > 0 else self.inverse(atom.inner)] * (
                    abs(power) // 2
                )
                plain += [(index, 1 if power > 0 else -1)] * (power % 2)
            elif atom.kind == "sum" and power > 0:
                others += [atom.inner] * power
            elif power:
                plain.append((index, 1 if atom.kind == "if" else power))
        found: Polynomial = {tuple(plain): 1.0}
        if exponents:
            factor = self.exp(self.add(*exponents))
            found = {tuple(sorted((*plain, *monomial))): c for monomial, c in factor.items()}
        return functools.reduce(self.multiply, others, found)

    def _collect(self, terms: Iterable[tuple[Monomial, float]]) -> Polynomial:
        sums, peaks = defaultdict[Monomial, float](float), defaultdict[Monomial, float](float)
        for monomial, factor in terms:
            sums[monomial] += factor
            peaks[monomial] = max(peaks[monomial], abs(factor))
        if len(sums) > _MOST_TERMS or not all(map(math.isfinite, peaks.values())):
            raise UndecidedError("the formula is too large")
        if time.process_time() > self._deadline:
            raise OutOfTimeError
        return {m: c for m, c in sums.items() if abs(c) > self.tolerance * peaks[m]}


def _simplest(factor: float) -> Fraction:
    """The fraction that a float32 stands for, such as 1/3."""
    simple = Fraction(factor).limit_denominator(10_000)
    return simple if math.isclose(simple, factor, rel_tol=2e-7) else Fraction(factor)


# An uninterpreted function is bent into the real one's range, which is thus among its meanings.


def _f(name: str, x: Any) -> Any:
    return z3.Function(f"{name}_", z3.RealSort(), z3.RealSort())(x)


def _above(y: Any, least: int) -> Any:
    return z3.If(y > least, y, least + 1)


def _unit(y: Any) -> Any:
    return z3.If(z3.And(y > 0, y < 1), y, z3.If(z3.And(y < 0, y > -1), -y, 0.5))


def _signed(sign: Any, y: Any) -> Any:
    size = z3.If(y > 0, y, z3.If(y < 0, -y, 0.5))
    return z3.If(sign > 0, size, z3.If(sign < 0, -size, 0))
