import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import onnxhone
from tests.models import all_nodes, assert_same, normal, ops, parse, run, with_weights

HALF, FLOAT, INT32, INT64 = (
    TensorProto.FLOAT16,
    TensorProto.FLOAT,
    TensorProto.INT32,
    TensorProto.INT64,
)


def narrow(model, patterns=(), **options):
    result = onnxhone.optimize(model, patterns, **options)
    onnx.checker.check_model(result, full_check=True)
    casts = [node for node in all_nodes(result.graph) if node.op_type == "Cast"]
    assert not any(a.output[0] == b.input[0] for a, b in itertools.product(casts, casts))
    return result


def types(model):
    graph = model.graph
    found = {
        v.name: v.type.tensor_type.elem_type
        for v in (*graph.input, *graph.value_info, *graph.output)
    }
    return found | {tensor.name: tensor.data_type for tensor in graph.initializer}


def dense():
    text = "g (float[N,64] x) => (float[N,64] y) { [first] a = MatMul(x, w) t = Tanh(a) [second] y = MatMul(t, v) }"
    return with_weights(parse(text), w=normal(64, 64) / 8, v=normal(64, 64, seed=1) / 8)


def test_weights_are_halved_and_the_interface_stays():
    result = narrow(dense(), max_float_type="float16")
    assert ops(result) == ["Cast", "MatMul", "Tanh", "MatMul", "Cast"]
    assert (result.graph.input, result.graph.output) == (dense().graph.input, dense().graph.output)
    assert result.ByteSize() < 0.55 * dense().ByteSize()
    assert_same(dense(), result, 1e-2, x=normal(2, 64))


def test_the_interface_narrows_when_asked():
    result = narrow(dense(), max_float_type=np.float16, narrow_io=True, verify=True)
    assert (ops(result), set(types(result).values())) == (ops(dense()), {HALF})


@pytest.mark.parametrize(
    ("exempt", "wide"), [("first", {"w", "a"}), ("Tanh", {"t"}), ("MatMul", {"w", "a", "v"})]
)
def test_operators_and_nodes_can_be_exempt(exempt, wide):
    found = types(narrow(dense(), max_float_type="float16", keep_wide=exempt))
    assert {name for name in "wvat" if found[name] == FLOAT} == wide


def test_narrower_values_stay_and_type_attributes_follow():
    model = parse("""g (double[N] x, float16[N] h) => (double[N] y) {
        s = Shape(x) c = ConstantOfShape<value = double[1] {1e300}>(s) n = Neg(h) w = Cast<to=11>(n)
        m = Min(x, c) y = Add(m, w)
    }""")
    found = types(result := narrow(model, max_float_type="float32"))
    assert [found[name] for name in "cnwm"] == [FLOAT, HALF, FLOAT, FLOAT]
    assert_same(model, result, x=normal(3).astype(float), h=normal(3).astype(np.float16))


def test_masks_are_clamped():
    model = parse("""g (float[2,4] x, bool[2,4] keep) => (float[2,4] y) <float low = {-3.4e38}> {
        m = Where(keep, x, low) y = Softmax(m)
    }""")
    result = narrow(model, max_float_type="float16")
    assert onnx.numpy_helper.to_array(result.graph.initializer[0]) == np.float16(-65504)
    assert_same(
        model, result, 1e-2, x=normal(2, 4), keep=np.array([[1, 0, 1, 0], [0, 0, 0, 0]], bool)
    )


def test_a_row_that_a_finite_mask_hides_keeps_its_equal_weights():
    model = parse("""g (float[1,2,4] x, bool[1,2,4] keep) => (float[1,2,4] y) <float low = {-3.4e38}, float zero = {0}> {
        s = Tanh(x) m = Where(keep, zero, low) a = Add(s, m) y = Softmax(a)
    }""")
    keep = np.array([[[1, 0, 1, 0], [0, 0, 0, 0]]], bool)
    assert_same(model, narrow(model, max_float_type="float16"), 1e-2, x=normal(1, 2, 4), keep=keep)


