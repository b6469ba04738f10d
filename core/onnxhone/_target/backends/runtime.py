"""Opening a model in ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

from onnxhone._errors import Error

CPU = "CPUExecutionProvider"
_SMALL = 1 << 20  # Bytes. Starting threads takes longer than running such a model.


def import_runtime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise Error('this needs ONNX Runtime: pip install "onnxhone[verify]"') from error
    return onnxruntime


def session(source: Path | bytes, provider: str, **settings: Any) -> Any:
    """`settings` are attributes of `SessionOptions`."""
    runtime = import_runtime()
    if provider != CPU and provider not in runtime.get_available_providers():
        raise Error(f"the installed ONNX Runtime has no {provider}")
    options = runtime.SessionOptions()
    for name, setting in {"log_severity_level": 4, **settings}.items():
        setattr(options, name, setting)
    # An idle session's threads would spin, and slow the one that is running.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return runtime.InferenceSession(os.fspath(source), options, [provider])


def reference_session(source: Path | bytes, **settings: Any) -> Any:
    """With the runtime's optimizer off, so that it computes what the model says."""
    if isinstance(source, bytes) or source.stat().st_size < _SMALL:
        settings |= {"intra_op_num_threads": 1, "enable_cpu_mem_arena": False}
    level = import_runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
    return session(source, CPU, graph_optimization_level=level, **settings)
