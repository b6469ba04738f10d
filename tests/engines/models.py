"""Small models, spelled as exporters spell them, each with something that some engine dislikes."""

import functools
import re
import warnings

import numpy as np
import onnx

import onnxhone
from bench.engines.trials import Trial
from tests.models import normal, parse, run, with_weights

_CONSTANTS = """float zero = {0}, float half = {0.5}, float one = {1}, float three = {3}, float six = {6},
    float root = {1.4142135}, float blocked = {-inf}, int64 first = {0}, int64 back = {-1},
    int64[1] last = {-1}, int64[1] flat = {-1}, int64[2] middle = {1, 2}, int64[4] heads = {0, 0, 2, 4},
    int64[3] merged = {0, 0, 8}, int64[8] margins = {0, 0, 0, 0, 0, 0, 1, 1}"""
_ENCODER = """(float[B,S,8] x, int64[B,S] mask) => (float[B,S,8] y) {
    n = LayerNormalization(x, w_8, w_8)
    p = MatMul(n, w_8_8) h = Reshape(p, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(h) k = Transpose<perm = [0, 2, 3, 1]>(h)
    kept = Cast<to = 9>(mask) wide = Unsqueeze(kept, middle) bias = Where(wide, zero, blocked)
    scores = MatMul(q, k) masked = Add(scores, bias) soft = Softmax<axis = -1>(masked)
    lost = IsNaN(soft) weights = Where(lost, zero, soft)
    mixed = MatMul(weights, q) t = Transpose<perm = [0, 2, 1, 3]>(mixed) r = Reshape(t, merged)
    u = Add(r, x) d = Div(u, root) e = Erf(d) a = Add(e, one) m = Mul(half, a) y = Mul(u, m) }"""
_IMAGE = "(float[B,4,6,6] x) => (float[?,?,?,?] y)"
_ROWS = "(float[B,40] x) => (float[?,?] y)"
_CONV = "Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [1, 1]>"

