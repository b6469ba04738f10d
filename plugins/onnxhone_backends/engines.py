"""The backends that are more than their files."""

import functools
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxhone import Backend, Error, Graph
from onnxhone_backends import drivers, mnn, opencv, openvino, ort, tensorrt, tract, webgpu
from onnxhone_backends.faults import Driven, Engine

_HERE = Path(__file__).parent


class OnnxRuntime(Engine):
    file, faults = _HERE / "onnxruntime.toml", (ort.FAULTS,)
    contextual, is_reference = ort.CONTEXTUAL, True

    def installed_version(self) -> str | None:
        try:
            return ".".join(drivers.version_of(["onnxruntime"]).split(".")[:2])
        except Error:
            return None

    def refusal(self, g: Graph, node: ir.Node) -> str | None:
        if not node.domain and not onnx.defs.has(node.op_type, g.main_opset):
            return None  # Some of the runtime's own operators are in ONNX's domain.
        is_early = self.version and tuple(map(int, self.version.split(".")[:2])) <= (1, 23)
        return super().refusal(g, node) or (ort.UNTIL_1_23.find(g, node) if is_early else None)


class OnnxRuntimeCuda(OnnxRuntime):
    file, is_reference = _HERE / "onnxruntime-cuda.toml", False


class OnnxRuntimeWebGpu(Driven):
    file, faults = _HERE / "onnxruntime-webgpu.toml", (ort.FAULTS,)
    contextual, driver = ort.CONTEXTUAL, drivers.open_webgpu

    def refusal(self, g: Graph, node: ir.Node) -> str | None:
        return webgpu.FAULTS.find(g, node) or super().refusal(g, node)

    def engine_version(self) -> str | None:
        return drivers.webgpu_version()


class OpenVino(Driven):
    libraries = ("openvino",)
    file, faults = _HERE / "openvino.toml", (openvino.FAULTS, openvino.NAN_FAULTS)
    driver = drivers.open_openvino


class OpenCv(Driven):
    libraries = ("cv2",)
    file, faults = _HERE / "opencv.toml", (opencv.FAULTS, opencv.FUSED_FAULTS, opencv.LAYOUT_FAULTS)
    contextual, driver = ("Mul",), drivers.open_opencv


class Tract(Driven):
    libraries = ("tract",)
    file, faults = _HERE / "tract.toml", (tract.FAULTS, tract.SIZE_FAULTS)
    driver = drivers.open_tract


class Mnn(Driven):
    libraries = ("MNN", "_tools")
    file, faults = _HERE / "mnn.toml", (mnn.FAULTS,)
    contextual, driver = ("Where",), drivers.open_mnn


class Portable(Engine):
    file = _HERE / "portable.toml"
    faults = (ort.FAULTS, openvino.FAULTS, opencv.FAULTS, tract.FAULTS, mnn.FAULTS)
    contextual = ort.CONTEXTUAL | {"Where"}
    _asked: tuple[ir.Value, bool] | None = None

    def refusal(self, g: Graph, node: ir.Node) -> str | None:
        if reason := super().refusal(g, node):
            return reason
        # Avoiding these costs many nodes, and in vain if OpenCV cannot open the model anyway.
        reason = opencv.LAYOUT_FAULTS.find(g, node)
        return reason if reason and g.inputs and self._opens_in_opencv(g) else None

    def _opens_in_opencv(self, g: Graph) -> bool:
        """Asked once of a graph: to ask after each rewrite would take quadratic time."""
        if self._asked is None or self._asked[0] is not g.inputs[0]:
            refused = any(_opencv_operators().refusal(g, node) for node in g.nodes())
            self._asked = g.inputs[0], not refused
        return self._asked[1]


class _OpenCvOperators(Backend):
    file = _HERE / "opencv-operators.toml"


_opencv_operators = functools.cache(_OpenCvOperators)


ENGINES = (
    *(OnnxRuntime, OnnxRuntimeCuda, OnnxRuntimeWebGpu),
    *(OpenVino, OpenCv, Tract, Mnn, tensorrt.TensorRt, Portable),
)
