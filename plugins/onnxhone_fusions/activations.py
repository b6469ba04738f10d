"""Gelu, HardSigmoid, HardSwish, LeakyRelu and Mish."""

import functools
import math
from typing import Annotated, Any

import onnx_ir as ir

from onnxhone import Graph, Priority, op, require, rule
from onnxhone.analysis import is_moderate
from onnxhone.captures import Floating, Op, Scalar, Tensor, one_of
from onnxhone_fusions import examples
from onnxhone_fusions.formulas import (
    LARGEST_FACTOR,
    Gate,
    Narrow,
    gated,
    is_close,
    line,
    read_polynomial,
)

_fusion = functools.partial(rule, priority=Priority.FUSE)

_LARGEST_BETA = 4  # Beyond it, alpha * x + beta cancels digits that (x - c) * alpha keeps.
_ROOT = math.sqrt(2 / math.pi)
# The argument of each function that Gelu is written with, as a polynomial in x.
_ARGUMENTS = {
    "Erf": {1: math.sqrt(0.5)},
    "Tanh": {1: _ROOT, 3: _ROOT * 0.044715},
    "Sigmoid": {1: 2 * _ROOT, 3: 2 * _ROOT * 0.044715},
}
_Step = Annotated[Op, one_of("Add", "Sub", "Mul", "Div")]
GeluCurve = Annotated[Op, one_of(_ARGUMENTS)]


def spelled_gelu(x: Any, f: Any, t: Any, gate: Any) -> Tensor:
    """A pattern. `gelu_multiple` says whether it is Gelu, which is exact if `f` is Erf."""
    return gated(*_ARGUMENTS)(x, f(t), gate)


def gelu_multiple(f: Op, gate: Gate) -> float:
    """What Gelu must be multiplied by. Ends the match if the constants are not those of Gelu."""
    wanted = _ARGUMENTS[f.name]
    # Erf and Tanh are odd, so 1 - erf(-t), which is how erfc is written, is 1 + erf(t).
    offset = 0 if f.name == "Sigmoid" else -1 if gate.terms.get(1, 0) < 0 else 1
    same = gate.terms.keys() == wanted.keys() and all(
        is_close(gate.dtype, (offset or 1) * gate.terms[n], c) for n, c in wanted.items()
    )
    require(same, "the argument is not that of Gelu")
    require(gate.offset == offset, "another number is added")
    return 2 * offset or 1


@_fusion(spelled_gelu, name="Gelu", min_opset=20, examples=examples.GELU, assumes="no_overflow")
def gelu(x: Narrow, f: GeluCurve, gate: Gate) -> Any:
    """x / 2 * (1 + erf(x / sqrt(2))) = Gelu(x), and likewise its approximation by tanh"""
    fused = op.Gelu(x) if f.name == "Erf" else op.Gelu(x, approximate="tanh")
    return gate.product(fused, gelu_multiple(f, gate))


def _ramp(terms: dict[int, float], low: float, high: float) -> dict[str, Any]:
    """The attributes with which Clip(t, low, high) = low + (high - low) * HardSigmoid(x)."""
    require(low < high, "the bounds are in the wrong order")
    alpha, beta = terms[1] / (high - low), (terms.get(0, 0) - low) / (high - low)
    moderate = alpha and all(is_moderate(n, LARGEST_FACTOR) for n in (alpha, high - low))
    require(moderate and abs(beta) <= _LARGEST_BETA, "precision would be lost", rounding=True)
    return {"alpha": alpha, "beta": beta}


def _is_hard_swish(dtype: ir.DataType, alpha: float, beta: float) -> bool:
    return is_close(dtype, alpha, 1 / 6) and is_close(dtype, beta, 0.5)


