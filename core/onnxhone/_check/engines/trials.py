"""Running a model on the engines, and telling a wrong result from an engine's own rounding."""

import contextlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxhone._check.engines.parts import Part
from onnxhone._check.running.distance import TOLERANCE, changed_integers, distance, faint_errors
from onnxhone._check.running.processes import Engine, Symptom
from onnxhone._check.running.runner import CannotRunError, Runner, random_nodes
from onnxhone._check.verify import noise, probing
from onnxhone._check.verify.verdict import Check
from onnxhone._model.io import traversal
from onnxhone._rewrite.record import weight_bytes
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.pipeline import infer

_LOG = logging.getLogger("onnxhone.engine")
Results = Sequence[Mapping[str, Any]]
# Errors, relative to an output's largest magnitude, that pass without a closer look.
USUAL, STEPPED = 1e-3, 5e-2  # In float32, and where activations are quantized.
HOPELESS = 0.1  # Noise of this size hides faults too.
_FAINT = 250  # An error in faint channels, on their own scale, counts as this many times less.
# By how much numbers are moved to measure noise, and how many times that noise is allowed.
_EXACT_NOISE = 2.0**-23, 10
_COARSE_NOISE = 2.0**-10, 3  # As Winograd's convolutions round, or enough to flip a step.
_LARGEST = {"f": 1e30, "i": 2**31 - 1}  # Beyond these, engines agree only on "huge".
_LEAST_SECONDS, _SECONDS_PER_MB, _TIMES_THE_REFERENCE = 15, 0.5, 100


class Outcome(NamedTuple):
    """Of one trial. Without a `symptom`, it passed. Sets of inputs are numbered from 1."""

    symptom: Symptom | None = None
    detail: str = ""
    engine: str = ""
    inputs: int = 0  # The set on which it failed, or 0 if it did not load.
    checks: Sequence[Check] = ()
    is_swamped: bool = False  # Whether it passed only by noise so large that it says little.

    @property
    def error(self) -> float | None:
        return max((check.error for check in self.checks), default=None)


class Examiner:
    """`limits` are the seconds that some engines get. The others' follow from the model."""

    def __init__(self, engines: Sequence[Engine], limits: Mapping[Engine, float], run: Run) -> None:
        self.engines, self._limits, self._run = engines, limits, run
        self.stage, self.loads, self.reference_seconds = "verifying on the engine", 0, 0.0

    def examine(
        self,
        part: Part | None,
        floor: float = USUAL,
        wanted: Results | None = None,
        coarse: bool = False,
    ) -> Outcome:
        """Errors up to `floor` pass, and those that the part's noise explains.

        They are measured against `wanted`; but what the reference gives for the part itself counts
        as right too. `coarse` allows for the most that an engine's rounding does.
        """
        if part is None:
            return Outcome()
        self.loads += 1
        self._run.progress(f"{self.stage}: load {self.loads}", len(self._run.report.rewrites))
        outcome = self._examine(part, floor, wanted, coarse)
        last = [node.op_type for node in part.model.graph][-4:]
        _LOG.debug(
            "%s: %d nodes up to %s: %s", self.stage, len(part.model.graph), last, outcome[:2]
        )
        return outcome

    def _examine(self, part: Part, floor: float, wanted: Results | None, coarse: bool) -> Outcome:
        found = Outcome()
        for engine in self.engines:
            outcome, results = self._ran(engine, part)
            if results and not outcome.symptom:
                outcome = _Judge(part, self._run, floor, coarse).outcome(results, wanted)
            if outcome.symptom:
                return outcome._replace(engine=engine.name)
            found = outcome if results else found
        return found

    def _ran(self, engine: Engine, part: Part) -> tuple[Outcome, Results]:
        limit = _LEAST_SECONDS + _SECONDS_PER_MB * weight_bytes(part.model) / 1e6
        limit += _TIMES_THE_REFERENCE * self.reference_seconds
        limit += len(part.model.graph) / 100
        names, results = [value.name or "" for value in part.model.graph.outputs], []
        try:
            runner = Runner(part.model, "it", engine, self._limits.get(engine, limit))
        except CannotRunError as error:
            return Outcome(error.symptom, error.cause), []
        with runner:
            for number, feeds in enumerate(part.sets, 1):
                try:
                    given = runner(feeds)
                except CannotRunError as error:
                    return Outcome(error.symptom, error.cause, inputs=number), []
                if given is not None and len(given) != len(names):
                    detail = f"it gives {len(given)} outputs, not {len(names)}"
                    return Outcome(Symptom.REFUSAL, detail, inputs=number), []
                results += [] if given is None else [dict(zip(names, given))]
        return Outcome(), results