def test_a_decomposed_norm_and_rotary_angles_stay_wide():
    model = parse("""g (float[N,4] x, int64[N,1] position) => (float[N,4] y)
        <float two = {2}, float eps = {1e-12}, int64[1] last = {-1}, float[4] speed = {1, 0.1, 0.01, 0.001}> {
        t = Neg(x) square = Pow(t, two) mean = ReduceMean(square, last) e = Add(mean, eps) r = Sqrt(e) n = Div(t, r)
        p = Cast<to=1>(position) angle = Mul(p, speed) c = Cos(angle) turned = Mul(n, c) y = Neg(turned)
    }""")
    found = types(result := narrow(model, max_float_type="float16"))
    assert [found[name] for name in ("t", "square", "mean", "r", "angle", "turned")] == [
        HALF,
        *[FLOAT] * 4,
        HALF,
    ]
    assert_same(model, result, 1e-2, x=normal(2, 4) * 1000, position=np.array([[4099], [70000]]))


def test_integers_stay_wide_where_a_schema_or_their_size_needs_it():
    model = parse("""g (int64[N,4] x) => (int64[?] y, int64[N,4] z)
        <int64 three = {3}, int64 big = {5000000000}, int64[1] flat = {-1}> {
        a = Add(x, three) y = Reshape(a, flat) b = Add(a, big) n = Neg(b) z = Abs(n)
    }""")
    found = types(result := narrow(model, max_signed_type="int32"))
    assert [found[name] for name in ("three", "a", "flat", "big", "b", "n")] == [
        INT32,
        INT32,
        *[INT64] * 4,
    ]
    assert_same(model, result, x=np.arange(8).reshape(2, 4))


@pytest.mark.parametrize("limits", [{"max_signed_type": "int32"}, {"max_float_type": "float16"}])
def test_a_loop(limits):
    model = parse("""g (int64[2] x, float[2] f, int64 n) => (int64[2] y, float[2] h, int64[?] trace) <bool go = {1}> {
        y, h, trace = Loop(n, go, x, f) <body = b (int64 i, bool on, int64[2] a, float[2] u)
            => (bool next, int64[2] a2, float[2] u2, int64 t) {
            next = Identity(on) s = Add(a, i) a2 = Add(s, x) u2 = Add(u, f) t = Mul(i, i)
        }>
    }""")
    result = narrow(model, **limits)
    body = next(node for node in result.graph.node if node.op_type == "Loop").attribute[0].g
    carried = [value.type.tensor_type.elem_type for value in body.input[2:]]
    # A sum that grows with each trip may leave 32 bits.
    assert carried == ([INT64, FLOAT] if "max_signed_type" in limits else [INT64, HALF])
    assert_same(model, result, 1e-2, x=np.array([1, 2]), f=normal(2), n=np.array(4))


def test_bfloat16_converts_with_a_warning_and_cannot_be_verified():
    with pytest.warns(onnxhone.ModelWarning, match="no CPU kernels"):
        assert types(narrow(dense(), max_float_type="bfloat16"))["w"] == TensorProto.BFLOAT16
        with pytest.raises(onnxhone.Error, match="cannot load") as caught:
            narrow(dense(), max_float_type="bfloat16", verify=True)
    assert not isinstance(caught.value, onnxhone.VerificationError)


@pytest.mark.filterwarnings("ignore::onnxhone.ModelWarning")
@pytest.mark.parametrize("opset", [13, 23])
def test_the_options_combine(transformer, opset):
    options = {
        "dim": {"batch": 2},
        "max_float_type": "float16",
        "max_signed_type": "int32",
        "target_opset": opset,
    }
    result = onnxhone.optimize(transformer, "cleanup+fusions", verify=True, **options)
    onnx.checker.check_model(result, full_check=True)
    (output,) = run(
        result, input_ids=np.ones((2, 5), np.int64), attention_mask=np.ones((2, 5), np.int64)
    )
    assert (output.dtype, output.shape) == (np.float32, (2, 5, 32))
    assert result.ByteSize() < 0.7 * transformer.stat().st_size


def test_the_axes_of_pad_stay_as_the_checker_wants_them():
    text = 'g (int64[N,4] x) => (int64[N,7] y) <int64[2] p = {1, 2}, int64[1] last = {-1}> { y = Pad(x, p, "", last) }'
    assert types(narrow(parse(text), max_signed_type="int32"))["last"] == INT64
