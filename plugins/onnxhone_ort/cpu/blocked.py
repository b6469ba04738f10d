"""Elementwise steps between convolutions as depthwise ones, which keep the blocked layout."""

from typing import Annotated, Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.analysis import in_rank
from onnxhone.captures import Constant, Op, Tensor, one_of, where
from onnxhone_ort.cpu.layout import (
    ACTIVATIONS,
    BLOCK,
    is_blocked,
    is_convolved,
    is_wanted_blocked,
)
from onnxhone_ort.operators import ms


def _is_image(g: Graph, x: ir.Value) -> bool:
    if g.get_type(x) != ir.DataType.FLOAT or g.get_rank(x) != 4:
        return False
    return isinstance(channels := g.get_shape(x)[1], int) and channels > 0


Image = Annotated[Tensor, where("a float32 image with known channels", _is_image)]


def _depthwise(x: Tensor, scale: Any = 1, shift: Any = None) -> Tensor:
    """x * scale + shift as a convolution."""
    channels = x.shape[1]
    assert isinstance(channels, int)
    prefer(not channels % BLOCK, "the channels do not fill their blocks")

    def by_channel(numbers: Any) -> Any:
        shape = np.shape(numbers)
        fits = len(shape) <= 4 and in_rank(shape, 4) in ((1, 1, 1, 1), (1, channels, 1, 1))
        require(fits, "a constant differs along another axis than the channels")
        return np.broadcast_to(np.ravel(numbers), channels).astype(np.float32)

    bias = None if shift is None else by_channel(shift)
    return op.Conv(x, by_channel(scale).reshape(-1, 1, 1, 1), bias, group=channels)


def _example(nodes: str, constants: str = "") -> str:
    """`nodes` take `a` to `b`, between two convolutions."""
    weight = ", ".join(str(n - 3) for n in range(BLOCK))
    return f"""g (float[1,8,1,2] x) => (float[1,8,1,2] y)
        <float[8,1,1,1] w = {{{weight}}}{constants}>
        {{ a = Conv<group = 8>(x, w) {nodes} y = Conv<group = 8>(b, w) }}"""


@rule(
    lambda x, scale, shift: op.either(op.alone(x * scale) + shift, x + shift, x * scale),
    priority=Priority.ADAPT + 1,
    assumes="non_empty",
    examples=_example("m = Mul(a, s) b = Add(m, t)", ", float s = {2}, float t = {3}"),
)
def affine_as_conv(g: Graph, out: Tensor, x: Image, scale: Constant, shift: Constant) -> Tensor:
    """x * scale + shift = Conv(x, scale, shift), depthwise, between two convolutions"""
    prefer(is_blocked(g, x) and is_wanted_blocked(g, out), "it is not between convolutions")
    return _depthwise(x, 1 if scale is None else scale, shift)


@rule(
    lambda x, f: f(x),
    priority=Priority.ADAPT + 1,
    assumes="non_empty",
    examples=_example("s = Add(a, a) b = LeakyRelu(s)"),
)
def activation_after_conv(
    g: Graph, out: Tensor, x: Image, f: Annotated[Op, one_of(ACTIVATIONS)]
) -> Tensor:
    """f(x) = f(Conv(x, 1)), depthwise, for activations that are blocked only inside a Conv"""
    prefer(not is_convolved(g, x), "a convolution takes it in already")
    prefer(is_blocked(g, x) and is_wanted_blocked(g, out), "it is not between convolutions")
    return f(_depthwise(x))


@rule(
    lambda x, residual: x + residual,
    priority=Priority.ADAPT + 1,
    assumes="non_empty",
    examples=_example("b = Add(a, x)"),
)
def residual_through_conv(g: Graph, out: Tensor, x: Image, residual: Image) -> Tensor:
    """Conv(y) + z = Conv(y) + Conv(z, 1), depthwise, which starts a blocked run of residual sums"""
    prefer(is_convolved(g, x) and x.shape == residual.shape, "it is no residual sum")
    prefer(is_wanted_blocked(g, out), "no convolution follows")
    # Sums are judged first to last, and each becomes blocked in its turn.
    prefer(not g.node_before(residual, "Add") and not is_blocked(g, residual), "it is blocked")
    # The bias keeps it apart from the convolution that an activation of `residual` wants alone.
    return x + _depthwise(residual, 1, 0)


@rule(
    lambda x, w, z, conv, b=None, **window: op.bind(conv, op.Conv(x, w, b, **window)) + z,
    priority=Priority.ADAPT + 2,
    assumes="no_overflow",
    examples="""g (float[1,8,1,N] x) => (float[1,8,1,N] y)
        <float[8,1,1,1] w = {1, 2, 3, 4, 5, 6, 7, 8}>
        { a = Conv<group = 8>(x, w) b = Conv<group = 8, dilations = [1, 2]>(a, w)
          y = Add(a, b) }""",
)
def dilated_residual(
    g: Graph, conv: Image, x: Tensor, w: Tensor, b: Tensor | None, z: Tensor, **window: Any
) -> Any:
    """Conv(x, w, b) + z = FusedConv(x, w, b, z), where only we know that the shapes agree"""
    require(conv.shape == z.shape, "the addend may have another shape")
    dynamic = not all(isinstance(size, int) for size in z.shape[2:])
    prefer(dynamic and max(window.get("dilations", [1])) > 1, "the runtime does this itself")
    prefer(is_convolved(g, conv) and is_blocked(g, z), "it would not be blocked")
    # The runtime leaves one that has an addend and no bias unblocked.
    bias = np.zeros(np.array(z.shape[1:2]), np.float32) if b is None else b
    return ms.FusedConv(x, w, bias, z, **window)
