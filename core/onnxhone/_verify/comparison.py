"""Judging whether a model gives the results of an original."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone._engine.inlining import inline
from onnxhone._engine.run import Run
from onnxhone._errors import Error
from onnxhone._graph.knowledge import Knowledge
from onnxhone._graph.policy import Policy
from onnxhone._io import reading, traversal
from onnxhone._io.types import type_proto, type_text
from onnxhone._passes.pipeline import infer
from onnxhone._runtime import feeds as inputs
from onnxhone._runtime.runner import CannotRunError, Feeds, Runner, random_nodes, seed_alike
from onnxhone._verify import branches, halves, probing
from onnxhone._verify.measuring import TOLERANCE, distance, is_vacuous

_MARGIN = 10  # A difference up to this many times the original's own noise is noise.
_SWAMPED = 10  # A tolerance this many times the type's own proves too little.
_HOPELESS = 0.1  # From this tolerance on, an output says nothing at all.


class Check(NamedTuple):
    """One output on one set of inputs. Errors are relative to the output's largest magnitude."""

    output: str
    inputs: int
    error: float
    tolerance: float
    fault: str = ""

    @property
    def passed(self) -> bool:
        return not self.fault and self.error <= self.tolerance

    def __str__(self) -> str:
        measured = f"is off by {self.error:.2g}, where {self.tolerance:.2g} is allowed"
        return f"{self.output!r} {self.fault or measured} (input set {self.inputs})"


