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
_NEEDS_ELEMENTS = {"Einsum", "GridSample", "GRU", "InstanceNormalization", "LSTM", "Resize", "RNN"}
_NEEDS_ELEMENTS |= {"ConcatFromSequence"}  # It lets an empty part of any shape pass.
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
            runtime, data = import_runtime(), _untrapped(model).SerializeToString()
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


def may_crash(inferred: onnx.ModelProto) -> bool:
    """Whether a kernel that ends the process on an empty tensor may get one."""
    graph = inferred.graph
    if all(node.op_type not in _NEEDS_ELEMENTS for node in all_nodes(graph)):
        return False
    shapes = (value.type.tensor_type.shape for value in (*graph.input, *graph.value_info))
    empty = any(d.HasField("dim_value") and not d.dim_value for s in shapes for d in s.dim)
    return empty or any(0 in t.dims and t.dims != [0] for t in graph.initializer)


def _untrapped(model: onnx.ModelProto) -> onnx.ModelProto:
    """The lowest integer over -1 ends the process, so a division by -1 is done as a product."""
    if all(node.op_type not in ("Div", "Mod") for node in model.graph.node):
        return model
    safe = onnx.shape_inference.infer_shapes(model)
    graph, nodes = safe.graph, list[onnx.NodeProto]()
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    make = onnx.helper.make_node
    for node in map(copy.deepcopy, model.graph.node):
        dtype = types.get(node.input[1]) if node.op_type in ("Div", "Mod") else None
        if dtype in (onnx.TensorProto.INT32, onnx.TensorProto.INT64):
            (a, b), (minus, flips, sign, x, y) = (
                node.input,
                (f"{node.output[0]}__{c}" for c in "abcde"),
            )
            graph.initializer.append(onnx.helper.make_tensor(minus, dtype, [], [-1]))
            graph.initializer.append(onnx.helper.make_tensor(f"{minus}1", dtype, [], [1]))
            nodes += [
                make("Equal", [b, minus], [flips]),
                make("Where", [flips, minus, f"{minus}1"], [sign]),
            ]
            nodes += [make("Mul", [a, sign], [x]), make("Mul", [b, sign], [y])]
            node.input[:] = x, y
        nodes.append(node)
    if len(nodes) == len(graph.node):
        return model
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    return safe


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
    lacking = "NOT_IMPLEMENTED" in text or "is not a registered function/op" in text
    return (NoKernelError if lacking else FailedError)(text)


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
