"""From ModelProto to onnx-ir, checking as it goes. The proto is neither changed nor shared.

onnx-ir's own reader fails on maps, drops sparse initializers, accepts undefined names and cycles,
and takes several times as long.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import onnx
import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._model.io import tensors, traversal
from onnxhone._model.io.carried import DEVICES, INFO, graph_extras, model_extras
from onnxhone._model.io.types import read_type

Resolver = Callable[[onnx.TensorProto], tensors.Tensor]
M = TypeVar("M")
_Kind = ir.AttributeType
_KINDS = {int(kind): kind for kind in _Kind}
_PLAIN_FIELDS = {_Kind.INT: "i", _Kind.FLOAT: "f", _Kind.INTS: "ints", _Kind.FLOATS: "floats"}


def from_proto(proto: onnx.ModelProto, external: Resolver) -> ir.Model:
    """The model in `proto`, sorted. `external` gives each tensor whose data lies elsewhere."""
    if not proto.HasField("graph"):
        raise Error("it has no graph, so it is not an ONNX model")
    if not proto.opset_import:
        raise Error("it imports no opset: it is truncated, or not an ONNX model")
    reader = _Reader(external)
    graph = reader.graph(proto.graph)
    graph.opset_imports.update(_opsets(proto.opset_import))
    if proto.ir_version < 4:
        # These had to be listed as inputs, and are constants even so.
        graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    functions = [reader.function(function) for function in proto.functions]
    named = ("producer_name", "producer_version", "domain", "model_version", "doc_string")
    model = ir.Model(
        graph,
        ir_version=proto.ir_version,
        functions=functions,
        metadata_props=_metadata(proto),
        **{name: getattr(proto, name) for name in named if proto.HasField(name)},
    )
    extras = model_extras(model)
    extras.rest.training_info.extend(map(reader.embedded, proto.training_info))
    if configurations := getattr(proto, "configuration", None):
        extras.rest.configuration.extend(configurations)
    extras.pinned = reader.pinned | _names_used_in_training(proto)
    return model


class _Reader:
    def __init__(self, external: Resolver) -> None:
        self.external = external
        self.pinned = set[str]()
        self.scopes: list[dict[str, ir.Value]] = []
        self.renamed = 0

    def graph(self, proto: onnx.GraphProto) -> ir.Graph:
        self.scopes.append(scope := dict[str, ir.Value]())
        inputs = [_annotate(self.define(info.name), info) for info in proto.input]
        initializers: dict[str, ir.Value] = {}
        for stored in proto.initializer:
            if (name := stored.name) in initializers:
                raise Error(f"the initializer {name!r} is defined more than once")
            value = initializers[name] = scope.get(name) or self.define(name)
            value.const_value = tensor = self.tensor(stored)
            if value.type is None:
                value.type, value.shape = ir.TensorType(tensor.dtype), tensor.shape
        sparse = {
            scope.get(s.values.name) or self.define(s.values.name): self.embedded(s)
            for s in proto.sparse_initializer
        }
        nodes = self.nodes(proto.node, proto.value_info)
        outputs = [self.output(info.name, nodes) for info in proto.output]
        for value, info in zip(outputs, proto.output):
            if value not in inputs:
                _annotate(value, info)
        self.scopes.pop()
        graph = ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            initializers=list(initializers.values()),
            name=proto.name,
            doc_string=proto.doc_string or None,
            metadata_props=_metadata(proto),
        )
        if sparse or proto.quantization_annotation:
            extras = graph_extras(graph)
            extras.sparse, extras.quantization = sparse, list(proto.quantization_annotation)
            for note in extras.quantization:
                self.pinned |= {
                    note.tensor_name,
                    *(p.value for p in note.quant_parameter_tensor_names),
                }
        return graph

    def function(self, proto: onnx.FunctionProto) -> ir.Function:
        self.scopes.append({})
        inputs = [self.define(name) for name in proto.input]
        nodes = self.nodes(proto.node, proto.value_info)
        graph = ir.Graph(
            inputs,
            [self.output(name, nodes) for name in proto.output],
            nodes=nodes,
            opset_imports=_opsets(proto.opset_import),
            doc_string=proto.doc_string or None,
            metadata_props=_metadata(proto),
        )
        self.scopes.pop()
        attributes = [ir.Attr(name, _Kind.UNDEFINED, None) for name in proto.attribute]
        attributes += map(self.attribute, proto.attribute_proto)
        return ir.Function(
            proto.domain, proto.name, proto.overload, graph=graph, attributes=attributes
        )

    def define(self, name: str) -> ir.Value:
        scope = self.scopes[-1]
        if name in scope:
            raise Error(f"the value {name!r} is defined more than once")
        value = ir.Value(name=name)
        if name:
            scope[name] = value
            # Nodes move, so a name must not recur in a subgraph even where the order allows it.
            if len(self.scopes) > 1 and any(name in outer for outer in self.scopes[:-1]):
                self.renamed += 1
                value.name = f"{name}__inner{self.renamed}"
        return value

    def find(self, name: str, reader: str) -> ir.Value:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        raise Error(f"{reader} reads {name!r}, which is not defined")

    def output(self, name: str, nodes: list[ir.Node]) -> ir.Value:
        value = self.find(name, "an output of the graph")
        if name not in self.scopes[-1]:
            # onnx-ir lets only the graph that defines a value return it.
            result = self.define(name)
            nodes.append(ir.Node("", "Identity", [value], outputs=[result], name=""))
            return result
        return value

    def nodes(
        self, protos: Sequence[onnx.NodeProto], infos: Iterable[onnx.ValueInfoProto]
    ) -> list[ir.Node]:
        protos, scope, nodes = list(protos), self.scopes[-1], list[ir.Node]()
        outputs = [[self.define(name) for name in proto.output] for proto in protos]
        for info in infos:
            if (value := scope.get(info.name)) is None:
                continue
            if value.type is None:
                _annotate(value, info)
            elif value.const_value is not None and _says_more(info):
                value.meta[INFO] = info
        for proto, results in zip(protos, outputs):
            inputs = [
                (scope.get(name) or self.find(name, f"{proto.op_type} node {proto.name!r}"))
                if name
                else None
                for name in proto.input
            ]
            node = ir.Node(
                proto.domain,
                proto.op_type,
                inputs,
                [self.attribute(attribute) for attribute in proto.attribute],
                overload=proto.overload,
                outputs=results,
                name=proto.name,
                doc_string=proto.doc_string or None,
                metadata_props=_metadata(proto),
            )
            if getattr(proto, "device_configurations", None):
                node.meta[DEVICES] = list(proto.device_configurations)
                self.pinned.update(proto.input, proto.output)
            nodes.append(node)
        return traversal.in_order(nodes, traversal.all_reads)

    def attribute(self, proto: onnx.AttributeProto) -> ir.Attr:
        kind = _KINDS.get(proto.type, _Kind.UNDEFINED)
        if proto.ref_attr_name:
            return ir.RefAttr(proto.name, proto.ref_attr_name, kind, proto.doc_string or None)
        value: Any
        if kind in _PLAIN_FIELDS:
            value = getattr(proto, _PLAIN_FIELDS[kind])
        elif kind is _Kind.TENSOR:
            value = self.tensor(proto.t)
        elif kind is _Kind.GRAPH:
            value = self.graph(proto.g)
        elif kind is _Kind.STRING:
            value = _text(proto.s)
        elif kind is _Kind.STRINGS:
            value = [_text(text) for text in proto.strings]
        elif kind is _Kind.TENSORS:
            value = [self.tensor(tensor) for tensor in proto.tensors]
        elif kind is _Kind.GRAPHS:
            value = [self.graph(graph) for graph in proto.graphs]
        elif kind is _Kind.TYPE_PROTO:
            value = ir.TypeAndShape(*read_type(proto.tp))
        else:
            kind, value = _Kind.UNDEFINED, self.embedded(proto)
        return ir.Attr(proto.name, kind, value, doc_string=proto.doc_string or None)

    def embedded(self, message: M) -> M:
        """For what is carried along as a proto: one that holds its data itself."""
        if not any(t.data_location == t.EXTERNAL for t in tensors_in(message)):
            return message
        message = copy.deepcopy(message)
        for proto in tensors_in(message):
            if proto.data_location == proto.EXTERNAL:
                proto.raw_data = self.tensor(proto).tobytes()
                proto.ClearField("external_data")
                proto.ClearField("data_location")
        return message

    def tensor(self, proto: onnx.TensorProto) -> tensors.Tensor:
        if not tensors.DATA_TYPES.get(proto.data_type) or min(proto.dims, default=0) < 0:
            raise Error(f"the tensor {proto.name!r} has an unknown type or a negative size")
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            tensor = self.external(proto)
        else:
            tensor = tensors.ProtoTensor(proto)
            _check_length(proto, tensor)
        tensor.name, tensor.doc_string = proto.name, proto.doc_string or None
        if proto.metadata_props:
            tensor.metadata_props.update(_metadata(proto) or {})
        return tensor


def tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.name not in ("input", "output", "value_info"):
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(item)


def _check_length(proto: onnx.TensorProto, tensor: tensors.Tensor) -> None:
    dtype = tensor.dtype
    if proto.HasField("raw_data") and dtype != ir.DataType.STRING:
        held, needed, unit = len(proto.raw_data), tensor.nbytes, "bytes"
    else:
        held, unit = len(getattr(proto, onnx.helper.tensor_dtype_to_field(dtype))), "numbers"
        needed = math.prod(tensor.dims) * (2 if dtype.name.startswith("COMPLEX") else 1)
        if dtype != ir.DataType.STRING and dtype.bitwidth in (2, 4):
            needed = tensor.nbytes
    if held != needed:
        raise Error(f"the tensor {proto.name!r} holds {held} {unit}, but its shape needs {needed}")


def _annotate(value: ir.Value, info: onnx.ValueInfoProto) -> ir.Value:
    if info.HasField("type"):
        kind = info.type
        while (held := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
            kind = getattr(kind, held).elem_type
        if (number := kind.tensor_type.elem_type) not in tensors.DATA_TYPES:
            raise Error(
                f"{info.name!r} has the element type {number}, which the installed onnx lacks"
            )
        value.type, value.shape = read_type(info.type)
    value.doc_string = info.doc_string or None
    if info.metadata_props:
        value.metadata_props.update(_metadata(info) or {})
    return value


def _says_more(info: onnx.ValueInfoProto) -> bool:
    """Whether it holds anything beyond a type and a shape."""
    denoted = any(dim.denotation for dim in info.type.tensor_type.shape.dim)
    return bool(info.doc_string or info.metadata_props or info.type.denotation or denoted)


def _metadata(proto: Any) -> dict[str, str] | None:
    return {entry.key: entry.value for entry in proto.metadata_props} or None


def _text(raw: bytes) -> str:
    """Custom operators keep arbitrary bytes in strings; this decoding gives them back intact."""
    return raw.decode(errors="surrogateescape")


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if item.domain == "ai.onnx" else item.domain: item.version for item in imports}


def _names_used_in_training(proto: onnx.ModelProto) -> set[str]:
    names = set[str]()
    for info in proto.training_info:
        names.update(b.key for b in (*info.initialization_binding, *info.update_binding))
        names.update(name for node in info.algorithm.node for name in node.input)
    return names
