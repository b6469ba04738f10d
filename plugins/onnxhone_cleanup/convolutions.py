"""Padding that a sliding window can do itself."""

from typing import Annotated, Any

from onnxhone import Graph, op, prefer, require, rule
from onnxhone.captures import Op, Tensor, one_of, padded
from onnxhone_cleanup import layout_examples
from onnxhone_cleanup.pads import Widths

Conv = Annotated[Op, one_of("Conv")]
AveragePool = Annotated[Op, one_of("AveragePool")]


def own_pads(f: Op) -> list[int]:
    pads, auto_pad = f["pads"], f["auto_pad"]
    require(pads is not None, "the window is not known")
    require(auto_pad == "NOTSET" or (auto_pad == "VALID" and not any(pads)), "its pads vary")
    return list(pads)


def _window_on_zeros(f: Any, x: Tensor, widths: Widths) -> Tensor:
    return f(op.shared(padded(x, widths, 0)))  # type: ignore[no-any-return]


def _widened(g: Graph, f: Op, widths: Widths) -> list[int]:
    """The pads with which a window does the work of the Pad before it."""
    y = f.inputs[0]
    windows = len(g.next_nodes(y, "Conv", "AveragePool"))
    prefer(windows == g.count_uses(y) and not g.is_output(y), "the Pad would stay")
    require(not any(map(any, widths[:2])), "the batch or the channels are padded")
    added = [pair[side] for side in (0, 1) for pair in widths[2:]]
    return [own + more for own, more in zip(own_pads(f), added, strict=True)]


@rule(_window_on_zeros, name="PadWindow", benefit=2)
def pad_conv(g: Graph, f: Conv, x: Tensor, widths: Widths) -> Tensor:
    """Conv of x padded with zeros = Conv of x, with larger pads"""
    return f(x, pads=_widened(g, f, widths), auto_pad=None)


@rule(lambda f, x, widths, perm: f(op.alone(op.Transpose(padded(x, widths, 0), perm=perm))))
def pad_transpose_conv(g: Graph, f: Conv, x: Tensor, widths: Widths, perm: list[int]) -> Tensor:
    """Conv of x padded with zeros and transposed = Conv of x transposed, with larger pads"""
    pads = _widened(g, f, [widths[axis] for axis in perm])
    return f(op.Transpose(x, perm=perm), pads=pads, auto_pad=None)


@rule(_window_on_zeros, aliases="PadWindow", examples=layout_examples.PAD_AVERAGE, benefit=2)
def pad_average(g: Graph, f: AveragePool, x: Tensor, widths: Widths) -> Tensor:
    """AveragePool of x padded with zeros = AveragePool of x, with larger pads that count"""
    pads = _widened(g, f, widths)
    require(f["count_include_pad"] or not any(f["pads"]), "it leaves its pads out of the average")
    require(not f["ceil_mode"], "the last window depends on the pads")
    require(set(f["dilations"]) == {1}, "the window is dilated")
    require(all(p < k for p, k in zip(pads, f["kernel_shape"] * 2)), "a pad would fill the window")
    require(all(g.at_least(size, 1) for size in x.shape[2:]), "pooling refuses an empty image")
    room = zip(x.shape[2:], pads, pads[len(pads) // 2 :], f["kernel_shape"])
    require(all(g.at_least(n + a + b, k) for n, a, b, k in room), "the window may overhang")
    return f(x, pads=pads, auto_pad=None, count_include_pad=1)
