"""Activations and normalizations, spelled out. Through `mostly`, some are near misses."""

import math

import numpy as np

from tests.differential.graphs import spelling as s
from tests.differential.graphs.arithmetic import by_channel, clip
from tests.differential.graphs.draft import need
from tests.differential.graphs.sizes import is_fixed, smallest


def _same(d, x):
    """x, or as a near miss another value like it."""
    return x if d.mostly(True, False) else d.input(x.dtype, x.shape)


def _multiplied(d, *factors):
    first, *rest = d.shuffled(factors)
    for factor in rest:
        first = first * factor
    return first


def gelu(d, x):
    need(x.is_float)
    x = x + d.weight(x.dtype, x.shape[-1:]) if d.chance(0.3) else x
    if d.chance(0.5):
        curve = d.op("Erf", s.scaled(d, x, math.sqrt(0.5)))
    else:
        cube = d.op("Pow", x, 3) if d.chance(0.5) else x * x * x
        curve = d.op(
            "Tanh", (x + cube * s.scalar(d, x, 0.044715)) * s.scalar(d, x, math.sqrt(2 / math.pi))
        )
    return _multiplied(d, _same(d, x), curve + s.scalar(d, x, 1), s.scalar(d, x, 0.5))


def hard_sigmoid(d, x):
    need(x.is_float)
    if d.chance(0.5):
        gate = s.scaled(d, clip(d, x + s.scalar(d, x, 3), d.mostly(0, -1), d.mostly(6, 5)), 1 / 6)
    else:
        gate = clip(d, s.scaled(d, x, d.one_of(1 / 6, 0.2, -0.5)) + 0.5, 0, d.mostly(1, 2))
    return _same(d, x) * gate if d.chance(0.5) else gate


def leaky_relu(d, x):
    need(x.is_float)
    low = _same(d, x) * s.scalar(d, x, d.one_of(0.1, 0.2, 1.5, -0.5, 0))
    if d.chance(0.4):
        return d.op(d.mostly("Max", "Min"), *d.shuffled([x, low]))
    name = d.one_of("Greater", "GreaterOrEqual", "Less")
    test = d.op(name, x, s.scalar(d, x, 0), dtype=bool)
    return d.op("Where", test, *([low, x] if name == d.mostly("Less", "Greater") else [x, low]))


def gated(d, x):
    need(x.is_float)
    if d.chance(0.3):
        return _same(d, x) * d.op("Tanh", d.op("Softplus", x))
    return _same(d, x) * d.op("Sigmoid", s.scaled(d, x, 1.702) if d.chance(0.5) else x)


def softmax(d, x):
    need(x.is_float)
    axes = [d.one_of(x.rank - 1, d.axis(x))]
    x = d.op("Tanh", x) * 4  # Without a shift, Exp must stay in range.
    shifted = (
        x - s.statistic(d, d.mostly("Max", "Min"), x, d.mostly(axes, [0])) if d.chance(0.8) else x
    )
    if d.chance(0.2):
        return s.softmax(d, shifted, axes[0])
    powers = d.op("Exp", shifted)
    total = s.statistic(d, "Sum", powers, d.mostly(axes, [0]))
    return powers / total if d.chance(0.7) else shifted - d.op("Log", total)


def _mean(d, x, axes):
    count = math.prod(x.shape[axis] for axis in axes)
    if is_fixed(count) and count and d.chance(0.15):
        return s.scaled(d, s.statistic(d, "Sum", x, axes), 1 / count)
    return s.statistic(d, "Mean", x, axes)


def _standardized(d, x, axes):
    centers = d.chance(0.65)
    mean = _mean(d, x, d.mostly(axes, [0])) if centers else None
    centered = x - mean if centers else x
    square = d.op("Pow", centered, d.mostly(2, 4)) if d.chance(0.5) else centered * centered
    variance = _mean(d, square, axes) + d.one_of(1e-5, 1e-2, 0.5)
    way = d.one_of("Div", "Div", "Reciprocal", "Pow", "distributed")
    if way == "Div":
        return d.mostly(centered, x) / d.op("Sqrt", variance)
    inverse = (
        d.op("Pow", variance, -0.5) if way == "Pow" else d.op("Reciprocal", d.op("Sqrt", variance))
    )
    if way != "distributed" or not centers:
        return centered * inverse
    factor = inverse * d.weight(x.dtype, x.shape[-1:])
    return x * factor + (d.weight(x.dtype, x.shape[-1:]) - mean * factor)


def normalized(d, x):
    need(x.is_float and x.rank)
    x = x + d.operand(x.dtype, x.shape) if d.chance(0.3) else x
    last = [x.rank - 1]
    axes = d.one_of(
        last, last, [d.axis(x)], list(range(d.axis(x), x.rank)), list(range(2, x.rank)) or last
    )
    widens = x.dtype == np.float16 and d.chance(0.5)
    y = _standardized(d, s.cast(d, x, np.float32) if widens else x, axes)
    y = s.cast(d, y, x.dtype) if widens else y
    return by_channel(d, y) if d.chance(0.8) else y


def fused_norm(d, x):
    need(x.is_float)
    name, axis = d.one_of("Layer", "RMS", "Instance"), d.one_of(x.rank - 1, d.axis(x))
    # An empty channel crashes ONNX Runtime.
    need(name != "Instance" or (x.rank >= 3 and all(map(smallest, x.shape[2:]))))
    shape, how = (x.shape[1:2], {}) if name == "Instance" else (x.shape[axis:], {"axis": axis})
    weights = [
        d.weight(x.dtype, shape)
        for _ in range({"Layer": d.one_of(1, 2), "RMS": 1, "Instance": 2}[name])
    ]
    return by_channel(
        d, d.op(f"{name}Normalization", x, *weights, shape=x.shape, epsilon=0.01, **how)
    )


ACTIVATIONS = [gelu, gelu, hard_sigmoid, leaky_relu, gated, softmax]
NORMS = [normalized, normalized, normalized, fused_norm]
