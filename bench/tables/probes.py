"""One-node models, made of ONNX's operator cases, that find out what an engine runs."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from bench.engines.trials import Trial, relative_error
from bench.providers.webgpu import HELPER
from bench.tables.cases import Case
from bench.tables.entries import allowed_types, data_variable, element_type, schema_at

COMMON_TYPES = ("bool", "float32", "int32", "int64")
TYPES = (*COMMON_TYPES, "float16", "float64", "int8", "uint8")
OPSETS = range(11, 25)
_FED = {"float32", "int32", "int64"}  # Not all engines take other inputs, so a Cast makes those.
_OF_SIZES = {"BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "MelWeightMatrix"}


class Probe(NamedTuple):
    """`free` holds the positions of the inputs that are not constants."""

    case: Case
    opset: int
    free: frozenset[int]
    trial: Trial

    @property
    def schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.case.node.op_type, self.opset)

    @property
    def dtype(self) -> str:
        arrays = [self.case.feeds[name] for name in _data_inputs(self.case)]
        return arrays[0].dtype.name if arrays else "float32"

    def default(self, name: str) -> Any:
        known = self.schema.attributes.get(name)
        return _value(known.default_value) if known else None

    def attribute(self, name: str) -> Any:
        given = [_value(a) for a in self.case.node.attribute if a.name == name]
        return given[0] if given else self.default(name)


def _value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _data_inputs(case: Case) -> list[str]:
    schema = onnx.defs.get_schema(case.node.op_type, case.opset)
    formals = [*schema.inputs, *schema.inputs[-1:] * len(case.node.input)]
    variable = data_variable(schema)
    return [x for x, formal in zip(case.node.input, formals) if x and formal.type_str == variable]


def _retyped(case: Case, dtype: str) -> Case:
    """Integers are small and positive, so that nothing overflows or divides by zero."""
    feeds = dict(case.feeds)
    for name in _data_inputs(case):
        array = feeds[name].astype("f8")
        if dtype == "bool":
            array = array > array.mean()
        elif not dtype.startswith("float"):
            array = np.nan_to_num(np.abs(array * 3), posinf=1).round() % 4 + 1
        feeds[name] = np.asarray(array).astype(dtype)
    return case._replace(feeds=feeds, expected={})


def _node(case: Case, schema: onnx.defs.OpSchema) -> onnx.NodeProto:
    """The node as an exporter writes it in this version: with its strides and its axis."""
    node = onnx.NodeProto()
    node.CopyFrom(case.node)
    later = onnx.defs.get_schema(node.op_type, case.opset)
    while len(node.input) > schema.max_input:
        name, given = later.inputs[len(node.input) - 1].name, node.input.pop()
        if given and case.feeds[given].size:
            node.attribute.append(helper.make_attribute(name, case.feeds[given].tolist()))
    given = {attribute.name: attribute for attribute in node.attribute}
    if "kernel_shape" in given and "strides" not in given:
        ones = [1] * len(given["kernel_shape"].ints)
        node.attribute.append(helper.make_attribute("strides", ones))
    if node.op_type.endswith("Softmax") and "axis" not in given:
        node.attribute.append(helper.make_attribute("axis", -1))
    return node


def _model(case: Case, opset: int, free: frozenset[int]) -> tuple[onnx.ModelProto, dict[str, Any]]:
    node = _node(case, onnx.defs.get_schema(case.node.op_type, opset))
    nodes, constants, feeds = [], [], {}
    for index, name in enumerate(node.input):
        if not name:
            continue
        array = case.feeds[name]
        is_size = array.dtype.kind == "i" and array.ndim < 2 and name not in _data_inputs(case)
        if index not in free:
            constants.append(numpy_helper.from_array(array, name))
        elif is_size or node.op_type in _OF_SIZES:
            # Exporters compute such operands from sizes, which an engine may know in advance.
            feeds[f"{name}_sized"] = np.ones(3, "f4")
            constants.append(numpy_helper.from_array(np.asarray(array - 3), f"{name}_less"))
            constants.append(numpy_helper.from_array(np.array(0), f"{name}_first"))
            to = element_type(array.dtype.name)
            nodes += [
                helper.make_node("Shape", [f"{name}_sized"], [f"{name}_shape"]),
                helper.make_node("Gather", [f"{name}_shape", f"{name}_first"], [f"{name}_size"]),
                helper.make_node("Cast", [f"{name}_size"], [f"{name}_three"], to=to),
                helper.make_node("Add", [f"{name}_three", f"{name}_less"], [name]),
            ]
        elif array.dtype.name in _FED:
            feeds[name] = array
        else:
            feeds[f"{name}_fed"] = array.astype("f4" if array.dtype.kind == "f" else "i4")
            to = element_type(array.dtype.name)
            nodes.append(helper.make_node("Cast", [f"{name}_fed"], [name], to=to))
    made = [name for name in node.output if name]
    nodes += [node, *(helper.make_node("Cast", [name], [f"{name}_read"], to=1) for name in made)]
    for number, other in enumerate(nodes):
        other.name = "" if other is node else f"{HELPER}{number}"
    inputs = [
        helper.make_tensor_value_info(name, element_type(array.dtype.name), array.shape)
        for name, array in feeds.items()
    ]
    outputs = [helper.make_tensor_value_info(f"{name}_read", 1, None) for name in made]
    graph = helper.make_graph(nodes, "main", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def _probe(case: Case, opset: int, free: frozenset[int]) -> Iterator[Probe]:
    """Nothing if ONNX Runtime does not run it, or, in an earlier version, not as the case says."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        model, feeds = _model(case, opset, free)
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, enable_fallback=0
        )
        results = session.run(None, feeds)
    except Exception:
        return
    errors = [relative_error(*pair) for pair in zip(results, case.expected.values())]
    if max(errors, default=0) > 1e-3 or not all(result.size for result in results):
        return
    for output, result in zip(model.graph.output, results):
        output.CopyFrom(helper.make_tensor_value_info(output.name, 1, result.shape))
    expected = {output.name: result for output, result in zip(model.graph.output, results)}
    yield Probe(case, opset, free, Trial(model.SerializeToString(), feeds, expected, limit_s=4))


