"""Running a small model, around the cases in which ONNX Runtime gives no sound answer."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnxhone._check.running.runner import CannotRunError, Feeds, NoKernelError
from onnxhone._check.search import sessions
from onnxhone._check.search.instance import all_nodes
from onnxhone._model.operators.custom import operator_key
from onnxhone._target.backends.runtime import import_runtime

# For "domain::Op", a function from arrays, and attributes as keywords, to an array or several.
Reference = Mapping[str, Callable[..., Any]]
_NEEDS_ELEMENTS = {"Einsum", "GridSample", "GRU", "InstanceNormalization", "LSTM", "Resize", "RNN"}
_NEEDS_ELEMENTS |= {"ConcatFromSequence"}  # It lets an empty part of any shape pass.
_NEEDS_ELEMENTS |= {"ConvInteger", "QLinearConv"}  # They leave an empty sum unwritten.


class Session:
    """A model in ONNX Runtime; in onnx's evaluator if it holds an operator of `reference`."""

    def __init__(self, model: onnx.ModelProto, reference: Reference | None = None) -> None:
        custom = {(node.domain, node.op_type) for node in all_nodes(model.graph) if node.domain}
        self._names, self._ahead = {value.name for value in model.graph.input}, dict[int, Any]()
        self._run: Callable[[Sequence[Feeds]], list[Any]]
        if reference and not custom.isdisjoint(map(operator_key, reference)):
            self._run = _evaluator(model, reference)
        elif custom - {(f.domain, f.name) for f in model.functions} <= _registered():
            sound = _untrapped(_rounded(model))
            self._run = functools.partial(sessions.run, sound.SerializeToString())
        else:
            raise NoKernelError("ONNX Runtime does not know one of its operators")

    def load(self) -> "Session":
        self._run([])
        return self

    def run_ahead(self, sets: Sequence[Feeds]) -> None:
        """Many at once take less time. A call with one of them then has its answer."""
        try:
            results = self._run(
                [{k: v for k, v in feeds.items() if k in self._names} for feeds in sets]
            )
        except CannotRunError as error:
            results = [error] * len(sets)
        self._ahead = {id(feeds): (feeds, result) for feeds, result in zip(sets, results)}

    def __call__(self, feeds: Feeds) -> Any:
        kept = self._ahead
        if id(feeds) not in kept:
            self.run_ahead([feeds])
        (_, result), self._ahead = self._ahead[id(feeds)], kept
        if isinstance(result, CannotRunError):
            raise result.with_traceback(None)
        return result


@functools.cache
def _registered() -> set[tuple[str, str]]:
    schemas = import_runtime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return {(schema.domain, schema.name) for schema in schemas}


def with_inner_values(model: onnx.ModelProto) -> onnx.ModelProto:
    opened, known = copy.deepcopy(model), {output.name for output in model.graph.output}
    for node in model.graph.node:
        for name in filter(None, node.output):
            if name not in known:
                opened.graph.output.add(name=name)
    return opened


def has_fragile_kernel(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _NEEDS_ELEMENTS for node in all_nodes(model.graph))


def may_crash(inferred: onnx.ModelProto) -> bool:
    """Whether a kernel that ends the process on an empty tensor may get one."""
    graph = inferred.graph
    if not has_fragile_kernel(inferred):
        return False
    shapes = (value.type.tensor_type.shape for value in (*graph.input, *graph.value_info))
    empty = any(d.HasField("dim_value") and not d.dim_value for s in shapes for d in s.dim)
    return empty or any(0 in t.dims and t.dims != [0] for t in graph.initializer)


def _rounded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The runtime drops a Cast to float16 before a node that it computes in float32, unless an
    Identity stands between them."""

    def narrows(node: onnx.NodeProto) -> bool:
        types = (a.i for a in node.attribute if a.name == "to")
        return node.op_type == "Cast" and onnx.TensorProto.FLOAT16 in types

    if not any(map(narrows, model.graph.node)):
        return model
    kept = copy.deepcopy(model)
    for index, node in reversed([*enumerate(kept.graph.node)]):
        if narrows(node):
            name, node.output[0] = node.output[0], f"{node.output[0]}__rounded"
            kept.graph.node.insert(
                index + 1, onnx.helper.make_node("Identity", node.output, [name])
            )
    return kept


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
            a, b = node.input
            minus, flips, sign, x, y = (f"{node.output[0]}__{c}" for c in "abcde")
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


def _evaluator(model: onnx.ModelProto, reference: Reference) -> Any:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    def operator(name: str, function: Callable[..., Any]) -> Any:
        def run(self: Any, *inputs: Any, **attributes: Any) -> Sequence[Any]:
            results = function(*inputs, **attributes)
            return tuple(results) if isinstance(results, tuple | list) else (np.asarray(results),)

        domain, op_type = operator_key(name)
        # Without a schema of its own, it would get that of the standard operator of its name.
        return type(op_type, (OpRun,), {"op_domain": domain, "op_schema": None, "_run": run})

    def attempt(verb: str, function: Callable[..., Any], *given: Any, **settings: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return function(*given, **settings)
        except Exception as error:  # Its errors share no narrower base.
            return sessions.failure("onnx's evaluator", verb, type(error).__name__, str(error))

    opened = attempt(
        "load", ReferenceEvaluator, model, new_ops=[operator(*i) for i in reference.items()]
    )
    if isinstance(opened, CannotRunError):
        raise opened
    return lambda sets: [attempt("run", opened.run, None, feeds) for feeds in sets]