@dataclass
class Verification:
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def agree(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.agree

    def __str__(self) -> str:
        failed = [check for check in self.checks if not check.passed]
        if failed:
            more = f", and {len(failed) - 1} more checks fail" if failed[1:] else ""
            return f"the models differ: {failed[0]}{more}"
        worst = max(self.checks, key=lambda check: check.error)
        sets = len({check.inputs for check in self.checks})
        verdict = (
            f"the models agree on {sets} sets of inputs: the largest error is {worst.error:.2g}"
        )
        return "\n".join([f"{verdict}, where {worst.tolerance:.2g} is allowed", *self.notes])


class Verifier:
    """Runs the original once, and then judges any number of models against it."""

    def __init__(
        self,
        original: ir.Model,
        feeds: Any = None,
        rtol: float | None = None,
        atol: float | None = None,
        tolerances: Mapping[ir.DataType, float] = TOLERANCE,
        converts: bool = False,
        lenient: bool = False,
        progress: Callable[[str], None] = lambda stage: None,
    ) -> None:
        """With `converts`, the other model's inputs and outputs may have narrower types.

        With `lenient`, given inputs that the original fails on are left out.
        """
        self._converts, self._progress, self._notes = converts, progress, list[str]()
        self._enlarged: Feeds | None = None
        if not all(tolerance is None or tolerance >= 0 for tolerance in (rtol, atol)):
            raise Error("a tolerance is a number, and not negative")
        self._fixed = None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)
        self._tolerances, self._original = tolerances, _runnable(original)
        self._unseeded = (
            reading.copy(self._original) if random_nodes(self._original) else self._original
        )
        seed_alike(self._original, self._original)
        self._knowledge = infer(self._original, Run())
        self._noise: dict[float, list[dict[str, float]]] = {}
        progress("verifying: loading the original")
        with Runner(self._original, "the original") as runner:
            if feeds is None:
                self._runs = self._generate(runner)
            else:
                self._runs = []
                for given in inputs.given_feeds(feeds, self._original):
                    with contextlib.suppress(*[CannotRunError] * lenient):
                        progress(f"verifying: the original, input set {len(self._runs) + 1}")
                        self._runs.append((given, runner.run(given)))
            if self._runs and branches.has_branches(self._original):
                self._reach_branches(runner, varies=feeds is None)
        if not self._runs or not self._original.graph.outputs:
            raise Error(
                "there is nothing to compare: no inputs were given, or the model has no output"
            )

    @property
    def feeds(self) -> list[Feeds]:
        return [feeds for feeds, _ in self._runs]

    def _reach_branches(self, runner: Runner, varies: bool) -> None:
        self._progress("verifying: looking for inputs that reach each branch")
        others = branches.variations(self.feeds[0], self._knowledge) if varies else iter(())
        useful, left = branches.cover(self._original, self.feeds, others)
        self._runs += [(feeds, runner.run(feeds)) for feeds in useful]
        if left:
            more = f" and {len(left) - 3} more" if left[3:] else ""
            self._notes.append(
                f"not checked, since it did not run on any inputs: {', '.join(left[:3])}{more}"
            )

    def _generate(self, runner: Runner) -> list[tuple[Feeds, dict[str, Any]]]:
        generator, runs, first_failure = inputs.Generator(self._knowledge), [], None
        for seed, plans in enumerate(inputs.PLANS):
            found = None
            for plan in plans:
                feeds = generator.make(plan, seed)
                self._progress(f"verifying: the original, input set {seed + 1}")
                try:
                    results = runner.run(feeds)
                except CannotRunError as error:
                    first_failure = first_failure or error
                    continue
                found = feeds, results
                if not any(map(is_vacuous, results.values())):
                    break
            runs += [found] if found else []
        if runs and all(all(map(is_vacuous, results.values())) for _, results in runs):
            runs, first_failure = [], CannotRunError("It gives only NaN.")
        if len(runs) < 2:
            names = ", ".join(value.name or "" for value in inputs.required_inputs(self._original))
            raise Error(
                f"made-up inputs do not suit the original; give {names} in --feeds. {first_failure}"
            )
        # Larger numbers reach bounds such as Relu6's, which the first sets stay within.
        if (larger := inputs.enlarged(runs[0][0])) is not None:
            with contextlib.suppress(CannotRunError):
                runs.append((larger, runner.run(larger)))
                self._enlarged = larger
        return runs

    def judge(self, model: ir.Model, title: str = "the optimized model") -> Verification:
        model = _runnable(model)
        if not self._converts and (fault := _interface_fault(self._original, model)) is not None:
            return Verification([fault])
        if self._unseeded is not self._original:
            seed_alike(reading.copy(self._unseeded), model)
        knowledge = infer(model, Run())
        narrowest = max(
            _float_types(self._knowledge) | _float_types(knowledge), key=TOLERANCE.__getitem__
        )
        base = self._tolerances[narrowest]
        verification = Verification(notes=list(self._notes))
        self._progress(f"verifying: loading {title}")
        # Enlarged inputs would only show that 16 bits overflow.
        runs = {
            number: run
            for number, run in enumerate(self._runs, 1)
            if run[0] is not self._enlarged or narrowest.bitwidth >= 32
        }
        with Runner(model, title) as runner:
            for number, (feeds, wanted) in runs.items():
                self._progress(f"verifying: {title}, input set {number} of {len(runs)}")
                results = runner.run(self._converted(feeds, model))
                for name, want in wanted.items():
                    verification.checks.append(self._check(name, number, want, results[name], base))
        plain = {(check.output, check.inputs): check.error for check in verification.checks}
        if not verification.agree and self._fixed is None:
            self._progress("verifying: measuring the original's rounding noise")
            self._allow_for_noise(verification, knowledge, base, float(narrowest.eps))
        if verification.agree and ir.DataType.FLOAT16 in _float_types(knowledge):
            self._progress("verifying: within float16's range")
            faults = self._out_of_range(model, runs, plain, base)
            if faults and ir.DataType.FLOAT16 in _float_types(self._knowledge):
                own = {check[:2] for check in self._out_of_range(self._original, runs, {}, base)}
                faults = [check for check in faults if check[:2] not in own]
            verification.checks += faults
        return verification

    def _out_of_range(
        self, model: ir.Model, runs: Mapping[int, Any], plain: Mapping[Any, float], base: float
    ) -> list[Check]:
        """The outputs that go wrong once float16 values overflow and vanish, as on a GPU."""
        if model.opset_imports.get("", 0) < 9:  # It has no Where.
            return []
        confined, peaks = halves.confined(model)
        faults = []
        with Runner(confined, "the model held to float16's range") as runner:
            for number, (feeds, wanted) in runs.items():
                results = runner.run(self._converted(feeds, model))
                for name, want in wanted.items():
                    error, fault = distance(want, results[name])
                    if error > max(base, 2 * plain.get((name, number), 0)):
                        cause = halves.overflowed(results, peaks)
                        fault = (
                            f"{fault or f'is off by {error:.2g}'} within float16's range: {cause}"
                        )
                        faults.append(Check(name, number, error, base, fault))
        return faults

    def _converted(self, feeds: Feeds, model: ir.Model) -> Feeds:
        types = {
            v.name: v.dtype
            for v in model.graph.inputs
            if self._converts and type(v.type) is ir.TensorType
        }
        return {
            name: array.astype(dtype.numpy())
            if (dtype := types.get(name)) and dtype != ir.DataType.STRING
            else array
            for name, array in feeds.items()
        }

    def _check(self, name: str, number: int, want: Any, got: Any, tolerance: float) -> Check:
        error, fault = distance(want, got)
        if self._fixed is None:
            return Check(name, number, error, tolerance, fault)
        excess, fault = distance(want, got, self._fixed)
        if excess > 1 and not fault:
            fault = f"is off by {excess:.2g} times what rtol and atol allow"
        return Check(name, number, error, error / excess if excess else self._fixed[0], fault)

    def _allow_for_noise(
        self, verification: Verification, knowledge: Knowledge, base: float, precision: float
    ) -> None:
        """Widen each tolerance to what a rounding error in its numbers does to the original."""
        if precision not in self._noise:
            noisy = self._run_jittered(self._original, self.feeds, precision)
            self._noise[precision] = [
                {name: distance(want, results[name])[0] for name, want in wanted.items()}
                for (_, wanted), results in zip(self._runs, noisy)
            ]
        swamped, checks = dict[int, list[str]](), []
        for check in verification.checks:
            # A rounding error flips a step or a branch on some inputs only, so all sets count.
            allowed = _MARGIN * max(noise[check.output] for noise in self._noise[precision])
            if probing.has_steps(self._original) and math.isfinite(check.error):
                allowed = math.inf  # One flipped step is a large error, and too rare to measure.
            if check.passed or check.fault == "has a new NaN" or check.error > allowed:
                checks.append(check)
            elif allowed < min(_SWAMPED * base, _HOPELESS):
                checks.append(check._replace(tolerance=allowed))
            else:
                swamped.setdefault(check.inputs, []).append(check.output)
        if swamped and all(check.passed for check in checks):
            inner = self._compare_inside(knowledge, list(swamped), base, precision)
            names = ", ".join(
                dict.fromkeys(repr(name) for some in swamped.values() for name in some)
            )
            if not inner:
                raise Error(
                    f"rounding noise swamps {names}, and no tensor upstream can be compared; "
                    "give --rtol or --atol"
                )
            count = len({check.output for check in inner})
            verification.notes.append(
                f"the original's own rounding noise swamps {names}, so {count} tensors "
                "upstream were "
                "compared instead, each computed from the original's earlier ones"
            )
            checks += inner
        verification.checks = checks

    def _compare_inside(
        self, knowledge: Knowledge, numbers: list[int], base: float, precision: float
    ) -> list[Check]:
        """Compare stretch by stretch, so that noise cannot build up."""
        ours, theirs = (_inner_types(k) for k in (self._knowledge, knowledge))
        names = [
            name for name in probing.landmarks(self._original) if name in ours and name in theirs
        ]
        probes = [(name, ours[name]) for name in names]
        other = probing.opened(
            knowledge.model, [(name, theirs[name]) for name in names], forced=True
        )
        checks = []
        for number in numbers:
            feeds = self._runs[number - 1][0]
            with Runner(
                probing.opened(self._original, probes, forced=False), "the original"
            ) as runner:
                wanted = runner.run(feeds)
            forced = {name + probing.FORCED: wanted[name] for name in names}
            narrowed = {
                n + probing.FORCED: wanted[n].astype(theirs[n].numpy(), copy=False) for n in names
            }
            with Runner(other, "the optimized model") as runner:
                results = runner.run({**self._converted(feeds, other), **narrowed})
            (noisy,) = self._run_jittered(
                probing.opened(self._original, probes, forced=True),
                [{**feeds, **forced}],
                precision,
            )
            for name, want in wanted.items():
                # Among hundreds of tensors, some stretch always cancels digits.
                allowed = _MARGIN * max(min(base, 2e-3), distance(want, noisy[name])[0])
                if allowed < _HOPELESS:
                    checks.append(
                        self._check(name, number, want, results[name], max(allowed, base))
                    )
        return checks

    def _run_jittered(
        self, model: ir.Model, sets: list[Feeds], precision: float
    ) -> list[dict[str, Any]]:
        def moved(array: Any) -> Any:
            is_real = isinstance(array, np.ndarray) and array.dtype.kind == "f"
            return probing.jitter(array, precision, 0) if is_real else array

        with Runner(probing.jittered(model, precision), "the original") as runner:
            return [
                runner.run({name: moved(array) for name, array in feeds.items()}) for feeds in sets
            ]


