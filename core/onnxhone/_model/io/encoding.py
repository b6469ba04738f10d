"""Text fields that are not UTF-8. Protobuf reads them as bytes, and then refuses to write them."""

import functools
from typing import Any

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message


def parse_model(data: bytes) -> onnx.ModelProto:
    """The model in `data`, with each byte of text that is not UTF-8 written as an escape."""
    try:
        _strict_model().FromString(data)
    except DecodeError:
        _escape(model := onnx.ModelProto.FromString(data))
        return model
    return onnx.ModelProto.FromString(data)


@functools.cache
def _strict_model() -> Any:
    """ModelProto in proto3, whose parser checks the text far faster than a walk in Python."""
    file = descriptor_pb2.FileDescriptorProto.FromString(
        onnx.ModelProto.DESCRIPTOR.file.serialized_pb
    )
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _escape(message: Any) -> None:
    def text(item: str | bytes) -> str:
        return item.decode(errors="backslashreplace") if isinstance(item, bytes) else item

    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                _escape(item)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, text(value))
        elif field.type == field.TYPE_STRING:
            value[:] = map(text, list(value))
