"""Tensors whose bytes are not held: they lie in a file, or are computed when they are needed."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone._errors import Error

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

LARGE = 4096  # Bytes from which a tensor is left on disk, and is streamed when it is written.
EAGER = 16 << 10  # A computed constant up to this size is computed at once, and kept.
_CHUNK = 8 << 20
DATA_TYPES = {int(dtype): dtype for dtype in ir.DataType}


class Tensor(ir.LazyTensor):
    """A tensor made by a function, anew each time. Renaming it changes nothing else."""

    __slots__ = ("compute", "cost", "dims")

    def __init__(
        self, dtype: ir.DataType, dims: Sequence[int], compute: Callable[[], Array], cost: int = 0
    ) -> None:
        self.dims, self.compute = tuple(dims), compute
        self.cost = cost  # How many deferred computations one evaluation sets off.
        super().__init__(lambda: ir.Tensor(compute(), dtype), dtype, _frozen(self.dims))

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        if self.dtype == ir.DataType.STRING:
            return sum(len(text) + 2 for text in self.numpy().flat)
        return byte_count(self.dtype, self.dims)

    def numpy(self) -> Array:
        return self.compute()

    def tobytes(self) -> bytes:
        return b"".join(self.chunks())

    def chunks(self, size: int = _CHUNK) -> Iterator[bytes]:
        """The bytes of raw_data. A view, such as a transposed weight, is never copied whole."""
        array = self.numpy()
        if self.dtype.bitwidth < 8:
            yield ir.Tensor(array, self.dtype).tobytes()
        else:
            yield from _chunks(array, size)

    def write_to(self, file: BinaryIO) -> None:
        file.writelines(self.chunks())


class ProtoTensor(Tensor):
    """A TensorProto that holds its data. The proto is never changed: it may be the caller's."""

    __slots__ = ("proto",)

    def __init__(self, proto: onnx.TensorProto) -> None:
        self.proto = proto
        super().__init__(DATA_TYPES[proto.data_type], proto.dims, lambda: _decode(proto))


class Source:
    """A file as it was when a model was read from it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._stamp = _stamp(path.stat())
        except OSError as error:
            raise Error(f"cannot read the weights in {path}: {error.strerror}") from error

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        changed = Error(f"{self.path} has changed since the model was read; load the model again")
        if not self.path.exists():
            raise changed
        with self.path.open("rb", buffering=0) as file:
            if _stamp(os.fstat(file.fileno())) != self._stamp:
                raise changed
            yield file
            if _stamp(os.fstat(file.fileno())) != self._stamp:
                raise changed


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class StoredTensor(Tensor):
    """A span of a file, in the layout of raw_data."""

    __slots__ = ("offset", "source")

    def __init__(
        self, dtype: ir.DataType, dims: Sequence[int], source: Source, offset: int
    ) -> None:
        self.source, self.offset = source, offset
        super().__init__(dtype, dims, self._load)

    def _load(self) -> Array:
        if self.dtype.bitwidth >= 8 and self.nbytes > _CHUNK:
            # Mapped, so that taking a few rows of a large table costs only their pages.
            with self.source.opened() as file:
                return np.asarray(np.memmap(file, self.dtype.numpy(), "r", self.offset, self.dims))
        return _unpack(self.tobytes(), self.dtype, self.dims)

    def chunks(self, size: int = _CHUNK, skip: int = 0) -> Iterator[bytes]:
        left = self.nbytes - skip
        with self.source.opened() as source:
            source.seek(self.offset + skip)
            while left:
                chunk = source.read(min(size, left))
                if not chunk:
                    raise Error(f"{self.source.path} was cut short while it was being read")
                left -= len(chunk)
                yield chunk

    def write_to(self, file: BinaryIO) -> None:
        copied = 0
        if hasattr(os, "copy_file_range"):
            file.flush()
            start = file.tell()
            # Whatever stops the kernel's copy, the plain one below finishes it or reports it.
            with self.source.opened() as source, contextlib.suppress(OSError):
                ends = source.fileno(), file.fileno()
                while step := os.copy_file_range(
                    *ends, self.nbytes - copied, self.offset + copied, start + copied
                ):
                    copied += step
            file.seek(start + copied)
        if copied < self.nbytes:
            file.writelines(self.chunks(skip=copied))


def from_array(array: Array) -> Tensor:
    dtype = ir.DataType.STRING if array.dtype.kind in "OSU" else data_type(array.dtype)
    return Tensor(dtype, array.shape, lambda: array)


def adopt(tensor: ir.TensorProtocol) -> Tensor:
    """A tensor of onnx-ir or of another model, as one that can be renamed without harm."""
    dims = tensor.shape.numpy()
    if isinstance(tensor, ProtoTensor):
        return ProtoTensor(tensor.proto)
    if isinstance(tensor, StoredTensor):
        return StoredTensor(tensor.dtype, dims, tensor.source, tensor.offset)
    if isinstance(tensor, ir.ExternalTensor):
        if not tensor.valid():
            raise Error(f"the data of {tensor.name!r} has been overwritten; load the model again")
        return StoredTensor(tensor.dtype, dims, Source(Path(tensor.path)), tensor.offset or 0)
    if isinstance(tensor, Tensor):
        return Tensor(tensor.dtype, dims, tensor.compute, tensor.cost)
    return Tensor(tensor.dtype, dims, tensor.numpy)


@functools.cache
def data_type(dtype: np.dtype[Any]) -> ir.DataType:
    return ir.DataType.from_numpy(dtype)


def byte_count(dtype: ir.DataType, dims: Sequence[int]) -> int:
    return (math.prod(dims) * dtype.bitwidth + 7) // 8


@functools.lru_cache(maxsize=1024)
def _frozen(dims: tuple[int, ...]) -> ir.Shape:
    return ir.Shape(dims, frozen=True)


def _decode(proto: onnx.TensorProto) -> Array:
    if proto.HasField("raw_data"):
        return _unpack(proto.raw_data, DATA_TYPES[proto.data_type], tuple(proto.dims))
    return ir.TensorProtoTensor(proto).numpy()


def _unpack(raw: bytes, dtype: ir.DataType, dims: tuple[int, ...]) -> Array:
    if dtype.bitwidth < 8:
        proto = onnx.TensorProto(data_type=dtype, dims=dims, raw_data=raw)
        return ir.TensorProtoTensor(proto).numpy()
    return np.frombuffer(raw, dtype.numpy()).reshape(dims)


def _chunks(array: Array, size: int) -> Iterator[bytes]:
    if array.nbytes <= size or not array.ndim:
        yield array.tobytes()
    elif len(array) == 1:
        yield from _chunks(array[0, ...], size)
    else:
        rows = max(1, size * len(array) // array.nbytes)
        for start in range(0, len(array), rows):
            yield from _chunks(array[start : start + rows], size)
