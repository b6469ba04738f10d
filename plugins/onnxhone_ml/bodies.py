"""What the operators mean, in standard ones. Where the specification is silent, as in ONNX Runtime.

The prover reads these, and the lowerings build them. A guard ends one that has no such meaning.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import op, require
from onnxhone_ml import scores
from onnxhone_ml.domain import Array
from onnxhone_ml.kernels import kernel
from onnxhone_ml.scores import FLOAT, INT64, in_float, matrix
from onnxhone_ml.vectors import Machine, pairs, read_machine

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
    is_kept = x >= -math.inf if math.isnan(marker) else x != marker
    return op.Where(is_kept, x, fill.astype(x.dtype.numpy()))


def binarizer(x: Any, threshold: float = 0) -> Any:
    return op.Cast((x if x.dtype == _DOUBLE else in_float(x)) > threshold, to=x.dtype)


def normalizer(x: Any, norm: str = "MAX") -> Any:
    require(x.rank in (1, 2), "its input is no matrix")
    require(norm == "MAX" or x.dtype.is_floating_point(), "its integers may wrap around")
    axes, x = [x.rank - 1], in_float(x)
    if norm == "MAX":
        size = op.ReduceMax(x, axes=axes)
    else:
        size = (
            op.ReduceSum(abs(x), axes=axes)
            if norm == "L1"
            else op.Sqrt(op.ReduceSum(x * x, axes=axes))
        )
    return x / (size + op.Cast(abs(size) <= 0, to=FLOAT))


def array_feature_extractor(x: Any, indices: Any) -> Any:
    require(x.rank, "its input is a scalar")
    if x.rank == 1:
        return op.Reshape(op.Gather(x, indices, axis=0), [1, -1])
    return op.Gather(
        x, indices if indices.rank == 1 else op.Reshape(indices, [-1]), axis=x.rank - 1
    )


def feature_vectorizer(*parts: Any, inputdimensions: Sequence[int] = ()) -> Any:
    widths = [x.shape[-1] if x.rank else None for x in parts]
    require(widths == list(inputdimensions), "an input is cut or padded")
    return op.Concat(*map(matrix, parts), axis=1)


def _matches(x: Any, rank: int, keys: Array) -> Any:
    """For each element and each key, whether they are equal."""
    require(len(np.unique(keys)) == len(keys), "runtimes differ on a key that is listed twice")
    require(0 < len(keys) <= _MOST_COMPARED, "it has very many keys")
    return op.Equal(op.Unsqueeze(x, axes=[rank]), keys)


def one_hot_encoder(x: Any, cats_int64s: Sequence[int] = (), **_: Any) -> Any:
    require(x.dtype != _STRING, "its categories are strings")
    whole = x if x.dtype == INT64 else op.Cast(x, to=INT64)
    return op.Cast(_matches(whole, x.rank, np.array(cats_int64s, np.int64)), to=FLOAT)


def mapping(given: dict[str, Any]) -> tuple[Array, Array]:
    """A LabelEncoder's numeric keys, and its values after the default."""

    def listed(prefix: str) -> Array:
        kinds = {"tensor": None, "floats": np.float32, "int64s": np.int64}
        found = [
            (given[name], dtype)
            for kind, dtype in kinds.items()
            if (name := f"{prefix}_{kind}") in given
        ]
        require(len(found) == 1, "it maps strings")
        return (
            np.asarray(*found[0])
            if not hasattr(found[0][0], "numpy")
            else np.asarray(found[0][0].numpy())
        )

    keys, values = listed("keys"), listed("values")
    require(keys.dtype.kind in "fi" and values.dtype.kind in "fi", "it maps strings")
    require(
        keys.shape == values.shape and not np.isnan(keys).any(), "runtimes differ on a key of NaN"
    )
    default = (
        given.get("default_float", -0.0)
        if values.dtype.kind == "f"
        else given.get("default_int64", -1)
    )
    default = given.get("default_tensor", default)
    default = default.numpy() if hasattr(default, "numpy") else default
    return keys, np.append(np.asarray(default, values.dtype), values)


def label_encoder(x: Any, **given: Any) -> Any:
    keys, values = mapping(given)
    places = op.Cast(_matches(x, x.rank, keys), to=FLOAT) * np.arange(
        1, len(values), dtype=np.float32
    )
    return op.Gather(
        values, op.Cast(op.ReduceSum(places, axes=[x.rank], keepdims=0), to=INT64), axis=0
    )


def _linear(x: Any, coefficients: Numbers, intercepts: Numbers) -> Any:
    require(
        intercepts and not len(coefficients) % len(intercepts), "its attributes do not fit together"
    )
    weights = np.array(coefficients, np.float32).reshape(len(intercepts), -1).T
    require(
        x.rank and x.shape[-1] == len(weights), "the number of features is not that of its weights"
    )
    return op.Gemm(matrix(x), weights, np.array(intercepts, np.float32))


def linear_regressor(
    x: Any,
    coefficients: Numbers = (),
    intercepts: Numbers = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Any:
    require(len(intercepts) in (0, targets), "it has not an intercept for each target")
    return scores.transformed(
        _linear(x, coefficients, intercepts or [0] * targets), post_transform, targets
    )


def linear_classifier(
    x: Any,
    coefficients: Numbers = (),
    intercepts: Numbers = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    multi_class: int = 0,
) -> Any:
    raw, labels = (
        _linear(x, coefficients, intercepts),
        scores.labels_of(classlabels_strings, classlabels_ints),
    )
    if (len(intercepts), len(labels)) == (1, 2):
        return scores.second_if(labels, raw > 0), scores.both_classes(raw, post_transform, True)
    require(len(intercepts) == len(labels) > 1, "it has not a score for each label")
    return scores.best(labels, raw), scores.transformed(raw, post_transform, len(labels))


def _decisions(x: Any, machine: Machine) -> Any:
    require(
        x.rank and x.shape[-1] == machine.vectors.shape[1],
        "the number of features is not that of its vectors",
    )
    return op.Gemm(
        kernel(matrix(x), machine),
        machine.weights.astype(np.float32),
        machine.bias.astype(np.float32),
    )


def svm_regressor(x: Any, one_class: int = 0, post_transform: str = "NONE", **given: Any) -> Any:
    require(post_transform == "NONE", "runtimes differ on its transform")
    raw = _decisions(x, read_machine(given))
    return op.Cast(raw > 0, to=FLOAT) * 2 - 1 if one_class else raw


def svm_classifier(x: Any, post_transform: str = "NONE", **given: Any) -> Any:
    machine = read_machine(given)
    raw, classes = _decisions(x, machine), machine.classes
    labels = scores.labels_of(
        given.get("classlabels_strings", ()), given.get("classlabels_ints", ())
    )
    # Each decision is a vote for the first of its pair, or else for the second.
    first, second = (np.eye(classes, dtype=np.float32)[list(side)] for side in zip(*pairs(classes)))
    label = scores.best(labels, op.Gemm(op.Cast(raw > 0, to=FLOAT), first - second, second.sum(0)))
    require(not given.get("prob_a"), "its probabilities come from an iteration")
    if classes == 2:
        return label, scores.both_classes(raw, post_transform, False)
    return label, scores.transformed(raw, post_transform, len(machine.bias))
