"""Linear models and support vector machines in standard operators, as ONNX Runtime has them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxhone import op, require
from onnxhone_ml import scores
from onnxhone_ml.kernels import kernel
from onnxhone_ml.scores import FLOAT, matrix
from onnxhone_ml.vectors import Machine, pairs, read_machine

Numbers = Sequence[float]


def _linear(x: Any, coefficients: Numbers, intercepts: Numbers) -> Any:
    fits = intercepts and not len(coefficients) % len(intercepts)
    require(fits, "its attributes do not fit together")
    weights = np.array(coefficients, np.float32).reshape(len(intercepts), -1).T
    require(x.rank and x.shape[-1] == len(weights), "it has not a weight for each feature")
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
    raw = _linear(x, coefficients, intercepts)
    labels = scores.labels_of(classlabels_strings, classlabels_ints)
    if (len(intercepts), len(labels)) == (1, 2):
        return scores.second_if(labels, scores.above(raw, 0)), scores.both_classes(
            raw, post_transform, True
        )
    require(len(intercepts) == len(labels) > 1, "it has not a score for each label")
    return scores.best(labels, raw), scores.transformed(raw, post_transform, len(labels))


def _decisions(x: Any, machine: Machine) -> Any:
    require(x.rank and x.shape[-1] == machine.vectors.shape[1], "its vectors have another length")
    weights, bias = machine.weights.astype(np.float32), machine.bias.astype(np.float32)
    return op.Gemm(kernel(matrix(x), machine), weights, bias)


def svm_regressor(x: Any, one_class: int = 0, post_transform: str = "NONE", **given: Any) -> Any:
    require(post_transform == "NONE", "runtimes differ on its transform")
    raw = _decisions(x, read_machine(given))
    return op.Cast(scores.above(raw, 0), to=FLOAT) * 2 - 1 if one_class else raw


def svm_classifier(x: Any, post_transform: str = "NONE", **given: Any) -> Any:
    require(not given.get("prob_a"), "its probabilities come from an iteration")
    machine = read_machine(given)
    raw, classes = _decisions(x, machine), machine.classes
    labels = scores.labels_of(
        given.get("classlabels_strings", ()), given.get("classlabels_ints", ())
    )
    # Each decision is a vote for the first of its pair, or else for the second.
    first, second = (np.eye(classes, dtype=np.float32)[list(side)] for side in zip(*pairs(classes)))
    label = scores.best(
        labels, op.Gemm(op.Cast(scores.above(raw, 0), to=FLOAT), first - second, second.sum(0))
    )
    if classes == 2:
        return label, scores.both_classes(raw, post_transform, False)
    return label, scores.transformed(raw, post_transform, len(machine.bias))
