import itertools
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import onnxhone
import onnxhone_ort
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
        s = Shape(x) c = ConstantOfShape<value = double[1] {1e3}>(s) n = Neg(h) w = Cast<to=11>(n)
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


def run_in_true_float16(model, **feeds):
    """Node by node, so that the CPU provider cannot keep a float16 value in float32."""
    opened, found = onnx.ModelProto(), types(model)
    opened.CopyFrom(model)
    values = dict(feeds)
    for node in model.graph.node:
        del opened.graph.node[:], opened.graph.input[:], opened.graph.output[:]
        del opened.graph.value_info[:]
        opened.graph.node.append(node)
        read = {name: values[name] for name in node.input if name in values}
        opened.graph.input.extend(
            onnx.helper.make_tensor_value_info(n, found[n], None) for n in read
        )
        opened.graph.output.extend(
            onnx.helper.make_tensor_value_info(n, found[n], None) for n in node.output
        )
        values.update(zip(node.output, run(opened, **read)))
    return [values[output.name] for output in model.graph.output]


def floats(*rows):
    return np.array(rows, np.float32)


OUT_OF_RANGE = {
    "exp under log": (
        "(float[N,2] x) => (float[N,1] y) <int64[1] last = {1}> { e = Exp(x) s = ReduceSum(e, last) y = Log(s) }",
        {"x": floats([14, 18], [-25, -21])},
    ),
    "the sums of linear attention": (
        """(float[S,2] x) => (float[S,2] y) <int64[1] first = {0}, float eps = {1e-6}> {
            k = Relu(x) t = Transpose(k) kv = MatMul(t, x) top = MatMul(k, kv)
            total = ReduceSum(k, first) u = Transpose(total) low = MatMul(k, u) safe = Add(low, eps) y = Div(top, safe)
        }""",
        {"x": np.abs(normal(2000, 2)) * 5},
    ),
    "squares that a MatMul sums": (
        "(float[N,2] x) => (float[N,N] y) { t = Transpose(x) p = MatMul(x, t) y = Sqrt(p) }",
        {"x": floats([600, 400], [3, 4])},
    ),
    "boxes moved apart by class": (
        """(float[1,3,4] x, int64[1,3,1] kind, float[1,1,3] score) => (int64[?,3] y)
        <float apart = {4096}, int64[1] most = {5}, float[1] overlap = {0.45}> {
            k = Cast<to=1>(kind) shift = Mul(apart, k) b = Add(shift, x) y = NonMaxSuppression(b, score, most, overlap)
        }""",
        {
            "x": floats([[0, 0, 9, 9], [1, 0, 10, 9], [20, 20, 26, 26]]),
            "kind": np.full((1, 3, 1), 79),
            "score": floats([[0.6, 0.9, 0.3]]),
        },
    ),
    "a mean over a size": (
        """(float[N] x) => (float[1] y) {
            p = Abs(x) s = ReduceSum(p) n = Shape(x) f = Cast<to=1>(n) y = Div(s, f)
        }""",
        {"x": normal(100_000)},
    ),
    "an index as a float": (
        """(float[N] x) => (float[2] y) <float[1] start = {4100}> {
            i = ArgMax(x) f = Cast<to=1>(i) d = Sub(f, start) m = ReduceMax(x) y = Concat<axis=0>(d, m)
        }""",
        {"x": np.eye(1, 5000, 4101, np.float32)[0]},
    ),
    "the sums of MatMulInteger": (
        """(uint8[N,3] x) => (float[N,1] y) <int8[3,1] w = {127, 100, 125}, float scale = {0.001}> {
            m = MatMulInteger(x, w) f = Cast<to=1>(m) y = Mul(f, scale)
        }""",
        {"x": np.full((1, 3), 250, np.uint8)},
    ),
    "factors that merge to a huge one": (
        """(float[N] x) => (float[N] y) <float a = {500}, float b = {400}> { t = Mul(x, a) y = Mul(t, b) }""",
        {"x": floats(0.001, -0.002)},
    ),
    "a factor that merges into a small weight": (
        """(float[N,2] x) => (float[N,1] y) <float full = {50000}, float[2,1] w = {0.0007, 0.0011}> {
            t = Div(x, full) y = MatMul(t, w)
        }""",
        {"x": floats([30000, 9000])},
    ),
    **{
        f"a variance of {variance}": (
            f"""(float[N,1] x) => (float[N,1] y) <float[1] one = {{1}}, float[1] zero = {{0}}, float[1] v = {{{variance}}}> {{
                y = BatchNormalization<epsilon=1e-14>(x, one, zero, zero, v)
            }}""",
            {"x": floats([1], [-4]) * np.float32(variance**0.5)},
        )
        for variance in (1e-8, 4e8)
    },
    "one small factor among ordinary ones": (
        "(float[N,2] x) => (float[N,2] y) <float[2] c = {2e-8, 0.5}> { y = Mul(x, c) }",
        {"x": floats([50000, 0.002])},
    ),
    "a large divisor, which is no mask": (
        "(float[N] x) => (float[N] y) <float c = {-1e9}> { y = Div(x, c) }",
        {"x": floats(60000, -45000)},
    ),
    "a large offset, which is no mask": (
        "(float[N] x) => (float[N] y) <float c = {-1e9}> { y = Add(x, c) }",
        {"x": floats(1, 2)},
    ),
    "a mask over scores from outside": (
        """(float[2,2] x, bool[2,2] keep) => (float[2,2] y) <float low = {-3.4e38}, float zero = {0}> {
            m = Where(keep, zero, low) a = Add(x, m) y = Softmax(a)
        }""",
        {"x": floats([-40, -90], [1, 2]), "keep": np.array([[0, 0], [1, 0]], bool)},
    ),
    "a bound that rounds to 1": (
        """(float[3] x) => (float[3] y) <float low = {0.0001}, float high = {0.9999}, float one = {1}> {
            c = Clip(x, low, high) q = Sub(one, c) y = Div(c, q)
        }""",
        {"x": floats(1, 0, 0.5)},
    ),
    "a difference under a Log": (
        """(float[2] x) => (float[2] y) <float one = {1}, float eps = {0.0001}> {
            p = Sigmoid(x) q = Sub(one, p) e = Add(q, eps) y = Log(e)
        }""",
        {"x": floats(8, 7)},
    ),
    "near the end of Acos": (
        "(float[2] x) => (float[2] y) { t = Tanh(x) y = Acos(t) }",
        {"x": floats(4, 5)},
    ),
    **{
        f"a marker that {test} finds": (
            f"""(float[3] x) => (float[3] y) <float missing = {{{marker}}}, float zero = {{0}}> {{
                n = Neg(x) absent = {test}(n, missing) y = Where(absent, zero, x)
            }}""",
            {"x": floats(9999, 10000.5, 2)},
        )
        for test, marker in (("Equal", -9999), ("Equal", -10000), ("Greater", -10000))
    },
    "a marker that is put in": (
        """(float[2] x) => (float[2] y) <float missing = {-9999}, float zero = {0}, float far = {9990}> {
            absent = Less(x, zero) m = Where(absent, missing, x) y = Add(m, far)
        }""",
        {"x": floats(-1, 2)},
    ),
    "a timestep": (
        "(float[1] x) => (float[2] y) <float[2] f = {0.930572, 0.865964}> { a = Mul(x, f) y = Sin(a) }",
        {"x": floats(999)},
    ),
    "a table that is not folded": (
        """(float[N] x) => (float[N] y) <int64 zero = {0}, int64 one = {1}, float rate = {441}, float far = {0.4}> {
            n = Size(x) i = Range(zero, n, one) f = Cast<to=1>(i) t = Div(f, rate) d = Sub(t, far) y = Mul(x, d)
        }""",
        {"x": np.ones(200, np.float32)},
    ),
    "a body with float32 constants": (
        "(float[N,2] x) => (float[N,2] y) { y = MeanVarianceNormalization<axes=[0]>(x) }",
        {"x": normal(5, 2)},
    ),
}


