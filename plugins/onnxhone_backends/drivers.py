"""How each engine opens a file and runs it, in float32. Some crash on some models."""

import functools
import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxhone import Error

Feeds = Mapping[str, Any]
Opened = Callable[[Feeds], Any]


def open_openvino(path: Path, threads: int) -> Opened:
    # Without this, importing OpenVINO reports the use to its maker.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    model, (inputs, _) = (
        _library("openvino").Core().compile_model(path, "CPU", settings),
        _names(path),
    )
    return lambda feeds: model([feeds[name] for name in inputs]).to_tuple()


def open_opencv(path: Path, threads: int) -> Opened:
    cv2, (inputs, outputs) = _library("cv2"), _names(path)
    cv2.setNumThreads(threads or -1)
    net = cv2.dnn.readNetFromONNX(str(path))

    def run(feeds: Feeds) -> Any:
        for name in inputs:
            net.setInput(feeds[name], name)
        return net.forward(outputs)

    return run


def open_tract(path: Path, threads: int) -> Opened:
    """It runs on one thread, and is compiled for the inputs' sizes."""
    os.environ.setdefault("RUST_BACKTRACE", "0")
    tract, (inputs, _) = _library("tract"), _names(path)

    @functools.lru_cache(maxsize=1)
    def compiled(*facts: str) -> Any:
        model = tract.onnx().load(str(path))
        for index, fact in enumerate(facts):
            model.set_input_fact(index, fact)
        return model.into_model().into_runnable()

    def fact(array: Any) -> str:
        kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{array.dtype.itemsize * 8}"
        return ",".join([*map(str, array.shape), kind])

    def run(feeds: Feeds) -> Any:
        arrays = [feeds[name] for name in inputs]
        return [tensor.to_numpy() for tensor in compiled(*map(fact, arrays)).run(arrays)]

    return run


def open_mnn(path: Path, threads: int) -> Opened:
    mnn, (inputs, outputs) = _library("MNN"), _names(path)
    expr = mnn.expr
    with tempfile.TemporaryDirectory() as folder:
        target = os.path.join(folder, "model.mnn")
        # The command `mnnconvert` wraps this, and also reports the use to its maker.
        command = ["mnnconvert", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", target]
        importlib.import_module("_tools").mnnconvert(command)
        if not os.path.exists(target):
            raise ValueError("the converter refused it")
        module = mnn.nn.load_module_from_file(target, inputs, outputs, thread_num=threads or 4)

    def variable(array: Any) -> Any:
        ours, theirs = ("f4", expr.float) if array.dtype.kind == "f" else ("i4", expr.int)
        return expr.const(array.astype(ours), list(array.shape), expr.NCHW, theirs)

    def run(feeds: Feeds) -> Any:
        results = module.forward([variable(feeds[name]) for name in inputs])
        return [np.array(expr.convert(result, expr.NCHW).read()) for result in results]

    return run


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Error(f'this needs {name}: pip install "onnxhone[engines]"') from error


def _names(path: Path) -> tuple[list[str], list[str]]:
    """Of the inputs that have no default, and of the outputs."""
    graph = onnx.load(path, load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    return [v.name for v in graph.input if v.name not in stored], [v.name for v in graph.output]