# A name such as w_4_3 is a random weight of that shape.
_TEXTS = {
    "encoder": (18, _ENCODER),
    "encoder at opset 23": (23, _ENCODER),
    "hard swish": (11, f"""{_IMAGE} {{ c = {_CONV}(x, w_4_4_3_3) b = Add(c, w_4_1_1)
        a = Add(b, three) g = Clip(a, zero, six) m = Mul(b, g) y = Div(m, six) }}"""),
    "mish": (18, _ROWS + "{ s = Softplus(x) t = Tanh(s) y = Mul(x, t) }"),
    "pool after padding": (18, _IMAGE + """{ p = Pad(x, margins)
        y = AveragePool<kernel_shape = [3, 3], strides = [1, 1]>(p) }"""),
    "pool without strides": (18, _IMAGE + "{ y = MaxPool<kernel_shape = [2, 2]>(x) }"),
    "transposed product": (18, "(float[8,B] x) => (float[B,8] y) { t = Transpose(x) y = Gemm(t, w_8_8, w_8) }"),
    "less": (18, _ROWS + "{ l = Less(x, w_40) y = Where(l, x, w_40) }"),
    "truth of numbers": (18, _ROWS + "{ r = Relu(x) b = Cast<to = 9>(r) y = Cast<to = 1>(b) }"),
    "halves": (18, _ROWS + "{ f = Floor(x) h = Add(f, half) y = Round(h) }"),
    "short softmax": (18, _IMAGE + """{ e = Exp(six) s = Mul(x, e) y = Softmax<axis = 1>(s) }"""),
    "log softmax": (18, _IMAGE + "{ y = LogSoftmax(x) }"),
    "uneven split": (18, _ROWS + "{ a, b, c = Split<axis = 1, num_outputs = 3>(x) y = Concat<axis = 1>(c, a) }"),
    "norm of length": (18, _ROWS + "{ n = ReduceL2(x, last) y = Div(x, n) }"),
    "norm with one weight": (18, _ROWS + "{ y = LayerNormalization(x, w_1) }"),
    "resize on axes": (18, _IMAGE + "<float[2] s = {2, 3}> { y = Resize<axes = [2, 3]>(x, , s) }"),
    "resized signal": (18, """(float[1,2,5] x) => (float[1,2,15] y) <float[3] s = {1, 1, 3}> {
        y = Resize<mode = "linear">(x, , s) }"""),
    "mirror with a constant": (18, _IMAGE + '{ y = Pad<mode = "reflect">(x, margins, three) }'),
    "cropping": (18, _ROWS + "<int64[4] p = {0, -1, -1, 2}> { y = Pad(x, p) }"),
    "steps without axes": (18, _ROWS + """<int64[2] a = {0, 1}, int64[2] b = {3, 40}> {
        y = Slice(x, a, b, , middle) }"""),
    "gelu by tanh": (18, _ROWS + """<float k = {0.044715}, float r = {0.7978846}> {
        q = Mul(x, x) c = Mul(x, q) d = Mul(k, c) e = Add(x, d) f = Mul(r, e) t = Tanh(f)
        a = Add(one, t) m = Mul(half, a) y = Mul(x, m) }"""),
    "norm of a signal": (18, """(float[1,8,9] x) => (float[1,8,9] y) {
        c = Conv<kernel_shape = [1]>(x, w_8_8_1) r = Relu(c) m = ReduceMean(r, last) d = Sub(r, m)
        q = Mul(d, d) v = ReduceMean(q, last) s = Add(v, half) t = Sqrt(s) u = Div(d, t)
        y = Mul(u, w_8_1) }"""),
    "instance norm of a signal": (18, """(float[1,8,9] x) => (float[1,8,9] y) {
        c = Conv<kernel_shape = [1]>(x, w_8_8_1) y = InstanceNormalization(c, w_8, w_8) }"""),
    "sequence": (18, _ROWS + """<int64 n = {20}> { parts = SplitToSequence<axis = 1>(x, n)
        a = SequenceAt(parts, first) b = SequenceAt(parts, back) y = Mul(a, b) }"""),
    "lstm": (18, "(float[3,1,8] x) => (float[3,1,1,8] y) { y = LSTM<hidden_size = 8>(x, w_1_32_8, w_1_32_8) }"),
    "spectrum": (18, """(float[1,40,1] x) => (float[1,9,5,2] y) <int64 hop = {4}> { y = STFT(x, hop, w_8) }"""),
    "reversed rows": (18, _ROWS + """{ s = Shape(x) n = Gather(s, first) end = Add(n, back)
        down = Range(end, back, back) rows = Reshape(down, flat) y = Gather(x, rows) }"""),
}  # fmt: skip
NAMES = tuple(_TEXTS)


@functools.cache
def build(name):
    opset, text = _TEXTS[name]
    model = parse(f"main {text}", opset)
    known = parse(f"main () => () <{_CONSTANTS}> {{}}").graph.initializer
    read = {value for node in model.graph.node for value in node.input}
    model.graph.initializer.extend(tensor for tensor in known if tensor.name in read)
    shapes = {weight: map(int, weight.split("_")[1:]) for weight in re.findall(r"\bw_\w+", text)}
    with_weights(model, **{weight: normal(*shape, seed=1) / 2 for weight, shape in shapes.items()})
    # Like the dynamo exporter's, these hold named sizes in their annotations.
    return onnx.shape_inference.infer_shapes(model) if "23" in name else model


def trial(name, result=None):
    """The model, or a result made of it, with inputs and what ONNX Runtime makes of them."""
    model, feeds = build(name), {}
    for value in model.graph.input:
        feeds[value.name] = normal(*(d.dim_value or 3 for d in value.type.tensor_type.shape.dim))
    if "mask" in feeds:
        feeds["mask"] = np.array([[1, 1, 1], [0, 1, 1], [0, 0, 0]])
    expected = {"y": run(model, **feeds)[0]}
    return Trial((result or model).SerializeToString(), feeds, expected)


def refusals(model, backend):
    """What the backend's table says."""
    with warnings.catch_warnings(record=True, action="always") as heard:
        try:
            onnxhone.optimize(model, backend=backend, patterns=[], skip=["lowering"], verify=False)
        except onnxhone.VerificationError as error:
            return str(error)
    return " ".join(str(warning.message) for warning in heard)
