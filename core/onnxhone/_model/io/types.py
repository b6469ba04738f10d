"""Declared types, between TypeProto and onnx-ir."""

import functools
from typing import Any, cast

import onnx
import onnx_ir as ir

from onnxhone._model.io.carried import ProtoType


def read_type(proto: onnx.TypeProto) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
    kind, shape = _read(proto.SerializeToString())
    # Types are mutable, so each value has its own. Shapes are frozen, and are shared.
    if type(kind) is ir.TensorType:
        return ir.TensorType(kind.dtype, denotation=kind.denotation), shape
    return kind, shape


@functools.lru_cache(maxsize=4096)
def _read(serialized: bytes) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
    proto = onnx.TypeProto.FromString(serialized)
    try:
        kind = ir.serde.deserialize_type_proto_for_type(proto)
        return kind, ir.serde.deserialize_type_proto_for_shape(proto)
    except ir.serde.SerdeError:
        return cast(ir.TypeProtocol, ProtoType(proto)), None


def type_proto(kind: Any, shape: Any) -> onnx.TypeProto:
    if isinstance(kind, ProtoType):
        return kind.proto
    proto = onnx.TypeProto()
    if kind is not None:
        ir.serde.serialize_type_into(proto, kind)
        if shape is not None:
            ir.serde.serialize_shape_into(proto, shape)
    return proto


def type_text(proto: onnx.TypeProto) -> str:
    """A type in the style of ONNX's text syntax, such as float[batch,3]."""
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, kind)
        dims = [
            d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim
        ]
        shape = f"[{','.join(map(str, dims))}]" if tensor.HasField("shape") else ""
        return onnx.TensorProto.DataType.Name(tensor.elem_type).lower() + shape
    if kind == "map_type":
        key = onnx.TensorProto.DataType.Name(proto.map_type.key_type).lower()
        return f"map({key}, {type_text(proto.map_type.value_type)})"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({type_text(getattr(proto, kind).elem_type)})"
    return "?"