@pytest.mark.parametrize("kind", OUT_OF_RANGE)
def test_what_float16_cannot_hold_stays_wide(kind):
    text, feeds = OUT_OF_RANGE[kind]
    model = parse(f"g {text}")
    (want,) = run(model, **feeds)
    (got,) = run_in_true_float16(narrow(model, "cleanup", max_float_type="float16"), **feeds)
    np.testing.assert_allclose(got, want, 1e-2, strict=True)


@pytest.mark.parametrize(("size", "expected"), [(1, HALF), (400, FLOAT)])
def test_measured_ranges_take_the_place_of_unknown_ones(size, expected):
    model = parse("g (float[N] x, float[N] z) => (float[N] y) { p = Mul(x, z) y = Tanh(p) }")
    feeds = {"x": floats(size, 1), "z": floats(size, -1)}
    assert types(narrow(model, max_float_type="float16", feeds=feeds))["p"] == expected


def test_the_summary_says_what_stayed_wide_and_why(command, tmp_path):
    text = "g (float[N] x) => (float[N] y) <float c = {1e6}> { t = Tanh(x) y = Mul(t, c) }"
    onnx.save(parse(text), tmp_path / "in.onnx")
    out = command(tmp_path / "in.onnx", tmp_path / "out.onnx", "--max-float-type", "float16")[1]
    assert "kept wide (may overflow float16): 'y'" in out


