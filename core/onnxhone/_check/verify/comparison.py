"""Judging whether a model gives the results of an original."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._check.running import feeds as inputs
from onnxhone._check.running import halves
from onnxhone._check.running.distance import TOLERANCE, distance, is_vacuous
from onnxhone._check.running.processes import Engine, Symptom
from onnxhone._check.running.runner import (
    LONGEST,
    REFERENCE,
    CannotRunError,
    Feeds,
    Runner,
    random_nodes,
    seed_alike,
)
from onnxhone._check.verify import branches
from onnxhone._check.verify.noise import Noise, float_types, narrowest_float
from onnxhone._check.verify.verdict import Check, Verification
from onnxhone._errors import Error
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import Policy
from onnxhone._model.io import reading, traversal
from onnxhone._model.io.types import type_proto, type_text
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.inlining import inline
from onnxhone._rewrite.packs.selection import Selection
from onnxhone._rewrite.run import Run
from onnxhone._target.passes import bodies
from onnxhone._target.passes.pipeline import infer

_MADE_UP_SECONDS = 60  # Made-up inputs are small, but may keep a Loop going for ever.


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
        may_be_empty: bool = False,
        progress: Callable[[str], None] = lambda stage: None,
        limit: float | None = None,
        wide_sums: bool = False,
    ) -> None:
        """With `converts`, the other model's inputs and outputs may have narrower types.

        With `lenient`, given inputs that the original fails on are left out. `may_be_empty` is for
        a caller that goes on to try other sizes. `limit` is the seconds for a load or a run.
        `wide_sums` is the backend's key.
        """
        self._wide_sums, self._run = wide_sums, Run(silent=True)
        self._converts, self._progress, self._notes = converts, progress, list[str]()
        self._enlarged: list[Feeds] = []
        self._limit = limit or LONGEST
        if not all(tolerance is None or tolerance >= 0 for tolerance in (rtol, atol)):
            raise Error("a tolerance is a number, and not negative")
        self._fixed = None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)
        self._tolerances, self._original = tolerances, self._runnable(original)
        self._unseeded = (
            reading.copy(self._original) if random_nodes(self._original) else self._original
        )
        seed_alike(self._original, self._original)
        self._inference = self._inferred(self._original)
        progress("verifying: loading the original")
        with Runner(self._original, "the original", limit=limit or LONGEST) as runner:
            if feeds is None:
                runner.limit = limit or _MADE_UP_SECONDS + 10 * runner.slowest
                self._runs = self._generate(runner)
            else:
                self._runs = []
                for given in inputs.given_feeds(feeds, self._original):
                    with contextlib.suppress(*[CannotRunError] * lenient):
                        progress(f"verifying: the original, input set {len(self._runs) + 1}")
                        self._runs.append((given, runner.run(given)))
            if self._runs and branches.has_branches(self._original):
                self._reach_branches(runner, varies=feeds is None)
            self.slowest = runner.slowest
        if not self._runs or not self._original.graph.outputs:
            raise Error(
                "there is nothing to compare: no inputs were given, or the model has no output"
            )
        if not lenient:
            self._check_telling(may_be_empty or feeds is not None)
        self._noise = Noise(self._inference, self._runs)

    def _runnable(self, model: ir.Model) -> ir.Model:
        """A copy to seed and probe. ONNX Runtime refuses repeated node names, so those go."""
        copy, seen = reading.copy(model), set[str | None]()
        if any(random_nodes(ir.Model(f.graph, ir_version=0)) for f in copy.functions.values()):
            inline(copy, Policy(), Run())
        graphs = (copy.graph, *(function.graph for function in copy.functions.values()))
        nodes = (
            n for g in graphs for n in traversal.walk(g) if n.op_identifier() not in copy.functions
        )
        if any(bodies.is_foreign(operator_name(node)) for node in nodes):
            copy = bodies.spelled_out(copy, bodies.is_foreign, self._run)
        for node in traversal.walk(copy.graph):
            node.name = "" if node.name in seen else node.name
            seen.add(node.name)
        return copy

    def _inferred(self, model: ir.Model) -> Inference:
        self._run.learn_operators(model, Selection())
        return infer(model, self._run)

    def _check_telling(self, may_be_empty: bool) -> None:
        """Anything agrees with an output that is all NaN, or that made-up inputs leave empty."""
        for value in self._original.graph.outputs:
            results = [results[value.name or ""] for _, results in self._runs]
            may_be_full = not may_be_empty and 0 not in (self._inference.facts[value].shape or ())
            is_empty = may_be_full and not any(getattr(one, "size", 1) for one in results)
            if is_empty or all(map(is_vacuous, results)):
                raise Error(
                    f"cannot judge {value.name!r}: on these inputs the original gives "
                    f"{'no element' if is_empty else 'only NaN'} there; give others in --feeds"
                )

    @property
    def feeds(self) -> list[Feeds]:
        return [feeds for feeds, _ in self._runs]

    @property
    def ordinary_runs(self) -> list[tuple[Feeds, dict[str, Any]]]:
        """Each set of inputs that was not enlarged, with the original's results."""
        return [run for run in self._runs if not any(run[0] is one for one in self._enlarged)]

    def _reach_branches(self, runner: Runner, varies: bool) -> None:
        self._progress("verifying: looking for inputs that reach each branch")
        others = branches.variations(self.feeds[0], self._inference) if varies else iter(())
        useful, left = branches.cover(self._original, self.feeds, others)
        self._runs += [(feeds, runner.run(feeds)) for feeds in useful]
        if left:
            more = f" and {len(left) - 3} more" if left[3:] else ""
            self._notes.append(
                f"not checked, since it did not run on any inputs: {', '.join(left[:3])}{more}"
            )

    def _generate(self, runner: Runner) -> list[tuple[Feeds, dict[str, Any]]]:
        generator, runs, first_failure = inputs.Generator(self._inference), [], None
        for seed, sizings in enumerate(inputs.SIZINGS):
            found = None
            for sizing in sizings:
                feeds = generator.make(sizing, seed)
                self._progress(f"verifying: the original, input set {seed + 1}")
                try:
                    results = runner.run(feeds)
                except CannotRunError as error:
                    first_failure = first_failure or error
                    if error.symptom is Symptom.HANG:
                        raise Error(f"{error}; give other inputs in --feeds") from error
                    continue
                found = feeds, results
                if not any(map(is_vacuous, results.values())):
                    break
            runs += [found] if found else []
        if len(runs) < 2:
            names = ", ".join(value.name or "" for value in inputs.required_inputs(self._original))
            raise Error(
                f"made-up inputs do not suit the original; give {names} in --feeds. {first_failure}"
            )
        # Each generation starts with an empty cache.
        for feeds in generator.with_empty_cache():
            with contextlib.suppress(CannotRunError):
                runs.append((feeds, runner.run(feeds)))
                break
        # Larger numbers reach bounds such as Relu6's, and thresholds below which an output is 0.
        for factor in (8, 64, 512):
            if (larger := inputs.enlarged(runs[0][0], factor)) is not None:
                with contextlib.suppress(CannotRunError):
                    runs.append((larger, runner.run(larger)))
                    self._enlarged.append(larger)
            if not (zeros := _always_zero([results for _, results in runs])):
                break
        self._notes += [
            f"{name!r} is 0 on all these inputs; try others in --feeds" for name in zeros
        ]
        return runs

    def allow(self, tolerance: float) -> None:
        """For rewrites that declare how far they depart."""
        self._tolerances = {dtype: max(own, tolerance) for dtype, own in self._tolerances.items()}

    def judge(
        self, model: ir.Model, title: str = "the optimized model", engine: Engine | None = None
    ) -> Verification:
        model = self._runnable(model)
        if not self._converts and (fault := _interface_fault(self._original, model)) is not None:
            return Verification([fault])
        if self._unseeded is not self._original:
            seed_alike(reading.copy(self._unseeded), model)
        inference = self._inferred(model)
        narrowest = narrowest_float(self._inference, inference)
        base = self._tolerances[narrowest]
        verification = Verification(notes=list(self._notes))
        self._progress(f"verifying: loading {title}")
        # Enlarged inputs would only show that 16 bits overflow.
        runs = {
            number: run
            for number, run in enumerate(self._runs, 1)
            if narrowest.bitwidth >= 32 or not any(run[0] is feeds for feeds in self._enlarged)
        }
        results = {}
        with Runner(model, title, engine or REFERENCE, self._limit) as runner:
            for number, (feeds, wanted) in runs.items():
                self._progress(f"verifying: {title}, input set {number} of {len(runs)}")
                results[number] = got = runner.run(self._converted(feeds, model))
                for name, want in wanted.items():
                    verification.checks.append(self._check(name, number, want, got[name], base))
        plain = {(check.output, check.inputs): check.error for check in verification.checks}
        if not verification.agree and self._fixed is None:
            self._progress("verifying: measuring the original's rounding noise")
            convert = functools.partial(self._converted, model=model)
            self._noise.excuse(verification, results, inference, convert, base)
        if (
            verification.agree
            and self._fixed is None
            and not any(c.inner for c in verification.checks)
        ):
            verification.checks += self._noise.faint(results, narrowest, base)
        if verification.agree and ir.DataType.FLOAT16 in float_types(inference):
            self._progress("verifying: rounding as a GPU does")
            checks = self._in_float16(model, runs, base)
            faults = [c for c in checks if not c.passed and c.error > 2 * plain[c.output, c.inputs]]
            if faults and ir.DataType.FLOAT16 in float_types(self._inference):
                own = {c[:2] for c in self._in_float16(self._original, runs, base) if not c.passed}
                faults = [check for check in faults if check[:2] not in own]
            verification.checks += faults
            if checks and not faults:
                error = max(check.error for check in checks)
                verification.notes.insert(0, f"rounded as on a GPU, the error is about {error:.2g}")
        return verification

    def _in_float16(self, model: ir.Model, runs: Mapping[int, Any], base: float) -> list[Check]:
        """The outputs once float16 values round, overflow and vanish, as on a GPU."""
        if model.opset_imports.get("", 0) < 9:  # It has no Where.
            return []
        confined, peaks = halves.confined(self._inferred(reading.copy(model)), self._wide_sums)
        checks = []
        with Runner(confined, "the model held to float16's range") as runner:
            for number, (feeds, wanted) in runs.items():
                results = runner.run(self._converted(feeds, model))
                for name, want in wanted.items():
                    check = self._check(name, number, want, results[name], base)
                    if not check.passed:
                        fault = check.fault or f"is off by {check.error:.2g}"
                        cause = halves.overflowed(results, peaks)
                        check = check._replace(fault=f"{fault} within float16's range: {cause}")
                    checks.append(check)
        return checks

    def _converted(self, feeds: Feeds, model: ir.Model) -> Feeds:
        return inputs.converted(feeds, model) if self._converts else feeds

    def _check(self, name: str, number: int, want: Any, got: Any, tolerance: float) -> Check:
        error, fault = distance(want, got)
        if self._fixed is None:
            return Check(name, number, error, tolerance, fault)
        excess, fault = distance(want, got, self._fixed)
        if excess > 1 and not fault:
            fault = f"is off by {excess:.2g} times what rtol and atol allow"
        return Check(name, number, error, error / excess if excess else self._fixed[0], fault)


def _always_zero(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    tensors = (name for name, result in runs[0].items() if isinstance(result, np.ndarray))
    return [name for name in tensors if not any(results[name].any() for results in runs)]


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
