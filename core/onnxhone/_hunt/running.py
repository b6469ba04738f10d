"""Running a small model held in memory."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnxhone._backends.backend import import_runtime
from onnxhone._hunt.instance import Feeds, all_nodes
from onnxhone._operators.custom import operator_key

# For "domain::Op", a function from arrays, and attributes as keywords, to an array or several.
Reference = Mapping[str, Callable[..., Any]]
Session = Callable[[Feeds], list[Any]]


class FailedError(Exception):
    """The model does not load, or does not run on these inputs."""


class NoKernelError(FailedError):
    """It is valid, but ONNX Runtime does not implement it."""


def session(model: onnx.ModelProto, reference: Reference | None = None) -> Session:
    """In ONNX Runtime; in onnx's reference evaluator if it holds an operator of `reference`."""
    nodes = all_nodes(model.graph) if reference else ()
    custom = {(n.domain, n.op_type) for n in nodes} & set(map(operator_key, reference or ()))
    try:
        if custom:
            opened = _evaluator(model, reference or {})
        else:
            runtime, data = import_runtime(), model.SerializeToString()
            opened = runtime.InferenceSession(data, _options(), ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise _failure(error) from error
    names = {value.name for value in model.graph.input}

    def run(feeds: Feeds) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                return list(opened.run(None, {k: v for k, v in feeds.items() if k in names}))
        except Exception as error:
            raise _failure(error) from error

    return run


def with_inner_values(model: onnx.ModelProto) -> onnx.ModelProto:
    opened, known = copy.deepcopy(model), {output.name for output in model.graph.output}
    for node in model.graph.node:
        for name in filter(None, node.output):
            if name not in known:
                opened.graph.output.add(name=name)
    return opened


@functools.cache
def _options() -> Any:
    runtime = import_runtime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return options


def _failure(error: Exception) -> FailedError:
    text = " ".join(str(error).split())[:300]
    return (NoKernelError if "NOT_IMPLEMENTED" in text else FailedError)(text)


def _evaluator(model: onnx.ModelProto, reference: Reference) -> Any:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    def operator(name: str, function: Callable[..., Any]) -> Any:
        def run(self: Any, *inputs: Any, **attributes: Any) -> Sequence[Any]:
            results = function(*inputs, **attributes)
            return tuple(results) if isinstance(results, tuple | list) else (np.asarray(results),)

        domain, op_type = operator_key(name)
        return type(op_type, (OpRun,), {"op_domain": domain, "_run": run})

    return ReferenceEvaluator(model, new_ops=[operator(*item) for item in reference.items()])
