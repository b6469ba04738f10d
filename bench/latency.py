"""Measure inference time before and after each optimizer, in ONNX Runtime on one thread.

The runtime's own optimization is fully on. All sessions of a model are open together and take
turns in a shuffled order, so that drift in the machine's speed reaches each alike. A figure is the
median time over the original's, then half the interquartile range of that ratio from round to
round. `again` is a second session of the original: its distance from 1 is noise. The exit status is
1 if onnxhone fails on a model.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime

from bench.corpus import add_corpus_arguments, chosen_models, input_sets
from bench.markdown import print_list, print_table
from bench.tools import MODES, OPTIMIZERS, add_tools_option, applies, optimize

ORIGINAL, AGAIN = "original", "again"
WARM_UP_RUNS = 2

Feeds = dict[str, np.ndarray]
Sessions = dict[str, onnxruntime.InferenceSession]


@dataclass
class Timings:
    """Seconds for one model: creation by column, and runs by workload and column."""

    model: str
    creation: dict[str, float] = field(default_factory=dict)
    runs: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def noting_failure(self, column: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The errors of onnxruntime share no narrower base class.
            if column == ORIGINAL:
                raise
            self.failures[column] = " ".join(str(error).split())[:300]

    def gap(self, column: str) -> str:
        """What stands in a table for a figure that was not taken."""
        return "failed" if column in self.failures else "n/a"


def text_feeds(sample: Feeds, length: int, past: int = 0) -> Feeds:
    """One unpadded sequence after `past` cached tokens, for the inputs that `sample` has."""
    generator = np.random.default_rng(0)
    feeds: Feeds = {
        "input_ids": generator.integers(5, 1000, (1, length)),
        "attention_mask": np.ones((1, past + length), np.int64),
        "token_type_ids": np.zeros((1, length), np.int64),
    }
    for name in sorted(sample.keys() - feeds.keys()):
        _, heads, _, width = sample[name].shape
        feeds[name] = generator.standard_normal((1, heads, past, width), np.float32)
    return {name: feeds[name] for name in sample}


def workloads(model: Path, lengths: Sequence[int]) -> dict[str, Feeds]:
    """A text model runs at each length; any other on its last input set, a batch of one."""
    sample = dict(np.load(input_sets(model)[-1]))
    if "attention_mask" not in sample:
        return {"batch 1": sample}
    found = {f"{length} tokens": text_feeds(sample, length) for length in lengths}
    if any(name.startswith("past_") for name in sample):
        found[f"1 token after {max(lengths)}"] = text_feeds(sample, 1, max(lengths))
    return found


def open_session(path: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    # Otherwise an idle session's threads go on spinning, and take the cores from the next one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def open_sessions(model: Path, tools: Sequence[str], work: Path, timings: Timings) -> Sessions:
    paths = {ORIGINAL: model, AGAIN: model}
    for tool in tools:
        if applies(tool, model.stem):
            target = work / tool / model.name
            if failure := optimize(tool, model, target).failure:
                timings.failures[tool] = failure
            else:
                paths[tool] = target
    open_session(model)  # The first session pays for a cold file and the runtime's own start.
    sessions = {}
    for column, path in paths.items():
        with timings.noting_failure(column):
            start = time.perf_counter()
            sessions[column] = open_session(path)
            timings.creation[column] = time.perf_counter() - start
    return sessions


def interleave(
    sessions: Sessions,
    feeds: Feeds,
    rounds: int,
    timings: Timings,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, list[float]]:
    """The seconds of each round, for every session that ran them all."""
    shuffler = random.Random(0)
    seconds: dict[str, list[float]] = {column: [] for column in sessions}
    for _ in range(WARM_UP_RUNS + rounds):
        for column in shuffler.sample(list(sessions), len(sessions)):
            if column not in timings.failures:
                with timings.noting_failure(column):
                    start = clock()
                    sessions[column].run(None, feeds)
                    seconds[column].append(clock() - start)
    return {c: times[WARM_UP_RUNS:] for c, times in seconds.items() if c not in timings.failures}


def time_model(model: Path, tools: Sequence[str], lengths: Sequence[int], rounds: int) -> Timings:
    timings = Timings(model.stem)
    with tempfile.TemporaryDirectory(prefix="onnxhone-bench-") as work:
        sessions = open_sessions(model, tools, Path(work), timings)
        for name, feeds in workloads(model, lengths).items():
            timings.runs[name] = interleave(sessions, feeds, rounds, timings)
    print(f"{model.stem} done", file=sys.stderr, flush=True)
    return timings


def ratio(times: Sequence[float], original: Sequence[float]) -> str:
    by_round = [own / base for own, base in zip(times, original, strict=True)]
    low, _, high = statistics.quantiles(by_round, method="inclusive")
    return f"{statistics.median(times) / statistics.median(original):.2f} ±{(high - low) / 2:.2f}"


def print_tables(results: Sequence[Timings], tools: Sequence[str]) -> None:
    columns = [AGAIN, *tools]
    rows = [
        [timings.model, workload, f"{1000 * statistics.median(runs[ORIGINAL]):.1f}"]
        + [ratio(runs[c], runs[ORIGINAL]) if c in runs else timings.gap(c) for c in columns]
        for timings in results
        for workload, runs in timings.runs.items()
    ]
    print_table("Latency over the original's", ["model", "input", "original, ms", *columns], rows)
    columns = [ORIGINAL, *columns]
    rows = [
        [t.model, *(f"{t.creation[c]:.2f}" if c in t.creation else t.gap(c) for c in columns)]
        for t in results
    ]
    print_table("Session creation, s (measured once)", ["model", *columns], rows)
    failures = [f"{c} on {t.model}: {why}" for t in results for c, why in t.failures.items()]
    print_list("Failures", failures)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.latency", description=__doc__)
    add_corpus_arguments(parser)
    add_tools_option(parser, OPTIMIZERS)
    parser.add_argument("--runs", type=int, default=11, help="timed runs a session (default 11)")
    parser.add_argument(
        "--lengths",
        type=lambda text: [int(length) for length in text.split(",")],
        default=[16, 512],
        metavar="N,N",
        help="sequence lengths for text models (default 16,512)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every time here")
    arguments = parser.parse_intermixed_args()
    if arguments.runs < 2:
        parser.error("a spread needs at least 2 runs")

    results = [
        time_model(model, arguments.tools, arguments.lengths, arguments.runs)
        for model in chosen_models(parser, arguments)
    ]
    if arguments.json:
        arguments.json.write_text(json.dumps(list(map(asdict, results)), indent=1) + "\n")
    print_tables(results, arguments.tools)
    return int(any(tool in MODES for timings in results for tool in timings.failures))


if __name__ == "__main__":
    sys.exit(main())
