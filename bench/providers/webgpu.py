"""Where the WebGPU provider puts a model's nodes. It needs a Vulkan driver, such as lavapipe."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxruntime

from onnxhone_backends.drivers import webgpu_session

HELPER = "helper"  # In the names of the nodes that may run on the CPU in a probe.


class Placed(NamedTuple):
    """`on_cpu` counts operators. `copies` are the main graph's, between the device and the CPU."""

    session: Any
    on_cpu: Counter[str]
    copies: int


def place(path: Path, optimizes: bool = True) -> Placed:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = placed = f"{folder}/placed.onnx"
        session = webgpu_session(path, 1, options)
        copies = sum(node.op_type.startswith("Memcpy") for node in onnx.load(placed).graph.node)
    parts = (one for one in session.get_provider_graph_assignment_info() if "CPU" in one.ep_name)
    nodes = (node for part in parts for node in part.get_nodes() if HELPER not in node.name)
    return Placed(session, Counter(node.op_type for node in nodes), copies)


class OnDevice:
    """An engine for probes: what the provider leaves to the CPU counts as refused."""

    def open(self, path: Path) -> Any:
        session, on_cpu, _ = place(path, optimizes=False)
        if on_cpu:
            raise ValueError(f"on the CPU: {', '.join(on_cpu)}")
        return lambda feeds: session.run(None, feeds)
