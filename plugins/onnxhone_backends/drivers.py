"""How each engine opens a file and runs it, in float32. Some crash on some models."""

import functools
import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxhone import Error

Feeds = Mapping[str, Any]
Opened = Callable[[Feeds], Any]


def open_openvino(path: Path, threads: int) -> Opened:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    model = _library("openvino").Core().compile_model(path, "CPU", settings)
    inputs, _ = _names(path)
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
    os.environ["RUST_BACKTRACE"] = "0"  # It would bury the message.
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
    expr, path = mnn.expr, path.absolute()
    with tempfile.TemporaryDirectory() as folder:
        target = os.path.join(folder, "model.mnn")
        # The command `mnnconvert` wraps this, and also reports the use to its maker.
        command = ["mnnconvert", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", target]
        home = os.getcwd()
        try:
            os.chdir(folder)  # It keeps the weights there, in a file of a fixed name.
            _library("_tools").mnnconvert(command)
        finally:
            os.chdir(home)
        if not os.path.exists(target):
            raise ValueError("the converter refused it")
        module = mnn.nn.load_module_from_file(target, inputs, outputs, thread_num=threads or 4)

    def variable(array: Any) -> Any:
        kinds = {"f": ("f4", expr.float), "u": ("u1", expr.uint8)}
        ours, theirs = kinds.get(array.dtype.kind, ("i4", expr.int))
        return expr.const(array.astype(ours), list(array.shape), expr.NCHW, theirs)

    def run(feeds: Feeds) -> Any:
        results = module.forward([variable(feeds[name]) for name in inputs])
        return [np.array(expr.convert(result, expr.NCHW).read()) for result in results]

    return run


def open_webgpu(path: Path, threads: int) -> Opened:
    session = webgpu_session(path, threads)
    return lambda feeds: session.run(None, feeds)


def webgpu_session(path: Path, threads: int, options: Any = None) -> Any:
    """A software driver is slow, but rounds as a GPU does."""
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    runtime, devices = _library("onnxruntime"), _webgpu_devices()
    if not devices:
        raise Error("this machine has no WebGPU adapter")
    options = options or runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.add_provider_for_devices(devices[:1], {})
    return runtime.InferenceSession(path, options, enable_fallback=False)


@functools.cache
def _webgpu_devices() -> list[Any]:
    runtime, plugin = _library("onnxruntime"), _library("onnxruntime_ep_webgpu")
    runtime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [device for device in runtime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]


def version_of(libraries: Sequence[str]) -> str:
    """Imports them all, and gives the version of the first."""
    first, *_ = map(_library, libraries)
    return str(getattr(first, "__version__", None) or first.version()).split("-")[0]


def _library(name: str) -> Any:
    # Without these, OpenVINO and ONNX Runtime report their use to their makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if name == "openvino":
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module(name)
    except ImportError as error:
        extra = "webgpu" if name == "onnxruntime_ep_webgpu" else "engines"
        raise Error(f'this needs {name}: pip install "onnxhone[{extra}]"') from error


def _names(path: Path) -> tuple[list[str], list[str]]:
    """Of the inputs that have no default, and of the outputs."""
    graph = onnx.load(path, load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    return [v.name for v in graph.input if v.name not in stored], [v.name for v in graph.output]
