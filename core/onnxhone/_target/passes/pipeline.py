"""Running passes in a row, on any of the forms in which a model can be given."""

import contextlib
import gc
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph import links
from onnxhone._graph.inference import Inference
from onnxhone._graph.names import Names
from onnxhone._model.io import reading, traversal, writing
from onnxhone._model.io.carried import DEVICES, model_extras
from onnxhone._model.io.to_proto import to_proto
from onnxhone._model.operators.custom import Operator
from onnxhone._rewrite.packs.selection import name_of
from onnxhone._rewrite.record import Report, census
from onnxhone._rewrite.run import Run

_Bytes = bytes | bytearray | memoryview
_SELDOM = 100_000  # New objects between collections.


class Pass:
    """A built-in pass. onnx-ir's `PassManager` takes it too."""

    in_place = changes_input = False
    _only_rewrites = False  # Whether all that it changes is in the record.

    def __call__(self, model: ir.Model) -> ir.Model:
        run = Run()
        source = getattr(model, "model", model)  # onnx-ir hands on a pass's result.
        result: ir.Model = like(source, apply_all([self], load(source), run))
        changed = bool(run.report.rewrites) or not self._only_rewrites
        return _Outcome.of(result, changed) if isinstance(result, ir.Model) else result

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        """May change `model`, which is sorted, and must leave it so."""
        raise NotImplementedError


class _Outcome(ir.Model):
    """A model that is also what onnx-ir's passes return."""

    modified = True

    @property
    def model(self) -> ir.Model:
        return self

    @classmethod
    def of(cls, model: ir.Model, modified: bool) -> ir.Model:
        outcome = cls.__new__(cls)
        for name in ir.Model.__slots__:
            setattr(outcome, name, getattr(model, name))
        outcome.modified = modified
        return outcome


@dataclass(frozen=True)
class Result:
    model: Any
    report: Report


class Pipeline:
    """Built-in passes, functions from `ir.Model` to `ir.Model`, and onnx-ir passes, in order."""

    def __init__(self, steps: Iterable[Callable[[ir.Model], Any]]) -> None:
        self._steps = list(steps)
        for step in self._steps:
            if isinstance(step, type) or not callable(step):
                raise Error(f"{step!r} is not a pass: give a function, or an instance of a pass")

    def run(self, model: Any, *, strict: bool = False, stop_after: int | None = None) -> Result:
        """The result's model has the form that `optimize` gives for `model`."""
        run = Run(strict, stop_after)
        result = like(model, apply_all(self._steps, load(model), run))
        run.report.seconds = time.perf_counter() - run.start
        return Result(result, run.report)


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """A run builds one large graph and frees little: collecting takes a quarter of its time."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _SELDOM:
        yield
        return
    gc.set_threshold(_SELDOM, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@seldom_collecting()
def apply_all(steps: Iterable[Any], model: ir.Model, run: Run) -> ir.Model:
    run.report.before = census(model)
    try:
        for step in steps:
            is_own = isinstance(step, Pass)
            model = step._apply(model, run) if is_own else apply_foreign(step, model)
    finally:  # The report of a failed run shows how far it came.
        run.report.after = census(model)
        run.report.after.file_bytes = None
        run.report.patterns = {k: t for k, t in run.report.patterns.items() if t.fired}
    return model


def apply_foreign(step: Callable[[ir.Model], Any], model: ir.Model) -> ir.Model:
    """Run a user's pass, and check and sort what it leaves."""
    result = step(like(model, model))
    result = model if result is None else getattr(result, "model", result)
    if not isinstance(result, ir.Model):
        raise Error(f"the pass {name_of(step)} returned {type(result).__name__}, not an ir.Model")
    _rename_clashes(result.graph, set(), Names.of_values(traversal.graphs(result.graph)))
    try:
        return reading.copy(result, foreign=True)
    except Error as error:
        raise Error(f"the pass {name_of(step)} left an invalid model: {error}") from error


def _rename_clashes(graph: ir.Graph, outer: set[str | None], names: Names) -> None:
    """onnx-ir names new values without regard to other scopes."""
    own = set[str | None]()
    for value in sorted(traversal.values(graph), key=lambda v: not v.is_graph_output()):
        if value.name in own or value.name in outer:
            value.name = names.fresh(value.name or "value")
        own.add(value.name)
    outer |= own
    for node in graph:
        for inner in traversal.subgraphs(node):
            _rename_clashes(inner, outer, names)
    outer -= own


