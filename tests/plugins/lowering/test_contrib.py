"""The runtime's own operators, spelled in standard ones and compared with its kernels."""

import numpy as np
import onnx
import pytest

import onnxhone
from tests.models import all_nodes, normal, parse, run

STANDARD = onnxhone.Backend("standard")
RANDOM = np.random.default_rng(0)


def check(node, tolerance=1e-5, outputs="y", fed=(), **arrays):
    """Floats of several axes are inputs, with a free batch, and so is what `fed` names."""
    model = parse(f"g () => () {{ {outputs} = {node} }}", domains=["com.microsoft"])
    feeds = {n: a for n, a in arrays.items() if n in fed or (a.dtype == "f4" and a.ndim > 2)}
    for name, array in arrays.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        if name in feeds:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in outputs.split(", ") if n != '""')
    wanted = run(model, **feeds)
    for output, array in zip(model.graph.output, wanted):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, [None] * array.ndim))
    result = onnxhone.optimize(model, backend=STANDARD, strict=True)
    assert all(onnx.defs.has(one.op_type) and not one.domain for one in all_nodes(result.graph))
    for want, got in zip(wanted, run(result, **feeds), strict=True):
        np.testing.assert_allclose(
            got, want, 0, tolerance * max(np.abs(want).max(), 1), strict=True
        )


def int32(*numbers):
    return np.array(numbers, np.int32)


def codes(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 64, shape, dtype)


X, R = normal(2, 3, 8), normal(2, 3, 8, seed=1)
VECTORS = {name: normal(8, seed=seed) for seed, name in enumerate("gbc", 2)}


@pytest.mark.parametrize(
    "node",
    [
        "com.microsoft.Gelu(x)",
        "com.microsoft.BiasGelu(x, b)",
        "com.microsoft.FastGelu(x, b)",
        "com.microsoft.QuickGelu(x)",
        "com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, r)",
        "com.microsoft.FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, r)",
        "SimplifiedLayerNormalization<axis = -1>(x, g)",
        "com.microsoft.SkipLayerNormalization(x, r, g)",
        "com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, r, g, b)",
    ],
)
def test_layers(node):
    check(node, x=X, r=R, **VECTORS)


def test_the_sum_of_a_norm():
    node = "com.microsoft.SkipLayerNormalization<epsilon = 0.1>(x, r, g, b, c)"
    check(node, outputs='y, "", "", t', x=X, r=R, **VECTORS)


def test_a_skip_with_more_samples_than_the_input():
    check("com.microsoft.SkipLayerNormalization(x, r, g)", x=X, r=normal(3, 3, 8), **VECTORS)


def test_embeddings():
    node = "com.microsoft.EmbedLayerNormalization(ids, kinds, w, p, k, g, b, m)"
    given = {"ids": int32([1, 4, 0], [2, 2, 3]), "kinds": int32([0, 0, 1], [0, 1, 1])}
    given["m"] = int32([1, 1, 1], [1, 0, 0])
    tables = {"w": normal(5, 8), "p": normal(4, 8, seed=1), "k": normal(2, 8, seed=2)}
    check(node, outputs="y, n", fed=given, **given, **tables, **VECTORS)


MASKS = {"m": int32([1, 1, 1], [0, 1, 1]), "n": int32(3, 2), "spans": int32(3, 2, 1, 0)}
MASKS["offsets"] = int32(3, 2, 0, 3, 6, 0, 3, 5)
PAST = normal(2, 2, 4, 4, seed=3)


@pytest.mark.parametrize(
    ("attributes", "rest", "outputs"),
    [
        ("", "", "y"),
        (", scale = 0.3", ", packed, m", "y"),
        ("", ', "", n, bias', "y, k, v"),
        ("", ', "", offsets', "y"),
        (", unidirectional = 1", "", "y"),
        (", unidirectional = 1", ', packed, "", "", past, past', "y, k, v"),
    ],
)
def test_multi_head_attention(attributes, rest, outputs):
    node = f"com.microsoft.MultiHeadAttention<num_heads = 2{attributes}>(x, r, x{rest})"
    given = {"packed": normal(24), "bias": normal(1, 2, 3, 3), "past": PAST}
    check(node, outputs=outputs, fed=MASKS, x=X, r=R, **MASKS, **given)


@pytest.mark.parametrize(
    ("attributes", "rest", "outputs"),
    [
        ("", ", m", "y"),
        ("", ", n", "y"),
        ("", ", spans", "y"),
        ("", ", offsets", "y"),
        (", unidirectional = 1", ', "", past', "y, present"),
    ],
)
def test_attention_with_its_weights(attributes, rest, outputs):
    node = f"com.microsoft.Attention<num_heads = 2{attributes}>(x, w, packed{rest})"
    given = {"w": normal(8, 24), "packed": normal(24), "past": normal(2, 2, 2, 4, 4)}
    check(node, outputs=outputs, fed=MASKS, x=X, **MASKS, **given)