@_fusion(
    lambda t, low, high, f, a, h, b: op.optional(h(op.optional(f(op.Clip(t, low, high), a)), b)),
    name="HardSigmoid",
    only_if_smaller=True,
    examples=examples.HARD_SIGMOID,
)
def hard_sigmoid(
    g: Graph, t: Narrow, low: Scalar, high: Scalar, f: _Step, a: Scalar, h: _Step, b: Scalar
) -> Tensor:
    """Clip(a * x + b, low, high), scaled to run from 0 to 1 = HardSigmoid(x)"""
    scale, offset = 1.0, 0.0
    for step in filter(None, (f, h)):
        _, factor, term = line.read(g, step.node) or (None, math.nan, math.nan)
        require(not (offset and term), "two terms may be meant to round", rounding=True)
        scale, offset = scale * factor, offset * factor + term
    require(is_close(t.dtype, offset, -scale * low), "the result does not start at 0")
    require(is_close(t.dtype, scale * (high - low), 1), "the result does not end at 1")
    x, terms = read_polynomial(g, t)
    x, terms = (x, terms) if terms.keys() - {0} == {1} else (t, {1: 1.0})
    return op.HardSigmoid(x, **_ramp(terms, low, high))


@_fusion(
    lambda x, t, low, high, gate: gated("Clip")(x, op.Clip(t, low, high), gate),
    aliases="HardSigmoid",
    examples=examples.HARD_GATE,
    assumes="no_overflow",
)
def hard_sigmoid_gate(x: Narrow, low: Scalar, high: Scalar, gate: Gate) -> Any:
    """x * Clip(a * x + b, 0, high) = x * HardSigmoid(x) * high"""
    require(gate.terms.keys() - {0} == {1}, "the argument is not linear")
    require(is_close(x.dtype, gate.offset, -low), "the gate does not start at 0")
    ramp = _ramp(gate.terms, low, high)
    product = gate.product(x * op.HardSigmoid(x, **ramp), high - low)
    return op.if_smaller(product, when=not _is_hard_swish(x.dtype, **ramp))


@_fusion(
    lambda x, alpha, beta, w: op.either(
        op.optional(x * w) * (gate := op.HardSigmoid(x, alpha=alpha, beta=beta)), x * (gate * w)
    ),
    name="HardSwish",
    min_opset=14,
    examples=examples.HARD_SWISH,
    assumes="no_overflow",
)
def hard_swish(x: Narrow, alpha: float, beta: float, w: Tensor | None) -> Tensor:
    """x * HardSigmoid(x, alpha=1/6, beta=1/2) = HardSwish(x)"""
    require(_is_hard_swish(x.dtype, alpha, beta), "it is another slope")
    return op.HardSwish(x) if w is None else op.HardSwish(x) * w


@_fusion(
    lambda x, alpha: op.either(
        op.Where(op.either(x > 0, x >= 0), x, x * alpha),
        op.Where(op.either(x < 0, x <= 0), x * alpha, x),
        op.either(op.Relu(x), op.Max(x, 0)) + op.Min(x, 0) * alpha,
        op.Relu(x) - op.Relu(-x) * alpha,
    )
)
def leaky_relu(x: Narrow, alpha: Scalar) -> Tensor:
    """x where it is positive, else alpha * x = LeakyRelu(x)"""
    require(math.isfinite(alpha), "the slope is not finite")
    return op.LeakyRelu(x, alpha=alpha)


@_fusion(lambda x, alpha: op.Max(x, x * alpha))
def leaky_relu_from_max(x: Narrow, alpha: Scalar) -> Tensor:
    """Max(x, alpha * x) = LeakyRelu(x), for alpha between 0 and 1"""
    require(0 < alpha < 1, "the slope is not between 0 and 1")
    return op.LeakyRelu(x, alpha=alpha)


@_fusion(lambda x: x * op.Tanh(op.Softplus(x)), min_opset=18)
def mish(x: Floating) -> Tensor:
    """x * Tanh(Softplus(x)) = Mish(x)"""
    return op.Mish(x)
