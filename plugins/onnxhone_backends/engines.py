"""The backends that are more than their files."""

from pathlib import Path

from onnxhone_backends import mnn, opencv, openvino, ort, tract
from onnxhone_backends.faults import Engine

_HERE = Path(__file__).parent


class OnnxRuntime(Engine):
    file, faults = _HERE / "onnxruntime.toml", (ort.FAULTS,)
    contextual = ort.CONTEXTUAL


class OnnxRuntimeCuda(Engine):
    file, faults = _HERE / "onnxruntime-cuda.toml", (ort.FAULTS,)
    contextual = ort.CONTEXTUAL


class OpenVino(Engine):
    file, faults = _HERE / "openvino.toml", (openvino.FAULTS,)


class OpenCv(Engine):
    file, faults = _HERE / "opencv.toml", (opencv.FAULTS, opencv.FUSED_FAULTS)
    contextual = ("Mul",)


class Tract(Engine):
    file, faults = _HERE / "tract.toml", (tract.FAULTS, tract.SIZE_FAULTS)


class Mnn(Engine):
    file, faults = _HERE / "mnn.toml", (mnn.FAULTS,)
    contextual = ("Where",)


class Portable(Engine):
    file = _HERE / "portable.toml"
    faults = (ort.FAULTS, openvino.FAULTS, opencv.FAULTS, tract.FAULTS, mnn.FAULTS)
    contextual = ort.CONTEXTUAL | {"Where"}


ENGINES = (OnnxRuntime, OnnxRuntimeCuda, OpenVino, OpenCv, Tract, Mnn, Portable)
