"""What a model holds that onnx-ir has no place for. It rides along in `meta`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir


class ProtoType:
    """A type that onnx-ir cannot express, such as a map."""

    denotation = None
    dtype = ir.DataType.UNDEFINED
    elem_type = ir.DataType.UNDEFINED

    def __init__(self, proto: onnx.TypeProto) -> None:
        self.proto = proto

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProtoType) and self.proto == other.proto

    def __hash__(self) -> int:
        return hash(self.proto.SerializeToString())


@dataclass
class GraphExtras:
    sparse: dict[ir.Value, onnx.SparseTensorProto] = field(default_factory=dict)
    quantization: list[onnx.TensorAnnotation] = field(default_factory=list)


@dataclass
class ModelExtras:
    # training_info and configuration, in an otherwise empty model.
    rest: onnx.ModelProto = field(default_factory=onnx.ModelProto)
    # Values that those parts refer to by name: they must stay, and training may change them.
    pinned: set[str] = field(default_factory=set)
    had_external_data: bool = False
    files: list[Path] = field(default_factory=list)  # The model's own, and then its data files.
    opset_chosen: bool = False  # Whether the user asked for it, and so for its operators.
    shared_names: Any = None  # What inference has found of the inputs' sizes.
    bytes_on_disk: int | None = None


DEVICES = "onnxhone.devices"  # The key of a node's device_configurations in its `meta`.
INFO = "onnxhone.info"  # And that of an initializer's value_info, if it has notes.
_KEY = "onnxhone.extras"


def graph_extras(graph: ir.Graph) -> GraphExtras:
    extras: GraphExtras = graph.meta.setdefault(_KEY, GraphExtras())
    return extras


def model_extras(model: ir.Model) -> ModelExtras:
    extras: ModelExtras = model.meta.setdefault(_KEY, ModelExtras())
    return extras
