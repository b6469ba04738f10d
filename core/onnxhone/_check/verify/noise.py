"""Telling a fault from the rounding noise that the original has itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._check.running.distance import (
    NEW_NAN,
    TOLERANCE,
    changed_integers,
    distance,
    faint_errors,
)
from onnxhone._check.running.runner import Feeds, Runner
from onnxhone._check.verify import probing
from onnxhone._check.verify.verdict import Check, Verification
from onnxhone._errors import Error
from onnxhone._graph.inference import Inference
from onnxhone._model.io import traversal
from onnxhone._model.operators.facts import UNKNOWN

Results = Mapping[str, Any]
_MARGIN = 10  # A difference up to this many times the original's own noise is noise.
_SWAMPED = 10  # A tolerance this many times the type's own proves too little.
_HOPELESS = 0.1  # From this tolerance on, a tensor says nothing at all.
_LEAST_FAINT = 1e-2  # The tolerance in faint channels, where only a gross error can be told.
_SEEDS = 3  # A few faint channels may happen to be quiet in one noisy run.


class Noise:
    """Of one original, on the inputs that it was run on. Sets of inputs are numbered from 1."""

    def __init__(self, inference: Inference, runs: Sequence[tuple[Feeds, Results]]) -> None:
        self._inference, self._model, self._runs = inference, inference.model, runs
        self._noisy: dict[tuple[float, int], list[dict[str, Any]]] = {}

    def _pairs(self, output: str, dtype: ir.DataType, seeds: int = 1) -> list[tuple[Any, Any]]:
        """An output as it is, and after each number has moved by a rounding error of this type.

        That flips a step or a branch on some inputs only, so all sets count.
        """
        keys = [(float(dtype.eps), seed) for seed in range(seeds)]
        for key in (key for key in keys if key not in self._noisy):
            self._noisy[key] = jittered(self._model, [feeds for feeds, _ in self._runs], *key)
        runs = (zip(self._runs, self._noisy[key]) for key in keys)
        return [(wanted[output], noisy[output]) for run in runs for (_, wanted), noisy in run]

    def excuse(
        self,
        verification: Verification,
        results: Mapping[int, Results],
        other: Inference,
        convert: Callable[[Feeds], Feeds],
        base: float,
    ) -> None:
        """Pass the outputs that are within the noise. Where it swamps one, look upstream."""
        own, theirs = narrowest_float(self._inference), narrowest_float(self._inference, other)
        has_steps, swamped = probing.has_steps(self._inference), dict[int, Check]()
        for place, check in enumerate(verification.checks):
            if check.passed or check.fault == NEW_NAN:
                continue
            wanted = self._runs[check.inputs - 1][1]
            pair = wanted[check.output], results[check.inputs][check.output]
            # What narrowing does to a float is an error. It may well flip an integer.
            is_integer = changed_integers(*pair) is not None
            error, allowed = _measured(
                pair, self._pairs(check.output, theirs if is_integer else own)
            )
            if has_steps and math.isfinite(error):
                allowed = math.inf  # One flipped step is a large error, and too rare to measure.
            if error > allowed:
                continue
            is_judged = allowed < (_HOPELESS if is_integer else min(_SWAMPED * base, _HOPELESS))
            verification.checks[place] = Check(
                *check[:2], error, allowed if is_judged else math.inf
            )
            swamped |= {} if is_judged else {place: verification.checks[place]}
        if not swamped or not verification.agree:
            return
        names = ", ".join(dict.fromkeys(repr(check.output) for check in swamped.values()))
        numbers = sorted({check.inputs for check in swamped.values()})
        inner = self._stretches(other, convert, numbers, base, theirs)
        verification.checks += inner
        if verification.agree and (unjudged := [c for c in inner if c.tolerance == math.inf]):
            worst = max(check.error for check in swamped.values())
            raise Error(
                f"cannot judge {names}, with an error of {worst:.2g}: the original's own rounding "
                f"noise is as large, even from just before {unjudged[0].output!r}; "
                "give --rtol or --atol"
            )
        verification.notes.append(
            f"the original's own rounding noise swamps {names}, so "
            f"{len({check.output for check in inner})} tensors upstream were compared instead, "
            "each computed from the original's earlier ones"
        )

    def faint(self, results: Mapping[int, Results], dtype: ir.DataType, base: float) -> list[Check]:
        """The outputs that are wrong in their fainter channels, such as scores beside boxes."""
        found, tolerance = [], max(_SWAMPED * base, _LEAST_FAINT)
        for number, name, got in ((n, *item) for n in results for item in results[n].items()):
            errors = faint_errors(self._runs[number - 1][1].get(name), got)
            if max(errors.values(), default=0) <= tolerance:
                continue
            noises = [faint_errors(*pair) for pair in self._pairs(name, dtype, _SEEDS)]
            for (axis, level), error in errors.items():
                noise = max(one.get((axis, level), 0) for one in noises)
                if error > (allowed := max(tolerance, _MARGIN * noise)):
                    fault = f"is off by {error:.2g} in the fainter channels of axis {axis}"
                    found.append(Check(name, number, error, allowed, fault))
                    break
        return found

    def _stretches(
        self,
        other: Inference,
        convert: Callable[[Feeds], Feeds],
        numbers: Sequence[int],
        base: float,
        dtype: ir.DataType,
    ) -> list[Check]:
        """Compare stretch by stretch, so that noise cannot build up.

        A stretch that differs, but no more than its own hopeless noise, has no finite tolerance.
        """
        ours, theirs = (_inner_types(inference) for inference in (self._inference, other))
        names = [n for n in probing.landmarks(self._inference) if n in ours and n in theirs]
        probes = [(name, ours[name]) for name in names]
        opened = probing.opened(other.model, [(name, theirs[name]) for name in names], forced=True)
        checks, least = [], max(_MARGIN * min(base, 2e-3), base)
        for number in numbers:
            feeds = self._runs[number - 1][0]
            with Runner(
                probing.opened(self._model, probes, forced=False), "the original"
            ) as runner:
                wanted = runner.run(feeds)
            forced = {name + probing.FORCED: wanted[name] for name in names}
            narrowed = {
                n + probing.FORCED: wanted[n].astype(theirs[n].numpy(), copy=False) for n in names
            }
            with Runner(opened, "the optimized model") as runner:
                results = runner.run({**convert(feeds), **narrowed})
            shaken = probing.opened(self._model, probes, forced=True)
            (noisy,) = jittered(shaken, [{**feeds, **forced}], float(dtype.eps), 0)
            for name, want in wanted.items():
                error, allowed = _measured((want, results[name]), [(want, noisy[name])])
                strict = 0 if changed_integers(want, results[name]) else least
                if error <= strict or allowed < _HOPELESS:
                    allowed = max(strict, min(allowed, _HOPELESS))
                elif error <= allowed:
                    allowed = math.inf
                fault = distance(want, results[name])[1] if error > allowed else ""
                checks.append(Check(name, number, error, allowed, fault, inner=True))
        return checks


def _measured(pair: tuple[Any, Any], noisy: Sequence[tuple[Any, Any]]) -> tuple[float, float]:
    """An error, and the one that noise allows. Of integers, it is the share that has changed."""
    if (changed := changed_integers(*pair)) is None:
        return distance(*pair)[0], _MARGIN * max(distance(*one)[0] for one in noisy)
    shares, steps = zip(*(changed_integers(*one) or (math.inf, math.inf) for one in noisy))
    allowed = _MARGIN * (max(shares) + 1 / max(pair[0].size, 1)) if max(shares) else 0
    # Noise that only moves pixels to the next level does not excuse a few that are far off.
    return changed[0], 0 if max(steps) == 1 < changed[1] and allowed < _HOPELESS else allowed


def jittered(
    model: ir.Model, sets: Sequence[Feeds], precision: float, seed: int
) -> list[dict[str, Any]]:
    def moved(array: Any) -> Any:
        is_real = isinstance(array, np.ndarray) and array.dtype.kind == "f"
        return probing.jitter(array, precision, seed) if is_real else array

    with Runner(probing.jittered(model, precision, seed), "the original") as runner:
        return [runner.run({name: moved(array) for name, array in one.items()}) for one in sets]


def float_types(inference: Inference) -> set[ir.DataType]:
    """The float types that a model computes in. A narrow weight behind a Cast is exact."""
    nodes = (node for node in traversal.walk(inference.model.graph) if node.op_type != "Constant")
    computed = (inference.facts.get(v, UNKNOWN).dtype for node in nodes for v in node.outputs)
    return {dtype for dtype in computed if dtype in TOLERANCE and dtype} or {ir.DataType.DOUBLE}


def narrowest_float(*models: Inference) -> ir.DataType:
    return max((dtype for one in models for dtype in float_types(one)), key=TOLERANCE.__getitem__)


def _inner_types(inference: Inference) -> dict[str, ir.DataType]:
    values = (v for node in inference.model.graph for v in node.outputs if not v.is_graph_output())
    types = {value.name or "": inference.facts.get(value, UNKNOWN).dtype for value in values}
    return {name: dtype for name, dtype in types.items() if dtype in TOLERANCE and dtype}