def _versions(operator: str) -> list[int]:
    """An opset for each version of the operator: 18 if it can be, else the nearest."""
    nearest = sorted(OPSETS, key=lambda opset: -abs(opset - 18))
    found = {s.since_version: opset for opset in nearest if (s := schema_at(operator, opset))}
    return sorted(found.values())


def of_cases(found: list[Case], constants: bool) -> Iterator[Probe]:
    """Each case, in the earliest version since opset 13 that has its form.

    With `constants`, the first input alone is not constant; without, all data are fed.
    """

    def within(types: tuple[str, ...]) -> list[Case]:
        return [
            case
            for case in found
            if case.feeds and "training" not in case.name
            if all(a.dtype.name in types and a.size for a in (case.feeds | case.expected).values())
        ]

    for case in within(COMMON_TYPES) or within(TYPES):
        data = [] if constants else _data_inputs(case)
        free = frozenset(i for i, name in enumerate(case.node.input) if name in data or not i)
        opsets = [opset for opset in _versions(case.node.op_type) if opset >= 13]
        yield from [probe for opset in opsets for probe in _probe(case, opset, free)][:1]


def in_other_versions(probe: Probe) -> Iterator[Probe]:
    for opset in _versions(probe.case.node.op_type):
        if opset != probe.opset:
            yield from _probe(probe.case, opset, probe.free)


def in_other_types(probe: Probe, types: Iterable[str]) -> Iterator[Probe]:
    """Each in the earliest version that allows it, from that of the probe on."""
    operator = probe.case.node.op_type
    if _data_inputs(probe.case) and operator not in _OF_SIZES and "Quantize" not in operator:
        for dtype in sorted(set(types) - {probe.dtype}):
            opsets = [
                opset
                for opset in _versions(operator)
                if opset >= probe.opset
                if dtype in allowed_types(onnx.defs.get_schema(operator, opset))
            ]
            for opset in opsets[:1]:
                yield from _probe(_retyped(probe.case, dtype), opset, probe.free)


def with_a_free_input(probe: Probe) -> Iterator[Probe]:
    for index, name in enumerate(probe.case.node.input[: probe.schema.max_input]):
        if name and index not in probe.free:
            yield from _probe(probe.case, probe.opset, probe.free | {index})
