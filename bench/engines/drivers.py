"""How each engine opens a file and runs it, on one thread and in float32.

Some engines crash on some models, so only a process that may be lost calls these.
"""

import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Feeds = Mapping[str, np.ndarray]
Runner = Callable[[], Sequence[Any]]

_MODULES = {
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "opencv": "cv2",
    "tract": "tract",
    "mnn": "MNN",
}
ENGINES = tuple(_MODULES)


def library(engine: str) -> Any:
    # Without this, importing OpenVINO reports the use to its maker.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    os.environ["RUST_BACKTRACE"] = "0"
    return importlib.import_module(_MODULES[engine])


def _onnxruntime(path: str, feeds: Feeds, outputs: Sequence[str]) -> Runner:
    runtime = library("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(outputs, dict(feeds))


def _openvino(path: str, feeds: Feeds, outputs: Sequence[str]) -> Runner:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = library("openvino").Core().compile_model(path, "CPU", settings)

    def run() -> list[Any]:
        results = model(list(feeds.values()))
        return [results[index] for index in range(len(outputs))]

    return run


def _opencv(path: str, feeds: Feeds, outputs: Sequence[str]) -> Runner:
    cv2 = library("opencv")
    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(path)

    def run() -> Sequence[Any]:
        for name, array in feeds.items():
            net.setInput(array, name)
        return net.forward(list(outputs))

    return run


def _tract(path: str, feeds: Feeds, outputs: Sequence[str]) -> Runner:
    model = library("tract").onnx().load(path)
    for index, array in enumerate(feeds.values()):
        kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{array.dtype.itemsize * 8}"
        model.set_input_fact(index, ",".join([*map(str, array.shape), kind]))
    runnable = model.into_model().into_runnable()
    return lambda: [tensor.to_numpy() for tensor in runnable.run(list(feeds.values()))]


def _mnn(path: str, feeds: Feeds, outputs: Sequence[str]) -> Runner:
    mnn = library("mnn")
    expr = mnn.expr
    with tempfile.TemporaryDirectory() as folder:
        target = os.path.join(folder, "model.mnn")
        # The command `mnnconvert` wraps this, and also reports the use to its maker.
        command = ["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", target]
        importlib.import_module("_tools").mnnconvert(command)
        if not os.path.exists(target):
            raise ValueError("the converter refused it")
        module = mnn.nn.load_module_from_file(target, list(feeds), list(outputs), thread_num=1)

    def variable(array: np.ndarray) -> Any:
        ours, theirs = ("f4", expr.float) if array.dtype.kind == "f" else ("i4", expr.int)
        return expr.const(array.astype(ours), list(array.shape), expr.NCHW, theirs)

    def run() -> list[Any]:
        results = module.forward([variable(array) for array in feeds.values()])
        return [np.array(expr.convert(result, expr.NCHW).read()) for result in results]

    return run


_DRIVERS = dict(zip(ENGINES, (_onnxruntime, _openvino, _opencv, _tract, _mnn)))


def open_model(engine: str, path: str, feeds: Feeds, outputs: Sequence[str]) -> Runner:
    """`feeds` and `outputs` are in the order of the graph's inputs and outputs."""
    return _DRIVERS[engine](path, feeds, outputs)
