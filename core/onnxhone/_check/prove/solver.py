"""Asking Z3 for inputs on which two small models differ."""

import itertools
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import z3

from onnxhone._check.prove import arithmetic, movement
from onnxhone._check.prove.elements import Element, Int, Real, Truth, World
from onnxhone._check.prove.evaluation import Machine, Side, Tensor, objects
from onnxhone._check.prove.logic import (
    Condition,
    OutOfTimeError,
    UncoveredError,
    UndecidedError,
    all_of,
    any_of,
    negation,
)
from onnxhone._check.prove.polynomials import Algebra
from onnxhone._check.search.choices import Shape, held
from onnxhone._check.search.edits import Edit
from onnxhone._check.search.instance import Feeds, Instance
from onnxhone._errors import one_line

__all__ = ["Solver", "arithmetic", "movement"]  # Importing those two fills the table of meanings.

# By how much, relative to their size, two constants may differ and count as one that was rounded.
ROUNDING = {"float16": 3e-3, "float32": 1e-5}
_PLAIN = 1e-2  # A relative difference that shows in any run.
_VARIABLE = re.compile(r"\bv\d+")


class Symbols(NamedTuple):
    """Constants as variables, of which `given` holds. `edits` make a solution's constants real."""

    before: Side | None = None
    after: Side | None = None
    given: Condition = True
    edits: Callable[[Any], list[Edit]] = lambda solution: []


def variable(world: World, name: str, dtype: np.dtype[Any]) -> Element:
    """Any number of this type; of a float type, any finite one."""
    if dtype.kind == "b":
        return Truth(world, z3.Bool(f"{name}b"))
    if dtype.kind in "iu":
        return Int(world, z3.BitVec(f"{name}{dtype.name}", 8 * dtype.itemsize), dtype)
    return Real(world, world.algebra.atom("input", name, None, lambda: z3.Real(name)))