class _Judge:
    def __init__(self, part: Part, run: Run, floor: float, coarse: bool) -> None:
        inference, self._part = infer(part.model, run), part
        narrowest = noise.narrowest_float(inference)
        self._floor, self._noise = floor, _COARSE_NOISE if coarse else _EXACT_NOISE
        if narrowest.bitwidth < 32:
            self._floor, self._noise = TOLERANCE[narrowest], (float(narrowest.eps), 3)
        if any(probing.may_quantize(inference, n) for n in traversal.walk(part.model.graph)):
            self._floor, self._noise = max(self._floor, STEPPED), max(self._noise, _COARSE_NOISE)

    def outcome(self, results: Results, wanted: Results | None) -> Outcome:
        model, sets = self._part
        if random_nodes(model):  # Each engine draws other numbers.
            return Outcome(is_swamped=True)
        checks = self._checks(wanted, results, lambda name: self._floor) if wanted else []
        if checks and all(check.passed for check in checks):
            return Outcome(checks=checks)
        try:
            with Runner(model, "a part") as runner:
                own = [runner.run(feeds) for feeds in sets]
        except CannotRunError:
            return _outcome(checks, checks)
        judged = self._checks(own, results, lambda name: self._floor)
        if not all(check.passed for check in judged):
            judged = self._checks(own, results, self._allowed(own))
        return _outcome(judged, checks or judged)

    def _allowed(self, own: Results) -> Callable[[str], float]:
        (precision, margin), noisy = self._noise, list[Any]()
        with contextlib.suppress(CannotRunError):
            for seed in range(1 if precision == _EXACT_NOISE[0] else 3):
                noisy += zip(own, noise.jittered(*self._part, precision, seed))

        def allowed(name: str) -> float:
            moved = (_measured(want[name], got[name])[1] for want, got in noisy)
            return max(self._floor, margin * max(moved, default=0))

        return allowed

    def _checks(
        self, wanted: Results, results: Results, allowed: Callable[[str], float]
    ) -> list[Check]:
        checks, limits = [], {name: allowed(name) for name in results[0]}
        for number, (want, got) in enumerate(zip(wanted, results), 1):
            for name, limit in limits.items():
                error, weight, fault = _measured(want[name], got[name])
                if weight <= limit and math.isfinite(limit - weight):
                    checks.append(Check(name, number, error, max(limit, error)))
                else:
                    fault = "" if weight <= limit else fault or f"is off by {weight:.2g}"
                    checks.append(Check(name, number, error, limit, fault))
        return checks


def _outcome(judged: Sequence[Check], measured: Sequence[Check]) -> Outcome:
    """The verdicts of `judged`, with the errors of `measured`."""
    checks = [
        own._replace(error=true.error, tolerance=max(own.tolerance, true.error * own.passed))
        for own, true in zip(judged, measured)
    ]
    if failed := next((check for check in judged if not check.passed), None):
        return Outcome(Symptom.WRONG, str(failed), "", failed.inputs, checks)
    is_swamped = any(c.tolerance >= HOPELESS and c.error > STEPPED for c in judged)
    return Outcome(checks=checks, is_swamped=is_swamped)


def _measured(want: Any, got: Any) -> tuple[float, float, str]:
    """The true error, the error that is judged, and what cannot be measured."""
    if not isinstance(want, np.ndarray):  # Engines have no common form for sequences and maps.
        error, fault = distance(want, got) if type(want) is type(got) else (0, "")
        return error, error, fault
    want, got = np.atleast_1d(want, got)
    # Some engines have no scalars, or drop axes of size 1.
    if np.squeeze(got).shape != np.squeeze(want).shape and (want.size or got.size):
        return math.inf, math.inf, f"has the shape {list(got.shape)}, not {list(want.shape)}"
    if not want.size or want.dtype.kind not in "biuf":
        error, fault = distance(want, got.reshape(want.shape).astype(want.dtype))
        return error, error, fault
    kind, largest = want.dtype.kind, _LARGEST.get(want.dtype.kind, math.inf)
    a, b = (np.clip(x.astype("f8").reshape(want.shape), -largest, largest) for x in (want, got))
    if kind != "f" and want.dtype.itemsize == 1 and kind != "b":  # Codes may round the other way.
        gap, peak = np.abs(a - b).max(), max(np.abs(a).max(), 1)
        return float(gap / peak), float(max(gap - 1, 0) / peak), ""
    if kind != "f":
        share, _ = changed_integers(a.astype("i8"), np.nan_to_num(b).astype("i8")) or (1, 1)
        return share, share, f"has {share:.0%} of its elements changed" if share >= 0.01 else ""
    a, b = np.nan_to_num(a), np.where(np.isnan(a), 0, b)  # Where it has a NaN, all is right.
    error, fault = distance(a, b)
    faint = max(faint_errors(a, b).values(), default=0) / _FAINT if error > 1e-5 else 0
    if faint > error:
        return error, faint, f"is off by {faint * _FAINT:.2g} in its fainter channels"
    return error, error, fault
