"""Ordinary files: unusual things that a valid model holds."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, TensorProto, numpy_helper

from tests.files.building import WIDTH, Cases, Good, make, save, weight

CASES = Cases()


def narrow_weight(dtype: type) -> TensorProto:
    values = np.random.default_rng(0).integers(-8, 8, (WIDTH, WIDTH))
    return numpy_helper.from_array(values.astype(np.float32).astype(dtype), "q")


def dequantized(dtype: type) -> ModelProto:
    body = "w = DequantizeLinear(q, scale) y = MatMul(u, w)"
    tensors = [narrow_weight(dtype)]
    return make(body, constants="float scale = {0.03125}", tensors=tensors, opset=21, ir=10)


@CASES.add
def non_ascii_names(folder: Path) -> Good:
    """Values named in several scripts."""
    model = make()
    names = {"x": "入力", "y": "sortie é:0", "h": "скрытый/1", "w1": "权重", "u": "🙂"}
    for value in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return save(folder, model)


@CASES.add
def unnamed_nodes(folder: Path) -> Good:
    """No node has a name."""
    model = make()
    for node in model.graph.node:
        node.ClearField("name")
    return save(folder, model)


@CASES.add
def duplicate_node_names(folder: Path) -> Good:
    """Every node has the same name."""
    model = make()
    for node in model.graph.node:
        node.name = "layer"
    return save(folder, model)


@CASES.add
def odd_dim_names(folder: Path) -> Good:
    """Dimension names that are not identifiers, feeding shape arithmetic."""
    dims = '"batch-size", "batch size", "2*s0", "unk__12", "?"'
    swap = "Transpose<perm=[1,0,2,3,4]>"
    model = make(
        "s = Shape<end=2>(u) c = Concat<axis=0>(s, rest) r = Reshape(u, c)"
        " p = Softmax(r) full = Shape(x) y = Reshape(p, full)",
        signature=f"(float[{dims}] x) => (float[{dims}] y)",
        pair=f"t = {swap}(x) u = {swap}(t)",
        constants="int64[1] rest = {-1}",
    )
    return save(folder, model)


@CASES.add
def repeated_question_mark(folder: Path) -> Good:
    """Two dimensions of different size are both named "?", so the Reshape is not a no-op."""
    model = make(
        "s = Shape(u) c = Gather(s, swap) r = Reshape(u, c) y = Softmax(r)",
        signature='(float["?","?"] x) => (float["?","?"] y)',
        constants="int64[2] swap = {1, 0}",
    )
    return save(folder, model)


@CASES.add
def unsorted_nodes(folder: Path) -> Good:
    """Nodes listed last to first."""
    model = make()
    model.graph.node.reverse()
    return save(folder, model)


@CASES.add
def domain_ai_onnx(folder: Path) -> Good:
    """The default domain spelled "ai.onnx" in the import and on every node."""
    model = make()
    for item in (*model.opset_import, *model.graph.node):
        item.domain = "ai.onnx"
    return save(folder, model)


@CASES.add
def opset_7(folder: Path) -> Good:
    """Opset 7, where Clip and Unsqueeze take attributes."""
    body = "b = Unsqueeze<axes=[0]>(b1) m = Gemm(u, w1, b) y = Clip<min=0.0, max=0.5>(m)"
    return save(folder, make(body, opset=7, ir=4))


@CASES.add
def opset_9(folder: Path) -> Good:
    """Opset 9, where Slice and Pad take attributes."""
    body = "m = MatMul(u, w1) s = Slice<starts=[1], ends=[99], axes=[1]>(m)"
    return save(folder, make(body + " y = Pad<pads=[0,0,0,1], value=2.0>(s)", opset=9, ir=4))


@CASES.add
def opset_11(folder: Path) -> Good:
    """Opset 11, where Softmax spans every axis from `axis` on and Clip may skip an input."""
    body = 'e = Unsqueeze<axes=[1]>(u) p = Softmax(e) s = Squeeze<axes=[1]>(p) y = Clip(s, "", top)'
    return save(folder, make(body, constants="float top = {0.05}", opset=11, ir=6))


@CASES.add
def opset_newest(folder: Path) -> Good:
    """The newest opset that the installed onnxruntime runs."""
    for _, ir, opset, *_ in reversed(onnx.helper.VERSION_TABLE):
        model = make(opset=opset, ir=ir)
        try:
            onnxruntime.InferenceSession(model.SerializeToString())
        except Exception:  # The errors of onnxruntime share no narrower base class.
            continue
        return save(folder, model)
    raise RuntimeError("onnxruntime loads no opset")


@CASES.add
def ir_version_3(folder: Path) -> Good:
    """IR version 3, where every initializer must also be a graph input."""
    body = "n = Neg(b1) m = MatMul(u, w1) a = Add(m, n) y = Tanh(a)"
    model = make(body, opset=8, ir=3)
    for tensor in model.graph.initializer:
        info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        model.graph.input.append(info)
    return save(folder, model)


@CASES.add
def float_data(folder: Path) -> Good:
    """Weights in float_data; two have the same shape and the same, empty, raw_data."""
    model = make()
    for tensor in model.graph.initializer:
        tensor.float_data.extend(numpy_helper.to_array(tensor).ravel().tolist())
        tensor.ClearField("raw_data")
    return save(folder, model)


@CASES.add
def sparse_initializer(folder: Path) -> Good:
    """A diagonal weight stored as a sparse initializer."""
    model = make("m = MatMul(u, diagonal) y = Tanh(m)")
    indices = numpy_helper.from_array(np.arange(WIDTH, dtype=np.int64) * (WIDTH + 1))
    sparse = onnx.helper.make_sparse_tensor(weight("diagonal", WIDTH), indices, [WIDTH, WIDTH])
    model.graph.sparse_initializer.append(sparse)
    return save(folder, model)


@CASES.add
def zipmap_output(folder: Path) -> Good:
    """A classifier whose output is a sequence of maps."""
    model = make(
        "m = MatMul(u, w) p = Softmax(m) y = ai.onnx.ml.ZipMap<classlabels_int64s=[3,5,8]>(p)",
        signature=f"(float[N,{WIDTH}] x) => (seq(map(int64, float)) y)",
        tensors=[weight("w", WIDTH, 3)],
        domain="ai.onnx.ml",
    )
    return save(folder, model)


@CASES.add
def sequence_ops(folder: Path) -> Good:
    """Sequences inside the graph and as an output."""
    model = make(
        "s = SplitToSequence(u) first = SequenceAt(s, zero) h = Tanh(first)"
        " rows = SequenceInsert(s, h) y = ConcatFromSequence<axis=0>(rows)",
        signature=f"(float[N,{WIDTH}] x) => (float[M,{WIDTH}] y, seq(float[1,{WIDTH}]) rows)",
        constants="int64 zero = {0}",
    )
    return save(folder, model)


@CASES.add
def custom_domain(folder: Path) -> Good:
    """Unknown operators, one of them named like a standard one and fed by a constant."""
    body = 'b = com.example.Identity(b1) h = com.example.Mix<mode="fast">(u, b) y = Tanh(h)'
    return save(folder, make(body, domain="com.example"), runs=False)


@CASES.add
def bfloat16_weights(folder: Path) -> Good:
    """A bfloat16 weight behind a Cast."""
    body = "w = Cast<to=1>(q) y = MatMul(u, w)"
    return save(folder, make(body, tensors=[narrow_weight(ml_dtypes.bfloat16)]))


@CASES.add
def int4_weights(folder: Path) -> Good:
    """An odd number of packed int4 values behind a DequantizeLinear."""
    return save(folder, dequantized(ml_dtypes.int4))


@CASES.add
def float8_weights(folder: Path) -> Good:
    """A float8 weight behind a DequantizeLinear."""
    return save(folder, dequantized(ml_dtypes.float8_e4m3fn))


@CASES.add
def string_tensors(folder: Path) -> Good:
    """A string input, a string output and string constants, some empty or non-ASCII."""
    model = make(
        "m = MatMul(u, w) i = ArgMax<axis=1, keepdims=0>(m) labels = Concat<axis=0>(some, more)"
        " best = Gather(labels, i) y = Concat<axis=0>(best, words, labels)",
        signature=f"(float[N,{WIDTH}] x, string[N] words) => (string[M] y)",
        constants='string[2] some = {"cat", ""}, string[2] more = {"猫", "café au lait"}',
        tensors=[weight("w", WIDTH, 4)],
    )
    return save(folder, model)


@CASES.add
def metadata(folder: Path) -> Good:
    """A doc_string and metadata_props on the model, the graph, a node and an initializer."""
    model = make("m = MatMul(u, w1) y = Softmax(m)", opset=21, ir=10)
    model.domain, model.model_version = "com.example.models", 7
    graph = model.graph
    for index, item in enumerate((model, graph, graph.node[-1], graph.initializer[0])):
        item.doc_string = f"Note {index}, über\ntwo lines."
        item.metadata_props.add(key=f"key{index}", value='{"0": "cat", "1": "猫"}')
    return save(folder, model)


@CASES.add
def local_functions(folder: Path) -> Good:
    """A local function that calls another, used twice with different attribute values."""
    head = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    model = make(
        "h = local.Block<slope=0.1>(u, w1) y = local.Block<slope=0.7>(h, w2)",
        domain="local",
        functions=f"{head} Act <s> (a) => (b) {{ b = LeakyRelu<alpha: float = @s>(a) }}"
        f"{head} Block <slope> (a, w) => (b)"
        " { m = MatMul(a, w) b = local.Act<s: float = @slope>(m) }",
    )
    return save(folder, model)
