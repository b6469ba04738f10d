import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.models import assert_same, normal, ops, parse, run, with_weights


def head(second="strides = [2, 2]", filters=1):
    made = parse(f"""g (float[N,8,2,3] x) => (float[N,?,?,?] y) {{
        t = ConvTranspose<strides = [3, 3]>(x, v, a) r = Relu(t)
        y = ConvTranspose<{second}>(r, w, b) }}""")
    arrays = {"v": (8, 2, 3, 3), "a": (2,), "w": (2, filters, 2, 2), "b": (filters,)}
    return with_weights(made, **{name: normal(*shape) for name, shape in arrays.items()})


def test_two_transposed_convolutions_end_in_one_shuffle():
    assert_rewrites("TransposedPair", head(filters=2), "Conv Relu Conv Add DepthToSpace")


@pytest.mark.parametrize(
    "model",
    [head("strides = [1, 1]"), head("strides = [2, 2], pads = [1, 0, 0, 0]"), head(filters=3)],
)
def test_other_transposed_convolutions_stay(model):
    assert_unchanged("TransposedPair", model)


def pyramid(rounding="floor", pads="1, 1, 1, 1"):
    how = f'coordinate_transformation_mode = "asymmetric", nearest_mode = "{rounding}"'
    made = parse(f"""g (float[1,32,1,2] a, float[1,2,4,8] b, float[1,32,2,4] c) => (float[1,?,?,?] y)
        <float[4] four = {{1, 1, 4, 4}}, int64[4] size = {{1, 32, 4, 8}}> {{
        p = Resize<{how}>(a, , four) q = Resize<{how}>(c, , , size)
        j = Concat<axis = 1>(p, b, q) y = Conv<pads = [{pads}]>(j, w, bias) }}""")
    return with_weights(made, w=normal(8, 66, 3, 3) / 24, bias=normal(8))


def test_repeated_pixels_are_convolved_once_and_the_file_does_not_grow(tmp_path):
    result = onnxhone.optimize(model := pyramid(), "ConvBeforeResize")
    assert ops(result).count("Resize") == 1 and "DepthToSpace" in ops(result)
    assert result.ByteSize() < 1.1 * model.ByteSize()
    quantize_dynamic(result, tmp_path / "quantized.onnx")
    assert ops(onnx.load(tmp_path / "quantized.onnx")).count("ConvInteger") == 2
    assert_same(model, result, a=normal(1, 32, 1, 2), b=normal(1, 2, 4, 8), c=normal(1, 32, 2, 4))


@pytest.mark.parametrize("model", [pyramid("ceil"), pyramid(pads="0, 0, 1, 1")])
def test_other_resizes_and_windows_stay(model):
    assert_unchanged("ConvBeforeResize", model)


@pytest.mark.parametrize(("width", "stride"), [(3, 1), (5, 1), (3, 2), (8, 2)])
def test_toom_cook_is_an_option_and_takes_every_length(width, stride):
    made = parse(f"""g (float[N,128,L] x) => (float[N,128,?] y)
        {{ y = Conv<pads = [2, 1], strides = [{stride}]>(x, w, b) }}""")
    model = with_weights(made, w=normal(128, 128, width) / 16, b=normal(128))
    assert ops(onnxhone.optimize(model, "ToomCook")) == ["Conv"]
    result = onnxhone.optimize(model, "ToomCook", option={"onnxruntime-cpu.toom_cook": True})
    assert "MatMul" in ops(result) and result.ByteSize() < 1.02 * model.ByteSize()
    for length in range(max(width - 3, 1), 14):
        (want,), (got,) = (run(one, x=normal(2, 128, length)) for one in (model, result))
        np.testing.assert_allclose(got, want, 0, 1e-4 * abs(want).max(), strict=True)