@seldom_collecting()
def load(model: Any) -> ir.Model:
    """A model of our own to change, from any form in which users hold one."""
    if isinstance(model, str | os.PathLike):
        return reading.read(model)
    if _is_program(model):
        model = model.model
    elif hasattr(model, "to_model_proto"):
        model = _script_model(model)
    if not isinstance(model, ir.Model | onnx.ModelProto | _Bytes):
        kinds = "a path, bytes, a ModelProto, an ir.Model, an ONNXProgram or an onnxscript function"
        raise Error(f"a model is {kinds}, not {type(model).__name__}")
    try:
        if isinstance(model, _Bytes):
            model = reading.from_bytes(bytes(model))
        if isinstance(model, ir.Model):
            return reading.copy(model, foreign=True)
        return reading.from_memory(model)
    except Error as error:
        raise Error(f"the model is not valid: {error}") from error


def _is_program(model: Any) -> bool:
    """Whether it is PyTorch's `ONNXProgram`. Importing torch to ask would take seconds."""
    return hasattr(model, "exported_program") and isinstance(getattr(model, "model", 0), ir.Model)


def _script_model(script: Any) -> onnx.ModelProto:
    """onnxscript leaves references to attributes in its model. They get their defaults."""
    function = script.to_function_proto()
    if function.attribute:
        raise Error(
            f"the script's attribute {function.attribute[0]!r} has no default, so it is no model"
        )
    model: onnx.ModelProto = script.to_model_proto()
    defaults, graphs = {a.name: a for a in function.attribute_proto}, [model.graph]
    for graph in graphs:
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if (name := attribute.name) and attribute.ref_attr_name in defaults:
                attribute.CopyFrom(defaults[attribute.ref_attr_name])
                attribute.name = name
            graphs += [attribute.g] if attribute.HasField("g") else []
    return model


def like(given: Any, model: ir.Model) -> Any:
    """`model` in the form that goes with what the caller gave."""
    if _is_program(given):
        return type(given)(like(given.model, model), given.exported_program)
    if isinstance(given, _Bytes):
        return writing.as_bytes(model)
    if not isinstance(given, ir.Model):
        return to_proto(model)
    if model.ir_version < 4:  # Initializers had to be inputs too, which only the main graph allows.
        for inner in traversal.graphs(model.graph)[1:]:
            for name, value in list(inner.initializers.items()):
                if not value.is_graph_input():
                    del inner.initializers[name]
                    node = ir.node(
                        "Constant", [], {"value": value.const_value}, outputs=[value], name=""
                    )
                    links.reorder(inner, [node, *inner])
        model.graph.inputs.extend(model.graph.initializers.values())
    _restore_devices(model)
    return _with_plain_strings(model)


def _restore_devices(model: ir.Model) -> None:
    """They ride along as protos, and go back to the fields that onnx-ir saves."""
    rest = model_extras(model).rest
    if not getattr(rest, "configuration", None):
        return
    model.device_configurations = tuple(
        map(ir.serde.deserialize_model_configuration, rest.configuration)
    )
    rest.ClearField("configuration")
    for body in (model.graph, *(function.graph for function in model.functions.values())):
        values = {
            v.name or "": v for graph in traversal.graphs(body) for v in traversal.values(graph)
        }
        for node in traversal.walk(body):
            node.device_configurations = tuple(
                ir.serde.deserialize_node_device_configuration(proto, values)
                for proto in node.meta.pop(DEVICES, ())
            )


def _with_plain_strings(model: ir.Model) -> ir.Model:
    """onnx-ir can write strings only from its own class of tensor."""

    def plain(tensor: Any) -> Any:
        if tensor is None or tensor.dtype != ir.DataType.STRING:
            return tensor
        return ir.StringTensor(list(tensor.numpy().flat), shape=tensor.shape, name=tensor.name)

    for body in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in traversal.graphs(body):
            for value in graph.initializers.values():
                value.const_value = plain(value.const_value)
        for node in traversal.walk(body):
            for name, attribute in list(node.attributes.items()):
                if attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, plain(attribute.value))
    return model


def infer(model: ir.Model, run: Run, fresh: bool = True) -> Inference:
    def on_fault(operator: Operator, fault: str) -> None:
        run.complain(f"the operator {operator.name} of a pack {fault}", operator.name)

    inference = Inference(model, run.operators, on_fault, run.strict)
    if fresh:
        inference.refresh()
    return inference
