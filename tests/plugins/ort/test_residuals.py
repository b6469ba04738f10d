import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort.cpu.biases import bias_after_residual
from onnxhone_ort.residuals import residual_sum
from tests.models import as_loaded
from tests.plugins.fusions.spelling import model

OPERANDS = {"x": ["N", "S", 8], "y": ["N", "S", 8], "w": (8,), "b": (8,)}
SPELLED_OUT = (
    "s = x + y; d = s - ReduceMean(s, axes=[-1]);"
    "d / Sqrt(ReduceMean(d ** 2, axes=[-1]) + 1e-5) * w + b"
)


@pytest.mark.parametrize(
    ("formula", "opset"), [("LayerNormalization(x + y, w, b)", 17), (SPELLED_OUT, 11)]
)
def test_the_runtime_keeps_the_plain_layer_norm(formula, opset, tmp_path):
    result = assert_rewrites(residual_sum, model(formula, opset, **OPERANDS))
    assert as_loaded(result, tmp_path) == ["Sum", "LayerNormalization"]


@pytest.mark.parametrize(
    "formula",
    [
        "s = x + y; s + LayerNormalization(s, w, b)",
        "LayerNormalization(x + b, w, b)",
        "ReduceMean(x + y, axes=[-1])",
    ],
)
def test_other_sums_stay(formula):
    assert_unchanged(residual_sum, model(formula, 17, **OPERANDS))


def test_float16_gets_the_sum_only_for_the_cpu():
    original = model("LayerNormalization(x + y, w, b)", 17, np.float16, **OPERANDS)
    assert_unchanged(residual_sum, original)
    assert onnxhone.optimize(original, backend="onnxruntime").graph.node[0].op_type == "Sum"


def test_a_bias_that_comes_last_keeps_the_plain_layer_norm(tmp_path):
    original = model("LayerNormalization(y + (b + x), w, b)", 17, **OPERANDS)
    assert as_loaded(original, tmp_path)[-1] == "SkipLayerNormalization"
    result = assert_rewrites(bias_after_residual, original)
    assert as_loaded(result, tmp_path) == ["Add", "Add", "LayerNormalization"]


@pytest.mark.parametrize("formula", ["x + b + y", "LayerNormalization(x + b + w, w, b)"])
def test_other_biases_stay(formula):
    assert_unchanged(bias_after_residual, model(formula, 17, **OPERANDS))
