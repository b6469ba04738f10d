"""Activations. Those that are not here have a short function body."""

import math
from typing import Annotated, Any

from onnxhone import Graph, op, require
from onnxhone.captures import Op, Tensor, one_of
from onnxhone_lowering.elements import Real, cast, widened
from onnxhone_lowering.stage import SECOND_CHOICE, lowering


@lowering(lambda x, alpha, beta: op.HardSigmoid(x, alpha=alpha, beta=beta))
def lower_hard_sigmoid(x: Real, alpha: Any, beta: Any) -> Tensor:
    """HardSigmoid(x) = Clip(x * alpha + beta, 0, 1)"""
    return op.Clip(x * alpha + beta, 0, 1)


@lowering(lambda x: op.HardSwish(x))
def lower_hard_swish(x: Real) -> Tensor:
    """HardSwish(x) = x * HardSigmoid(x), with a slope of 1/6"""
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@lowering(lambda x, alpha: op.LeakyRelu(x, alpha=alpha))
def lower_leaky_relu(x: Real, alpha: Any) -> Tensor:
    """LeakyRelu(x) = Where(x < 0, x * alpha, x), which for a slope up to 1 is the larger of both"""
    gentle = float(x.dtype.tiny) <= alpha <= 1
    return op.Max(x, x * alpha) if gentle else op.Where(x < 0, x * alpha, x)


@lowering(lambda x, slope: op.PRelu(x, slope))
def lower_prelu(x: Tensor, slope: Tensor) -> Tensor:
    """PRelu(x, slope) = Where(x < 0, x * slope, x)"""
    pairs = zip(x.shape[::-1], slope.shape[::-1])
    fits = slope.rank <= x.rank and all(size != 1 or own == 1 for size, own in pairs)
    require(fits, "the slope is larger than the input")
    return op.Where(x < 0, x * slope, x)


@lowering(lambda x, alpha: op.Celu(x, alpha=alpha), assumes="no_nan")
def lower_celu(x: Real, alpha: Any) -> Tensor:
    """Celu(x) = Max(x, 0) + Min(0, alpha * (Exp(x / alpha) - 1))"""
    require(alpha, "alpha is 0")
    return op.Max(x, 0) + op.Min((op.Exp(x / alpha) - 1) * alpha, 0)


@lowering(lambda x: op.Relu(x))
def lower_relu(x: Tensor) -> Tensor:
    """Relu(x) = Max(x, 0)"""
    return op.Max(x, 0)


@lowering(lambda x, form: op.Gelu(x, approximate=form))
def lower_gelu(x: Real, form: str) -> Tensor:
    """Gelu(x) = x * (Erf(x / sqrt(2)) + 1) / 2, or its stated approximation by Tanh"""
    return gelu(x, form == "tanh")


def gelu(x: Tensor, by_tanh: bool) -> Tensor:
    root = math.sqrt(2 / math.pi)
    step = op.Tanh(x * (x * x * (0.044715 * root) + root)) if by_tanh else op.Erf(x / math.sqrt(2))
    return x * 0.5 * (step + 1)


@lowering(lambda x: op.Mish(x))
def lower_mish(x: Real) -> Tensor:
    """Mish(x) = x * Tanh(Softplus(x))"""
    return x * op.Tanh(op.Softplus(x))


@lowering(lambda x: op.Softplus(x), assumes="no_overflow")
def lower_softplus(x: Real) -> Tensor:
    """Softplus(x) = Relu(x) + Log(1 + Exp(-|x|))"""
    small = op.Exp(-abs(x))
    total = small + 1
    # What the sum rounded away is all there is to the result of a very negative x.
    lost = small - (total - 1)
    return op.Relu(x) + (op.Log(total) + lost / total)


@lowering(lambda x: op.Sigmoid(x), benefit=SECOND_CHOICE)
def lower_sigmoid(x: Real) -> Tensor:
    """Sigmoid(x) = 1 / (1 + Exp(-x))"""
    return 1 / (op.Exp(-x) + 1)


@lowering(lambda f, x: f(x), assumes="finite")
def lower_softmax(g: Graph, f: Annotated[Op, one_of("Softmax", "LogSoftmax")], x: Real) -> Any:
    """Softmax(x) = e / Sum(e), where e = Exp(x - Max(x)); and likewise its logarithm

    Only a row with +inf may change, as kernels differ on it. A mask of -inf works as before.
    """
    axes = [f["axis"]] if g.main_opset >= 13 else list(range(g.get_axis(f.node), x.rank))
    wide = cast(x, x.dtype, widened(x.dtype))
    shifted = wide - op.ReduceMax(wide, axes=axes)
    powers = op.Exp(shifted)
    total = op.ReduceSum(powers, axes=axes)
    result = powers / total if f.name == "Softmax" else shifted - op.Log(total)
    return cast(result, widened(x.dtype), x.dtype)
