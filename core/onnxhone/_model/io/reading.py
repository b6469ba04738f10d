"""Reading a model from a file or from memory."""

import os
import re
import secrets
from pathlib import Path, PureWindowsPath

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxhone._errors import Error
from onnxhone._model.io import encoding, tensors, text, wire
from onnxhone._model.io.carried import model_extras
from onnxhone._model.io.from_proto import from_proto, tensors_in
from onnxhone._model.io.to_proto import to_proto
from onnxhone._model.io.validation import validate

# What people have in place of a model, by its first bytes.
_IMPOSTORS = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not a model; run `git lfs pull`",
    rb"(?i)\s*<(!doctype|html)": "it is an HTML page, not a model; download the raw file",
    rb"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint; export it to ONNX first",
    rb"\x1f\x8b": "it is a gzip archive; unpack it first",
    rb"GGUF": "it is a GGUF file, not an ONNX model",
    rb"(?s).{4}ORTM": "it is in ONNX Runtime's own format, not ONNX",
    rb"(?s).{4}TFL3": "it is a TensorFlow Lite model, not ONNX",
    rb'(?s).{4}\0{4}\{"': "it is a safetensors file, which holds weights but no graph",
}


def read(source: str | os.PathLike[str]) -> ir.Model:
    """The model in a file, validated and sorted, with its weights left where they are."""
    path = Path(source)
    try:
        data = _ExternalData(path)
        model = from_proto(parse(path, data.own_location), data.tensor)
        validate(model)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except Error as error:
        raise Error(f"cannot read {path}: {error}") from error
    extras = model_extras(model)
    extras.had_external_data = bool(data.files)
    extras.files = [path, *(file.path for file, _ in data.files.values())]
    extras.bytes_on_disk = path.stat().st_size + sum(size for _, size in data.files.values())
    return model


def parse(path: Path, own_location: str) -> onnx.ModelProto:
    """The proto in a file, its large tensors turned into external data at `own_location`."""
    if path.exists() and not path.is_file():
        raise Error("it is a folder, not a file" if path.is_dir() else "it is not a regular file")
    with path.open("rb") as file:
        _check_head(head := file.read(64))
        if form := text.format_of(path):
            return text.parse(head + file.read(), form)
        return from_bytes(
            wire.without_weights(file, path.stat().st_size, own_location, tensors.LARGE)
        )


def from_bytes(data: bytes) -> onnx.ModelProto:
    try:
        return encoding.parse_model(data)
    except DecodeError as error:
        _check_head(data[:64])
        too_deep = "depth" in str(error).lower()
        raise Error(wire.TOO_DEEP if too_deep else "it is corrupt, or not an ONNX model") from error


def _check_head(head: bytes) -> None:
    if not head:
        raise Error("the file is empty")
    for signature, verdict in _IMPOSTORS.items():
        if re.match(signature, head):
            raise Error(verdict)


def data_files(path: Path) -> set[Path]:
    """Each place where the model at `path` looks for external data; none if it is no model."""
    try:
        proto = parse(path, own_location="")
    except (Error, OSError):
        return set()
    entries = (entry for tensor in tensors_in(proto) for entry in tensor.external_data)
    locations = {e.value for e in entries if e.key == "location" and e.value}
    return {
        file for location in locations if "\0" not in location for file in _places(path, location)
    }


def _places(model: Path, location: str) -> list[Path]:
    """The Hugging Face cache links a model and its data into one folder of blobs."""
    # Read as a Windows path, so that both kinds of separator count.
    return [folder.joinpath(*PureWindowsPath(location).parts) for folder in _folders(model)]


def _folders(model: Path) -> tuple[Path, Path]:
    return model.absolute().parent.resolve(), model.resolve().parent


def from_memory(proto: onnx.ModelProto) -> ir.Model:
    """A validated model that reads its weights from `proto`."""

    def refuse(tensor: onnx.TensorProto) -> tensors.Tensor:
        raise Error(
            f"the data of {tensor.name!r} is external and not loaded; pass the model's path"
        )

    model = from_proto(proto, refuse)
    validate(model)
    return model


def copy(model: ir.Model, foreign: bool = False) -> ir.Model:
    """A validated, sorted copy that shares only the bytes of tensors.

    What had been inferred of a `foreign` one, which other code may have changed, is dropped.
    """
    large: list[tensors.Tensor] = []

    def set_aside(tensor: tensors.Tensor, proto: onnx.TensorProto) -> None:
        proto.data_location = onnx.TensorProto.EXTERNAL
        proto.external_data.add(key="index", value=str(len(large)))
        large.append(tensor)

    proto = to_proto(model, set_aside)
    result = from_proto(proto, lambda t: tensors.adopt(large[int(t.external_data[0].value)]))
    validate(result)
    for name in ("had_external_data", "files", "opset_chosen", *["shared_names"] * (not foreign)):
        setattr(model_extras(result), name, getattr(model_extras(model), name))
    return result


class _ExternalData:
    """Finds the bytes of tensors, in the model's own file or in the data files beside it."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._own = tensors.Source(self._path) if path.exists() else None
        self.own_location = secrets.token_hex(8)
        self.files: dict[str, tuple[tensors.Source, int]] = {}

    def tensor(self, proto: onnx.TensorProto) -> tensors.Tensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, dtype = entries.get("location", ""), tensors.DATA_TYPES[proto.data_type]
        if dtype == ir.DataType.STRING:
            raise Error(f"the string tensor {proto.name!r} cannot be stored as raw bytes")
        needed = tensors.byte_count(dtype, proto.dims)
        span = entries.get("offset") or "0", entries.get("length") or str(needed)
        if not all(number.isdecimal() for number in span):
            raise Error(f"the external data of {proto.name!r} has a bad offset or length")
        offset, length = map(int, span)
        if length != needed:
            raise Error(
                f"the tensor {proto.name!r} holds {length} bytes, but its shape needs {needed}"
            )
        if location == self.own_location and self._own:
            return tensors.StoredTensor(dtype, proto.dims, self._own, offset)
        if location not in self.files:
            self.files[location] = self._locate(location)
        file, size = self.files[location]
        if offset + needed > size:
            raise Error(
                f"its data file {location!r} is too short: {proto.name!r} lies past the end"
            )
        return tensors.StoredTensor(dtype, proto.dims, file, offset)

    def _locate(self, location: str) -> tuple[tensors.Source, int]:
        written = PureWindowsPath(location)
        outside = Error(f"its external data {location!r} lies outside the model's folder")
        if written.anchor or ".." in written.parts or "\0" in location:
            raise outside
        for file in _places(self._path, location):
            if file.is_file():
                if not any(map(file.resolve().is_relative_to, _folders(self._path))):
                    raise outside
                return tensors.Source(file.resolve()), file.stat().st_size
        raise Error(f"its external data file {location!r} is missing; copy it with the model")
