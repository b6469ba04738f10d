"""The Gelu family, for opsets that have no Gelu, and QuickGelu."""

from typing import Any

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.captures import Tensor
from onnxhone_fusions import Gate, GeluCurve, Narrow, gated, gelu_multiple, spelled_gelu
from onnxhone_ort.operators import ms

_BIASED = """<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
    g (float[1,2] x, float[2] b) => (float[1,2] y) {{ s = Add(x, b) y = com.microsoft.{}(s) }}"""


@rule(
    spelled_gelu,
    name="ContribGelu",
    priority=Priority.FUSE,
    assumes="no_overflow",
    examples=(
        """g (float[2] x) => (float[2] y)
        <float r = {1.4142135}, float o = {1}, float h = {0.5}>
        { t = Div(x, r) e = Erf(t) s = Add(e, o) p = Mul(x, s) y = Mul(p, h) }""",
        """g (float[2] x) => (y) <float c = {0.044715}, float r = {0.79788456}, float o = {1}>
        { p = Mul(x, x) q = Mul(p, x) k = Mul(q, c) s = Add(x, k) t = Mul(s, r) e = Tanh(t)
          a = Add(e, o) y = Mul(x, a) }""",
        """g (float[2] x) => (y)
        <float c = {0.044715}, float r = {0.79788456}, float o = {1}, float n = {3}>
        { q = Pow(x, n) k = Mul(q, c) s = Add(x, k) t = Mul(s, r) e = Tanh(t)
          a = Add(e, o) y = Mul(x, a) }""",
        """g (float[2] x, float[2] z) => (y) <float r = {1.4142135}, float o = {1}>
        { u = Add(z, o) v = Sub(u, o) t = Div(x, r) e = Erf(t) a = Add(e, o)
          p = Mul(v, x) y = Mul(p, a) }""",
    ),
)
def contrib_gelu(g: Graph, x: Narrow, f: GeluCurve, gate: Gate) -> Any:
    """x / 2 * (1 + erf(x / sqrt(2))) = Gelu(x), and FastGelu(x) by tanh, before opset 20"""
    prefer(g.main_opset < 20, "this opset has the standard operator")
    require(f.name == "Erf" or x.rank, "FastGelu refuses a scalar")
    return gate.product(ms.Gelu(x) if f.name == "Erf" else ms.FastGelu(x), gelu_multiple(f, gate))


def _require_bias(g: Graph, x: Tensor, bias: Tensor) -> None:
    require(x.rank and x.shape[-1:] == bias.shape, "the bias is no vector as long as the last axis")
    require(g.at_least(bias.shape[0], 1), "the bias may be empty")


@rule(lambda x, bias: ms.Gelu(x + bias), priority=Priority.FINISH, examples=_BIASED.format("Gelu"))
def bias_gelu(g: Graph, x: Tensor, bias: Tensor) -> Any:
    """Gelu(x + bias) = BiasGelu(x, bias)"""
    _require_bias(g, x, bias)
    return ms.BiasGelu(x, bias)


@rule(
    lambda x, bias: ms.FastGelu(x + bias),
    priority=Priority.FINISH,
    examples=_BIASED.format("FastGelu"),
)
def bias_fast_gelu(g: Graph, x: Tensor, bias: Tensor) -> Any:
    """FastGelu(x + bias) = FastGelu(x, bias)"""
    _require_bias(g, x, bias)
    return ms.FastGelu(x, bias)


@rule(
    lambda x, t, gate: gated("Sigmoid")(x, op.Sigmoid(t), gate),
    name="QuickGelu",
    priority=Priority.FUSE,
    assumes="no_overflow",
    examples=(
        """g (float[2] x) => (float[2] y) <float a = {1.5}>
        { t = Mul(x, a) s = Sigmoid(t) y = Mul(x, s) }""",
        "g (float[2] x) => (y) { s = Sigmoid(x) y = Mul(x, s) }",
        """g (float[2] x, float[2] z) => (y) <float a = {1.5}>
        { u = Add(z, a) v = Sub(u, a) s = Sigmoid(x) p = Mul(v, x) y = Mul(p, s) }""",
    ),
)
def quick_gelu(x: Narrow, gate: Gate) -> Any:
    """x * Sigmoid(alpha * x) = QuickGelu(x), which is SiLU for an alpha of 1"""
    require(gate.terms.keys() == {1}, "the argument is no multiple of a tensor")
    require(not gate.offset, "a number is added")
    return gate.product(ms.QuickGelu(x, alpha=1.0 * gate.terms[1]))
