"""Measure classical pipelines before and after onnxhone, in ONNX Runtime on one thread.

The method is that of bench.tasks, on each input set: one row, and 1,000. Labels must be equal, and
scores within 1e-4 of the largest. With --engines, each model without strings is also optimized
for those engines and run there. The exit status is 1 if a result fails or differs.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import onnxhone
from bench.corpus import add_corpus_arguments, chosen_models, input_sets
from bench.latency import AGAIN, ORIGINAL, Timings, interleave, open_session, ratio
from bench.markdown import print_list, print_table

OPTIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "backend": {"backend": "onnxruntime", "tensor_outputs": True},
}
BOUND = 1e-4


def error(expected: Sequence[Any], found: Sequence[Any]) -> float:
    """The largest of any output, over its largest magnitude. Raises if that is too much."""
    errors = [0.0]
    for pair in zip(expected, found, strict=True):
        want, got = (
            np.array([[*row.values()] for row in one]) if isinstance(one, list) else one
            for one in pair
        )
        if want.shape != got.shape:
            raise ValueError(f"an output has the shape {got.shape}, not {want.shape}")
        if want.dtype.kind == "f":
            errors.append(np.abs(want - got).max() / np.abs(want).max(initial=1e-30))
        elif changed := np.count_nonzero(want != got):
            raise ValueError(f"{changed} labels differ")
    if not np.max(errors) <= BOUND:
        raise ValueError(f"an output differs by {np.max(errors):.1e}")
    return max(errors)


def time_model(model: Path, work: Path, rounds: int) -> tuple[Timings, list[str]]:
    """Also gives the nodes before and after, and the error, with the backend."""
    timings, notes = Timings(model.stem), ["n/a"] * 3
    sessions = {ORIGINAL: open_session(model), AGAIN: open_session(model)}
    sets = [dict(np.load(path)) for path in input_sets(model)]
    for column, options in OPTIONS.items():
        with timings.noting_failure(column):
            report = onnxhone.optimize_file(model, target := work / f"{column}.onnx", **options)
            sessions[column] = open_session(target)
            # A session that has seen a large batch is slower on one row, so these are others.
            worst = error(*(open_session(path).run(None, sets[-1]) for path in (model, target)))
            notes = [str(report.before.nodes), str(report.after.nodes), f"{worst:.0e}"]
    for feeds in sets:
        rows = len(next(iter(feeds.values())))
        count = rounds * (20 if rows == 1 else 1)
        timings.runs[str(rows)] = interleave(sessions, feeds, count, timings, time.thread_time)
    print(f"{model.stem} done", file=sys.stderr, flush=True)
    return timings, notes


def print_latencies(results: Sequence[tuple[Timings, list[str]]]) -> None:
    columns = [AGAIN, *OPTIONS]
    for size in results[0][0].runs:
        rows, ratios = [], {column: [] for column in columns}
        for timings, _ in results:
            runs = timings.runs[size]
            original = statistics.median(runs[ORIGINAL])
            cells = [ratio(runs[c], runs[ORIGINAL]) if c in runs else "failed" for c in columns]
            rows.append([timings.model, f"{1e6 * original:.0f}", *cells])
            for column in columns:
                ratios[column].append(statistics.median(runs.get(column, [original])) / original)
        means = [f"{statistics.geometric_mean(ratios[column]):.2f}" for column in columns]
        head, last = ["model", "original, µs", *columns], ["geometric mean", "n/a", *means]
        print_table(f"Latency over the original's, with a batch of {size}", head, [*rows, last])
    rows = [[timings.model, *notes] for timings, notes in results]
    print_table("With the backend", ["model", "nodes", "left", "error"], rows)


def on_engine(model: Path, engine: str, work: Path, timings: Timings) -> str:
    """The largest error there, by the run's own check on the model's input sets."""
    feeds = [dict(np.load(path)) for path in input_sets(model)]
    if any(array.dtype.kind in "OU" for array in feeds[0].values()):
        return "strings"
    with timings.noting_failure(engine):
        options: Any = {"backend": engine, "tensor_outputs": True, "feeds": feeds, "strict": True}
        report = onnxhone.optimize_file(model, work / "engine.onnx", **options)
        return f"{report.engine.error:.0e}"
    return "failed"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.pipelines", description=__doc__)
    add_corpus_arguments(parser)
    parser.add_argument("--runs", type=int, default=31, help="timed runs of a batch (default 31)")
    parser.add_argument("--engines", type=lambda text: text.split(","), default=[], metavar="A,B")
    arguments = parser.parse_intermixed_args()
    if arguments.runs < 2:
        parser.error("a spread needs at least 2 runs")

    results, errors = [], []
    for model in chosen_models(parser, arguments):
        with tempfile.TemporaryDirectory(prefix="onnxhone-bench-") as work:
            results.append(time_model(model, Path(work), arguments.runs))
            cells = (
                on_engine(model, name, Path(work), results[-1][0]) for name in arguments.engines
            )
            errors.append([model.stem, *cells])
    print_latencies(results)
    if arguments.engines:
        print_table("Largest error on other engines", ["model", *arguments.engines], errors)
    failures = [f"{c} on {t.model}: {why}" for t, _ in results for c, why in t.failures.items()]
    print_list("Failures", failures)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
