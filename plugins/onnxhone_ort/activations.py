"""The Gelu family, for opsets that have no Gelu, and QuickGelu."""

from typing import Any

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone_fusions import Gate, GeluCurve, Narrow, gated, gelu_multiple, spelled_gelu
from onnxhone_ort.operators import DOMAIN

ms = op.domain(DOMAIN)


@rule(spelled_gelu, name="ContribGelu", priority=Priority.FUSE)
def contrib_gelu(g: Graph, x: Narrow, f: GeluCurve, gate: Gate) -> Any:
    """x / 2 * (1 + erf(x / sqrt(2))) = Gelu(x), and FastGelu(x) by tanh, before opset 20"""
    prefer(g.main_opset < 20, "this opset has the standard operator")
    require(f.name == "Erf" or x.rank, "FastGelu refuses a scalar")
    return gate.product(ms.Gelu(x) if f.name == "Erf" else ms.FastGelu(x), gelu_multiple(f, gate))


def _require_bias(g: Graph, x: Any, bias: Any) -> None:
    require(g.get_rank(bias) == 1, "the bias is not a vector")
    require(g.get_shape(x)[-1:] == g.get_shape(bias), "the bias is not as long as the last axis")
    require(g.at_least(g.get_shape(bias)[0], 1), "the bias may be empty")


@rule(lambda x, bias: ms.Gelu(x + bias), priority=Priority.FINISH)
def bias_gelu(g: Graph, x: Any, bias: Any) -> Any:
    """Gelu(x + bias) = BiasGelu(x, bias)"""
    _require_bias(g, x, bias)
    return ms.BiasGelu(x, bias)


@rule(lambda x, bias: ms.FastGelu(x + bias), priority=Priority.FINISH)
def bias_fast_gelu(g: Graph, x: Any, bias: Any) -> Any:
    """FastGelu(x + bias) = FastGelu(x, bias)"""
    _require_bias(g, x, bias)
    return ms.FastGelu(x, bias)


@rule(
    lambda x, t, gate: gated("Sigmoid")(x, op.Sigmoid(t), gate),
    name="QuickGelu",
    priority=Priority.FUSE,
)
def quick_gelu(x: Narrow, gate: Gate) -> Any:
    """x * Sigmoid(alpha * x) = QuickGelu(x), which is SiLU for an alpha of 1"""
    require(gate.terms.keys() == {1}, "the argument is no multiple of a tensor")
    require(not gate.offset, "a number is added")
    return gate.product(ms.QuickGelu(x, alpha=float(gate.terms[1])))


PATTERNS = [contrib_gelu, bias_gelu, bias_fast_gelu, quick_gelu]
