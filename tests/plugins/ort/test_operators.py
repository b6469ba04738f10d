"""What each operator's description says, against what the runtime's kernel gives."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import ValueInfoProto, helper, numpy_helper

from onnxhone import TensorInfo, dims
from onnxhone_ort.operators import OPERATORS
from onnxhone_ort.signatures import SIGNATURES


def f(*shape):
    return np.ones(shape, np.float32)


def u(*shape):
    return np.ones(shape, np.uint8)


def i(*shape):
    return np.ones(shape, np.int32)


def q(*shape):
    return u(*shape), f(), u()


def case(name, *inputs, outputs=1, **attributes):
    return pytest.param(name, inputs, outputs, attributes, id=name)


X, Y, NORM = f(2, 3, 16), (f(), u()), (f(16), f(16))
IDS = i(2, 3), None
CASES = [
    case("Gelu", X),
    case("FastGelu", X),
    case("BiasGelu", X, f(16)),
    case("QuickGelu", X),
    case("FusedMatMul", f(5, 1, 4, 3), f(2, 6, 4), transA=1, transB=1),
    case("TransposeMatMul", X, f(5, 16), transB=1),
    case("FusedGemm", f(4, 3), f(4, 5), transA=1, activation="Relu"),
    case("FusedConv", f(1, 2, 9, 8), f(4, 2, 3, 2), strides=[2, 3], activation="Relu"),
    case("RotaryEmbedding", X, np.zeros(1, np.int64), f(3, 4), f(3, 4)),
    case("Attention", X, f(16, 28), f(28), num_heads=2, qkv_hidden_sizes=[8, 8, 12]),
    case("Attention", X, f(16, 24), f(24), None, f(2, 2, 2, 5, 4), outputs=2, num_heads=2),
    case("MultiHeadAttention", X, X, X, *[None] * 3, *[f(2, 2, 5, 8)] * 2, outputs=3, num_heads=2),
    case(
        "GroupQueryAttention",
        *(f(1, 3, 32), *[None] * 4, i(1) * 2, np.array(3, np.int32)),
        outputs=3,
        num_heads=2,
        kv_num_heads=1,
    ),
    case(
        "GroupQueryAttention",
        *(f(1, 1, 32), None, None, *[np.ones((1, 1, 4, 8), np.float16)] * 2, i(1) * 0, i()),
        outputs=3,
        num_heads=2,
        kv_num_heads=1,
    ),
    case("MoE", f(3, 16), f(3, 2), f(2, 16, 16), None, f(2, 16, 16), k=1),
    case("SimplifiedLayerNormalization", X, f(16)),
    case("SkipLayerNormalization", X, f(3, 16), *NORM, outputs=4),
    case("SkipSimplifiedLayerNormalization", X, X, f(16), outputs=4),
    case("EmbedLayerNormalization", *IDS, f(9, 16), f(4, 16), None, *NORM, i(2, 3), outputs=3),
    case("MatMulNBits", X, u(5, 1, 8), f(5, 1), K=16, N=5, bits=4, block_size=16),
    case("MatMulBnb4", X, u(40), f(5), K=16, N=5, block_size=16, quant_type=1),
    case("GatherBlockQuantized", u(5, 16), i(2, 3), f(5, 2), block_size=16),
    case("GatherBlockQuantized", u(5, 16), i(2, 3), f(5, 1), block_size=16, bits=8),
    case("GatherBlockQuantized", u(5, 16), i(2, 3), f(5, 4), block_size=16, bits=2),
    *(
        case("GatherBlockQuantized", np.ones((5, 16), dtype), i(2), f(5, 1), block_size=16, bits=n)
        for dtype, n in [(ml_dtypes.float8_e4m3fn, 4), (ml_dtypes.float4_e2m1fn, 2)]
    ),
    case("QuantizeLinear", X, f(), np.ones((), np.int8)),
    case("QuantizeLinear", X, f()),
    case("DequantizeLinear", *q(2, 3)),
    case("DynamicQuantizeMatMul", X, *q(16, 5)),
    case("MatMulIntegerToFloat", u(2, 3, 16), u(16, 5), f(), f()),
    case("QGemm", *q(3, 4), *q(5, 4), transB=1),
    case("QGemm", *q(3, 4), *q(4, 5), None, *Y),
    case("QAttention", u(2, 3, 16), u(16, 24), f(24), f(), f(), num_heads=2),
    case(
        "QEmbedLayerNormalization",
        *(i(2, 3), i(2, 3), *[u(9, 16)] * 3, u(16), u(16), i(2, 3), *[f()] * 5, *[u()] * 5),
        outputs=2,
    ),
    case("QLinearAdd", *q(2, 1, 4), *q(3, 1), *Y),
    case("QLinearMul", *q(4), *q(3, 1), *Y),
    case("QLinearWhere", np.ones((5, 1, 1), bool), *q(4), *q(3, 1), *Y),
    case("QLinearSigmoid", *q(2, 3), *Y),
    case("QLinearLeakyRelu", *q(2, 3), *Y),
    case("QLinearSoftmax", *q(2, 3), *Y, opset=13),
    case("QLinearConcat", *Y, *q(2, 3), *q(2, 4), axis=-1),
    case("QLinearConcat", *Y, *q(0, 7), *q(2, 4), axis=0),
    case("QLinearConv", *q(1, 9, 8, 2), *q(4, 2, 3, 2), *Y, channels_last=1, pads=[1, 0, 2, 0]),
    case("QLinearAveragePool", *q(1, 2, 9, 8), *Y, kernel_shape=[2, 3], strides=[2, 2]),
    case("QLinearAveragePool", *q(1, 2, 9), *Y, kernel_shape=[2], strides=[2], ceil_mode=1),
    case("QLinearGlobalAveragePool", *q(1, 2, 9, 8), *Y),
    case("QLinearGlobalAveragePool", *q(1, 9, 8, 2), *Y, channels_last=1),
]
BY_NAME = {operator.name.rpartition("::")[2]: operator for operator in OPERATORS}


def described(inputs):
    return [
        None if x is None else TensorInfo(ir.DataType.from_numpy(x.dtype), x.shape) for x in inputs
    ]


def run(name, inputs, outputs, attributes):
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    arrays = {name: array for name, array in zip(names, inputs) if name}
    # The runtime cannot be fed the types that NumPy lacks.
    feeds = {name: x for name, x in arrays.items() if x.dtype.isbuiltin == 1}
    stored = [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feeds]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for name, x in feeds.items()
    ]
    results = [f"y{index}" for index in range(outputs)]
    domain = BY_NAME[name].name.rpartition("::")[0]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "g", declared, [ValueInfoProto(name=y) for y in results])
    graph.initializer.extend(stored)
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=imports)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize(("name", "inputs", "outputs", "attributes"), CASES)
def test_types_and_shapes_are_the_kernels(name, inputs, outputs, attributes):
    inferred = BY_NAME[name].infer(described(inputs), attributes)
    assert inferred[0].shape is not None
    for told, array in zip(inferred, run(name, inputs, outputs, attributes)):
        if array is not None:
            assert told.dtype.numpy() == array.dtype
        if told.shape is not None:
            assert all(a in (None, b) for a, b in zip(told.shape, array.shape, strict=True))


@pytest.mark.parametrize(("name", "inputs", "outputs", "attributes"), CASES)
def test_unknown_inputs_give_unknown_shapes(name, inputs, outputs, attributes):
    unknown = [None if x is None else TensorInfo(None, None) for x in inputs]
    assert all(told.shape is None for told in BY_NAME[name].infer(unknown, attributes))


def test_each_operator_has_a_signature():
    assert SIGNATURES.keys() == BY_NAME.keys()


@pytest.mark.parametrize(("name", "inputs", "outputs", "attributes"), CASES)
def test_nothing_is_told_of_a_node_that_is_newer_than_its_rule(name, inputs, outputs, attributes):
    infer, most = BY_NAME[name].infer, SIGNATURES[name][0]
    assert not infer(described(inputs), attributes | {"novelty": 1})
    if most is not None:
        assert not infer(described([*inputs, *[None] * (most - len(inputs)), f(1)]), attributes)


def test_a_pool_gives_an_element_where_its_window_may_overhang():
    window, inputs = {"kernel_shape": [3], "strides": [2]}, (*q(1, 1, 2), *Y)
    assert run("QLinearAveragePool", inputs, 1, window)[0].shape == (1, 1, 1)
    signal = TensorInfo(ir.DataType.UINT8, (1, 1, dims.parse("N")))
    (told,) = BY_NAME["QLinearAveragePool"].infer([signal, *described(inputs[1:])], window)
    assert list(told.shape) == [1, 1, None]
