"""Measure how onnxhone's CPU time grows with the nodes, and its memory with the weights.

The exit status is 1 if the command fails or changes the large model's outputs.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.markdown import print_list, print_table
from bench.processes import module, run_or_exit
from bench.tools import compile_onnxhone, optimize
from bench.verdicts import judge

FAMILIES = ("stack", "chain", "fan", "branches")


def measure_nodes(graphs: Path, sizes: Sequence[int], work: Path) -> list[str]:
    """Print the time of each family at both sizes, and return the failures."""
    for size in sizes:
        if not all((graphs / f"{family}_{size}.onnx").is_file() for family in FAMILIES):
            run_or_exit(module("bench.build_scale", graphs, str(size)))
    rows, failures = [], []
    for family in FAMILIES:
        sources = [graphs / f"{family}_{size}.onnx" for size in sizes]
        small, large = runs = [optimize("onnxhone", path, work / "out.onnx") for path in sources]
        failed = [f"{p.name}: {r.failure}" for p, r in zip(sources, runs, strict=True) if r.failure]
        times = ["failed" if run.failure else f"{run.seconds:.2f}" for run in runs]
        ratio = "failed" if failed else f"{large.seconds / small.seconds:.1f}"
        rows.append([family, *times, ratio, "failed" if large.failure else f"{large.peak_mb:.0f}"])
        failures += failed
    header = ["family", *(f"{size:,} nodes, s" for size in sizes), "ratio", "peak MB"]
    print_table("CPU time by number of nodes", header, rows)
    return failures


def measure_trees(sizes: Sequence[int], work: Path) -> list[str]:
    """Print the cost of an ensemble at each size, and return the failures."""
    rows, failures = [], []
    for size in sizes:
        run_or_exit(module("bench.build_forest", source := work / "forest.onnx", str(size)))
        run = optimize("onnxhone", source, work / f"forest_{size}.onnx")
        megabytes = source.stat().st_size / 1e6
        rows.append([f"{size:,}", f"{megabytes:.0f}", f"{run.seconds:.1f}", f"{run.peak_mb:.0f}"])
        failures += [f"{size} nodes of trees: {run.failure}"] if run.failure else []
    print_table("A tree ensemble", ["nodes", "file, MB", "CPU time, s", "peak MB"], rows)
    return failures


def measure_weights(gigabytes: float, work: Path) -> list[str]:
    """Print the cost of a model with external data, and return the failures."""
    source, target = work / "large" / "large.onnx", work / "optimized" / "large.onnx"
    run_or_exit(module("bench.build_large", source.parent, "--gigabytes", str(gigabytes)))
    run = optimize("onnxhone", source, target)
    if run.failure:
        return [f"{source.name}: {run.failure}"]
    before, after = judge(source, [target])
    sizes = (sum(f.stat().st_size for f in path.parent.iterdir()) for path in (source, target))
    figures = {
        "size, GB": " to ".join(f"{size / 1e9:.2f}" for size in sizes),
        "nodes": f"{before.nodes} to {after.nodes}",
        "CPU time, s": f"{run.seconds:.2f}",
        "peak MB": f"{run.peak_mb:.0f}",
        "output error": "failed" if after.failure else f"{after.error:.1e}",
    }
    print_table("A model with external data", list(figures), [list(figures.values())])
    return [f"{source.name}: {after.failure}"] if after.failure else []


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    parser.add_argument(
        "graphs", nargs="?", type=Path, help="folder that keeps the graphs from run to run"
    )
    parser.add_argument("--sizes", nargs=2, type=int, default=(10_000, 100_000), metavar="N")
    parser.add_argument("--gigabytes", type=float, default=3, help="of weights (default 3)")
    parser.add_argument("--only", choices=("nodes", "trees", "weights"))
    arguments = parser.parse_args()

    compile_onnxhone()
    failures = []
    with tempfile.TemporaryDirectory(prefix="onnxhone-bench-") as folder:
        work = Path(folder)
        if arguments.only in (None, "nodes"):
            failures += measure_nodes(arguments.graphs or work, arguments.sizes, work)
        if arguments.only in (None, "trees"):
            failures += measure_trees([10 * size for size in arguments.sizes], work)
        if arguments.only in (None, "weights"):
            failures += measure_weights(arguments.gigabytes, work)
    print_list("Failures", failures)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
