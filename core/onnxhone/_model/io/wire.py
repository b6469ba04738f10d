"""Protobuf's wire format, as far as is needed to pass weights by without holding them."""

import io
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple, TypeVar

from onnxhone._errors import Error

T = TypeVar("T")

# For each message that can lead to a tensor: the fields that do, and their messages.
_LEADS_TO_TENSORS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_ONE_TENSOR, _ATTRIBUTE_TYPE = 5, 20
_LISTS = {7, 8, 9}  # An attribute's floats, ints and strings
_HOLDING_TYPES = {4, 5, 9, 10}  # TENSOR, GRAPH, TENSORS and GRAPHS
_DATA_TYPE, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 2, 9, 13, 14
# Packed float_data and double_data hold the same bytes as raw_data: field number by data type.
_PACKED_LIKE_RAW = {1: 4, 11: 10}
_DATA_FIELDS = {4, 5, 6, 7, _RAW_DATA, 10, 11, _EXTERNAL_DATA}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
# Protobuf parses 100 levels of messages, and a subgraph takes three.
_DEEPEST = 100
TOO_DEEP = "subgraphs are nested too deeply: at most 30 levels can be read"


class Field(NamedTuple):
    number: int
    delimited: bool
    value: int  # of a varint field
    start: int
    payload: int
    end: int


def without_weights(file: BinaryIO, size: int, location: str, least: int) -> bytes:
    """The model in `file`, with each tensor of `least` bytes or more turned into external data.

    Such a tensor's `location` is the given one, and its offset is where its bytes lie in `file`.
    """

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    def tensor(start: int, end: int) -> bytes:
        fields = list(_fields(file, start, end))
        data_type = next((f.value for f in reversed(fields) if f.number == _DATA_TYPE), 0)
        data = [f for f in fields if f.number in _DATA_FIELDS]
        raw = (_RAW_DATA, _PACKED_LIKE_RAW.get(data_type))
        if len(data) != 1 or not data[0].delimited or data[0].number not in raw:
            return read(start, end)
        (span,) = data
        if span.end - span.payload < least:
            return read(start, end)
        where = {"location": location, "offset": span.payload, "length": span.end - span.payload}
        entries = (
            _delimited(_EXTERNAL_DATA, _delimited(1, k.encode()) + _delimited(2, str(v).encode()))
            for k, v in where.items()
        )
        external = bytes([_DATA_LOCATION << 3, 1])
        return b"".join([read(start, span.start), read(span.end, end), *entries, external])

    def message(kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > _DEEPEST:
            raise Error(TOO_DEEP)
        if kind == "tensor":
            return tensor(start, end)
        # Each item of a list is a field, and a tree ensemble has millions.
        if kind == "attribute" and any(f.number in _LISTS for f in _fields(file, start, end)):
            return read(start, end)
        inner, parts = _LEADS_TO_TENSORS[kind], []
        fields = list(_fields(file, start, end))
        if kind == "attribute" and not _is_plain_holder(fields):
            return read(start, end)
        for field in [f for f in fields if f.end - f.payload >= least]:
            if field.delimited and field.number in inner:
                body = message(inner[field.number], field.payload, field.end, depth + 1)
                parts += [read(start, field.start), _delimited(field.number, body)]
                start = field.end
        return b"".join([*parts, read(start, end)])

    return message("model", 0, size, 0)


def _is_plain_holder(attribute: list[Field]) -> bool:
    """An attribute without a type is carried whole, and protobuf merges a tensor's parts."""
    types = {field.value for field in attribute if field.number == _ATTRIBUTE_TYPE}
    parts = sum(field.number == _ONE_TENSOR for field in attribute)
    return bool(types) and types <= _HOLDING_TYPES and parts <= 1


def with_weights(
    model: bytes, marker: bytes, resolve: Callable[[bytes], tuple[T, int]]
) -> list[bytes | T]:
    """The pieces of a serialized model in which each raw_data that begins with `marker` is swapped.

    `resolve` gets the rest of such a raw_data, and gives its stand-in and that one's length.
    """
    file = io.BytesIO(model)

    def message(kind: str, start: int, end: int) -> tuple[list[bytes | T], int]:
        inner = {_RAW_DATA: "raw"} if kind == "tensor" else _LEADS_TO_TENSORS[kind]
        pieces: list[bytes | T] = []
        length = end - start
        for field in list(_fields(file, start, end)):
            if field.number not in inner or model.find(marker, field.payload, field.end) < 0:
                continue
            if kind == "tensor":
                stand_in, size = resolve(model[field.payload + len(marker) : field.end])
                body: list[bytes | T] = [stand_in]
            else:
                body, size = message(inner[field.number], field.payload, field.end)
            head = _head(field.number, size)
            pieces += [model[start : field.start] + head, *body]
            length += len(head) + size - (field.end - field.start)
            start = field.end
        return [*pieces, model[start:end]], length

    return message("model", 0, len(model))[0] if marker in model else [model]


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[Field]:
    while start < end:
        file.seek(start)
        head = file.read(min(20, end - start))
        tag, used = _read_varint(head, 0)
        kind, value = tag & 7, 0
        if kind == _DELIMITED:
            length, used = _read_varint(head, used)
        elif kind == _VARINT:
            value, after = _read_varint(head, used)
            length = after - used
        elif kind in (_FIXED32, _FIXED64):
            length = 4 if kind == _FIXED32 else 8
        else:
            raise Error("it is not an ONNX model, or is corrupt")
        stop = start + used + length
        if stop > end:
            raise Error("it is truncated, or not an ONNX model")
        yield Field(tag >> 3, kind == _DELIMITED, value, start, start + used, stop)
        start = stop


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    for byte in data[position : position + 10]:
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
        shift += 7
    raise Error("it is truncated, or not an ONNX model")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def _head(number: int, length: int) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(length)


def _delimited(number: int, payload: bytes) -> bytes:
    return _head(number, len(payload)) + payload
