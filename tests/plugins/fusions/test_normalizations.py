import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.norm_weights import (
    half_precision_norm,
    instance_norm_between_transposes,
    norm_between_reshapes,
    norm_bias,
    norm_scale,
    shared_norm_scales,
)
from onnxhone_fusions.normalizations import (
    batch_norm_of_rows,
    instance_norm,
    layer_norm,
    rms_norm,
)
from tests.plugins.fusions.spelling import model

WEIGHTS = [norm_scale, norm_bias]
ROWS = {"x": ["N", 4, 4], "w": (4,), "b": (4,)}


def statistics(axes):
    return f"m = ReduceMean(x, {axes}); d = x - m; v = ReduceMean(d * d, {axes}) + 1e-5; "


LAST = statistics([-1])
MOMENTS = "m = ReduceMean(x, [2]); v = ReduceMean(x * x, [2]) - m * m; "


@pytest.mark.parametrize(
    "formula",
    [
        LAST + "d / Sqrt(v)",
        LAST + "b + w * d * v ** -0.5",
        LAST + "k = Reciprocal(Sqrt(v)) * w; x * k + (b - m * k)",
        LAST + "k = 1 / Sqrt(v); x * k + Neg(m) * k",
        LAST + "d / Sqrt(ReduceSumSquare(d, [2]) / 4 + 1e-5)",
        MOMENTS + "(x - m) / Sqrt(Max(v, 0) + 1e-3)",
        MOMENTS + "(x - m) * (Reciprocal(Sqrt(v + 1e-3)) * w) + b",
        LAST + "n = ReduceMean(d, [2]); d * (w / Sqrt(ReduceMean(d * d, [2]) - n * n + 1e-3))",
        LAST + "(x - ReduceSum(x, [2]) / 4) / Sqrt(v) * w",
        "d = x - Unsqueeze(ReduceMean(x, [2], keepdims=0), [2]);"
        "d / Unsqueeze(Sqrt(ReduceMean(d ** 2, [2], keepdims=0) + 1e-5), [2])",
    ],
)
def test_layer_norm_spellings(formula):
    assert_rewrites(layer_norm, model(formula, **ROWS), "LayerNormalization", also=WEIGHTS)


@pytest.mark.parametrize(
    "formula",
    [
        LAST + "d * Sqrt(v)",
        LAST + "Sqrt(v) / d",
        LAST + "k = 1 / Sqrt(v); x * (k * w) - m * k",
        MOMENTS + "(x - m) / Sqrt(Max(v, 1) + 1e-3)",
        MOMENTS.replace("x * x", "x * w") + "(x - m) / Sqrt(v + 1e-3)",
        LAST + "x / Sqrt(v)",
        LAST + "k = w / Sqrt(v); x * k + (b + m * k)",
        LAST + "k = w / Sqrt(v); m * k - x * k",
        "d = x - ReduceMean(x, [1]); d / Sqrt(ReduceMean(d * d, [2]) + 1e-5)",
        "d = x - ReduceMean(x, [2]); d / (Sqrt(ReduceMean(d * d, [2])) + 1e-5)",
        "d = x - ReduceMean(x, [2]); d / Sqrt(ReduceSum(d * d, [2]) / 3 + 1e-5)",
        "d = x - ReduceMean(x, [2]); d / Sqrt(ReduceMean(d * d, [2], keepdims=0) + 1e-5)",
    ],
)
def test_near_misses_of_a_layer_norm(formula):
    assert_unchanged(layer_norm, model(formula, **ROWS | {"x": [4, 4, 4]}))


def test_a_normalized_axis_that_may_be_empty_stays():
    assert_unchanged(layer_norm, model(LAST + "d / Sqrt(v)", x=[2, "N"]))


def test_float64_stays():
    assert_unchanged(layer_norm, model(LAST + "d / Sqrt(v)", dtype=np.float64, **ROWS))


def test_layer_norm_over_channels():
    formula = statistics([1]) + "w * (d / Sqrt(v)) + b"
    channels = model(formula, x=["N", 16, "H", 3], w=(16, 1, 1), b=(16, 1, 1))
    expected = "Transpose LayerNormalization Transpose"
    assert_rewrites(layer_norm, channels, expected, also=WEIGHTS)


def test_a_norm_over_few_channels_stays():
    images = model(statistics([1]) + "d / Sqrt(v)", x=[1, 3, 96, 96])
    assert_unchanged(layer_norm, images)


def test_the_fewest_channels_are_an_option():
    images = model(statistics([1]) + "d / Sqrt(v)", x=[1, 3, 96, 96])
    result = onnxhone.optimize(images, "fusions", option={"fusions.norm_channels": 3})
    assert "LayerNormalization" in [node.op_type for node in result.graph.node]


def by_batch_norm(x, axes=(0, 2, 3), scale=1):
    formula = f"""m = ReduceMean(x, {[*axes]}); v = ReduceMean((x - m) ** 2, {[*axes]}, keepdims=0)
BatchNormalization(x, w, b, Reshape(m, [-1]), Reshape(v, [-1]), epsilon=0.001)"""
    return model(formula, x=x, w=np.full(3, scale, "f4"), b=np.zeros(3, "f4"))


def test_a_batch_norm_by_the_statistics_of_each_row():
    assert_rewrites(batch_norm_of_rows, by_batch_norm([1, 3, 4, 1]), "LayerNormalization")
    assert_unchanged(batch_norm_of_rows, by_batch_norm([2, 3, 4, 1]))
    assert_unchanged(batch_norm_of_rows, by_batch_norm([1, 3, 3, 1], axes=(0, 1, 3)))
    assert_unchanged(batch_norm_of_rows, by_batch_norm([1, 3, 4, 1], scale=2))


