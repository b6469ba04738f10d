"""Asking Z3 for inputs on which two small models differ."""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import z3

from onnxhone._check.prove import arithmetic, movement
from onnxhone._check.prove.elements import Element, Int, Real, Truth, World
from onnxhone._check.prove.evaluation import Machine, Tensor, check_type, objects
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
from onnxhone._check.search.instance import Feeds, Instance, numpy_type
from onnxhone._errors import one_line

__all__ = ["Solver", "arithmetic", "movement"]  # Importing those two fills the table of meanings.

# By how much, relative to their size, two constants may differ and count as one that was rounded.
ROUNDING = {onnx.TensorProto.FLOAT16: 3e-3, onnx.TensorProto.FLOAT: 1e-5}
_PLAIN = 1e-2  # A relative difference that shows in any run.
_VARIABLE = re.compile(r"\bv\d+")


class Solver:
    """It remembers each formula that has no solution, whatever its variables are called."""

    def __init__(self, assumes: Collection[str], seconds: float) -> None:
        self._assumes, self._seconds, self._deadline = assumes, seconds, 0.0
        self._settled = set[str]()

    def suspects(
        self,
        instance: Instance,
        before: onnx.ModelProto,
        after: onnx.ModelProto,
        sizes: Mapping[str, int],
    ) -> Iterator[tuple[Feeds, bool]]:
        """Inputs on which the models may differ. If there are none, they agree on all.

        Each comes with whether the difference is more than the rounding of constants explains.
        """
        self._deadline = time.process_time() + self._seconds
        kinds = {dtype for dtype, _ in instance.types.values()}
        tolerance = next(
            (t for dtype, t in ROUNDING.items() if dtype in kinds), ROUNDING[onnx.TensorProto.FLOAT]
        )
        types = {value.name: value.type.tensor_type.elem_type for value in instance.inputs}
        specials = "finite" not in self._assumes and any(
            numpy_type(t).kind == "f" for t in types.values()
        )
        for regular in (True, False):
            world, variables = World(Algebra(tolerance, self._deadline), regular), list[Any]()
            inputs = {
                name: self._input(world, types[name], shape, variables)
                for name, shape in instance.input_shapes(sizes).items()
            }
            try:
                for solution, serious in self._solutions(world, inputs, before, after):
                    feeds = {name: _array(solution, tensor) for name, tensor in inputs.items()}
                    yield feeds, serious
            except (ValueError, LookupError, AttributeError, TypeError, ArithmeticError) as error:
                cause = one_line(error)
                raise UncoveredError(f"the semantics do not cover an instance: {cause}") from error
            if not specials and not world.oddities:
                break

    def _input(self, world: World, dtype: int, shape: Shape, variables: list[Any]) -> Tensor:
        check_type(dtype)
        kind = np.dtype(numpy_type(dtype))

        def variable() -> Element:
            variables.append(name := f"v{len(variables)}")
            if kind.kind == "b":
                return Truth(world, z3.Bool(f"{name}b"))
            if kind.kind in "iu":
                return Int(world, z3.BitVec(f"{name}{kind.name}", 8 * kind.itemsize), kind)
            value = world.algebra.atom("input", name, None, lambda: z3.Real(name))
            if world.regular or "finite" in self._assumes:
                return Real(world, value, least=-1)
            special, infinite, up = (z3.Bool(f"{name}{part}") for part in ("special", "inf", "up"))
            is_infinite = special if "no_nan" in self._assumes else z3.And(special, infinite)
            nan = "no_nan" not in self._assumes and z3.And(special, z3.Not(infinite))
            flags = nan, z3.And(is_infinite, up), z3.And(is_infinite, z3.Not(up))
            return Real(world, value, *flags, world.oddity(special)[1])

        return Tensor(dtype, objects((variable() for _ in np.ndindex(shape)), shape))

    def _solutions(
        self,
        world: World,
        inputs: dict[str, Tensor],
        before: onnx.ModelProto,
        after: onnx.ModelProto,
    ) -> Iterator[tuple[Any, bool]]:
        if inputs and not any(tensor.elements.size for tensor in inputs.values()):
            return  # There is no value to vary, so running it has shown all.
        wanted = list(_tensors(Machine(world, before).run(inputs)))
        given, world.needs = all_of(*world.needs), []
        results = list(_tensors(Machine(world, after).run(inputs)))
        if [(x.dtype, x.shape) for x in wanted] != [(x.dtype, x.shape) for x in results]:
            raise UndecidedError("the semantics give other shapes than the runtime does")
        if (solution := self._solve(all_of(given, negation(all_of(*world.needs))))) is not None:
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
                if (solution := self._solve(formula)) is None:
                    break
                yield solution, bool(margin) or not isinstance(a, Real)

    def _solve(self, formula: Condition) -> Any:
        if formula is False:
            return None
        names: dict[str, str] = {}
        text = "" if formula is True else formula.sexpr()
        key = _VARIABLE.sub(lambda found: names.setdefault(found[0], f"w{len(names)}"), text)
        if key in self._settled:
            return None
        solver, left = z3.SimpleSolver(), self._deadline - time.process_time()
        solver.add(formula)
        # Counted in Z3's own steps, so that a busy machine gives the same verdict.
        solver.set(rlimit=int(max(left, 0.01) * 3e6), timeout=int(20_000 * self._seconds))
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


def _array(solution: Any, tensor: Tensor) -> Any:
    def value(term: Any) -> Any:
        return term if isinstance(term, bool) else solution.eval(term, model_completion=True)

    def number(element: Element) -> float:
        if isinstance(element, Truth):
            return bool(value(element.term))
        if isinstance(element, Int):
            return int(value(z3.BV2Int(element.term, element.signed)).as_long())
        for name, flag in (("nan", element.nan), ("inf", element.up), ("-inf", element.down)):
            if value(flag):
                return float(name)
        found = value(element.world.algebra.term(element.value))
        return float((found.approx(12) if z3.is_algebraic_value(found) else found).as_fraction())

    return held([*map(number, tensor.elements.flat)], numpy_type(tensor.dtype)).reshape(
        tensor.shape
    )