TABLES = {"cos": np.cos(normal(12, 8)), "sin": np.sin(normal(12, 8))}


@pytest.mark.parametrize(
    "attributes",
    ["", ", softcap = 2.0", ", do_rotary = 1, rotary_interleaved = 1", ", do_rotary = 2"],
)
@pytest.mark.parametrize(
    ("length", "room", "ends"),
    [
        (3, None, (3, 2)),  # A first prompt, padded.
        (3, 0, (3, 3)),
        (1, 4, (5, 3)),  # A step, with a cache that grows.
        (1, 8, (5, 3)),  # And with one that has room.
        (3, 4, (7,)),  # A further prompt.
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(attributes, length, room, ends, packed):
    batch, past = len(ends), '"", ""' if room is None else "past, past"
    given = {"last": int32(*ends) - 1, "total": np.array(max(ends), np.int32)}
    arrays = {
        "q": normal(batch, length, 128 if packed else 64),
        "k": normal(batch, length, 32, seed=1),
        "past": normal(batch, 2, room or 0, 16, seed=2),
    }
    operands = f"""q, {'"", ""' if packed else "k, k"}, {past}, last, total"""
    operands += ", cos, sin" * ("rotary" in attributes)
    node = f"com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{attributes}>({operands})"
    check(node, outputs="y, keys, values", fed=given, **given, **arrays, **TABLES)


@pytest.mark.parametrize(
    "attributes", ["", "<interleaved = 1>", "<num_heads = 1, rotary_embedding_dim = 16>"]
)
@pytest.mark.parametrize("positions", [np.array([2]), np.array([[0, 1, 2], [5, 0, 7]])])
def test_rotary_embedding(attributes, positions):
    node = f"com.microsoft.RotaryEmbedding{attributes}(x, at, cos, sin)"
    check(node, fed=["at"], x=normal(2, 3, 32), at=positions, **TABLES)


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(q, s, z, q, t, z, t, z)",
        "QLinearMul(q, s, z, q, t, z, t, z)",
        "QLinearSigmoid(q, s, z, fine, z)",
        "QLinearLeakyRelu<alpha = 0.2>(q, s, z, s, z)",
        "QLinearGlobalAveragePool<channels_last = 0>(q, s, z, s, z)",
        "QLinearAveragePool<kernel_shape = [2]>(q, s, z, s, z)",
        "QLinearConcat<axis = 1>(t, z, q, s, z, q, t, z)",
        "QGemm<transA = 1, alpha = 0.5>(w, s, z, w, t, z, b, t, z)",
        "QGemm<transB = 1>(w, s, z, w, t, z)",
        "MatMulIntegerToFloat(q, w, s, t, z, z, bias)",
        "DynamicQuantizeMatMul(x, w, s, z, bias)",
    ],
)
def test_quantized_layers(node):
    numbers = {"s": np.float32(0.11), "t": np.float32(0.23), "fine": np.float32(0.005)}
    given = {"q": codes(2, 3, 8), "w": codes(8, 4), "z": np.uint8(30), "b": int32(9, -90, 900, 0)}
    tolerance = 1e-5 if "MatMul" in node else 1 / 30  # One step.
    check(f"com.microsoft.{node}", tolerance, fed=["q"], x=X, bias=normal(4), **numbers, **given)


@pytest.mark.parametrize("each", [(2,), (2, 8)])
def test_the_quantized_lstm(each):
    attributes = 'hidden_size = 2, direction = "bidirectional"'
    node = (
        f'com.microsoft.DynamicQuantizeLSTM<{attributes}>(x, w, r, b, "", "", "", "", s, z, s, z)'
    )
    weights = {"w": codes(2, 8, 8, dtype=np.int8) - 32, "r": codes(2, 2, 8, dtype=np.int8) - 32}
    scales = {"s": np.abs(normal(*each)) / 50, "z": np.zeros(each, np.int8)}
    check(node, 1e-2, "y, h, c", x=X, b=normal(2, 16), **weights, **scales)


def test_a_lowering_that_rounds_otherwise_is_only_for_refused_nodes():
    text = onnxhone.patterns_in("onnxhone_lowering.contrib.quantized")[2].examples[0]
    model = onnx.parser.parse_model(text.replace("=> (y)", "=> (float[2,1,1,1] y)"))
    for options in {"patterns": "default+onnxruntime+lowering"}, {"backend": "onnxruntime"}:
        assert onnxhone.optimize(model, **options).graph.node[0].op_type == "DynamicQuantizeLSTM"
