"""What the two GPU providers make of models, as exported and with their backends.

    python -m bench.providers cuda MODEL ...
    python -m bench.providers cuda --stubs FOLDER MODEL ...
    python -m bench.providers webgpu MODEL ...

Over stubs, CUDA only places the nodes. Otherwise they run on MODEL's inputs `NAME.?.npz`, and the
error is the largest against the original on the CPU. The last inputs are timed as in bench.latency,
with their copies to and from the device, and the float16 result gets them as `--feeds`.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import onnxhone
from bench.corpus import input_sets
from bench.judge import largest_error
from bench.latency import ORIGINAL, Feeds, Timings, interleave, open_session, ratio
from bench.providers import placement

_OPENERS = {"cuda": placement.on_real_cuda, "webgpu": placement.on_webgpu}
_COLUMNS = "model", "form", "copies", "Casts", "size", "error", "ms", "latency"


def _error(session: Any, sets: Sequence[Feeds], expected: Sequence[Any]) -> float:
    found = (session.run(None, feeds) for feeds in sets)
    return float(np.max(list(map(largest_error, expected, found))))


def _rows(source: Path, given: argparse.Namespace, work: Path) -> Iterator[list[object]]:
    sets = [] if given.stubs else [dict(np.load(file)) for file in input_sets(source)]
    reference = open_session(source, threads=0) if sets else None
    expected = [reference.run(None, feeds) for feeds in sets] if reference else []
    own = {"backend": f"onnxruntime-{given.provider}"}
    half = {"max_float_type": "float16", "feeds": sets[-1] if sets else None}
    timings, sessions, rows = Timings(source.stem), {}, dict[str, list[object]]()
    for form, options in {ORIGINAL: None, "float32": own, "float16": own | half}.items():
        path = work / f"{form}.onnx" if options else source
        try:
            if options:
                onnx.save(onnxhone.optimize(onnx.load(source), **options), path)
            casts = sum(node.op_type == "Cast" for node in onnx.load(path).graph.node)
            size = f"{path.stat().st_size / source.stat().st_size:.2f}"
            if given.stubs:
                rows[form] = [placement.on_cuda(path, given.stubs).copies, casts, size, "not run"]
                continue
            placed, session = _OPENERS[given.provider](path)
            rows[form] = [placed.copies, casts, size, f"{_error(session, sets, expected):.1e}"]
            sessions[form] = session
        except Exception as error:  # The runtime's errors have no common base.
            rows[form] = [" ".join(str(error).split())[:300]]
    if ORIGINAL in sessions:
        runs = interleave(sessions, sets[-1], given.runs, timings)
        for form, times in runs.items():
            rows[form] += f"{1000 * statistics.median(times):.2f}", ratio(times, runs[ORIGINAL])
    return ([source.stem, form, *cells] for form, cells in rows.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("provider", choices=_OPENERS)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--stubs", type=Path)
    parser.add_argument("--runs", type=int, default=2, help="timed runs a session (default 2)")
    given = parser.parse_args()
    if given.stubs and given.provider != "cuda":
        parser.error("--stubs is only for cuda")
    if lacking := [str(model) for model in given.models if not (given.stubs or input_sets(model))]:
        parser.error(f"no input sets beside {', '.join(lacking)}")
    print("|", " | ".join(_COLUMNS), "|\n| --- | --- |" + " --: |" * (len(_COLUMNS) - 2))
    for source in given.models:
        with tempfile.TemporaryDirectory(prefix="onnxhone-bench-") as work:
            for row in _rows(source, given, Path(work)):
                print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