def _runnable(model: ir.Model) -> ir.Model:
    """A copy to seed and probe. ONNX Runtime refuses repeated node names, so those go."""
    copy, seen = reading.copy(model), set[str | None]()
    if any(random_nodes(ir.Model(f.graph, ir_version=0)) for f in copy.functions.values()):
        inline(copy, Policy(), Run())
    for node in traversal.walk(copy.graph):
        node.name = "" if node.name in seen else node.name
        seen.add(node.name)
    return copy


def _interface_fault(original: ir.Model, model: ir.Model) -> Check | None:
    def kinds(values: Any) -> dict[str, str]:
        return {value.name: type_text(type_proto(value.type, None)) for value in values}

    outputs, accepted = kinds(model.graph.outputs), kinds(original.graph.inputs)
    for name, kind in kinds(original.graph.outputs).items():
        if outputs.get(name) != kind:
            fault = (
                f"is {outputs[name]}, not {kind}" if name in outputs else "is no longer an output"
            )
            return Check(name, 1, math.inf, 0, fault)
    for name, kind in kinds(inputs.required_inputs(model)).items():
        if accepted.get(name) != kind:
            return Check(
                name, 1, math.inf, 0, f"is an input of type {kind}, unlike in the original"
            )
    return None


def _float_types(knowledge: Knowledge) -> set[ir.DataType]:
    """The float types that a model computes in. A narrow weight behind a Cast is exact."""
    nodes = (node for node in traversal.walk(knowledge.model.graph) if node.op_type != "Constant")
    computed = (
        knowledge.facts[value].dtype
        for node in nodes
        for value in node.outputs
        if value in knowledge.facts
    )
    return {dtype for dtype in computed if dtype in TOLERANCE and dtype} or {ir.DataType.DOUBLE}


def _inner_types(knowledge: Knowledge) -> dict[str, ir.DataType]:
    values = (v for node in knowledge.model.graph for v in node.outputs if not v.is_graph_output())
    types = {
        value.name or "": knowledge.facts[value].dtype
        for value in values
        if value in knowledge.facts
    }
    return {name: dtype for name, dtype in types.items() if dtype in TOLERANCE and dtype}
