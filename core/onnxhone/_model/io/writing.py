"""Writing a model so that it appears whole or not at all, and what was there is never lost."""

import contextlib
import itertools
import os
import re
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from onnxhone._errors import Error
from onnxhone._model.io import permissions, reading, tensors, text, wire
from onnxhone._model.io.carried import model_extras
from onnxhone._model.io.to_proto import to_proto

LARGEST_PROTOBUF = 2**31 - 1
_ALIGNMENT = 4096  # Of external data, so that a runtime can map it.
_MAPPED_FROM = 64 << 10  # Bytes. Smaller tensors are aligned to 64.

Piece = bytes | tensors.Tensor


def check_target(target: Path) -> None:
    """Refuse a path that cannot become the output, before any work is done."""
    if len(os.fsencode(target.name)) > 240:  # A data file's name must fit in 255 bytes too.
        raise Error(f"cannot write {target}: the name is too long")
    if target.is_dir():
        raise Error(f"cannot write {target}: it is a folder; give the name of a file")
    if target.exists() and not target.is_file():
        raise Error(f"cannot write {target}: it is not a regular file")
    if not target.parent.is_dir():
        raise Error(f"cannot write {target}: the folder {target.parent} does not exist")


def check_spared(target: Path, inputs: Iterable[Path], is_model: bool) -> None:
    """Refuse a target that holds the weights of one of `inputs`, or of a model beside it."""
    if not target.exists():
        return
    # Asking the neighbours takes time, and a file that is itself a model is no data file.
    beside = _neighbours(target) if is_model and not _is_model(target) else []
    for model in [*inputs, *beside]:
        if any(file.exists() and file.samefile(target) for file in reading.data_files(model)):
            raise Error(f"cannot write {target}: it holds the weights of {model}")


def write(model: ir.Model, target: Path, external: bool = False) -> int:
    """Write `model`, and return how many bytes that took.

    The weights go to a data file beside it if `external` is set or they do not fit in one file.
    """
    check_target(target)
    sources, replaced = model_extras(model).files, reading.data_files(target)
    try:
        size = None if external else _write_inline(model, target, sources)
        size = size or _write_external(model, target, [*sources, *replaced])
    except (OSError, Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Error(f"cannot write {target}: {cause}") from error
    with contextlib.suppress(OSError):
        remove_unused(replaced, target, sources[:1])
    return size


def as_bytes(model: ir.Model) -> bytes:
    with contextlib.suppress(EncodeError, ValueError):
        if len(data := to_proto(model).SerializeToString()) <= LARGEST_PROTOBUF:
            return data
    raise Error("the result is too large for one protobuf; use `optimize_file`")


def write_text(content: str, target: Path) -> None:
    check_target(target)
    try:
        _replace(target, [content.encode(errors="backslashreplace")], ())
    except OSError as error:
        raise Error(f"cannot write {target}: {error.strerror or error}") from error


def _write_inline(model: ir.Model, target: Path, sources: Sequence[Path]) -> int | None:
    if text.format_of(target):
        return _replace(target, [_serialized(to_proto(model), target)], sources)
    marker, large = secrets.token_bytes(16), list[tensors.Tensor]()

    def mark(tensor: tensors.Tensor, proto: onnx.TensorProto) -> None:
        proto.raw_data = marker + str(len(large)).encode()
        large.append(tensor)

    def resolve(index: bytes) -> tuple[tensors.Tensor, int]:
        return large[int(index)], large[int(index)].nbytes

    pieces = wire.with_weights(to_proto(model, mark).SerializeToString(), marker, resolve)
    size = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)
    return _replace(target, pieces, sources) if size <= LARGEST_PROTOBUF else None


def _write_external(model: ir.Model, target: Path, sources: Sequence[Path]) -> int:
    """The data goes under a new name, so the old model stays whole until the last rename."""
    names = (f"{target.name}{f'.{n}' if n else ''}.data" for n in itertools.count())
    data = next(path for path in map(target.with_name, names) if not os.path.lexists(path))
    pieces: list[Piece] = []
    end = 0

    def place(tensor: tensors.Tensor, proto: onnx.TensorProto) -> None:
        nonlocal end
        padding = -end % (_ALIGNMENT if tensor.nbytes >= _MAPPED_FROM else 64)
        proto.data_location = onnx.TensorProto.EXTERNAL
        where = {"location": data.name, "offset": end + padding, "length": tensor.nbytes}
        for key, value in where.items():
            proto.external_data.add(key=key, value=str(value))
        pieces.extend([bytes(padding), tensor])
        end += padding + tensor.nbytes

    content = _serialized(to_proto(model, place), target)
    if not pieces:
        return _replace(target, [content], sources)
    file = permissions.create(data, target, sources)
    try:
        with file:
            _pour(pieces, file, durable=target.exists())
        return end + _replace(target, [content], sources)
    except BaseException:
        # An interrupt can come just after the rename, when the data is already in use.
        if data.resolve() not in reading.data_files(target):
            data.unlink()
        raise


def _serialized(proto: onnx.ModelProto, target: Path) -> bytes:
    form = text.format_of(target)
    return text.serialize(proto, form) if form else proto.SerializeToString()


def _replace(target: Path, pieces: Iterable[Piece], sources: Sequence[Path]) -> int:
    temporary = target.with_name(f".onnxhone-{secrets.token_hex(6)}.tmp")
    try:
        with permissions.create(temporary, target, sources) as file:
            _pour(pieces, file, durable=target.exists())
            size = file.tell()
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    return size


def _pour(pieces: Iterable[Piece], file: BinaryIO, durable: bool) -> None:
    for piece in pieces:
        if isinstance(piece, bytes):
            file.write(piece)
        else:
            piece.write_to(file)
    if durable:  # Worth its time only where the new bytes are about to displace old ones.
        file.flush()
        os.fsync(file.fileno())


def _is_model(path: Path) -> bool:
    try:
        return reading.parse(path, own_location="").HasField("graph")
    except (Error, OSError):
        return False


def _neighbours(target: Path) -> list[Path]:
    """The files in the target's folder that may be models."""
    files = target.parent.iterdir() if os.access(target.parent, os.R_OK) else ()
    return [other for other in files if other.suffix != ".data" and other.is_file()]


def remove_unused(replaced: set[Path], target: Path, inputs: Sequence[Path]) -> None:
    """Remove the replaced model's data, if it has a name of ours and no other model reads it."""
    series, folder = re.compile(re.escape(target.name) + r"(\.\d+)?\.data"), target.parent.resolve()
    unused = {path for path in replaced if path.parent == folder and series.fullmatch(path.name)}
    if not unused or not (beside := _neighbours(target)):
        return
    used = {file.resolve() for model in (*inputs, *beside) for file in reading.data_files(model)}
    for path in unused:
        if path.resolve() not in used:
            path.unlink(missing_ok=True)
