"""Measure the orders of onnxhone and ONNX Runtime's `quantize_dynamic`, on one thread.

A column names its steps in order: `onnxhone` has no options, and `backend` has
`--backend onnxruntime`. Latency is measured as in bench.tasks. The error is that of the first
output on the last input set: the largest difference from the original over its largest magnitude.
The exit status is 1 if a result does not load or run.
"""

import argparse
import functools
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnxruntime.quantization import quantize_dynamic

from bench import processes
from bench.corpus import add_corpus_arguments, chosen_models, input_sets
from bench.judge import relative_error
from bench.latency import ORIGINAL, Timings, interleave, open_session, ratio
from bench.markdown import print_list, print_table
from bench.tasks import Task, command

ORDERS = ("quantize", "quantize, backend", "onnxhone, quantize", "backend, quantize")


def made(model: Path, order: str, work: Path, reduce_range: bool) -> Path:
    for step in order.split(", "):
        source, model = model, work / f"{model.stem}-{step}.onnx"
        if model.exists():
            continue
        if step == "quantize":
            quantize_dynamic(source, model, reduce_range=reduce_range)
        elif failure := processes.measure(command(step, Task(), source, model)).failure:
            raise RuntimeError(failure)
    return model


def measure(model: Path, rounds: int, reduce_range: bool, failures: list[str]) -> list[list[str]]:
    """A row of latencies, and one of errors."""
    timings, feeds = Timings(model.stem), dict(np.load(input_sets(model)[-1]))
    sessions = {ORIGINAL: open_session(model)}
    with tempfile.TemporaryDirectory(prefix="onnxhone-bench-") as work:
        for order in ORDERS:
            with timings.noting_failure(order):
                sessions[order] = open_session(made(model, order, Path(work), reduce_range))
    runs = interleave(sessions, feeds, rounds, timings, time.thread_time)
    failures += (f"{order} on {model.stem}: {why}" for order, why in timings.failures.items())
    first = functools.cache(lambda column: sessions[column].run(None, feeds)[0])

    def error(order: str) -> str:
        return f"{relative_error(first(ORIGINAL), first(order)):.3f}"

    cells = (lambda order: ratio(runs[order], runs[ORIGINAL]), error)
    return [[model.stem, *(cell(o) if o in runs else "failed" for o in ORDERS)] for cell in cells]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.quantizers", description=__doc__)
    add_corpus_arguments(parser)
    parser.add_argument("--runs", type=int, default=5, help="timed runs a session (default 5)")
    parser.add_argument(
        "--reduce-range", action="store_true", help="7-bit weights, for x86 without VNNI"
    )
    arguments, failures = parser.parse_intermixed_args(), list[str]()
    logging.disable(logging.WARNING)
    models = chosen_models(parser, arguments)
    rows = [measure(model, arguments.runs, arguments.reduce_range, failures) for model in models]
    for title, table in zip(("Latency over the original's", "Error"), zip(*rows)):
        print_table(title, ["task", *ORDERS], table)
    print_list("Failures", failures)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
