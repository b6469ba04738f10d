"""Running a model in ONNX Runtime, with its optimizer off."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxhone import ops
from onnxhone._backends.backend import import_runtime
from onnxhone._errors import Error
from onnxhone._io import traversal, writing

Feeds = Mapping[str, Any]


class CannotRunError(Error):
    """ONNX Runtime refuses a model, or fails on the inputs."""


class Runner:
    def __init__(self, model: ir.Model, title: str, traces: bool = False) -> None:
        self.title, self._traces = title, traces
        self._outputs = [value.name or "" for value in model.graph.outputs]
        self._inputs = {value.name for value in model.graph.inputs}
        self._draws = bool(random_nodes(model))
        self._folder = tempfile.TemporaryDirectory(prefix="onnxhone-", ignore_cleanup_errors=True)
        self._path = Path(self._folder.name, "model.onnx")
        try:
            writing.write(model, self._path)
            self._session: Any = self._open()
        except BaseException:
            self._folder.cleanup()
            raise

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._session = None
        self._folder.cleanup()

    def run(self, feeds: Feeds) -> dict[str, Any]:
        # Each run of one session draws further numbers, so a random model starts afresh.
        session = self._session or self._open()
        self._session = None if self._draws else session
        try:
            results = session.run(
                self._outputs, {k: v for k, v in feeds.items() if k in self._inputs}
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise CannotRunError(
                f"ONNX Runtime cannot run {self.title}: {self._cause(error)}"
            ) from error
        return dict(zip(self._outputs, results))

    def nodes_run(self, sets: Sequence[Feeds]) -> list[set[str]]:
        """For each set of inputs, the names of the nodes that ran; none if the run failed."""
        ran, worked = [set[str]()], []
        for feeds in sets:
            try:
                self._session.run(None, {k: v for k, v in feeds.items() if k in self._inputs})
                worked.append(True)
            except Exception:
                worked.append(False)
        for event in json.loads(Path(self._session.end_profiling()).read_bytes()):
            if event["name"] == "model_run":
                ran.append(set())
            ran[-1].add(event["name"].removesuffix("_kernel_time"))
        # If failed runs left no mark in the trace, the good ones cannot be told apart.
        if len(ran) - 1 != len(sets):
            self._session = self._open()
            again = iter(self.nodes_run([f for f, ok in zip(sets, worked) if ok]))
            return [next(again) if ok else set() for ok in worked]
        return [names if ok else set() for names, ok in zip(ran, worked)]

    def _open(self) -> Any:
        onnxruntime = import_runtime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.enable_profiling = self._traces
        options.profile_file_prefix = str(self._path)
        if self._path.stat().st_size < 1 << 20:
            options.intra_op_num_threads = 1
        try:
            return onnxruntime.InferenceSession(str(self._path), options, ["CPUExecutionProvider"])
        except Exception as error:
            raise CannotRunError(
                f"ONNX Runtime cannot load {self.title}: {self._cause(error)}"
            ) from error

    def _cause(self, error: Exception) -> str:
        return " ".join(str(error).replace(self._folder.name + os.sep, "").split())[:500]


def random_nodes(model: ir.Model) -> list[ir.Node]:
    return [
        node
        for node in traversal.walk(model.graph)
        if not node.domain
        and (node.op_type in ops.RANDOM or (node.op_type == "Dropout" and len(node.inputs) > 2))
    ]


def seed_alike(a: ir.Model, b: ir.Model) -> None:
    """Give the random nodes of two models the same seeds: by output name, else in order."""
    ours, theirs = (
        {node.outputs[0].name: node for node in random_nodes(model)} for model in (a, b)
    )
    seeds = {name: seed for seed, name in enumerate(ours, 1)}
    unclaimed = iter([seed for name, seed in seeds.items() if name not in theirs])
    for name, node in (*ours.items(), *theirs.items()):
        seed = seeds.get(name) or next(unclaimed, 0)
        if "seed" not in node.attributes:
            make = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
            node.attributes["seed"] = make("seed", seed)
