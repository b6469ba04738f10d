"""What the attributes of a support vector machine say."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxhone import require
from onnxhone_ml.domain import Array


@dataclass(frozen=True)
class Machine:
    """Its decisions are `kernel(x, vectors) @ weights + bias`; a classifier has one a pair."""

    kernel: str
    parameters: tuple[float, ...]  # gamma, coef0 and degree.
    vectors: Array
    weights: Array
    bias: Array
    classes: int  # 0 for a regressor.


def pairs(classes: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(classes), 2))


def read_machine(given: Mapping[str, Any]) -> Machine:
    vectors, numbers, bias = (
        np.array(given.get(name, ()), np.float64)
        for name in ("support_vectors", "coefficients", "rho")
    )
    classes = len(given.get("classlabels_strings") or given.get("classlabels_ints", ()))
    counts = given.get("vectors_per_class", ()) if classes else [given.get("n_supports", 0)]
    parameters, total = (*given.get("kernel_params", ()), 0.0, 0.0, 0.0)[:3], sum(counts)
    if not classes and not total:  # The coefficients are the one vector.
        require(numbers.size and bias.size == 1, "its attributes do not fit together")
        return Machine("LINEAR", parameters, numbers[None], np.ones((1, 1)), bias, 0)
    require(total, "runtimes differ on a classifier without support vectors")
    rows, decisions = (classes - 1, len(pairs(classes))) if classes else (1, 1)
    fits = (
        numbers.size == rows * total and bias.size == decisions and len(counts) == max(classes, 1)
    )
    require(
        fits and rows and vectors.size and not vectors.size % total,
        "its attributes do not fit together",
    )
    numbers, owner = numbers.reshape(rows, total), np.repeat(np.arange(len(counts)), counts)
    columns = [numbers[j - 1] * (owner == i) + numbers[i] * (owner == j) for i, j in pairs(classes)]
    weights = np.stack(columns, 1) if classes else numbers.T
    kernel = given.get("kernel_type", "LINEAR")
    return Machine(kernel, parameters, vectors.reshape(total, -1), weights, bias, classes)


def linear_attributes(weights: Array, bias: Array, classes: int) -> dict[str, Any]:
    """Of a machine whose decisions are `x @ weights + bias`: each has a vector of its own."""
    found: dict[str, Any] = {"kernel_type": "LINEAR", "rho": bias}
    if not classes:
        return found | {"n_supports": 1, "coefficients": [1.0], "support_vectors": weights.ravel()}
    # A pair's vector belongs to its first class. The last class has none but one of zeros.
    numbers = np.zeros((classes - 1, len(bias) + 1))
    numbers[[second - 1 for _, second in pairs(classes)], np.arange(len(bias))] = 1
    return found | {
        "vectors_per_class": [*range(classes - 1, 0, -1), 1],
        "coefficients": numbers.ravel(),
        "support_vectors": np.pad(weights.T, ((0, 1), (0, 0))).ravel(),
    }
