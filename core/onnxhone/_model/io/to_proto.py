"""From onnx-ir to ModelProto. The caller says where the bytes of large tensors go."""

from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir

from onnxhone._model.io import tensors
from onnxhone._model.io.carried import DEVICES, INFO, graph_extras, model_extras
from onnxhone._model.io.types import type_proto

Placer = Callable[[tensors.Tensor, onnx.TensorProto], None]
_Kind = ir.AttributeType


def embed(tensor: tensors.Tensor, proto: onnx.TensorProto) -> None:
    proto.raw_data = tensor.tobytes()


def to_proto(model: ir.Model, place: Placer = embed) -> onnx.ModelProto:
    proto = onnx.ModelProto(ir_version=model.ir_version)
    for name in ("producer_name", "producer_version", "domain", "model_version"):
        if (value := getattr(model, name)) is not None:
            setattr(proto, name, value)
    _notes(model, proto)
    _opsets(model.graph, proto)
    writer = Writer(place, model.ir_version)
    writer.graph(model.graph, proto.graph, main=True)
    for function in model.functions.values():
        writer.function(function, proto.functions.add())
    proto.MergeFrom(model_extras(model).rest)
    for configuration in model.device_configurations:
        proto.configuration.append(ir.serde.serialize_model_configuration(configuration))
    return proto


