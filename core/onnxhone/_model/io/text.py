"""The text formats: .onnxtxt, .textproto and .json."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message

from onnxhone._errors import Error
from onnxhone._model.io import tensors, wire
from onnxhone._model.io.from_proto import tensors_in

_PARSE_ERRORS = (onnx.parser.ParseError, text_format.Error, json_format.Error, RuntimeError)
# ONNX's own syntax has no place for most of these, and they do not bear on what a model computes.
_NOTES = frozenset({"doc_string", "metadata_props", "denotation"})
_PAYLOAD = frozenset(name for name in onnx.TensorProto.DESCRIPTOR.fields_by_name if "_data" in name)


def format_of(path: Path) -> str | None:
    """The name of the text format that a file's extension stands for."""
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if form == "protobuf" else form


def parse(content: bytes, form: str) -> onnx.ModelProto:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the syntax is experimental.
            return onnx.serialization.registry.get(form).deserialize_proto(text, onnx.ModelProto())
    except UnicodeDecodeError as error:
        raise Error(f"its extension stands for {form}, but it is not UTF-8 text") from error
    except DecodeError as error:
        raise Error(wire.TOO_DEEP) from error
    except _PARSE_ERRORS as error:
        cause = error.args[0] if error.args else error
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        raise Error(f"it does not parse as {form}: {' '.join(cause.split())[:300]}") from error


def serialize(model: onnx.ModelProto, form: str) -> bytes:
    """Text that reads back as the model. ONNX's printer skips in silence what it cannot write."""
    content, loss = _round_trip(model, form)
    if loss is None:
        return content
    for tensor in {tensor.data_type: tensor for tensor in tensors_in(model)}.values():
        if _round_trip(onnx.ModelProto(graph=onnx.GraphProto(initializer=[tensor])), form)[1]:
            kind = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
            loss = f"the {kind} tensor {tensor.name!r}"
    raise Error(f"the format {form} cannot hold {loss}; write a binary .onnx file")


def _round_trip(model: onnx.ModelProto, form: str) -> tuple[bytes, str | None]:
    """The text, and the first thing that it loses."""
    try:
        content = onnx.serialization.registry.get(form).serialize_proto(model)
        return content, next(_differences(model, parse(content, form), "model"), None)
    except (Error, UnicodeError) as error:
        return b"", f"this model ({error})"


def _differences(a: Any, b: Any, place: str) -> Iterator[str]:
    skipped = _NOTES
    if isinstance(a, onnx.TensorProto) and not a.external_data:
        skipped |= _PAYLOAD
        if not _same(*(tensors.ProtoTensor(side).numpy() for side in (a, b))):
            yield f"the tensor {a.name!r}"
    for field in dict.fromkeys(field for side in (a, b) for field, _ in side.ListFields()):
        ours, theirs = getattr(a, field.name), getattr(b, field.name)
        inner = f"{place}.{field.name}"
        if field.name in skipped or ours == theirs:
            continue
        if isinstance(ours, Message):
            yield from _differences(ours, theirs, inner)
        elif field.message_type and len(ours) == len(theirs):
            for pair in zip(ours, theirs):
                yield from _differences(*pair, inner)
        elif field.message_type or not _same(np.array(ours, object), np.array(theirs, object)):
            yield f"its {inner}"


def _same(a: tensors.Array, b: tensors.Array) -> bool:
    return a.shape == b.shape and bool(np.all((a == b) | ((a != a) & (b != b))))
