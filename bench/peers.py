"""Run another optimizer file to file with its defaults.

    python -m bench.peers TOOL IN OUT [MODEL_TYPE]

Each tool is imported only when it runs, because importing is part of what is measured.
"""

import importlib
import shutil
import sys
from collections.abc import Callable


def run_onnxslim(source: str, target: str) -> None:
    import onnxslim

    onnxslim.slim(source, target)


def run_onnxsim(source: str, target: str) -> None:
    # onnxsim imports torch if it is installed, as it is here only to build the corpus.
    sys.modules["torch"] = None  # type: ignore[assignment]
    import onnx
    import onnxsim

    onnx.save(onnxsim.simplify(source)[0], target)


def run_onnxoptimizer(source: str, target: str) -> None:
    import onnx
    import onnxoptimizer

    onnx.save(onnxoptimizer.optimize(onnx.load(source)), target)


def run_onnxscript(source: str, target: str) -> None:
    import onnx_ir
    import onnxscript.optimizer

    onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(source)), target)


def run_onnxruntime(source: str, target: str) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = target
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_transformer_optimizer(source: str, target: str, model_type: str = "bert") -> None:
    """ONNX Runtime's fusions for a family of transformers."""
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(source, model_type).save_model_to_file(target)


def run_floor(source: str, target: str) -> None:
    """What any optimizer built on onnx-ir must spend."""
    importlib.import_module("onnx")
    importlib.import_module("onnx_ir")
    shutil.copyfile(source, target)


RUNNERS: dict[str, Callable[..., None]] = {
    "onnxslim": run_onnxslim,
    "onnxsim": run_onnxsim,
    "onnxoptimizer": run_onnxoptimizer,
    "onnxscript": run_onnxscript,
    "runtime": run_onnxruntime,
    "transformers": run_transformer_optimizer,
    "floor": run_floor,
}

if __name__ == "__main__":
    RUNNERS[sys.argv[1]](*sys.argv[2:])
