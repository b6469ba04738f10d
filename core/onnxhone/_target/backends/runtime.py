"""Opening a model in ONNX Runtime."""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnxhone._errors import Error

CPU = "CPUExecutionProvider"
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}  # Or it reports each session to its maker.
_SMALL = 1 << 20  # Bytes. Starting threads takes longer than running such a model.


def import_runtime() -> Any:
    os.environ.update(NO_TELEMETRY)
    try:
        import onnxruntime
    except ImportError as error:
        raise Error('this needs ONNX Runtime: pip install "onnxhone[verify]"') from error
    return onnxruntime


def version() -> str:
    return import_runtime().__version__  # type: ignore[no-any-return]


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


def open_reference(source: Path | bytes) -> Callable[[Any], Any]:
    opened = reference_session(source)
    return lambda feeds: opened.run(None, feeds)


def open_traced(path: Path) -> Callable[[Any], list[set[str]]]:
    """A function from sets of inputs to the names of the nodes that ran on each, if it worked."""

    def nodes_run(sets: Any) -> list[set[str]]:
        traced = reference_session(path, enable_profiling=True, profile_file_prefix=str(path))
        worked, ran = list[int](), [set[str]()]
        for number, feeds in enumerate(sets):
            with contextlib.suppress(Exception):  # The runtime's errors share no narrower base.
                traced.run(None, feeds)
                worked.append(number)
        for event in json.loads(Path(traced.end_profiling()).read_bytes()):
            ran += [set()] if event["name"] == "model_run" else []
            ran[-1].add(event["name"].removesuffix("_kernel_time"))
        found = dict(enumerate(ran))
        if len(ran) - 1 != len(sets) > len(worked):  # Failed runs left no mark between the others.
            found = dict(zip(worked, nodes_run([sets[number] for number in worked])))
        return [found[number] if number in worked else set() for number in range(len(sets))]

    return nodes_run