def test_an_operator_of_onnx_runtime_is_narrowed_too():
    text = "g (float[N,8] x) => (float[N,8] y) { a = com.microsoft.FastGelu(x) y = MatMul(a, w) }"
    model = with_weights(parse(text, domains=["com.microsoft"]), w=normal(8, 8))
    result = narrow(model, max_float_type="float16")
    assert (ops(result), types(result)["w"]) == (["Cast", "FastGelu", "MatMul", "Cast"], HALF)
    assert_same(model, result, 1e-2, x=normal(2, 8))


@pytest.mark.parametrize(
    "body",
    [
        "p = Mul(x, prime) y = Mod(p, buckets)",
        "p = Mul(x, x) y = Div(p, x)",
        "p = Add(x, x) y = Div(p, buckets)",
        "p = ReduceSum(x) y = Div(p, buckets)",
        "p = CumSum(x, zero) y = Mod(p, buckets)",
    ],
)
def test_products_and_sums_of_inputs_that_fit_do_not_wrap(body):
    constants = "<int64 prime = {1000003}, int64 buckets = {97}, int64 zero = {0}>"
    model = parse(f"g (int64[N] x) => (int64[?] y) {constants} {{ {body} }}")
    result = narrow(model, max_signed_type="int32")
    assert_same(model, result, 0, x=np.array([2_000_000_000, 1_500_000_000]))


def test_what_follows_matmulinteger_does_not_wrap():
    model = parse(
        "g (uint8[1,3] x, uint8[3,1] w) => (int32[1,1] y) { m = MatMulInteger(x, w) y = Neg(m) }"
    )
    feeds = {"x": np.full((1, 3), 200, np.uint8), "w": np.full((3, 1), 200, np.uint8)}
    assert run(narrow(model, max_signed_type="int16"), **feeds)[0].item() == -120_000


def test_the_largest_of_no_integers_keeps_its_type():
    model = parse("g (int64[N] x) => (int64[1] y) { y = ReduceMax(x) }")
    narrowed = onnxhone.optimize(model, "none", max_signed_type="int32")
    assert run(narrowed, x=np.zeros(0, np.int64))[0] == np.iinfo(np.int64).min


@pytest.mark.parametrize("limit", ["float32", "float16"])
@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("e = Exp(x) s = Add(e, one) y = Log(s)", [0, 100]),
        ("keep = Less(x, one) y = Where(keep, x, lowest)", [0, 2]),
        ("t = Add(x, epoch) d = Sub(t, epoch) y = Floor(d)", [1, 2]),
        ("t = Mul(x, tiny) y = Log(t)", [1, 2]),
    ],
)
def test_what_float32_cannot_hold_stays_float64(body, x, limit):
    given = "one = {1}", "lowest = {-1.7976931348623157e308}", "epoch = {1.7e9}", "tiny = {1e-60}"
    constants = ", ".join(f"double {constant}" for constant in given)
    model = parse(f"g (double[2] x) => (double[2] y) <{constants}> {{ {body} }}")
    assert_same(model, narrow(model, max_float_type=limit), 1e-3, x=np.array(x, float))


@pytest.mark.parametrize("node", ["Expm1(x)", "CumProd(x, zero)", "Log1p(x)"])
def test_an_operator_that_the_estimates_do_not_know_stays_wide(node):
    model = parse(f"g (float[2] x) => (float[2] y) <int64 zero = {{0}}> {{ y = {node} }}", 29, 13)
    assert "Cast" not in ops(narrow(model, max_float_type="float16"))


def test_the_scales_of_a_quantized_cache_stay_float32():
    text = """g (float[1,2,16] q, float[1,2,8] k, int8[1,1,4,8] past) => (float[1,2,16] y)
    <int32[1] last = {1}, int32 total = {2}, float[1] step = {0.03125}> {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, kv_cache_bit_width = 8,
            k_quant_type = "PER_TENSOR", v_quant_type = "PER_TENSOR">(q, k, k, past, past, last, total, , , , , , step, step)
    }"""
    model = parse(text, 21, domains=["com.microsoft"])
    result = narrow(model, max_float_type="float16")
    assert types(result)["step"] == FLOAT
    feeds = {"q": normal(1, 2, 16), "k": normal(1, 2, 8), "past": np.zeros((1, 1, 4, 8), np.int8)}
    assert_same(model, result, 5e-2, **feeds)


