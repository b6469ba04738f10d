import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import normalizations
from tests.plugins.lowering.checks import lowered, parse, run


def model(node, dtype="float", outputs="y"):
    return f"""g ({dtype}[N,4,6] x, {dtype}[6] s, {dtype}[6] b, {dtype}[4,6] w, {dtype}[4] c, {dtype}[4] d)
        => ({outputs}) {{ v = Abs(d) {outputs} = {node} }}"""


CASES = [
    (normalizations.lower_layer_normalization, "LayerNormalization(x, s, b)"),
    (normalizations.lower_rms_normalization, "RMSNormalization<axis = 1, epsilon = 0.5>(x, w)"),
    (normalizations.lower_instance_normalization, "InstanceNormalization<epsilon = 0.01>(x, c, d)"),
    (normalizations.lower_batch_normalization, "BatchNormalization(x, c, d, c, v)"),
]


@pytest.mark.parametrize(("pattern", "node"), CASES)
def test_a_norm_is_spelled_out(pattern, node):
    assert_rewrites(pattern, parse(model(node), 23))
    name = node.partition("(")[0].partition("<")[0]
    for dtype in ("float", "float16"):
        lowered(model(node, dtype), name, opset=23, edges=False, empty=False)


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_the_statistics_of_a_layer(dtype):
    text = model("LayerNormalization<axis = -2>(x, w)", dtype, "y, mean, inverse")
    lowered(text, "LayerNormalization", opset=17, edges=False)


def test_a_batch_in_training():
    text = model("BatchNormalization<training_mode = 1>(x, c, d, c, v)", outputs="y, m, r")
    assert_unchanged(normalizations.lower_batch_normalization, parse(text))


def test_an_epsilon_that_leaves_the_result_to_rounding():
    text = model("InstanceNormalization<epsilon = 1e-12>(x, c, d)")
    assert_unchanged(normalizations.lower_instance_normalization, parse(text))


def test_groups_are_normalized_by_the_function_body():
    text = model("GroupNormalization<num_groups = 2>(x, c, d)")
    lowered(text, "GroupNormalization", opset=21, edges=False, empty=False)


def test_mean_variance_normalization_keeps_its_digits_far_from_zero():
    model = parse("g (float[4,2,1,4] x) => (y) { y = MeanVarianceNormalization(x) }")
    result = onnxhone.optimize(model, "none", lower_op="MeanVarianceNormalization")
    x = np.random.default_rng(0).normal(2000, 1, (4, 2, 1, 4)).astype(np.float32)
    x[:, 1] = 4
    wide = x.astype(np.float64)
    want = (wide - wide.mean((0, 2, 3), keepdims=True)) / (
        wide.std((0, 2, 3), keepdims=True) + 1e-9
    )
    np.testing.assert_allclose(run(result, {"x": x})[0], want, atol=1e-3)
