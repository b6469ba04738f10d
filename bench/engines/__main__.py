"""Run models on each engine: as exported, after two other optimizers, and after onnxhone.

    python -m bench.engines MODELS [NAME ...] [--engines A,B] [--tools A,B] [--rounds N]

A cell has the latency in milliseconds on the last input set, and the error against ONNX Runtime's
result on the original: the worst of all outputs and input sets. The tool `loop` is `backend`
without the faults that are known by hand. Exits 1 if onnxhone's default breaks what ran, or if its
result for an engine fails there without a warning.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from bench.corpus import add_corpus_arguments, chosen_models, input_sets
from bench.engines.trials import ENGINES, Outcome, Trial, attempt
from bench.markdown import print_list, print_table
from bench.processes import ROOT, module
from bench.tools import add_tools_option

TOOLS = ("original", "onnxslim", "onnxsim", "default", "backend", "loop")
BOUND, _QUANTIZED = 2e-3, 1e-1
# These amplify rounding. Kokoro's waveform shifts its phase, so only its shape is judged.
_BOUNDS = {"piper_hub": 1e-2, "kokoro_hub": 1e3}
_LIMIT_S = 300


class Cell(NamedTuple):
    outcome: Outcome
    agrees: bool
    warning: str

    def __str__(self) -> str:
        if self.outcome.failure or not self.agrees:
            word = "fails" if self.outcome.failure else f"wrong ({self.outcome.error:.0e})"
            return f"{word}, warned" if self.warning else word
        return f"{self.outcome.ms or math.nan:.1f} ({self.outcome.error:.0e})"


class Row(NamedTuple):
    model: str
    engine: str
    cells: dict[str, Cell]


def _trials(model: Path) -> list[Trial]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options)
    trials, names = [], [value.name for value in session.get_outputs()]
    for arrays in map(np.load, input_sets(model)):
        feeds = {value.name: arrays[value.name] for value in session.get_inputs()}
        trials.append(Trial(model, feeds, dict(zip(names, session.run(None, feeds))), _LIMIT_S))
    return trials


def _optimize(tool: str, engine: str, model: Path, folder: Path) -> tuple[Path, str]:
    """The result, which is missing if the tool failed, and onnxhone's warning."""
    target = folder / f"{tool}.onnx"
    if tool == "original":
        return model.absolute(), ""
    if tool == "backend":
        target.unlink(missing_ok=True)
        command = module("onnxhone", model, target, "--backend", engine)
    elif tool == "loop":
        target.unlink(missing_ok=True)
        command = module("bench.engines.bare", engine, model, target)
    elif tool == "default":
        command = module("onnxhone", model, target)
    else:
        command = module("bench.peers", tool, model, target)
    if target.exists():
        return target, ""
    errors = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
    said = [line for line in errors.splitlines() if line.startswith(("warning:", "error:"))]
    return target, " ".join(said) if tool == "backend" else ""


def _outcomes(
    engine: str, paths: Sequence[Path], trials: Sequence[Trial], rounds: int
) -> list[Outcome]:
    *others, last = trials
    outcomes = attempt(engine, [last._replace(model=path) for path in paths], rounds)
    for trial in others:
        running = [index for index, outcome in enumerate(outcomes) if not outcome.failure]
        found = attempt(engine, [trial._replace(model=paths[index]) for index in running])
        for index, other in zip(running, found):
            error = max(other.error, outcomes[index].error)
            outcomes[index] = outcomes[index]._replace(failure=other.failure, error=error)
    return outcomes


def _rows(
    model: Path, engines: Sequence[str], tools: Sequence[str], rounds: int, strict: bool
) -> Iterator[Row]:
    trials = _trials(model)
    with tempfile.TemporaryDirectory() as folder:
        for engine in engines:
            paths, warnings = zip(*(_optimize(tool, engine, model, Path(folder)) for tool in tools))
            outcomes = _outcomes(engine, paths, trials, rounds)
            # An engine's own rounding is allowed for, but not its own mistakes.
            own = [
                o.error for tool, o in zip(tools, outcomes) if tool == "original" and o.error < 0.2
            ]
            usual = _QUANTIZED if "int8" in model.stem else _BOUNDS.get(model.stem, BOUND)
            bound = max(usual, 0 if strict else 2 * sum(own))
            cells = [Cell(o, o.agrees(bound), warning) for o, warning in zip(outcomes, warnings)]
            print(model.stem, engine, *cells, sep=" | ", file=sys.stderr, flush=True)
            yield Row(model.stem, engine, dict(zip(tools, cells)))


def _summary(rows: Sequence[Row], tool: str) -> str:
    ratios = [
        ours.outcome.ms / original.outcome.ms
        for row in rows
        if (original := row.cells.get("original")) and original.agrees and original.outcome.ms
        if (ours := row.cells[tool]).agrees and ours.outcome.ms
    ]
    mean = f", {math.exp(np.log(ratios).mean()):.2f}" if ratios else ""
    return f"{sum(row.cells[tool].agrees for row in rows)} of {len(rows)}{mean}"


def _faults(row: Row) -> Iterator[str]:
    original = row.cells.get("original")
    for tool, cell in row.cells.items():
        is_broken = tool == "default" and original is not None and original.agrees
        if not cell.agrees and (is_broken or (tool == "backend" and not cell.warning)):
            yield f"{row.model}, {row.engine}, {tool}: {cell.outcome.failure or cell}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_arguments(parser)
    add_tools_option(parser, TOOLS)
    parser.add_argument(
        "--engines", type=lambda text: text.split(","), default=ENGINES, metavar="A,B"
    )
    parser.add_argument("--rounds", type=int, default=7, metavar="N")
    parser.add_argument("--strict", action="store_true", help="allow for no engine's own error")
    arguments = parser.parse_args()
    engines, tools = arguments.engines, arguments.tools
    if unknown := sorted(set(engines) - set(ENGINES)):
        parser.error(f"{unknown[0]} is none of {', '.join(ENGINES)}")
    models = chosen_models(parser, arguments)
    rows = [
        row
        for model in models
        for row in _rows(model, engines, tools, arguments.rounds, arguments.strict)
    ]
    lines = [[row.model, row.engine, *map(str, row.cells.values())] for row in rows]
    for name in (*engines, "all"):
        some = [row for row in rows if name in (row.engine, "all")]
        lines.append(["agree, latency ratio", name, *(_summary(some, tool) for tool in tools)])
    print_table("Latency in ms (error)", ["model", "engine", *tools], lines)
    cells = [(row, cell) for row in rows for cell in row.cells.values()]
    print_list("Warnings", [f"{r.model}, {r.engine}: {c.warning}" for r, c in cells if c.warning])
    print_list("Faults", faults := [fault for row in rows for fault in _faults(row)])
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
