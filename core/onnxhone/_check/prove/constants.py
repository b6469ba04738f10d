"""What the solver makes of a traced run: constants for the other side of a test, and variables."""

import functools
import math
import time
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import z3

from onnxhone import ops
from onnxhone._check.prove.arithmetic import elementwise
from onnxhone._check.prove.elements import Element, Real, Truth, World
from onnxhone._check.prove.evaluation import Side, each
from onnxhone._check.prove.logic import Condition, UndecidedError, all_of, any_of, negation
from onnxhone._check.prove.polynomials import Algebra
from onnxhone._check.prove.solver import ROUNDING, Solver, Symbols, array_in, variable
from onnxhone._check.prove.traced import Branch, Term, leaves
from onnxhone._check.prove.tracing import Symbolic, Trace
from onnxhone._check.search.choices import held
from onnxhone._check.search.edits import Edit

_EXACT = 1e-13  # In conditions, nearly equal numbers are not taken for one.
_SECONDS = 0.3
_LONGEST_PATH = 60
_LOGIC = ("And", "Or", "Not")
_ORDERING = ops.COMPARISONS | {"Max", "Min"}
_FLOAT, _BOOL = np.dtype(float), np.dtype(bool)


class _Values:
    """The elements that terms stand for, if the constants in `free` are variables."""

    def __init__(self, world: World, trace: Trace, free: Collection[str], as_reals: bool) -> None:
        self._world, self._sources, self._free, self._as_reals = (
            world,
            trace.sources,
            free,
            as_reals,
        )
        self._known: dict[Term, Element] = {}

    def __call__(self, term: Any, dtype: np.dtype[Any] = _FLOAT) -> Element:
        if not isinstance(term, Term):
            return self._world.constant(term, dtype)
        found = self._of(term)
        return (
            found
            if isinstance(found, {"f": Real, "b": Truth}.get(dtype.kind, ()))
            else found.cast(dtype)
        )

    def _of(self, term: Term) -> Element:
        if term not in self._known:
            operands = (self(operand, self._type_within(term)) for operand in term.operands)
            self._known[term] = (
                elementwise(term.op_type)(*operands) if term.op_type else self._leaf(*term.operands)
            )
        return self._known[term]

    def _type_within(self, term: Term) -> np.dtype[Any]:
        """Integers are compared as bits if they can be, which the solver finds much easier."""
        if term.op_type in _LOGIC:
            return _BOOL
        types = {
            getattr(self._of(one), "dtype", _FLOAT)
            for one in term.operands
            if isinstance(one, Term)
        }
        dtype = types.pop() if len(types) == 1 and term.op_type in _ORDERING else _FLOAT
        numbers = (one for one in term.operands if not isinstance(one, Term))
        return dtype if all(held(number, dtype).item() == number for number in numbers) else _FLOAT

    def _leaf(self, name: str, place: int) -> Element:
        array = self._sources[name].array
        dtype = _FLOAT if self._as_reals else array.dtype
        if name not in self._free:
            return self._world.constant(array.item(place), dtype)
        return variable(self._world, f"c{list(self._sources).index(name)}_{place}", dtype)


