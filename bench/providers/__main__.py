"""What the two GPU providers make of models, as exported and with their backends.

    python -m bench.providers cuda --stubs FOLDER MODEL ...
    python -m bench.providers webgpu MODEL ...

CUDA only places the nodes. WebGPU also runs them, on the last of MODEL's inputs `NAME.?.npz`, which
the float16 result gets as `--feeds`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import onnxhone
from bench.providers import placement


def _last_feeds(source: Path) -> dict[str, np.ndarray]:
    return dict(np.load(max(source.parent.glob(f"{source.stem}.?.npz"))))


def _error(source: Path, session: onnxruntime.InferenceSession) -> float:
    feeds = _last_feeds(source)
    pairs = zip(onnxruntime.InferenceSession(source).run(None, feeds), session.run(None, feeds))
    floats = ((np.float64(want), np.float64(got)) for want, got in pairs)
    return max(abs(want - got).max() / abs(want).max(initial=1e-30) for want, got in floats)


def _cells(source: Path, path: Path, stubs: Path | None) -> list[object]:
    casts = sum(node.op_type == "Cast" for node in onnx.load(path).graph.node)
    size = f"{path.stat().st_size / source.stat().st_size:.2f}"
    if stubs:
        return [placement.on_cuda(path, stubs).copies, casts, size, "not run"]
    placed, session = placement.on_webgpu(path)
    return [placed.copies, casts, size, f"{_error(source, session):.1e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("provider", choices=["cuda", "webgpu"])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--stubs", type=Path)
    given = parser.parse_args()
    if (given.provider == "cuda") != bool(given.stubs):
        parser.error("--stubs is needed for cuda, and only there")
    print("| model | form | copies | Casts | size | error |\n| --- | --- | --: | --: | --: | --: |")
    for source in given.models:
        own = {"backend": f"onnxruntime-{given.provider}"}
        half = {"max_float_type": "float16", "feeds": None if given.stubs else _last_feeds(source)}
        for form, options in {"exported": None, "float32": own, "float16": own | half}.items():
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "result.onnx") if options else source
                try:
                    if options:
                        onnx.save(onnxhone.optimize(onnx.load(source), **options), path)
                    cells = _cells(source, path, given.stubs)
                except Exception as error:  # The runtime's errors have no common base.
                    cells = [" ".join(str(error).split())[:200]]
            print("|", " | ".join(map(str, (source.stem, form, *cells))), "|", flush=True)


if __name__ == "__main__":
    main()
