"""Run models on an engine in another process, which is replaced when it crashes or hangs.

python -m bench.engines.trials ENGINE TRIALS.pickle FIRST OUTCOMES
"""

import functools
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.processes import ROOT, module
from bench.providers.webgpu import OnDevice
from onnxhone_backends import engines

ENGINES = {
    "onnxruntime": engines.OnnxRuntime,
    "openvino": engines.OpenVino,
    "opencv": engines.OpenCv,
    "tract": engines.Tract,
    "mnn": engines.Mnn,
}
ON_DEVICE = {"onnxruntime-webgpu": OnDevice}
Runner = Callable[[], Sequence[Any]]


class Trial(NamedTuple):
    """A model, as an absolute path or its bytes. Both mappings are in the graph's order.

    The last of its `runs` is judged, since an engine may trip over what it kept from the first.
    """

    model: Path | bytes
    feeds: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]
    limit_s: int = 20
    runs: int = 1


class Outcome(NamedTuple):
    """`error` is the largest difference over the largest magnitude, in the worst output."""

    failure: str = ""
    error: float = float("inf")
    ms: float | None = None

    def agrees(self, bound: float = 2e-3) -> bool:
        return not self.failure and self.error <= bound


def relative_error(actual: Any, expected: np.ndarray) -> float:
    """Some engines have no scalars and drop axes of size 1, so only the other sizes must agree."""
    actual = np.asarray(actual)
    if actual.size != expected.size:
        return float("inf")
    if not expected.size:
        return 0.0
    if np.squeeze(actual).shape != np.squeeze(expected).shape:
        return float("inf")
    actual, expected = actual.ravel().astype("f8"), expected.ravel().astype("f8")
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return float("inf")
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0)
    error = difference / (np.abs(expected[finite]).max(initial=0) or 1)
    return float("inf") if np.isnan(error) else float(error)


@functools.cache
def _backend(engine: str) -> Any:
    backend = (ENGINES | ON_DEVICE)[engine]()
    backend.threads = 1
    return backend


def _start(engine: str, trial: Trial, scratch: Path) -> tuple[Outcome, Runner | None]:
    if isinstance(trial.model, bytes):
        scratch.write_bytes(trial.model)
    path = scratch if isinstance(trial.model, bytes) else trial.model
    try:
        run = functools.partial(_backend(engine).open(path), trial.feeds)
        for _ in range(trial.runs - 1):
            run()
        if len(results := run()) != len(trial.expected):
            return Outcome("no result"), None
        pairs = zip(results, trial.expected.values())
        return Outcome(error=max(relative_error(*pair) for pair in pairs)), run
    except BaseException as error:  # A panic in Rust is no Exception.
        return Outcome(" ".join(str(error).split())[:400] or type(error).__name__), None


def _least_ms(runners: Sequence[Runner], rounds: int) -> list[float]:
    """The least CPU time of each, in turns, so that all meet the same noise."""
    least = [float("inf")] * len(runners)
    for _ in range(rounds):
        for index, run in enumerate(runners):
            start = time.process_time()
            run()
            least[index] = min(least[index], (time.process_time() - start) * 1e3)
    return least


def _work(engine: str, source: str, first: str, target: str) -> None:
    """Writes a line for each trial. Latencies compare only within a process, so it times all."""
    trials, rounds = pickle.loads(Path(source).read_bytes())
    outcomes, runners = [], {}
    with open(target, "w", buffering=1) as lines:
        for index, trial in enumerate(trials[int(first) :]):
            signal.alarm(trial.limit_s)
            outcome, run = _start(engine, trial, Path(target).with_suffix(".onnx"))
            print(json.dumps(outcome), file=lines)
            outcomes.append(outcome)
            if run and rounds and first == "0":
                runners[index] = run
    signal.alarm(rounds * sum(trial.limit_s for trial in trials))
    for index, ms in zip(runners, _least_ms(list(runners.values()), rounds)):
        outcomes[index] = outcomes[index]._replace(ms=ms)
    Path(target).write_text("".join(json.dumps(outcome) + "\n" for outcome in outcomes))
    os._exit(0)  # Some engines crash in their destructors.


def _ending(status: int) -> str:
    if status == -signal.SIGALRM:
        return "no answer"
    return f"crash: {signal.Signals(-status).name}" if status < 0 else f"crash: exit {status}"


def attempt(engine: str, trials: Sequence[Trial], rounds: int = 0) -> list[Outcome]:
    """Whether each trial runs and how far off it is; with `rounds`, its latency too."""
    outcomes: list[Outcome] = []
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "trials.pickle"), Path(folder, "outcomes")
        source.write_bytes(pickle.dumps((list(trials), rounds)))
        # MNN's converter keeps the weights in a file of a fixed name in the working directory.
        search = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
        environment = os.environ | {"TMPDIR": folder, "PYTHONPATH": os.pathsep.join(search)}
        while len(outcomes) < len(trials):
            command = module("bench.engines.trials", engine, source, str(len(outcomes)), target)
            done = subprocess.run(command, cwd=folder, capture_output=True, env=environment)
            if not target.exists():
                raise RuntimeError(done.stderr.decode(errors="replace"))
            found = [Outcome(*json.loads(line)) for line in target.read_text().splitlines()]
            target.unlink()
            # An earlier model may have done the damage, so a crash counts only if it came first.
            outcomes += found or [Outcome(_ending(done.returncode))]
    untimed = [i for i, outcome in enumerate(outcomes) if not outcome.failure and not outcome.ms]
    if rounds and 0 < len(untimed) < len(trials):
        for index, outcome in zip(untimed, attempt(engine, [trials[i] for i in untimed], rounds)):
            outcomes[index] = outcome
    return outcomes


if __name__ == "__main__":
    _work(*sys.argv[1:])
