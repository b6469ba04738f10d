"""One element of a tensor: a truth value, a bit vector, or a real with the infinities and NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import z3

from onnxhone._check.prove.logic import (
    Condition,
    UndecidedError,
    all_of,
    any_of,
    choice,
    differ,
    negation,
)
from onnxhone._check.prove.polynomials import Algebra, Polynomial, constant_of, number

Cone = frozenset[int]  # The oddities that an element depends on, by their place in the world.
_NONE: Cone = frozenset()


@dataclass(eq=False)
class World:
    """A proof has two parts. In the `regular` one, no input is infinite or NaN and no operation is
    singular, as a division by 0 is. The other is for when some such oddity occurs."""

    algebra: Algebra
    regular: bool
    oddities: list[Condition] = field(default_factory=list)
    needs: list[Condition] = field(default_factory=list)  # Without which the graph fails.
    tags: dict[float, Element] = field(default_factory=dict)  # Numbers that stand for symbols.

    def oddity(self, condition: Condition) -> tuple[Condition, Cone]:
        if isinstance(condition, bool):
            return condition, _NONE
        self.oddities.append(condition)
        return False if self.regular else condition, frozenset([len(self.oddities) - 1])

    def constant(self, value: Any, dtype: np.dtype[Any]) -> Element:
        if dtype.kind == "b":
            return Truth(self, bool(value))
        if dtype.kind in "iu":
            return Int(self, int(value), dtype)
        value = float(value)
        if value in self.tags:
            return self.tags[value]
        finite = number(value if math.isfinite(value) else 0)
        least = int(np.sign(value)) if math.isfinite(value) else 0
        return Real(
            self, finite, value != value, value == math.inf, value == -math.inf, _NONE, least
        )

    def real(self, value: float) -> Real:
        return self.constant(value, np.dtype(float))  # type: ignore[no-any-return]


@dataclass(eq=False, slots=True)
class Truth:
    world: World
    term: Condition
    cone: Cone = _NONE

    def select(self, condition: Truth, other: Truth) -> Truth:
        cone = self.cone | other.cone | condition.cone
        return Truth(self.world, choice(condition.term, self.term, other.term), cone)

    def combine(self, join: Callable[..., Condition], *others: Truth) -> Truth:
        cone = self.cone.union(*(other.cone for other in others))
        return Truth(self.world, join(self.term, *(other.term for other in others)), cone)

    def equal(self, other: Truth) -> Truth:
        return self.combine(differ, other).combine(negation)

    def maximum(self, other: Truth) -> Truth:
        return self.combine(any_of, other)

    def minimum(self, other: Truth) -> Truth:
        return self.combine(all_of, other)

    def differs(self, other: Truth, margin: float) -> Condition:
        return differ(self.term, other.term)

    def cast(self, dtype: np.dtype[Any]) -> Element:
        return self.world.constant(1, dtype).select(self, self.world.constant(0, dtype))


@dataclass(eq=False, slots=True)
class Int:
    """`term` is a Python integer or a bit vector. `exact` is its value as a real, if known."""

    world: World
    term: Any
    dtype: np.dtype[Any]
    cone: Cone = _NONE
    exact: Polynomial | None = None

    def __post_init__(self) -> None:
        if isinstance(self.term, int):
            low = -(1 << self.width - 1) if self.signed else 0
            self.term = (self.term - low) % (1 << self.width) + low
            self.exact = number(self.term)

    @property
    def width(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def signed(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def bits(self) -> Any:
        return z3.BitVecVal(self.term, self.width) if isinstance(self.term, int) else self.term

    def of(self, value: int) -> Int:
        return Int(self.world, value, self.dtype)

    def apply(self, plain: Callable[..., Any], *others: Int, symbolic: Any = None) -> Any:
        """`symbolic` takes the place of `plain` on bit vectors."""
        operands, cone = (self, *others), self.cone.union(*(other.cone for other in others))
        if all(isinstance(x.term, int) for x in operands):
            term = plain(*(x.term for x in operands))
        else:
            term = (symbolic or plain)(*(x.bits for x in operands))
        is_truth = isinstance(term, bool) or z3.is_bool(term)
        return (
            Truth(self.world, term, cone) if is_truth else Int(self.world, term, self.dtype, cone)
        )

    def add(self, other: Int) -> Int:
        return self.apply(operator.add, other)  # type: ignore[no-any-return]

    def multiply(self, other: Int) -> Int:
        return self.apply(operator.mul, other)  # type: ignore[no-any-return]

    def negate(self) -> Int:
        return self.apply(operator.neg)  # type: ignore[no-any-return]

    def divide(self, other: Int) -> Int:
        self.world.needs.append(negation(other.equal(self.of(0)).term))

        def towards_zero(a: int, b: int) -> int:
            return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

        symbolic = operator.truediv if self.signed else z3.UDiv
        return self.apply(towards_zero, other, symbolic=symbolic)  # type: ignore[no-any-return]

    def remainder(self, other: Int) -> Int:
        """With the sign of the dividend."""
        return self.add(self.divide(other).multiply(other).negate())

    def less(self, other: Int) -> Truth:
        return self.apply(operator.lt, other, symbolic=None if self.signed else z3.ULT)  # type: ignore[no-any-return]

    def equal(self, other: Int) -> Truth:
        return self.apply(operator.eq, other)  # type: ignore[no-any-return]

    def select(self, condition: Truth, other: Int) -> Int:
        if isinstance(condition.term, bool):
            chosen = self if condition.term else other
            return Int(
                self.world, chosen.term, self.dtype, chosen.cone | condition.cone, chosen.exact
            )
        exact = None
        if self.exact is not None and other.exact is not None:
            exact = self.world.algebra.select(condition.term, self.exact, other.exact)
        cone = self.cone | other.cone | condition.cone
        return Int(
            self.world, z3.If(condition.term, self.bits, other.bits), self.dtype, cone, exact
        )

    def maximum(self, other: Int) -> Int:
        return other.select(self.less(other), self)

    def minimum(self, other: Int) -> Int:
        return self.select(self.less(other), other)

    def differs(self, other: Int, margin: float) -> Condition:
        term = self.equal(other).term
        return negation(term if isinstance(term, bool) else z3.is_true(z3.simplify(term)) or term)

    def cast(self, dtype: np.dtype[Any]) -> Element:
        world, grows = self.world, 8 * dtype.itemsize - self.width
        if dtype.kind == "b":
            return self.equal(self.of(0)).combine(negation)
        if dtype.kind not in "iu":
            return Real(world, self._value(), cone=self.cone)
        if isinstance(self.term, int) or not grows:
            return Int(world, self.term, dtype, self.cone)
        if grows < 0:
            return Int(world, z3.Extract(self.width + grows - 1, 0, self.term), dtype, self.cone)
        wider = (z3.SignExt if self.signed else z3.ZeroExt)(grows, self.term)
        keeps = dtype.kind == "i" or not self.signed
        return Int(world, wider, dtype, self.cone, self._value() if keeps else None)

    def _value(self) -> Polynomial:
        if self.exact is not None:
            return self.exact
        key = self.term.get_id(), self.signed
        return self.world.algebra.atom(
            "int", key, self, lambda: z3.ToReal(z3.BV2Int(self.term, self.signed))
        )


@dataclass(eq=False, slots=True)
class Real:
    """At most one of `nan`, `up` and `down` holds. If none does, it is `value`.

    `least` is 1 if it is known to be positive then, 0 if never negative, and else -1.
    """

    world: World
    value: Polynomial
    nan: Condition = False
    up: Condition = False
    down: Condition = False
    cone: Cone = _NONE
    least: int = -1

    @property
    def infinite(self) -> Condition:
        return any_of(self.up, self.down)

    @property
    def finite(self) -> Condition:
        return negation(any_of(self.nan, self.up, self.down))

    @property
    def positive(self) -> Condition:
        return any_of(
            self.up, all_of(self.finite, self.least > 0 or self.world.algebra.positive(self.value))
        )

    @property
    def negative(self) -> Condition:
        algebra = self.world.algebra
        below = self.least < 0 and algebra.positive(algebra.scale(self.value, -1))
        return any_of(self.down, all_of(self.finite, below))

    @property
    def zero(self) -> Condition:
        return all_of(self.finite, self.least < 1 and self.world.algebra.zero(self.value))

    def of(self, value: float) -> Real:
        return self.world.real(value)

    def _made(
        self,
        value: Polynomial,
        nan: Condition,
        up: Condition,
        down: Condition,
        cone: Cone,
        least: int = -1,
    ) -> Real:
        """NaN goes before the infinities."""
        if up is not False or down is not False:
            up, down = all_of(up, negation(nan)), all_of(down, negation(nan))
        return Real(self.world, value, nan, up, down, self.cone | cone, least)

    def add(self, other: Real) -> Real:
        return total([self, other])  # type: ignore[no-any-return]

    def negate(self) -> Real:
        value = self.world.algebra.scale(self.value, -1)
        return Real(self.world, value, self.nan, self.down, self.up, self.cone)

    def multiply(self, other: Real) -> Real:
        least = max(self.least, 0) if self is other else min(self.least, other.least)
        nan, up, down = [self.nan, other.nan], [], []
        for a, b in ((self, other), (other, self)) if self is not other else ():
            if a.infinite is not False:
                positive, negative = b.positive, b.negative
                nan.append(all_of(a.infinite, b.zero))
                up += [all_of(a.up, positive), all_of(a.down, negative)]
                down += [all_of(a.up, negative), all_of(a.down, positive)]
        up += [self.infinite] * (self is other)
        value = self.world.algebra.multiply(self.value, other.value)
        return self._made(value, any_of(*nan), any_of(*up), any_of(*down), other.cone, least)

    def divide(self, other: Real) -> Real:
        algebra, (singular, cone) = self.world.algebra, self.world.oddity(other.zero)
        inverse = algebra.select(other.infinite, {}, algebra.inverse(other.value))
        least = other.least if other.infinite is False and other.least > 0 else min(other.least, 0)
        return self.multiply(other._made(inverse, other.nan, singular, False, cone, least))

    def remainder(self, other: Real) -> Real:
        """With the sign of the dividend."""
        quotient = self.divide(other)
        whole = (
            quotient.negate().floor().negate().select(quotient.less(self.of(0)), quotient.floor())
        )
        stays = Truth(self.world, all_of(other.infinite, self.finite))
        return self.select(stays, self.add(whole.multiply(other).negate()))

    def less(self, other: Real) -> Truth:
        algebra = self.world.algebra
        below = algebra.positive(algebra.subtract(other.value, self.value))
        if self.least >= 0 and not other.value:
            below = False
        term = any_of(
            all_of(self.finite, other.finite, below),
            all_of(self.down, any_of(other.finite, other.up)),
            all_of(self.finite, other.up),
        )
        return Truth(self.world, term, self.cone | other.cone)

    def equal(self, other: Real) -> Truth:
        algebra = self.world.algebra
        same = all_of(
            self.finite, other.finite, algebra.zero(algebra.subtract(self.value, other.value))
        )
        term = any_of(same, all_of(self.up, other.up), all_of(self.down, other.down))
        return Truth(self.world, term, self.cone | other.cone)

    def select(self, condition: Truth, other: Real) -> Real:
        c = condition.term
        flags = (choice(c, a, b) for a, b in zip(self._flags, other._flags))
        value = self.world.algebra.select(c, self.value, other.value)
        if self.finite is False or other.finite is False:
            value = other.value if self.finite is False else self.value
        cone = self.cone | other.cone | condition.cone
        return Real(self.world, value, *flags, cone, min(self.least, other.least))  # type: ignore[call-arg]

    @property
    def _flags(self) -> tuple[Condition, Condition, Condition]:
        return self.nan, self.up, self.down

    def maximum(self, other: Real) -> Real:
        algebra, a, b = self.world.algebra, self.value, other.value
        value = a if self.least >= 0 and not b else algebra.larger(a, b)
        value = algebra.select(self.down, b, algebra.select(other.down, a, value))
        least = max(x.least if x.down is False else -1 for x in (self, other))
        flags = (
            any_of(self.nan, other.nan),
            any_of(self.up, other.up),
            all_of(self.down, other.down),
        )
        return self._made(value, *flags, other.cone, least)

    def minimum(self, other: Real) -> Real:
        return self.negate().maximum(other.negate()).negate()

    def aliased(self) -> Real:
        return Real(
            self.world, self.world.algebra.alias(self.value), *self._flags, self.cone, self.least
        )

    def floor(self) -> Real:
        value = self.world.algebra.floor(self.value)
        return Real(self.world, value, *self._flags, self.cone, min(self.least, 0))

    def sqrt(self) -> Real:
        singular, cone = self.world.oddity(self.negative)
        value = self.world.algebra.sqrt(self.value)
        return self._made(
            value, any_of(self.nan, singular), self.up, False, cone, max(self.least, 0)
        )

    def exp(self) -> Real:
        algebra = self.world.algebra
        value = algebra.select(self.down, {}, algebra.exp(self.value))
        return self._made(value, self.nan, self.up, False, _NONE, int(self.down is False))

    def log(self) -> Real:
        (negative, first), (zero, second) = map(self.world.oddity, (self.negative, self.zero))
        value = self.world.algebra.log(self.value)
        return self._made(value, any_of(self.nan, negative), self.up, zero, first | second)

    def function(
        self, name: str, plain: Callable[[float], float], symmetry: int, limit: float
    ) -> Real:
        """A function of all reals that tends to `limit` (which may be NaN) as they grow."""
        algebra, constant = self.world.algebra, constant_of(self.value)
        if constant is None:
            value = algebra.function(name, self.value, symmetry, squashes=limit == 1)
        else:
            with np.errstate(all="ignore"):
                value = number(plain(constant))
        inner = Real(self.world, value, self.nan, cone=self.cone)
        inner = self.of(limit).select(Truth(self.world, self.up), inner)
        return self.of(limit * symmetry).select(Truth(self.world, self.down), inner)

    def differs(self, other: Real, margin: float) -> Condition:
        algebra = self.world.algebra
        gap = algebra.subtract(self.value, other.value)
        apart: Condition = False
        if gap and not algebra.agree(self.value, other.value):
            term = algebra.term(gap)
            apart = term != 0
            if margin:
                own = algebra.term(self.value)
                allowed = margin * (1 + z3.If(own > 0, own, -own))
                apart = z3.Or(term > allowed, term < -allowed)
        kinds = (differ(a, b) for a, b in zip(self._flags, other._flags))
        return any_of(*kinds, all_of(self.finite, apart))

    def cast(self, dtype: np.dtype[Any]) -> Element:
        world, algebra = self.world, self.world.algebra
        if dtype.kind == "b":
            return Truth(world, negation(self.zero), self.cone)
        if dtype.kind not in "iu":
            return self
        if (constant := constant_of(self.value)) is not None and self.finite is True:
            return Int(world, int(constant), dtype)
        if source := algebra.sole_atom(self.value, "int"):
            return source.inner.cast(dtype)
        if source := algebra.sole_atom(self.value, "if"):
            return Truth(world, source.inner, self.cone).cast(dtype)
        # The specification leaves open what a number outside the type becomes.
        world.needs.append(self.finite)
        return self.as_bits(dtype)

    def as_bits(self, dtype: np.dtype[Any], whole: bool = False) -> Int:
        """With `whole`, it is known to be a number of that type."""
        bits = z3.Function(f"to_{dtype.name}_", z3.RealSort(), z3.BitVecSort(8 * dtype.itemsize))
        term = bits(self.world.algebra.term(self.value))
        return Int(self.world, term, dtype, self.cone, self.value if whole else None)


Element = Any  # A Truth, an Int or a Real.


def total(terms: Sequence[Element]) -> Element:
    first = terms[0]
    if isinstance(first, Int):
        for term in terms[1:]:
            first = first.add(term)
        return first
    if isinstance(first, Truth):
        raise UndecidedError("truth values have no sum")
    nan, up, down = (any_of(*flags) for flags in zip(*(term._flags for term in terms)))
    value = first.world.algebra.add(*(term.value for term in terms))
    leasts, cone = [term.least for term in terms], _NONE.union(*(term.cone for term in terms))
    least = max(leasts) if min(leasts) >= 0 else -1
    return first._made(value, any_of(nan, all_of(up, down)), up, down, cone, least)
