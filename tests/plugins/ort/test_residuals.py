import onnx
import onnxruntime
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort.residuals import residual_sum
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
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(result.SerializeToString(), options)
    loaded = onnx.load(options.optimized_model_filepath)
    assert [node.op_type for node in loaded.graph.node] == ["Sum", "LayerNormalization"]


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