def test_only_what_the_runtimes_schemas_allow_becomes_float16():
    schemas = {f"{s.domain}::{s.name}".removeprefix("::"): s for s in get_all_operator_schema()}
    for operator in filter(lambda operator: operator.float16, onnxhone_ort.onnxhone_operators()):
        formals = enumerate(schemas[operator.name].inputs)
        fixed = [
            i for i, f in formals if "tensor(float)" in f.types and "tensor(float16)" not in f.types
        ]
        assert fixed == list(operator.float32_inputs), operator.name


@pytest.mark.parametrize("product", ["MatMul(t, w)", "MatMul(w, t)", "MatMul(t, v)"])
def test_a_product_of_a_turned_batch_loads_in_the_optimizing_runtime(tmp_path, product):
    text = (
        f"g (float[4,N,4] x) => (float[] y) {{ t = Transpose<perm = [1, 0, 2]>(x) y = {product} }}"
    )
    model = with_weights(parse(text), w=normal(4, 4), v=normal(4))
    onnx.save(result := onnxhone.optimize(model, max_float_type="float16"), tmp_path / "half.onnx")
    opens = "import onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1])"
    subprocess.run([sys.executable, "-c", opens, tmp_path / "half.onnx"], check=True)
    x = normal(4, 3, 4)
    np.testing.assert_allclose(run(result, x=x)[0], run(model, x=x)[0], atol=1e-2)


def layers(gains):
    """Each magnifies an error by about its gain."""
    steps = (
        f"[layer{n}] h{n} = MatMul(x{n}, w{n}) x{n + 1} = Sin(h{n})" for n in range(len(gains))
    )
    model = parse(f"g (float[4,32] x0) => (float[4,32] x{len(gains)}) {{ {' '.join(steps)} }}")
    weights = {f"w{n}": normal(32, 32, seed=n) * gain / 32**0.5 for n, gain in enumerate(gains)}
    return with_weights(model, **weights)


@pytest.mark.parametrize(("tolerance", "allowed"), [({}, 2e-2), ({"atol": 4e-3}, 4e-3)])
def test_with_feeds_the_layers_that_lose_most_stay_wide(tmp_path, tolerance, allowed):
    onnx.save(model := layers([3] * 12), tmp_path / "in.onnx")
    feeds, path = {"x0": normal(4, 32, seed=99)}, tmp_path / "out.onnx"
    options = {"max_float_type": "float16", "feeds": feeds, **tolerance}
    options["backend"] = "onnxruntime-cuda"  # Its sums are wide, as those of the judge below.
    report = onnxhone.optimize_file(tmp_path / "in.onnx", path, **options)
    lossy = report.kept_wide["loses too much on the given inputs"]
    assert "layer1" in lossy and "layer11" not in lossy and types(onnx.load(path))["w11"] == HALF
    (got,) = run_in_true_float16(onnx.load(path), **feeds)
    assert np.abs(got - run(model, **feeds)[0]).max() <= allowed


def test_verify_gives_the_true_error_of_a_narrowed_model():
    model, feeds = layers([3] * 12), {"x0": normal(4, 32, seed=99)}
    half = narrow(model, max_float_type="float16")
    (want,), (got,) = run(model, **feeds), run(half, **feeds)
    verification = onnxhone.verify(model, half, feeds=feeds)
    assert not verification.agree
    assert f"is off by {np.abs(got - want).max() / np.abs(want).max():.2g}" in str(verification)


@pytest.mark.parametrize(
    ("given", "body", "x"),
    [
        ("a = {48.85}, float b = {0.05}", "d = Sub(x, a) y = Div(d, b)", 48.85 + normal(32) / 20),
        ("a = {2020}", "d = Sub(x, a) y = Tanh(d)", 2020 + normal(32)),
        ("a = {0.9997}", "y = Pow(a, x)", 500 + normal(32)),
        ("a = {0.9999}", "b = Mul(x, a) y = Sub(x, b)", normal(32)),
    ],
)
def test_digits_that_a_constant_asks_for_are_kept(given, body, x):
    model = parse(f"g (float[32] x) => (float[32] y) <float {given}> {{ {body} }}")
    (want,), (got,) = (
        run(model, x=x),
        run_in_true_float16(narrow(model, max_float_type="float16"), x=x),
    )
    assert np.abs(got - want).max() < 2e-3 * np.abs(want).max()
