"""Probes of operators whose cases in ONNX are no single node on tensors, or unlike real use."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnxruntime

from bench.engines.trials import Trial

_HEAD = """<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
main (float[2,3] x) => (float[?,?] y) <int64 one = {1}, int64 two = {2}, bool yes = {1},
    float zero = {0}, float step = {0.3}, int8 centre = {0}, float[2] off_on = {0, 1}>"""
_PAIR = "n = Neg(x) pair = SequenceConstruct(x, n)"
# Each is right whatever numbers are drawn.
_DRAWN = "a = Abs(r) zeros = Min(a, zero) y = Add(x, zeros)"
_QUANTIZED = "q = QuantizeLinear(x, step, centre) y = DequantizeLinear(q, step, centre)"
_BODIES = {
    "Bernoulli": f"p = Sigmoid(x) r = Bernoulli(p) {_DRAWN}",
    "CastLike": "whole = Cast<to = 6>(x) y = CastLike(whole, x)",
    "ConcatFromSequence": f"{_PAIR} y = ConcatFromSequence<axis = 0>(pair)",
    "DequantizeLinear": _QUANTIZED,
    "Loop": """n = Neg(x)
        y = Loop<body = twice (int64 i, bool go, float[2,3] a) => (bool on, float[2,3] b) {
            on = Identity(go) b = Add(a, a) }>(two, yes, n)""",
    "OneHot": """best = ArgMax<keepdims = 0>(x) y = OneHot(best, two, off_on)""",
    "QuantizeLinear": _QUANTIZED,
    "RandomNormal": f"r = RandomNormal<shape = [2, 3]>() {_DRAWN}",
    "RandomNormalLike": f"r = RandomNormalLike(x) {_DRAWN}",
    "RandomUniform": f"r = RandomUniform<shape = [2, 3]>() {_DRAWN}",
    "RandomUniformLike": f"r = RandomUniformLike(x) {_DRAWN}",
    "SequenceAt": f"{_PAIR} y = SequenceAt(pair, one)",
    "SequenceConstruct": f"{_PAIR} y = SequenceAt(pair, one)",
    "SequenceEmpty": """s = SequenceEmpty() t = SequenceInsert(s, x)
        y = ConcatFromSequence<axis = 0>(t)""",
    "SequenceErase": f"{_PAIR} s = SequenceErase(pair) y = ConcatFromSequence<axis = 0>(s)",
    "SequenceInsert": f"{_PAIR} s = SequenceInsert(pair, x) y = ConcatFromSequence<axis = 0>(s)",
    "SequenceLength": f"{_PAIR} k = SequenceLength(pair) f = Cast<to = 1>(k) y = Mul(x, f)",
    "SplitToSequence": "rows = SplitToSequence(x, one) y = SequenceAt(rows, one)",
}
_HEADS = """s = Constant<value_ints = [1, 2, 96]>() t = Constant<value_ints = [1, 32]>()
    wide = Tile(x, t) small = Sin(wide) q = Reshape(small, s)
    m = Constant<value = float[1,1,2,2] {0, -2, 1, 0}>()"""
_FLAT = "y = Flatten<axis = 2>(h)"
_PAIRS = ", ".join(["0.6, 0.8"] * 8)
# In each, @ stands for the operator.
_CONTRIB = {
    "Gelu": "y = @(x)",
    "FastGelu": "y = @(x)",
    "QuickGelu": "y = @(x)",
    "BiasGelu": "w = Constant<value = float[3] {1, 2, 3}>() y = @(x, w)",
    "FusedMatMul": "y = @<transB = 1>(x, x)",
    "SkipLayerNormalization": "w = Constant<value = float[3] {1, 2, 3}>() y = @(x, x, w)",
    "SkipSimplifiedLayerNormalization": "w = Constant<value = float[3] {1, 2, 3}>() y = @(x, x, w)",
    "MultiHeadAttention": f'{_HEADS} h = @<num_heads = 6>(q, q, q, "", "", m) {_FLAT}',
    "GroupQueryAttention": f"""{_HEADS} n = Constant<value = int32[1] {{1}}>()
        all = Constant<value = int32 {{2}}>()
        h, k, v = @<num_heads = 6, kv_num_heads = 6>(q, q, q, "", "", n, all) {_FLAT}""",
    "RotaryEmbedding": f"""{_HEADS} p = Constant<value_ints = [0]>()
        c = Constant<value = float[2,8] {{{_PAIRS}}}>() h = @(q, p, c, c) {_FLAT}""",
}


def other_trials(contrib: bool = False) -> Iterator[tuple[str, Trial]]:
    """With `contrib`, of ONNX Runtime's own operators too."""
    feeds = {"x": np.arange(-2, 4, dtype="f4").reshape(2, 3)}
    own = {
        f"com.microsoft::{name}": body.replace("@", f"com.microsoft.{name}")
        for name, body in _CONTRIB.items()
    }
    for operator, body in (_BODIES | own if contrib else _BODIES).items():
        model = onnx.parser.parse_model(f"{_HEAD} {{ {body} }}").SerializeToString()
        (y,) = onnxruntime.InferenceSession(model).run(None, feeds)
        yield operator, Trial(model, feeds, {"y": y}, limit_s=4)
