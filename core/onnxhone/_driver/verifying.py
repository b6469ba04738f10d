"""The runs and commands that compare with the original, in the reference and on an engine."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._check.running.processes import Symptom
from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.verify import bisection
from onnxhone._check.verify.comparison import Verifier
from onnxhone._check.verify.verdict import Verification
from onnxhone._driver.plan import RunPlan, Settings, plan
from onnxhone._driver.shipping import Engines, Shipping
from onnxhone._errors import Error, VerificationError
from onnxhone._model.io import traversal, writing
from onnxhone._rewrite.packs.selection import Selection, split_names
from onnxhone._rewrite.record import Report
from onnxhone._rewrite.run import Progress, Run
from onnxhone._target.backends import finding
from onnxhone._target.passes import maps
from onnxhone._target.passes.pipeline import apply_all, load
from onnxhone._target.target import Target


class Checked:
    """A run whose result is checked."""

    def __init__(self, source: Any, settings: Settings, planned: RunPlan, run: Run) -> None:
        self._source, self._settings, self._planned, self._run = source, settings, planned, run

    def optimized(self) -> ir.Model:
        settings, run, target = self._settings, self._run, self._planned.rewriting.target
        is_asked = settings.verifies or (target.key("verify") and settings["verify"] is not False)
        backend = target.backend
        backend = backend if backend and is_asked and not backend._closed() else None
        has_engine = backend or settings["check_command"] is not None
        run.asks_engine = bool(has_engine) and settings["stop_after"] is None
        if not run.asks_engine:
            model, departs = self._planned.optimized(self._source, settings, run), False
        else:
            with Engines(backend, settings, run).started() as engines:
                model = self._planned.optimized(self._source, settings, run)
                given = self._planned.rewriting, settings, lambda: self._verifier, self._replay, run
                model, departs = Shipping(engines, *given).check(model)
        if settings.verifies or departs:
            self._verify(model)
        return model

    @functools.cached_property
    def _reference(self) -> ir.Model:
        return self._planned.reference(self._source, self._run)

    @functools.cached_property
    def _verifier(self) -> Verifier:
        self._run.progress("verifying", len(self._run.report.rewrites))
        return _verifier(self._reference, self._settings, self._run)

    def _replay(self, skip: Sequence[str], count: int | None) -> tuple[ir.Model, Report]:
        again = Run(stop_after=count, silent=True, packs=self._run.packs)
        again.asks_engine = True
        settings = self._settings.but(skip=[*split_names(self._settings["skip"] or ()), *skip])
        passes = (plan(settings, again) if skip else self._planned).passes
        return apply_all(passes, load(self._source), again), again.report

    def _verify(self, model: ir.Model) -> None:
        run, verifier = self._run, self._verifier

        def replay(rewrites: int) -> ir.Model:
            run.progress(f"looking for the cause: trying {rewrites} rewrites", rewrites)
            return self._replay((), rewrites)[0]

        if run.has_new_batch:
            by_sample = self._planned.reference(self._source, run, sample_by_sample=True)
            settings = self._settings.but(feeds=verifier.feeds, narrow_io=False)
            found = _verifier(by_sample, settings, run).judge(
                self._reference, "the model with a batch"
            )
            run.report.verification = found
            if not found.agree:
                raise VerificationError(f"{found}; a sample does not get what the original gave it")
        verifier.allow(max((tally.tolerance for tally in run.report.patterns.values()), default=0))
        bisection.check(verifier, model, run.report, replay)


def _verifier(original: ir.Model, settings: Settings, run: Run) -> Verifier:
    backend = settings["backend"] and finding.find(settings["backend"], run.packs)
    return Verifier(
        original,
        settings["feeds"],
        settings["rtol"],
        settings["atol"],
        converts=bool(settings["narrow_io"]),
        progress=lambda stage: run.progress(stage, len(run.report.rewrites)),
        limit=settings["time_limit"],
        wide_sums=Target(backend).key("wide_sums", False),
    )


def _engines(model: ir.Model, settings: Settings, run: Run) -> Engines:
    run.learn_operators(model, Selection())
    given = settings["backend"]
    return Engines(None if given is None else finding.find(given, run.packs), settings, run)


def compare(
    original: Any, other: Any, settings: Settings, progress: Progress | None = None
) -> Verification:
    first, second, run = load(original), load(other), Run(progress=progress)
    for output in list(filter(maps.zip_map, first.graph.outputs)):
        if f"{output.name}.labels" in second.metadata_props:  # It had --tensor-outputs.
            maps.as_matrix(first, output, run)
    if settings["backend"] is None:
        return _verifier(first, settings, run).judge(second, "the second model")
    with _engines(second, settings, run).started() as engines:
        verifier = _verifier(first, settings, run)
        if settings.pick("rtol", "atol"):
            return verifier.judge(second, "the second model", engines.own)
        if not (plain := verifier.judge(second, "the second model")).agree:
            return plain
        loop = engines.loop(second, verifier)
        _, outcome = loop.run(second, run.report)
    blamed = [traversal.describe(finding.fault.node) for finding in loop.left]
    blame = f", by {' and '.join(blamed)}" if blamed else ""
    if outcome.symptom and outcome.symptom is not Symptom.WRONG:
        raise CannotRunError(f"{outcome.engine} cannot run the second model{blame}", outcome.detail)
    checks, notes = list(outcome.checks), list(plain.notes)
    if loop.left or (outcome.symptom and not loop.rounding):
        checks += [c._replace(inner=True) for one in loop.left for c in one.fault.outcome.checks]
        return Verification(checks, [*notes, note := f"the engine is wrong{blame}"], [note])
    if outcome.symptom or outcome.is_swamped:
        checks = [c._replace(tolerance=max(c.tolerance, c.error), fault="") for c in checks]
        notes.append("the model magnifies the engine's rounding, so its parts were compared")
    if not checks and not outcome.is_swamped:
        raise Error("the backend's `open` gives no outputs to compare")
    return Verification(checks or plain.checks, notes)


def reduce(source: Path, target: Path, settings: Settings, progress: Progress | None) -> str:
    """Write the smallest failing part, and its inputs beside it. Says what was written."""
    if not settings.pick("backend", "check_command"):
        raise Error("reduce needs --backend or --check-command, to tell what fails")
    model, run = load(source), Run(progress=progress)
    with _engines(model, settings, run).started() as engines:
        try:
            verifier = _verifier(model, settings, run)
        except Error as error:
            if settings["feeds"] is not None:
                raise
            run.warn(f"the model is only loaded, and no inputs are written: {error}")
            verifier = None
        fault = engines.loop(model, verifier).smallest(model)
    if fault is None or (part := fault.subject.part(fault.nodes)) is None:
        raise Error(f"there is nothing to reduce: {source} does not fail")
    writing.write(part.model, target)
    written = [target]
    for number, feeds in enumerate(part.sets):
        written.append(inputs_beside(target, number, len(part.sets)))
        with written[-1].open("wb") as file:
            np.savez(file, **feeds)
    nodes = ", ".join(map(traversal.describe, fault.nodes[-8:]))
    return (
        f"{len(fault.nodes)} of {sum(1 for _ in traversal.walk(model.graph))} nodes: {nodes}\n"
        f"{fault.outcome.engine}: {fault.outcome.detail}\nwrote {', '.join(map(str, written))}"
    )


def inputs_beside(target: Path, number: int, count: int) -> Path:
    """Of several sets, which are run in turn, the last one has the plain name."""
    return target.with_suffix(".npz" if number == count - 1 else f".{number}.npz")
