"""What recent opsets allow, and rules that were written for earlier ones must not misread."""

import numpy as np
import onnx
import onnx.reference
import pytest

import onnxhone
from tests.models import normal, ops, parse, with_weights


def optimized(text, feeds, weights=(), patterns=("cleanup", "fusions", "demand"), **options):
    """The operators that are left. ONNX Runtime has no kernels for most of these forms."""
    model = with_weights(parse(text, opset=29, ir=14), **dict(weights))
    result = onnxhone.optimize(model, list(patterns), strict=True, **options)
    onnx.checker.check_model(result, full_check=True)
    wanted, found = (onnx.reference.ReferenceEvaluator(m).run(None, feeds) for m in (model, result))
    for want, got in zip(wanted, found, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)
    return ops(result)


@pytest.mark.parametrize("shape", [[3], [2, 3], [3, 3], [2, 4, 3], [5, 2, 4, 3]])
@pytest.mark.parametrize("turned", [0, 1])
def test_the_shape_of_a_gemm_of_any_rank(shape, turned):
    shape = [*shape[:-2], *shape[-2:][::-1]] if turned else shape
    text = f"g (float{shape} x) => (int64[?] y) {{ p = Gemm<transA={turned}>(x, w) y = Shape(p) }}"
    assert "Gemm" not in optimized(text, {"x": normal(*shape)}, {"w": normal(3, 6)})


@pytest.mark.parametrize(("shape", "left"), [([2, 4, 3], 2), ([2, 3], 1)])
def test_a_batch_norm_goes_only_into_a_gemm_of_matrices(shape, left):
    text = f"""g (float{shape} x) => (float{[*shape[:-1], 4]} y)
    {{ p = Gemm(x, w) y = BatchNormalization(p, s, s, s, v) }}"""
    weights = {"w": normal(3, 4), "s": normal(4), "v": 1 + normal(4, seed=1) ** 2}
    assert len(optimized(text, {"x": normal(*shape)}, weights)) == left


@pytest.mark.parametrize(("term", "left"), [((3,), 3), ((3, 1), 2)])
def test_a_term_joins_the_bias_of_a_gemm_only_by_column(term, left):
    text = """g (float[3,3,3] x) => (float[3,3,3] y)
    { p = Gemm(x, w, b) t = Transpose<perm=[0,2,1]>(p) y = Add(t, c) }"""
    weights = {"w": normal(3, 3), "b": normal(3), "c": normal(*term, seed=1)}
    assert len(optimized(text, {"x": normal(3, 3, 3)}, weights)) == left


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("turned", [0, 1])
@pytest.mark.parametrize("bias", [(16,), (16, 1), (16, 1, 16)])
def test_a_slice_passes_a_gemm_of_rank_3(axis, turned, bias):
    text = f"""g (float[16,16,16] x) => (float[?,?,?] y)
    <int64[1] start = {{3}}, int64[1] stop = {{4}}, int64[1] axes = {{{axis}}}>
    {{ p = Gemm<transA={turned}>(x, w, b) y = Slice(p, start, stop, axes) }}"""
    weights = {"w": normal(16, 16), "b": normal(*bias, seed=1)}
    assert optimized(text, {"x": normal(16, 16, 16, seed=2)}, weights)[-1] == "Gemm"


@pytest.mark.parametrize(
    ("step", "options"),
    [
        ("b = Cast<to=19>(a)", {}),
        ("b = CastLike(a, a)", {}),
        ("b = CastLike(a, a)", {"patterns": ["lowering"], "lower_op": "CastLike"}),
    ],
)
def test_a_cast_saturates_the_infinities_of_its_own_type(step, options):
    text = f"""g (float[2] x) => (float[2] y)
    {{ a = Cast<to=19, saturate=0>(x) {step} y = Cast<to=1>(b) }}"""
    assert optimized(text, {"x": np.array([np.inf, 1], np.float32)}, **options) == ["Cast"] * 3


@pytest.mark.parametrize(("mode", "dilates"), [("DCR", True), ("CRD", False)])
def test_only_the_old_order_of_space_to_depth_spells_a_dilation(mode, dilates):
    text = f"""g (float[2,2,6,6] x) => (float[?,?,?,?] y) {{
        d = SpaceToDepth<blocksize=2, mode="{mode}">(x) t = Transpose<perm=[1,0,2,3]>(d)
        c = Conv(t, w) u = Transpose<perm=[1,0,2,3]>(c) y = DepthToSpace<blocksize=2>(u) }}"""
    left = optimized(text, {"x": normal(2, 2, 6, 6)}, {"w": normal(2, 2, 2, 2)})
    assert ("SpaceToDepth" not in left) == dilates


def test_factors_before_a_bitcast_keep_their_order():
    text = "g (float[N] x) => (int32[N] y) <float a = {0.3}, float b = {0.7}> { s = Mul(x, a) t = Mul(s, b) y = BitCast<to = 6>(t) }"
    assert ops(onnxhone.optimize(parse(text, 26, 13), "cleanup")) == ["Mul", "Mul", "BitCast"]


def test_a_state_whose_type_no_input_binds_is_narrowed_into_a_valid_model():
    text = """g (float[1,2,4] q) => (float[1,2,4] y, float[1,1,4,4] s)
        { y, s = LinearAttention<q_num_heads = 1, kv_num_heads = 1, update_rule = "linear">(q, q, q) }"""
    result = onnxhone.optimize(parse(text, 27, 13), [], max_float_type="float16")
    onnx.checker.check_model(result, full_check=True)