def test_reshapes_that_keep_the_rows_go():
    formula = "Reshape(LayerNormalization(Reshape(x, [1, 6, 4, 1]), w, axis=2), s)"
    rows, others = (model(formula, x=s, s=np.array(s), w=(4, 1)) for s in ([2, 3, 4], [4, 6]))
    assert_rewrites(norm_between_reshapes, rows, "LayerNormalization")
    assert_unchanged(norm_between_reshapes, others)


def test_an_instance_norm_takes_its_axes_in_any_order():
    formula = "Transpose(InstanceNormalization(Transpose(x, perm={}), w, w), perm=[0, 2, 3, 1])"
    inner, channels = (
        model(formula.format(p), x=[2, 3, 3, 4], w=(3,)) for p in ([0, 1, 3, 2], [0, 2, 1, 3])
    )
    assert_rewrites(instance_norm_between_transposes, inner, "InstanceNormalization Transpose")
    assert_unchanged(instance_norm_between_transposes, channels)


def test_rms_norm():
    formula = "w * (x * Reciprocal(Sqrt(ReduceMean(x ** 2, [-1]) + 1e-6)))"
    assert_rewrites(rms_norm, model(formula, **ROWS), "RMSNormalization", also=WEIGHTS)


def test_rms_norm_of_another_tensor_stays():
    formula = "y / Sqrt(ReduceMean(x ** 2, [-1]) + 1e-6)"
    assert_unchanged(rms_norm, model(formula, x=[2, 4], y=[2, 4]))


def test_casts_around_a_float16_norm_go():
    formula = "f = Cast(x, to=1); w * Cast(f / Sqrt(ReduceMean(f * f, [-1]) + e), to=10)"
    half = model(formula, dtype=np.float16, e=np.float32(1e-6), **ROWS)
    also = [rms_norm, *WEIGHTS]
    assert_rewrites(half_precision_norm, half, "RMSNormalization", also=also)


def test_casts_stay_around_float32_weights():
    formula = "Cast(RMSNormalization(Cast(x, to=1), w), to=10)"
    half = model(formula, dtype=np.float16, x=[2, 2], w=np.float32([0.1, 0.2]))
    assert_unchanged(half_precision_norm, half)


def test_instance_norm_with_computed_weights():
    formula = statistics([2]) + "w * (d / Sqrt(v)) + b"
    adaptive = model(formula, 20, x=[1, 4, 6], w=[1, 4, 1], b=[1, 4, 1])
    expected = "Reshape Reshape InstanceNormalization"
    assert_rewrites(instance_norm, adaptive, expected, also=WEIGHTS)


def test_channels_that_may_be_empty_stay():
    signal = model(statistics([2]) + "d / Sqrt(v)", 20, x=[1, 4, "T"])
    assert_unchanged(instance_norm, signal)


def test_instance_norm_from_pools():
    formula = "d = x - GlobalAveragePool(x); d / Sqrt(GlobalAveragePool(d * d) + 1e-3) * w"
    pooled = model(formula, 11, x=["N", 3, 4, 4], w=(3, 1, 1))
    assert_rewrites(instance_norm, pooled, "InstanceNormalization", also=WEIGHTS)


def test_instance_norm_with_channels_last():
    images = model(statistics([1, 2]) + "d / Sqrt(v) * w", x=["N", 2, 5, 3], w=(3,))
    expected = "Transpose InstanceNormalization Transpose"
    assert_rewrites(instance_norm, images, expected, also=WEIGHTS)


def test_group_norm_takes_the_instance_norm_spelling():
    formula = f"x = Reshape(x, [0, 2, 12]); {LAST} Reshape(d / Sqrt(v), [0, 4, 6]) * w"
    groups = model(formula, x=["N", 4, 6], w=(4, 1))
    assert_rewrites(instance_norm, groups, "Reshape InstanceNormalization Reshape Mul")


def test_a_layer_norm_is_no_instance_norm_in_an_old_opset():
    formula = "d = x - ReduceMean(x, axes=[2]); d / Sqrt(ReduceMean(d * d, axes=[2]) + 1e-5) * w"
    assert_unchanged(instance_norm, model(formula, 11, **ROWS))


def test_a_scale_joins_the_weights():
    scaled = model("LayerNormalization(x, w, b) * c", c=(1, 4), **ROWS)
    assert_rewrites(norm_scale, scaled, "LayerNormalization")


def test_two_norms_of_one_input_each_take_their_weights():
    both = model(LAST + "n = d / Sqrt(v); Max(n * w + b, n * c)", c=(4,), **ROWS)
    expected = "LayerNormalization LayerNormalization Max"
    assert_rewrites(shared_norm_scales, both, expected, also=[layer_norm, *WEIGHTS])


@pytest.mark.parametrize("uses", ["n * w, n * c", "n * w, n * b, n", "n * w, n * x"])
def test_a_norm_with_other_uses_stays_shared(uses):
    formula = f"n = LayerNormalization(x, w); Max({uses})"
    assert_unchanged(shared_norm_scales, model(formula, c=(4, 1), **ROWS))


def test_a_number_joins_the_bias():
    shifted = model("LayerNormalization(x, w, b) + 2", **ROWS)
    assert_rewrites(norm_bias, shifted, "LayerNormalization")


@pytest.mark.parametrize("c", [(4, 1), (4, 4), (1, 1, 1, 4), [4], np.float32("inf")])
def test_other_factors_stay(c):
    assert_unchanged(norm_scale, model("LayerNormalization(x, w, b) * c", c=c, **ROWS))