class Writer:
    def __init__(self, place: Placer = embed, ir_version: int = onnx.IR_VERSION) -> None:
        self._place = place
        # Before IR 4 an initializer had to be an input too, which a subgraph cannot afford.
        self._old = ir_version < 4
        self._types: dict[tuple[ir.DataType, int], onnx.TypeProto] = {}

    def graph(self, graph: ir.Graph, proto: onnx.GraphProto, main: bool = False) -> None:
        proto.name = graph.name or "graph"
        _notes(graph, proto)
        for value in graph.inputs:
            self._value(value, proto.input.add())
        for name, value in graph.initializers.items():
            if value.const_value is None:
                continue
            if self._old and not main and not value.is_graph_input():
                constant = proto.node.add(op_type="Constant", output=[name])
                self.attribute(ir.AttrTensor("value", value.const_value), constant.attribute.add())
                continue
            self._tensor(value.const_value, name, proto.initializer.add())
            if (info := value._metadata and value.meta.get(INFO)) and _fits(
                info, value.const_value
            ):
                proto.value_info.append(info)
                proto.value_info[-1].name = name
            if self._old and not value.is_graph_input():
                kind = ir.TensorType(value.const_value.dtype)
                proto.input.add(name=name, type=type_proto(kind, value.const_value.shape))
        self._nodes(graph, proto)
        for value in graph.outputs:
            self._value(value, proto.output.add())
        extras = graph_extras(graph)
        for value, sparse in extras.sparse.items():
            proto.sparse_initializer.append(sparse)
            proto.sparse_initializer[-1].values.name = value.name or ""
        proto.quantization_annotation.extend(extras.quantization)

    def function(self, function: ir.Function, proto: onnx.FunctionProto) -> None:
        proto.domain, proto.name = function.domain, function.name
        if function.overload:
            proto.overload = function.overload
        _notes(function, proto)
        _opsets(function.graph, proto)
        proto.input.extend(value.name or "" for value in function.inputs)
        proto.output.extend(value.name or "" for value in function.outputs)
        for attribute in function.attributes.values():
            if attribute.value is None:
                proto.attribute.append(attribute.name)
            else:
                self.attribute(attribute, proto.attribute_proto.add())
        for value in function.inputs:
            if value.type is not None:
                self._value(value, proto.value_info.add())
        self._nodes(function.graph, proto)
        for value in function.outputs:
            if value.type is not None and not value.is_graph_input():
                self._value(value, proto.value_info.add())

    def _nodes(self, graph: ir.Graph, proto: onnx.GraphProto | onnx.FunctionProto) -> None:
        add_node, add_info = proto.node.add, proto.value_info.add
        for node in graph:
            written = add_node(
                op_type=node.op_type,
                input=["" if value is None else value.name or "" for value in node.inputs],
                output=[value.name or "" for value in node.outputs],
                name=node.name or None,
                domain=node.domain or None,
                overload=node.overload or None,
            )
            _notes(node, written)
            for attribute in node.attributes.data.values():
                self.attribute(attribute, written.attribute.add())
            if node._metadata and DEVICES in node.meta:
                written.device_configurations.extend(node.meta[DEVICES])
            for devices in node.device_configurations:
                written.device_configurations.append(
                    ir.serde.serialize_node_device_configuration(devices)
                )
            for value in node.outputs:
                if value.type is not None and value.name and not value.is_graph_output():
                    self._value(value, add_info())

    def attribute(self, attribute: ir.Attr, proto: onnx.AttributeProto) -> None:
        kind, value = attribute.type, attribute.value
        if isinstance(value, onnx.AttributeProto):
            proto.CopyFrom(value)
            proto.name = attribute.name
            return
        proto.name, proto.type = attribute.name, kind  # type: ignore[assignment]
        if attribute.doc_string:
            proto.doc_string = attribute.doc_string
        if attribute.ref_attr_name:
            proto.ref_attr_name = attribute.ref_attr_name
        elif kind is _Kind.INT:
            proto.i = value
        elif kind is _Kind.INTS:
            proto.ints.extend(value)
        elif kind is _Kind.FLOAT:
            proto.f = value
        elif kind is _Kind.FLOATS:
            proto.floats.extend(value)
        elif kind is _Kind.STRING:
            proto.s = _encoded(value)
        elif kind is _Kind.STRINGS:
            proto.strings.extend(map(_encoded, value))
        elif kind is _Kind.TENSOR:
            self._tensor(value, value.name, proto.t)
        elif kind is _Kind.TENSORS:
            for tensor in value:
                self._tensor(tensor, tensor.name, proto.tensors.add())
        elif kind is _Kind.GRAPH:
            self.graph(value, proto.g)
        elif kind is _Kind.GRAPHS:
            for graph in value:
                self.graph(graph, proto.graphs.add())
        elif kind is _Kind.TYPE_PROTO:
            proto.tp.CopyFrom(type_proto(value.type, value.shape))
        else:
            ir.serde.serialize_attribute_into(proto, attribute)

    def _tensor(self, given: ir.TensorProtocol, name: str | None, proto: onnx.TensorProto) -> None:
        tensor = given if isinstance(given, tensors.Tensor) else tensors.adopt(given)
        if name:
            proto.name = name
        proto.data_type = tensor.dtype
        proto.dims.extend(tensor.dims)
        _notes(given, proto)
        if tensor.dtype == ir.DataType.STRING:
            proto.string_data.extend(map(_encoded, tensor.numpy().flat))
        elif tensor.nbytes >= tensors.LARGE:
            self._place(tensor, proto)
        else:
            embed(tensor, proto)

    def _value(self, value: ir.Value, proto: onnx.ValueInfoProto) -> None:
        proto.name = value.name or ""
        _notes(value, proto)
        kind, shape = value.type, value.shape
        if type(kind) is ir.TensorType and not kind.denotation:
            key = kind.dtype, id(shape)
            if key not in self._types:
                self._types[key] = type_proto(kind, shape)
            proto.type.CopyFrom(self._types[key])
        elif kind is not None:
            proto.type.CopyFrom(type_proto(kind, shape))


def _fits(info: onnx.ValueInfoProto, tensor: ir.TensorProtocol) -> bool:
    return bool(info.type.tensor_type.elem_type == tensor.dtype)


def _notes(item: Any, proto: Any) -> None:
    if item.doc_string:
        proto.doc_string = item.doc_string
    for key, value in item.metadata_props.items():
        proto.metadata_props.add(key=key, value=value)


def _opsets(graph: ir.Graph, proto: onnx.ModelProto | onnx.FunctionProto) -> None:
    for domain, version in graph.opset_imports.items():
        proto.opset_import.add(domain=domain, version=version)


def _encoded(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
