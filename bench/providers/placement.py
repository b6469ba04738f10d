"""Where a provider of ONNX Runtime puts a model's nodes.

WebGPU needs a Vulkan driver, such as lavapipe. CUDA needs a GPU, or a folder made by `stubs`.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxruntime

from bench.providers import stubs
from onnxhone_backends.drivers import webgpu_session

HELPER = "helper"  # In the names of the nodes that may run on the CPU in a probe.


class Placed(NamedTuple):
    """`on_cpu` counts operators. `copies` are the main graph's, between the device and the CPU."""

    on_cpu: Counter[str]
    copies: int


def on_webgpu(path: Path, optimizes: bool = True) -> tuple[Placed, Any]:
    """With the session."""
    return _place(lambda options: webgpu_session(path, 1, options), optimizes)


def on_real_cuda(path: Path) -> tuple[Placed, Any]:
    """With the session."""

    def session(options: Any) -> Any:
        wanted, options.log_severity_level = ["CUDAExecutionProvider"], 3
        opened = onnxruntime.InferenceSession(path, options, wanted, enable_fallback=False)
        if wanted[0] not in opened.get_providers():
            raise RuntimeError("the CUDA provider did not load")
        return opened

    return _place(session, optimizes=True)


def on_cuda(path: Path, folder: Path) -> Placed:
    """In a process whose ONNX Runtime is the folder's. A ValueError says that it does not open."""
    command = [sys.executable, "-m", __spec__.name, str(path.absolute())]
    root, environment = Path(__file__).parents[2], stubs.environment(folder)
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr.strip().rpartition("\n")[2])
    on_cpu, copies = json.loads(done.stdout.splitlines()[-1])
    return Placed(Counter(on_cpu), copies)


def _place(open_with: Callable[[Any], Any], optimizes: bool) -> tuple[Placed, Any]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = placed = f"{folder}/placed.onnx"
        session = open_with(options)
        copies = sum(node.op_type.startswith("Memcpy") for node in onnx.load(placed).graph.node)
    parts = (one for one in session.get_provider_graph_assignment_info() if "CPU" in one.ep_name)
    nodes = (node for part in parts for node in part.get_nodes() if HELPER not in node.name)
    return Placed(Counter(node.op_type for node in nodes), copies), session


class OnDevice:
    """WebGPU as an engine for probes: what the provider leaves to the CPU counts as refused."""

    def open(self, path: Path) -> Any:
        (on_cpu, _), session = on_webgpu(path, optimizes=False)
        if on_cpu:
            raise ValueError(f"on the CPU: {', '.join(on_cpu)}")
        return lambda feeds: session.run(None, feeds)


if __name__ == "__main__":
    print(json.dumps(on_real_cuda(Path(sys.argv[1]))[0]))
