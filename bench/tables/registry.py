"""Ask one installation of ONNX Runtime for its kernels, and which of some models it opens.

    python -m bench.tables.registry MODELS.pickle

The file maps keys to serialized models. This prints JSON, and imports nothing but the runtime.
"""

import json
import pickle
import sys
from pathlib import Path

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import (
    get_all_operator_schema,
    get_all_opkernel_def,
)


def opens(model: bytes) -> bool:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception:
        return False
    return True


def main(models: str) -> None:
    onnxruntime.set_default_logger_severity(4)
    kernels = [
        (kernel.domain, kernel.op_name, *kernel.version_range, kernel.type_constraints)
        for kernel in get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider"
    ]
    opened = [key for key, model in pickle.loads(Path(models).read_bytes()).items() if opens(model)]
    giving_t = [
        f"{schema.domain}::{schema.name}"
        for schema in get_all_operator_schema()
        if schema.domain == "com.microsoft" and schema.outputs and schema.outputs[0].typeStr == "T"
    ]
    answer = {"kernels": kernels, "opened": opened, "giving_t": giving_t}
    print(json.dumps(answer | {"version": onnxruntime.__version__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
