"""Small models that go wrong on a GPU provider, each with inputs."""

import numpy as np

from tests.models import normal, parse, with_weights
from tests.plugins import attention_models


def convolution():
    text = "g (float[N,4,8,8] x) => (float[N,4,6,6] y) { c = Conv(x, w, b) y = Relu(c) }"
    model = with_weights(parse(text), w=normal(4, 4, 3, 3), b=normal(4))
    return model, {"x": normal(2, 4, 8, 8)}


def pool_at_22():
    text = """g (float[N,2,4,4] x) => (float[N,2,3,3] y)
    { a = Tanh(x) p = MaxPool<kernel_shape = [2, 2]>(a) y = Exp(p) }"""
    return parse(text, 22), {"x": normal(2, 2, 4, 4)}


def norm(epsilon="1e-5"):
    text = """g (float[N,8] x) => (float[N,8] y) <float two = {2}, float eps = {EPS}> {
        h = MatMul(x, w) m = ReduceMean<axes = [-1]>(h) d = Sub(h, m) p = Pow(d, two)
        v = ReduceMean<axes = [-1]>(p) e = Add(v, eps) r = Sqrt(e) n = Div(d, r)
        s = Mul(n, scale) t = Add(s, shift) y = MatMul(t, w) }"""
    model = with_weights(
        parse(text.replace("EPS", epsilon), 13),
        w=normal(8, 8),
        scale=normal(8),
        shift=normal(8, seed=1),
    )
    return model, {"x": normal(3, 8)}


def padded_attention():
    """With a mask of int64 and 40 tokens, of which the first are padding."""
    scores = """whole = Unsqueeze(mask, axes) real = Cast<to = 1>(whole) gaps = Sub(one, real)
        bias = Mul(gaps, lowest) scaled = Mul(dots, half) s = Add(scaled, bias)"""
    constants = "int64[2] axes = {1, 2}, float one = {1}"
    model = attention_models.block(scores, 17, "int64[B,T] mask", constants=constants)
    feeds = {name: normal(2, 40, 16, seed=seed) for seed, name in enumerate("qkv")}
    return model, feeds | {"mask": np.int64(np.arange(40) >= np.array([[0], [9]]))}


def channels_in_threes():
    text = "g (float[N,9,6] x) => (float[N,4,6] y) { y = Conv<pads = [1, 1]>(x, w) }"
    return with_weights(parse(text), w=normal(4, 9, 3)), {"x": normal(2, 9, 6)}


def long_sum():
    """On positive inputs, a sum in float16 grows until it drops each further term."""
    text = "g (float[N,8192] x) => (float[N,4] y) { y = MatMul(x, w) }"
    return with_weights(parse(text), w=np.abs(normal(8192, 4, seed=1)))


MODELS = {
    "convolution": convolution,
    "pool at opset 22": pool_at_22,
    "norm": norm,
    "padded attention": padded_attention,
    "channels in threes": channels_in_threes,
}
