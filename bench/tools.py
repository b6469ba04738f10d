"""The optimizers that the benchmarks compare, and how each is started."""

import argparse
import importlib.metadata
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from bench.processes import Run, measure, module

MODES = {
    "onnxhone": (),
    "onnxhone-23": ("--target-opset", "23"),
    "onnxhone-ort": ("--patterns", "default+onnxruntime"),
}
PYTHON_PEERS = ("onnxslim", "onnxsim", "onnxoptimizer", "onnxscript")
RUNTIME = "runtime"  # ONNX Runtime saving its optimized model at ORT_ENABLE_BASIC.
PEERS = (*PYTHON_PEERS, RUNTIME)
FLOOR = "floor"  # Importing onnx and onnx-ir, and copying the file.
OPTIMIZERS = (*MODES, *PEERS)


def optimize(tool: str, source: Path, target: Path) -> Run:
    """Run a tool file to file in its own process. The target's folder is made if need be."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if tool in MODES:
        return measure(module("onnxhone", source, target, *MODES[tool]))
    return measure(module("bench.peers", tool, source, target))


def applies(tool: str, model: str) -> bool:
    """Piper draws random numbers, for which ONNX Runtime has no kernel at opset 23."""
    return (tool, model) != ("onnxhone-23", "piper_hub")


def compile_onnxhone() -> None:
    """pip compiled the peers' bytecode; an editable install may have none."""
    packs = [entry.module for entry in importlib.metadata.entry_points(group="onnxhone")]
    for name in ("onnxhone", *packs):
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and spec.submodule_search_locations:
            measure(module("compileall", "-q", *spec.submodule_search_locations))


def add_tools_option(parser: argparse.ArgumentParser, known: Sequence[str]) -> None:
    """Add `--tools A,B`, whose value is a list in the order of `known`."""

    def parse(text: str) -> list[str]:
        chosen = set(text.split(","))
        if unknown := sorted(chosen - set(known)):
            raise argparse.ArgumentTypeError(f"{unknown[0]} is none of {', '.join(known)}")
        return [tool for tool in known if tool in chosen]

    parser.add_argument(
        "--tools", type=parse, default=list(known), metavar="A,B", help=f"of {', '.join(known)}"
    )
