"""`--tune`: timing a backend's uncertain choices on the user's machine and inputs."""

import contextlib
import functools
import os
import shlex
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone._check.running.feeds import converted, given_feeds
from onnxhone._check.running.processes import engine_of
from onnxhone._check.running.runner import Runner
from onnxhone._check.verify.comparison import Verifier
from onnxhone._driver.plan import Settings, plan
from onnxhone._errors import Error
from onnxhone._rewrite.packs.selection import split_names
from onnxhone._rewrite.record import Tuning
from onnxhone._rewrite.run import Run
from onnxhone._target.backends.backend import Backend
from onnxhone._target.passes.pipeline import apply_all, load

_SECONDS = 120.0
_FEWEST_ROUNDS, _MOST_ROUNDS = 7, 41
_SHORTEST_SAMPLE = 0.01  # Seconds. A quicker model is run several times for one sample.
_LEAST_GAIN = 0.01
Timed = Callable[[int], float]  # From a number of runs to the seconds of one.


class _Candidate(NamedTuple):
    settings: Settings
    rewrites: list[tuple[str, str]]
    opset: int | None
    model: ir.Model


def tuned(source: Any, settings: Settings, original: ir.Model, run: Run) -> Settings:
    """The settings that win. Each group of choices is tried in turn against the best so far."""
    rewriting = plan(settings, run).rewriting
    if (backend := rewriting.target.backend) is None:
        raise Error("--tune needs a --backend; see `onnxhone backends`")
    seconds = _SECONDS if settings["tune_seconds"] is None else settings["tune_seconds"]
    deadline, given = time.monotonic() + seconds, settings["feeds"]
    run.progress("tuning: preparing", 0)
    feeds = (given_feeds(given, original) if given is not None else Verifier(original).feeds)[0]

    def candidate(chosen: Settings) -> _Candidate:
        quiet = run.dry_run()
        model = apply_all(plan(chosen, quiet).passes, load(source), quiet)
        done = sorted((rewrite.pack, rewrite.pattern) for rewrite in quiet.report.rewrites)
        return _Candidate(chosen, done, model.opset_imports.get(""), model)

    best, untried = candidate(settings.but(tune=None)), list[str]()
    groups = list(_choices(best, backend, original, run))
    with engine_of(backend) as engine, contextlib.ExitStack() as runners:

        def opened(model: ir.Model) -> Timed:
            runner = runners.enter_context(Runner(model, "the model", engine))
            return functools.partial(runner.seconds, converted(feeds, model))

        timed = opened(best.model)
        for number, (name, change) in enumerate(groups):
            if time.monotonic() >= deadline:
                untried.append(name)
                continue
            run.progress(f"tuning: {name} ({number + 1} of {len(groups)})", 0)
            rival = candidate(change(best.settings))
            if (rival.rewrites, rival.opset) == (best.rewrites, best.opset):
                continue
            theirs = opened(rival.model)
            share = (deadline - time.monotonic()) / (len(groups) - number + 1)
            if wins(*race(timed, theirs, share)):
                best, timed = rival, theirs
        run.progress("tuning: timing the original", 0)
        first = opened(original)
        before, after = map(statistics.median, race(first, timed, deadline - time.monotonic()))
    run.report.tuning = Tuning(before, after, _flags(best.settings, backend), untried)
    return best.settings


def race(a: Timed, b: Timed, seconds: float) -> tuple[list[float], list[float]]:
    """Seconds for a run of each, in rounds that alternate which goes first."""
    end, times = time.monotonic() + seconds, {a: list[float](), b: list[float]()}
    a(1), b(1)
    repeats = max(1, int(_SHORTEST_SAMPLE / max(a(1), 1e-6)))
    for number in range(_MOST_ROUNDS):
        for side in (a, b)[:: -1 if number % 2 else 1]:
            times[side].append(side(repeats))
        if number + 1 >= _FEWEST_ROUNDS and time.monotonic() > end:
            break
    return times[a], times[b]


def wins(old: list[float], new: list[float]) -> bool:
    """Whether `new` is faster beyond noise: by a sign test at about 1%, and by 1% at least."""
    ratios = [b / a for a, b in zip(old, new)]
    faster = sum(ratio < 1 for ratio in ratios)
    beyond_chance = 2 * faster - len(ratios) >= 2.33 * len(ratios) ** 0.5
    return beyond_chance and statistics.median(ratios) < 1 - _LEAST_GAIN


def _choices(
    start: _Candidate, backend: Backend, original: ir.Model, run: Run
) -> Iterator[tuple[str, Callable[[Settings], Settings]]]:
    """Each group's name, and what turns it the other way. The user's own choices stand."""
    settings, source = start.settings, original.opset_imports.get("")
    if source and start.opset and source < start.opset and settings["target_opset"] is None:
        low, _ = backend._table.get("opsets", (source, source))
        yield "the opset", lambda best: best.but(target_opset=max(source, low))
    chosen = plan(settings, run).rewriting.selection
    own = {*chosen.skipped, *_pattern_names(settings)}
    for group, names in backend._table.get("tune", {}).items():
        if not own.isdisjoint(names):
            continue
        on = any(entry.answers_to(name) for entry in chosen.patterns for name in names)
        key, default = ("skip", ()) if on else ("patterns", "default")

        def turned(
            best: Settings, key: str = key, base: Any = default, names: Any = names
        ) -> Settings:
            held = base if best[key] is None else best[key]
            return best.but(
                **{key: [*(held if isinstance(held, list | tuple) else [held]), *names]}
            )

        yield group, turned


def _pattern_names(settings: Settings) -> list[str]:
    held = settings["patterns"] or "default"
    items = held if isinstance(held, list | tuple) else [held]
    return split_names(item for item in items if isinstance(item, str))


def _flags(settings: Settings, backend: Backend) -> str:
    given = settings["backend"]
    words = [
        "--backend",
        os.fspath(given) if isinstance(given, str | os.PathLike) else str(backend),
    ]
    if (patterns := _pattern_names(settings)) != ["default"]:
        words += ["--patterns", "+".join(patterns)]
    if skipped := split_names(settings["skip"] or ()):
        words += ["--skip", ",".join(skipped)]
    if settings["target_opset"] is not None:
        words += ["--target-opset", str(settings["target_opset"])]
    return shlex.join(words)
