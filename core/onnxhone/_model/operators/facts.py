"""What is known of a value in every run."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from onnxhone._model.io.tensors import Array, data_type
from onnxhone.dims import Size

Sizes: TypeAlias = tuple[Size | None, ...]

MOST_VALUES = 64  # Integer tensors up to this size are followed element by element.
TRACKED_TYPES = frozenset({ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL})


@dataclass(frozen=True, eq=False)
class Fact:
    """Made by `fact`, which shares equal ones, so that results can be remembered by identity."""

    dtype: ir.DataType | None
    shape: Sizes | None
    values: Sizes | None  # The elements in row-major order, with None for each unknown one.
    other: bytes | None  # The serialized TypeProto of what is not a tensor.
    static: tuple[int, ...] | None  # The shape, if all of it is constant.
    exact: bool  # Whether every element is known, as a constant or an expression.


def fact(
    dtype: ir.DataType | None = None,
    shape: Sequence[Size | None] | None = None,
    values: Sequence[Size | None] | None = None,
    other: bytes | None = None,
) -> Fact:
    if values is not None and all(value is None for value in values) and len(values):
        values = None
    return _shared(
        dtype,
        None if shape is None else tuple(shape),
        None if values is None else tuple(values),
        other,
    )


_IN_USE = weakref.WeakValueDictionary[tuple[object, ...], Fact]()


def _shared(
    dtype: ir.DataType | None, shape: Sizes | None, values: Sizes | None, other: bytes | None
) -> Fact:
    found = _IN_USE.get(key := (dtype, shape, values, other))
    if found is None:
        sizes = tuple(size for size in shape or () if isinstance(size, int))
        exact = values is not None and None not in values
        found = _IN_USE[key] = Fact(*key, sizes if sizes == shape else None, exact)
    return found


def is_tracked(dtype: ir.DataType | None, shape: Sequence[int] | None) -> bool:
    return dtype in TRACKED_TYPES and shape is not None and math.prod(shape) <= MOST_VALUES


def of_tensor(tensor: ir.TensorProtocol) -> Fact:
    shape = tensor.shape.numpy()
    return (
        of_array(tensor.numpy()) if is_tracked(tensor.dtype, shape) else fact(tensor.dtype, shape)
    )


def of_array(array: Array) -> Fact:
    dtype = data_type(array.dtype)
    values = tuple(map(int, array.ravel().tolist())) if is_tracked(dtype, array.shape) else None
    return _shared(dtype, array.shape, values, None)


UNKNOWN = fact()
