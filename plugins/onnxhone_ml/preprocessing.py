"""The operators that prepare features, in standard ones, as ONNX Runtime has them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import op, prefer, require
from onnxhone_ml.domain import Array
from onnxhone_ml.scores import FLOAT, INT64, above, at_least, in_float, matrix

Numbers = Sequence[float]
_DOUBLE, _STRING = ir.DataType.DOUBLE, ir.DataType.STRING
_MOST_COMPARED = 4096  # Keys, each of which every element is compared with.


def _by_column(x: Any, numbers: Sequence[Any]) -> Array:
    require(
        len(numbers) == 1 or (x.rank in (1, 2) and x.shape[-1] == len(numbers)),
        "it has not a number for each column",
    )
    require(x.rank, "its input is a scalar")
    return np.array(numbers)


def scaler(x: Any, offset: Numbers = (), scale: Numbers = ()) -> Any:
    dtype = np.float64 if x.dtype == _DOUBLE else np.float32
    shift, factor = (_by_column(x, numbers).astype(dtype) for numbers in (offset, scale))
    if x.dtype == _DOUBLE:
        return op.Cast((x - shift) * factor, to=FLOAT)
    return (in_float(x) - shift) * factor


def imputer(
    x: Any,
    imputed_value_floats: Numbers = (),
    replaced_value_float: float = 0,
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_int64: int = 0,
) -> Any:
    is_real = x.dtype.is_floating_point()
    fill = _by_column(x, imputed_value_floats if is_real else imputed_value_int64s)
    marker = replaced_value_float if is_real else replaced_value_int64
    is_kept = at_least(x, -math.inf) if math.isnan(marker) else x != marker
    return op.Where(is_kept, x, fill.astype(x.dtype.numpy()))


def binarizer(x: Any, threshold: float = 0) -> Any:
    return op.Cast(above(x if x.dtype == _DOUBLE else in_float(x), threshold), to=x.dtype)


def normalizer(x: Any, norm: str = "MAX") -> Any:
    require(x.rank in (1, 2), "its input is no matrix")
    require(norm == "MAX" or x.dtype.is_floating_point(), "its integers may wrap around")
    axes, x = [x.rank - 1], in_float(x)
    if norm == "MAX":
        size = op.ReduceMax(x, axes=axes)
    elif norm == "L1":
        size = op.ReduceSum(abs(x), axes=axes)
    else:
        size = op.Sqrt(op.ReduceSum(x * x, axes=axes))
    return x / (size + op.Cast(abs(size) <= 0, to=FLOAT))


def array_feature_extractor(x: Any, indices: Any) -> Any:
    require(x.rank, "its input is a scalar")
    if x.rank == 1:
        return op.Reshape(op.Gather(x, indices, axis=0), [1, -1])
    flat = indices if indices.rank == 1 else op.Reshape(indices, [-1])
    return op.Gather(x, flat, axis=x.rank - 1)


def feature_vectorizer(*parts: Any, inputdimensions: Sequence[int] = ()) -> Any:
    widths = [x.shape[-1] if x.rank else None for x in parts]
    require(widths == list(inputdimensions), "an input is cut or padded")
    return op.Concat(*map(matrix, parts), axis=1)


def _matches(x: Any, keys: Array) -> Any:
    """For each element and each key, whether they are equal in the type of the keys."""
    require(len(np.unique(keys)) == len(keys), "runtimes differ on a key that is listed twice")
    require(len(keys), "it has no keys")
    prefer(len(keys) <= _MOST_COMPARED, "it has very many keys")
    cast = op.Cast(x, to=INT64) if keys.dtype == np.int64 and x.dtype != INT64 else x
    return op.Equal(op.Unsqueeze(cast, axes=[x.rank]), keys)


def one_hot_encoder(x: Any, cats_int64s: Sequence[int] = (), **_: Any) -> Any:
    require(x.dtype != _STRING, "its categories are strings")
    return op.Cast(_matches(x, np.array(cats_int64s, np.int64)), to=FLOAT)


def mapping(given: Mapping[str, Any]) -> tuple[Array, Array]:
    """A LabelEncoder's numeric keys, and its values after the default."""
    keys, values = _listed(given, "keys"), _listed(given, "values")
    require(keys.shape == values.shape, "it has not a value for each key")
    require(not np.isnan(keys).any(), "runtimes differ on a key of NaN")
    default = -0.0 if values.dtype.kind == "f" else -1
    if "default_tensor" in given:
        default = np.asarray(given["default_tensor"]).item()
    elif values.dtype in (np.float32, np.int64):
        default = given.get(f"default_{values.dtype}".removesuffix("32"), default)
    return keys, np.append(np.array(default, values.dtype), values)


def _listed(given: Mapping[str, Any], prefix: str) -> Array:
    kinds = {f"{prefix}_tensor": None, f"{prefix}_floats": np.float32, f"{prefix}_int64s": np.int64}
    found = [np.asarray(given[name], dtype) for name, dtype in kinds.items() if name in given]
    require(len(found) == 1 and found[0].dtype.kind in "fi", "it maps strings")
    return found[0]


def label_encoder(x: Any, **given: Any) -> Any:
    keys, values = mapping(given)
    numbers = np.arange(1, len(values), dtype=np.float32)
    places = op.Cast(_matches(x, keys), to=FLOAT) * numbers
    place = op.ReduceSum(places, axes=[x.rank], keepdims=0)
    return op.Gather(values, op.Cast(place, to=INT64), axis=0)
