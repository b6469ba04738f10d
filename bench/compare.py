"""Compare onnxhone with other optimizers: nodes, CPU time, peak memory and output error.

Each tool runs file to file with its defaults, in its own process. `onnxhone-23` adds
`--target-opset 23` and `onnxhone-ort` adds `--patterns default+onnxruntime`. `runtime` is ONNX
Runtime's offline optimizer at ORT_ENABLE_BASIC. `floor` imports onnx and onnx-ir and copies the
file. The exit status is 1 if onnxhone fails on a model.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean

from bench.corpus import add_corpus_arguments, chosen_models
from bench.markdown import print_list, print_table
from bench.tools import (
    FLOOR,
    MODES,
    OPTIMIZERS,
    PEERS,
    PYTHON_PEERS,
    RUNTIME,
    add_tools_option,
    applies,
    compile_onnxhone,
    optimize,
)
from bench.verdicts import judge

LARGE_MB = 300


@dataclass
class Result:
    """One tool on one model. A figure is None if the tool failed before it could be taken."""

    seconds: float | None = None
    peak_mb: float | None = None
    nodes: int | None = None
    error: float | None = None
    failure: str = ""


@dataclass
class Row:
    """Every tool on one model."""

    model: str
    size_mb: float
    nodes: int | None
    results: dict[str, Result]

    def least(self, figure: str, tools: Sequence[str]) -> float | None:
        """The best of `tools`. A wrong result counts too, which can only favour a peer."""
        values = (getattr(self.results[tool], figure) for tool in tools if tool in self.results)
        return min((value for value in values if value is not None), default=None)

    def succeeded(self, tool: str) -> bool:
        return tool in self.results and not self.results[tool].failure


def compare(model: Path, tools: Sequence[str]) -> Row:
    results, outputs = {}, {}
    with tempfile.TemporaryDirectory(prefix="onnxhone-bench-") as work:
        for tool in tools:
            if not applies(tool, model.stem):
                continue
            target = Path(work, tool, model.name)
            run = optimize(tool, model, target)
            if run.failure:
                results[tool] = Result(failure=run.failure)
                continue
            results[tool] = Result(run.seconds, run.peak_mb)
            if tool != FLOOR:
                outputs[tool] = target
        original, *verdicts = judge(model, list(outputs.values()))
    for tool, verdict in zip(outputs, verdicts, strict=True):
        results[tool] = Result(results[tool].seconds, results[tool].peak_mb, **asdict(verdict))
    print(f"{model.stem} done", file=sys.stderr, flush=True)
    return Row(model.stem, model.stat().st_size / 1e6, original.nodes, results)


def cell(result: Result | None, figure: str, form: str) -> str:
    if result is None:
        return "n/a"
    value = getattr(result, figure)
    if value is None:
        return "failed"
    return format(value, form) + (" (failed)" if result.failure else "")


def print_tables(rows: Sequence[Row], tools: Sequence[str]) -> None:
    optimizers = [tool for tool in tools if tool != FLOOR]

    def table(
        title: str,
        figure: str,
        form: str,
        columns: Sequence[str],
        facts: dict[str, Callable[[Row], str]],
    ) -> None:
        lines = [
            [row.model, *(fact(row) for fact in facts.values())]
            + [cell(row.results.get(tool), figure, form) for tool in columns]
            for row in rows
        ]
        print_table(title, ["model", *facts, *columns], lines)

    size: dict[str, Callable[[Row], str]] = {"file, MB": lambda row: f"{row.size_mb:.0f}"}
    table("Nodes", "nodes", "d", optimizers, {"original": lambda row: str(row.nodes or "failed")})
    table("CPU time, s", "seconds", ".2f", tools, size)
    table("Peak memory, MB", "peak_mb", ".0f", tools, size)
    table("Output error", "error", ".1e", optimizers, {})


def mean_ratio(rows: Sequence[Row], tool: str, figure: str, rivals: Sequence[str]) -> str:
    """The geometric mean of a tool's figure over the best rival's, and how many models it spans."""
    ratios = [
        getattr(row.results[tool], figure) / best
        for row in rows
        if row.succeeded(tool) and (best := row.least(figure, rivals))
    ]
    return f"{geometric_mean(ratios):.3f} ({len(ratios)} of {len(rows)})" if ratios else "n/a"


def time_on_large_models(rows: Sequence[Row], tool: str) -> str:
    large = [row for row in rows if row.size_mb > LARGE_MB]
    both = [row for row in large if row.succeeded(tool) and row.least("seconds", [RUNTIME])]
    own, runtime = (sum(row.results[t].seconds or 0 for row in both) for t in (tool, RUNTIME))
    return f"{own:.1f} against {runtime:.1f} ({len(both)} of {len(large)})" if both else "n/a"


def largest_peak(rows: Sequence[Row], tool: str) -> str:
    peaks = [(peak, row.model) for row in rows if (peak := row.least("peak_mb", [tool]))]
    return "{:.0f} ({})".format(*max(peaks)) if peaks else "n/a"


def summarize(rows: Sequence[Row], tools: Sequence[str]) -> dict[str, dict[str, str]]:
    """The headline figures, by name and tool."""
    figures: dict[str, Callable[[str], str]] = {
        "nodes over the best peer's, geometric mean": (
            lambda tool: "n/a" if tool == FLOOR else mean_ratio(rows, tool, "nodes", PEERS)
        ),
        "CPU time over the fastest Python peer's, geometric mean": (
            lambda tool: mean_ratio(rows, tool, "seconds", PYTHON_PEERS)
        ),
        f"CPU seconds against ONNX Runtime's, models over {LARGE_MB} MB": (
            lambda tool: time_on_large_models(rows, tool)
        ),
        "largest peak memory, MB": lambda tool: largest_peak(rows, tool),
    }
    return {name: {tool: figure(tool) for tool in tools} for name, figure in figures.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.compare", description=__doc__)
    add_corpus_arguments(parser)
    add_tools_option(parser, (*OPTIMIZERS, FLOOR))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    parser.add_argument(
        "--jobs", type=int, default=2, help="models at a time (default 2; 1 gives steadier times)"
    )
    arguments = parser.parse_intermixed_args()
    models, tools = chosen_models(parser, arguments), arguments.tools

    compile_onnxhone()
    # The largest go first, so that no job is left running alone for long at the end.
    models.sort(key=lambda model: -model.stat().st_size)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = list(pool.map(lambda model: compare(model, tools), models))
    rows.sort(key=lambda row: row.model)
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(row) for row in rows], indent=1) + "\n")

    print_tables(rows, tools)
    if own := [tool for tool in tools if tool not in PEERS]:
        lines = [[name, *values.values()] for name, values in summarize(rows, own).items()]
        print_table("Summary (in brackets, the models that a figure spans)", ["", *own], lines)
    failed = [(row, tool) for row in rows for tool in row.results if not row.succeeded(tool)]
    print_list("Failures", [f"{t} on {row.model}: {row.results[t].failure}" for row, t in failed])
    return int(any(tool in MODES for _, tool in failed))


if __name__ == "__main__":
    sys.exit(main())