class Constants:
    def __init__(self, trace: Trace, solver: Solver) -> None:
        self._trace, self._solver = trace, solver
        self._tested = {
            leaf.operands[0] for b in trace.path.branches for leaf in leaves(b.condition)
        }

    def _exactly(self, free: Collection[str], as_reals: bool) -> _Values:
        world = World(Algebra(_EXACT, time.process_time() + _SECONDS), regular=True)
        return _Values(world, self._trace, free, as_reals)

    @functools.cached_property
    def _values(self) -> _Values:
        return self._exactly(self._tested, as_reals=True)

    def _holds(self, values: _Values, branch: Branch) -> Condition:
        condition = values(branch.condition, _BOOL).term
        return condition if branch.holds else negation(condition)

    def _terms(self, name: str) -> Iterator[tuple[Any, float]]:
        """Z3's variable for each element of a constant, and the number that it has."""
        source, values = self._trace.sources[name], self._values
        for leaf in leaves(source.terms):
            yield (
                values._world.algebra.term(values(leaf).value),
                source.array.item(leaf.operands[1]),
            )

    def _fit(self, name: str) -> Iterator[Condition]:
        dtype = self._trace.sources[name].array.dtype
        limits: Any = (
            np.finfo(dtype)
            if dtype.kind == "f"
            else np.iinfo(np.uint8 if dtype == _BOOL else dtype)
        )
        for term, _ in self._terms(name):
            yield z3.And(
                int(limits.min) <= term, term <= (1 if dtype == _BOOL else int(limits.max))
            )
            yield dtype.kind == "f" or z3.IsInt(term)

    def forks(self, is_wanted: Any) -> Iterator[list[Edit]]:
        """For each test that `is_wanted`, constants that get there and take the other side."""
        branches = self._trace.path.branches[:_LONGEST_PATH]
        for count, branch in enumerate(branches):
            if not is_wanted(branch):
                continue
            try:
                path = (*branches[:count], branch._replace(holds=not branch.holds))
                names = sorted({leaf.operands[0] for one in path for leaf in leaves(one.condition)})
                conditions = [self._holds(self._values, one) for one in path]
                fits = (condition for name in names for condition in self._fit(name))
                solution = self._solver.solve(all_of(*conditions, *fits), _SECONDS)
            except (UndecidedError, ArithmeticError, RecursionError):
                continue
            yield from [self._edits(self._values, names, solution)] if solution is not None else ()

    def _edits(self, values: _Values, names: Collection[str], solution: Any) -> list[Edit]:
        sources = (self._trace.sources[name] for name in names)
        return [
            one.setting(array_in(solution, each(values, one.terms), one.array.dtype))
            for one in sources
        ]

    def _is_determined(self, name: str) -> bool:
        """Whether the path leaves a constant no more room than rounding does."""
        array = self._trace.sources[name].array
        share = 3 * ROUNDING.get(array.dtype.name, ROUNDING["float32"]) * (array.dtype.kind == "f")
        path = (self._holds(self._values, branch) for branch in self._trace.path.branches)
        apart = (
            z3.Or(x > n + share * abs(n), x < n - share * abs(n)) for x, n in self._terms(name)
        )
        return self._solver.solve(all_of(*path, *self._fit(name), any_of(*apart)), _SECONDS) is None

    @functools.cached_property
    def _determined(self) -> set[str]:
        if self._trace.path.branches[_LONGEST_PATH:]:
            raise UndecidedError("it tests them too often")
        return set(filter(self._is_determined, self._tested))

    @functools.cached_property
    def sampled(self) -> dict[str, str]:
        """For each constant that cannot be a variable, the line that needs its real number."""
        return {
            n: line for n, line in self._trace.path.sampled.items() if n not in self._determined
        }

    @property
    def free(self) -> set[str]:
        return self._trace.sources.keys() - self.sampled.keys() - self._determined

    def symbols(self, world: World) -> Symbols:
        trace, free = self._trace, self.free
        values, exact = (
            _Values(world, trace, free, as_reals=False),
            self._exactly(free, as_reals=False),
        )
        assert trace.after is not None

        def side(symbolic: Symbolic) -> Side:
            world.tags |= {tag: values(term) for tag, term in symbolic.tags.items()}
            return lambda name, array: (
                each(lambda term: values(term, array.dtype), symbolic.initializers[name])
                if name in symbolic.initializers and _mentions(symbolic.initializers[name], free)
                else None
            )

        def edits(solution: Any) -> list[Edit]:
            sources = (trace.sources[name] for name in sorted(free))
            typed = (
                (one, each(functools.partial(values, dtype=one.array.dtype), one.terms))
                for one in sources
            )
            return [one.setting(array_in(solution, found, one.array.dtype)) for one, found in typed]

        branches = (b for b in trace.path.branches if _mentions(b.condition, free))
        given = all_of(*(self._holds(exact, branch) for branch in branches))
        return Symbols(side(trace.before), side(trace.after), given, edits)


def _mentions(terms: Any, names: Collection[str]) -> bool:
    return any(leaf.operands[0] in names for leaf in leaves(terms))


def site(branch: Branch) -> tuple[Any, ...]:
    """The same for a test on any instance: its line, and the outline of its condition."""

    def outline(term: Any, depth: int) -> Any:
        if not isinstance(term, Term):
            return term if math.isfinite(term) else str(term)
        is_deep = not term.op_type or not depth or term.op_type in ("And", "Or", "Max", "Min")
        return (
            term.op_type
            if is_deep
            else (term.op_type, *(outline(t, depth - 1) for t in term.operands))
        )

    return branch.place, outline(branch.condition, 2)
