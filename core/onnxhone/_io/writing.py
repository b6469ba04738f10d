"""Writing a model so that it appears whole or not at all, and what was there is never lost."""

import contextlib
import itertools
import os
import re
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._io import reading, tensors, wire
from onnxhone._io.from_proto import tensors_in
from onnxhone._io.to_proto import to_proto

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


def write(model: ir.Model, target: Path, external: bool = False) -> int:
    """Write `model`, and return how many bytes that took.

    The weights go to a data file beside it if `external` is set or they do not fit in one file.
    """
    check_target(target)
    try:
        replaced = _data_files(target)
        size = (None if external else _write_inline(model, target)) or _write_external(
            model, target
        )
    except OSError as error:
        raise Error(f"cannot write {target}: {error.strerror or error}") from error
    with contextlib.suppress(OSError):
        _remove_unused(replaced, target)
    return size


def write_text(text: str, target: Path) -> None:
    check_target(target)
    try:
        _replace(target, [text.encode(errors="backslashreplace")])
    except OSError as error:
        raise Error(f"cannot write {target}: {error.strerror or error}") from error


def _write_inline(model: ir.Model, target: Path) -> int | None:
    if reading.text_format_of(target):
        return _replace(target, [_serialized(to_proto(model), target)])
    marker, large = secrets.token_bytes(16), list[tensors.Tensor]()

    def mark(tensor: tensors.Tensor, proto: onnx.TensorProto) -> None:
        proto.raw_data = marker + str(len(large)).encode()
        large.append(tensor)

    def resolve(index: bytes) -> tuple[tensors.Tensor, int]:
        return large[int(index)], large[int(index)].nbytes

    pieces = wire.with_weights(to_proto(model, mark).SerializeToString(), marker, resolve)
    size = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)
    return _replace(target, pieces) if size <= LARGEST_PROTOBUF else None


def _write_external(model: ir.Model, target: Path) -> int:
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
        return _replace(target, [content])
    file = data.open("xb")
    try:
        with file:
            _pour(pieces, file, durable=target.exists())
        return end + _replace(target, [content])
    except BaseException:
        # An interrupt can come just after the rename, when the data is already in use.
        if data.name not in _data_files(target):
            data.unlink()
        raise


def _serialized(proto: onnx.ModelProto, target: Path) -> bytes:
    form = reading.text_format_of(target) or "protobuf"
    return onnx.serialization.registry.get(form).serialize_proto(proto)  # type: ignore[no-any-return]


def _replace(target: Path, pieces: Iterable[Piece]) -> int:
    temporary = target.with_name(f".onnxhone-{secrets.token_hex(6)}.tmp")
    try:
        with temporary.open("xb") as file:
            _pour(pieces, file, durable=target.exists())
            size = file.tell()
        if target.exists() and not target.is_symlink():
            shutil.copymode(target, temporary)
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


def _data_files(path: Path) -> set[str]:
    """The data files that the model at `path` names; none if it is no model."""
    try:
        proto = reading.parse(path, own_location="")
    except (Error, OSError):
        return set()
    entries = (entry for tensor in tensors_in(proto) for entry in tensor.external_data)
    return {os.path.normpath(e.value) for e in entries if e.key == "location" and e.value}


def _remove_unused(replaced: set[str], target: Path) -> None:
    """Remove the replaced model's data, if it has a name of ours and no neighbour reads it."""
    series = re.compile(re.escape(target.name) + r"(\.\d+)?\.data")
    unused = {target.with_name(name) for name in replaced if series.fullmatch(name)}
    if not unused:
        return
    used = {
        (target.parent / name).resolve()
        for other in target.parent.iterdir()
        if other.suffix != ".data" and other.is_file()
        for name in _data_files(other)
    }
    for path in unused:
        if path.resolve() not in used:
            path.unlink(missing_ok=True)
