"""Measure whole tasks before and after each optimizer, in ONNX Runtime on one thread and on all.

The method is that of bench.latency, but one thread is timed by its CPU clock, which other work on
the machine disturbs less. `onnxhone` has no options. `backend` has `--backend onnxruntime`, and for
prefill the `--slice-output` that asks for the last token's logits alone. `transformers` is ONNX
Runtime's transformer optimizer. A result that fails, or differs from the original on any input set,
is not timed and counts as 1 in the mean: its user would keep the original. The exit status is 1 if
that happens to onnxhone.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from bench.corpus import add_corpus_arguments, chosen_models, input_sets
from bench.judge import largest_error
from bench.latency import AGAIN, ORIGINAL, Timings, interleave, open_session, ratio
from bench.markdown import print_list, print_table
from bench.processes import Command, measure, module
from bench.tools import add_tools_option

OURS = {"onnxhone": (), "backend": ("--backend", "onnxruntime")}
TRANSFORMERS = "transformers"
TOOLS = (*OURS, "onnxslim", "onnxsim", "onnxscript", TRANSFORMERS)


@dataclass(frozen=True)
class Task:
    """`bound` is on an output's largest difference over its largest magnitude."""

    model_type: str = ""  # The nearest that the transformer optimizer has, if it is a transformer.
    bound: float = 2e-4
    last_token: bool = False  # Whether the caller reads only that of the first output.


TASKS = {
    "rerank_script": Task("bert"),
    "sentiment_dynamo": Task("bert"),
    "vit_dynamo": Task("vit"),
    "prefill_script": Task("gpt2", last_token=True),
    "decode_script": Task("gpt2"),
    "decode_int4": Task("gpt2"),
    "transcribe_script": Task("bert"),
    "padded_rerank_script": Task("bert"),
    "padded_embed_dynamo": Task("bert"),
    "padded_sentiment_dynamo": Task("bert"),
    "rerank_int8": Task("bert", bound=1e-1),  # Rounding can move a number to the next 8-bit step.
    "speak_hub": Task(bound=1e-2),  # The waveform amplifies rounding.
    "read_paddle": Task(bound=1e-3),
}


def command(tool: str, task: Task, source: Path, target: Path) -> Command:
    if tool in OURS:
        sliced = ("--slice-output", "out[:, -1:]") if task.last_token and OURS[tool] else ()
        return module("onnxhone", source, target, *OURS[tool], *sliced)
    family = (task.model_type,) if tool == TRANSFORMERS else ()
    return module("bench.peers", tool, source, target, *family)


def optimized(
    model: Path, task: Task, tools: Sequence[str], work: Path, timings: Timings
) -> dict[str, Path]:
    """Each tool's result. That of a peer is reused if it is in `work` already."""
    paths = {}
    for tool in tools:
        if tool == TRANSFORMERS and not task.model_type:
            continue
        target = work / tool / model.name
        target.parent.mkdir(parents=True, exist_ok=True)
        stale = tool in OURS or not target.exists()
        if stale and (failure := measure(command(tool, task, model, target)).failure):
            timings.failures[tool] = failure
        else:
            paths[tool] = target
    return paths


def outputs(
    session: onnxruntime.InferenceSession, task: Task, inputs: Path
) -> Sequence[np.ndarray]:
    first, *rest = session.run(None, dict(np.load(inputs)))
    return [first[:, -1:] if task.last_token else first, *rest]


def time_task(
    model: Path, tools: Sequence[str], work: Path, counts: Sequence[int], rounds: int
) -> Timings:
    task, timings, sets = TASKS.get(model.stem, Task()), Timings(model.stem), input_sets(model)
    paths = {ORIGINAL: model, AGAIN: model} | optimized(model, task, tools, work, timings)
    for threads in counts:
        sessions = {}
        for column, path in paths.items():
            with timings.noting_failure(column):
                sessions[column] = open_session(path, threads)
        for inputs in sets if threads == counts[0] else ():
            expected = outputs(sessions[ORIGINAL], task, inputs)
            for column in sessions.keys() & tools:
                with timings.noting_failure(column):
                    error = largest_error(expected, outputs(sessions[column], task, inputs))
                    if not error <= task.bound:
                        raise ValueError(f"an output differs by {error:.1e}")
        feeds = dict(np.load(sets[-1]))
        clock = time.thread_time if threads == 1 else time.perf_counter
        timings.runs[str(threads)] = interleave(sessions, feeds, rounds, timings, clock)
    print(f"{model.stem} done", file=sys.stderr, flush=True)
    return timings


def print_latencies(results: Sequence[Timings], tools: Sequence[str], threads: int) -> None:
    columns, rows = [AGAIN, *tools], []
    ratios: dict[str, list[float]] = {column: [] for column in columns}
    for timings in results:
        runs = timings.runs[str(threads)]
        original = statistics.median(runs[ORIGINAL])
        cells = [ratio(runs[c], runs[ORIGINAL]) if c in runs else timings.gap(c) for c in columns]
        rows.append([timings.model, f"{1000 * original:.1f}", *cells])
        for column in columns:
            ratios[column].append(statistics.median(runs.get(column, [original])) / original)
    means = [f"{statistics.geometric_mean(ratios[column]):.2f}" for column in columns]
    title = f"Latency over the original's on {threads} thread{'s' * (threads > 1)}"
    print_table(title, ["task", "original, ms", *columns], [*rows, ["geometric mean", "", *means]])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.tasks", description=__doc__)
    add_corpus_arguments(parser)
    add_tools_option(parser, TOOLS)
    parser.add_argument("--runs", type=int, default=9, help="timed runs a session (default 9)")
    parser.add_argument(
        "--threads",
        type=lambda text: [int(count) for count in text.split(",")],
        default=sorted({1, os.cpu_count() or 1}),
        metavar="N,N",
        help="default: one, and all",
    )
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keep the results here, and reuse the peers'"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every time here")
    arguments = parser.parse_intermixed_args()
    if arguments.runs < 2:
        parser.error("a spread needs at least 2 runs")

    results = []
    for model in chosen_models(parser, arguments):
        with tempfile.TemporaryDirectory(prefix="onnxhone-bench-") as scratch:
            work = arguments.keep or Path(scratch)
            results.append(
                time_task(model, arguments.tools, work, arguments.threads, arguments.runs)
            )
    if arguments.json:
        arguments.json.write_text(json.dumps(list(map(asdict, results)), indent=1) + "\n")
    for is_padded, threads in itertools.product((False, True), arguments.threads):
        if some := [one for one in results if one.model.startswith("padded_") == is_padded]:
            print_latencies(some, arguments.tools, threads)
    failures = [f"{c} on {t.model}: {why}" for t in results for c, why in t.failures.items()]
    print_list("Failures", failures)
    return int(any(tool in OURS for timings in results for tool in timings.failures))


if __name__ == "__main__":
    sys.exit(main())
