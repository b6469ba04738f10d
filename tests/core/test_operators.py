"""Shape rules and folding kernels, in the cases that ONNX's own leave out."""

import numpy as np
import onnx.parser
import pytest

import onnxhone
from tests.differential.runtime import Session


def parse(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')


def assert_folds(model, tolerance=0.0):
    result = onnxhone.optimize(model, "none", fold_limit="1MB")
    assert not result.graph.node
    actual, expected = (Session(each).run({})["y"] for each in (result, model))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("inputs", "node", "shape"),
    [
        (
            "float[B,H,S,8] a, float[H,8,T] b",
            'Einsum<equation="...ij,...jk->...ik">(a, b)',
            "B H S T",
        ),
        ("float[S,8] a, float[8,T] b", 'Einsum<equation="kj,ji">(a, b)', "T S"),
        ("float[B,2,3] a", "AffineGrid(a, sizes)", "1 3 4 2"),
        ("float[B,N,1] a", 'STFT(a, step, "", frame)', "B ? 5 2"),
        ("float[B,20,1] a", 'STFT<onesided=0>(a, step, "", frame)', "B 7 8 2"),
        (
            "float[B,1,N] a, float[1,1,3] w",
            'ConvTranspose<auto_pad="SAME_UPPER", strides=[2]>(a, w)',
            "B 1 2*N",
        ),
    ],
)
def test_a_shape_is_inferred(inputs, node, shape):
    model = parse(f"""({inputs}) => (float[] y)
        <int64[4] sizes = {{1, 2, 3, 4}}, int64 step = {{2}}, int64 frame = {{8}}>
        {{ inner = {node}  y = Neg(inner) }}""")
    (info,) = (i for i in onnxhone.optimize(model, "none").graph.value_info if i.name == "inner")
    dims = info.type.tensor_type.shape.dim
    assert [dim.dim_param or str(dim.dim_value or "?") for dim in dims] == shape.split()


def test_a_pool_whose_window_is_a_little_too_wide_gives_one_element():
    model = parse("""(float[1,1,N] x) => (bool[1] y) <int64[1] two = {2}> {
        pooled = MaxPool<kernel_shape=[2], strides=[2]>(x)
        length = Shape<start=2>(x)  half = Div(length, two)
        actual = Shape<start=2>(pooled)  y = Equal(actual, half)
    }""")
    feeds = {"x": np.ones((1, 1, 1), np.float32)}
    assert not Session(onnxhone.optimize(model, "none")).run(feeds)["y"]


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("how", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("operands", ["scales", '"", smaller', '"", larger'])
def test_resize_folds_to_what_the_runtime_gives(mode, how, operands):
    model = parse(f"""() => (float[?,?,?,?] y) <float[4] scales = {{1, 1, 0.4351, 1.7}},
        int64[4] smaller = {{1, 2, 16, 1}}, int64[4] larger = {{1, 2, 37, 50}}>
    {{ y = Resize<mode="{mode}", coordinate_transformation_mode="{how}">(x, "", {operands}) }}""")
    x = np.random.default_rng(0).uniform(-1, 1, (1, 2, 37, 37)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(x, "x"))
    assert_folds(model, 16 * np.finfo(np.float32).eps)


def test_the_positions_of_a_constants_elements_fold():
    assert_folds(
        parse("() => (int64[2,?] y) <float[2,2] x = {0, 1, nan, -0.0}> { y = NonZero(x) }")
    )


def test_a_run_of_float16_arithmetic_is_rounded_once():
    model = parse("() => (float16[1] y) { sum = Add(one, tiny)  y = Log(sum) }")
    for name, number in ("one", 1), ("tiny", 2**-13):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16([number]), name))
    assert_folds(model)


def test_integers_that_doubles_would_round_are_not_summed():
    model = parse(f"""() => (int64[1,1] y) <int64[2,1] x = {{{2**60 + 1}, {-(2**60)}}},
        int64[2] tall = {{40, 1}}>
        {{ many = Tile(x, tall)  y = ReduceSum(many) }}""")
    result = onnxhone.optimize(model, "none")
    assert Session(result).run({})["y"] == Session(model).run({})["y"]
    assert "ReduceSum" in {node.op_type for node in result.graph.node}