class Solver:
    """It remembers each formula that has no solution, whatever its inputs are called."""

    def __init__(self, assumes: Collection[str], seconds: float) -> None:
        self._assumes, self._seconds, self._deadline = assumes, seconds, 0.0
        self._settled = set[str]()

    def suspects(
        self,
        instance: Instance,
        before: onnx.ModelProto,
        after: onnx.ModelProto,
        sizes: Mapping[str, int],
        constants: Callable[[World], Symbols] | None = None,
    ) -> Iterator[tuple[Feeds, list[Edit], bool]]:
        """Inputs and constants on which the models may differ. If there are none, they agree.

        Each comes with whether the difference is more than the rounding of constants explains.
        """
        self._deadline = time.process_time() + self._seconds
        is_half = any(dtype == onnx.TensorProto.FLOAT16 for dtype, _ in instance.types.values())
        tolerance, types = ROUNDING["float16" if is_half else "float32"], instance.input_types
        specials = "finite" not in self._assumes and any(t.kind == "f" for t in types.values())
        for regular in (True, False):
            world, numbers = World(Algebra(tolerance, self._deadline), regular), itertools.count()
            inputs = {
                name: self._input(world, types[name], shape, numbers)
                for name, shape in instance.input_shapes(sizes).items()
            }
            try:
                symbols = constants(world) if constants else Symbols()
                machines = (
                    Machine(world, before, symbols.before),
                    Machine(world, after, symbols.after),
                )
                is_varied = constants or not inputs or any(x.elements.size for x in inputs.values())
                found = (
                    self._solutions(world, inputs, *machines, symbols.given) if is_varied else ()
                )
                for solution, serious in found:
                    feeds = {n: array_in(solution, x.elements, types[n]) for n, x in inputs.items()}
                    yield feeds, symbols.edits(solution), serious
            except (ValueError, LookupError, AttributeError, TypeError, ArithmeticError) as error:
                cause = one_line(error)
                raise UncoveredError(f"the semantics do not cover an instance: {cause}") from error
            if not specials and not world.oddities:
                break

    def _input(self, world: World, dtype: np.dtype[Any], shape: Shape, numbers: Any) -> Tensor:
        def element() -> Element:
            found = variable(world, name := f"v{next(numbers)}", dtype)
            if dtype.kind != "f" or world.regular or "finite" in self._assumes:
                return found
            special, infinite, up = (z3.Bool(f"{name}{part}") for part in ("special", "inf", "up"))
            is_infinite = special if "no_nan" in self._assumes else z3.And(special, infinite)
            nan = "no_nan" not in self._assumes and z3.And(special, z3.Not(infinite))
            flags = nan, z3.And(is_infinite, up), z3.And(is_infinite, z3.Not(up))
            return Real(world, found.value, *flags, world.oddity(special)[1])

        elements = objects((element() for _ in np.ndindex(shape)), shape)
        return Tensor(onnx.helper.np_dtype_to_tensor_dtype(dtype), elements)

    def _solutions(
        self,
        world: World,
        inputs: dict[str, Tensor],
        before: Machine,
        after: Machine,
        given: Condition,
    ) -> Iterator[tuple[Any, bool]]:
        wanted = list(_tensors(before.run(inputs)))
        given, world.needs = all_of(given, *world.needs), []
        results = list(_tensors(after.run(inputs)))
        if [(x.dtype, x.shape) for x in wanted] != [(x.dtype, x.shape) for x in results]:
            raise UndecidedError("the semantics give other shapes than the runtime does")
        if (solution := self.solve(all_of(given, negation(all_of(*world.needs))))) is not None:
            yield solution, True
        pairs = {
            (a, b): None
            for x, y in zip(wanted, results)
            for a, b in zip(x.elements.flat, y.elements.flat)
        }
        margins = 0, 3 * world.algebra.tolerance, _PLAIN
        for a, b in pairs:
            odd = (
                any_of(*(world.oddities[i] for i in sorted(a.cone | b.cone)))
                if a is not b
                else False
            )
            for margin in margins if a is not b and (world.regular or odd is not False) else ():
                if (differs := a.differs(b, margin)) is False:
                    break
                formula = all_of(given, negation(odd) if world.regular else odd, differs)
                if (solution := self.solve(formula)) is None:
                    break
                yield solution, bool(margin) or not isinstance(a, Real)

    def solve(self, formula: Condition, seconds: float | None = None) -> Any:
        """A solution, or None. Without `seconds`, within what is left for the instance."""
        if formula is False:
            return None
        names: dict[str, str] = {}
        text = "" if formula is True else formula.sexpr()
        key = _VARIABLE.sub(lambda found: names.setdefault(found[0], f"w{len(names)}"), text)
        if key in self._settled:
            return None
        solver, left = z3.SimpleSolver(), seconds or self._deadline - time.process_time()
        solver.add(formula)
        # Counted in Z3's own steps, so that a busy machine gives the same verdict.
        solver.set(rlimit=int(max(left, 0.01) * 3e6), timeout=int(5000 * self._seconds))
        verdict = solver.check()
        if verdict == z3.unknown:
            raise OutOfTimeError
        if verdict == z3.unsat:
            self._settled.add(key)
            return None
        return solver.model()


def _tensors(results: list[Any]) -> Iterator[Tensor]:
    for result in results:
        yield from _tensors(result) if isinstance(result, list) else [result]


def array_in(solution: Any, elements: Any, dtype: np.dtype[Any]) -> Any:
    def value(term: Any) -> Any:
        return term if isinstance(term, bool) else solution.eval(term, model_completion=True)

    def number(element: Element) -> float:
        if isinstance(element, Truth):
            return bool(value(element.term))
        if isinstance(element, Int):
            return int(value(z3.BV2Int(element.bits, element.signed)).as_long())
        for name, flag in (("nan", element.nan), ("inf", element.up), ("-inf", element.down)):
            if value(flag):
                return float(name)
        found = value(element.world.algebra.term(element.value))
        return float((found.approx(12) if z3.is_algebraic_value(found) else found).as_fraction())

    return held([*map(number, elements.flat)], dtype).reshape(elements.shape)
