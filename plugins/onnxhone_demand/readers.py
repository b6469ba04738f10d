"""Slice, Gather and Split with constant operands: the part that each reads."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph
from onnxhone.analysis import END, count
from onnxhone.dims import Dim, Size
from onnxhone_demand.parts import MOST_POSITIONS, Part, Window, listed

_INT32_MAX = 2**31 - 1  # Exporters write this for "to the end", too.


class Reader(NamedTuple):
    """Nodes that read one part of `source`. The first one reads it, and the last gives the result.

    `finish` makes the last node's outputs from the part. Without it, the part is the output.
    """

    nodes: Sequence[ir.Node]
    source: ir.Value
    part: Part
    finish: Callable[[Builder, ir.Value], Sequence[ir.Value | None]] | None = None


def readers_of(g: Graph, node: ir.Node) -> list[Reader]:
    """The node as a reader of its first input, once for each axis of which it reads a part."""
    read = None if node.domain else _READERS.get(node.op_type)
    x = node.inputs[0] if read else None
    if read is None or x is None or not g.has_shape(x):
        return []
    return read(g, node, x)


def _slice(g: Graph, node: ir.Node, x: ir.Value) -> list[Reader]:
    shape = g.get_shape(x)
    axes, steps = (g.get_constant_or_attribute(node, name) for name in ("axes", "steps"))
    starts, stops = _sizes(g, node, "starts", 1), _sizes(g, node, "ends", 2)
    if axes is None or steps is None or starts is None or stops is None:
        return []
    bounds: dict[int, tuple[int, int, int]] = {}
    for axis, start, stop, step in zip(axes, starts, stops, steps):
        start = _from_end(start, shape[axis])
        if isinstance(stop, Dim) and stop == shape[axis] and step > 0:
            stop = END
        if isinstance(start, Dim) or isinstance(stop, Dim) or step < 1:
            return []
        bounds[axis % len(shape)] = start, END if stop >= _INT32_MAX else stop, step
    found = []
    for axis, (start, stop, step) in bounds.items():
        rest = {other: cut for other, cut in bounds.items() if other != axis}
        positions: range | Window | None
        if isinstance(size := shape[axis], int):
            positions = range(size)[start:stop:step]
            if len(positions) == size:
                continue
        elif (positions := _window(start, stop, step)) != Window(start, stop, step):
            rest = bounds
        if positions:
            found.append(Reader([node], x, Part(axis, positions), _slicing(rest) if rest else None))
    return found


def _sizes(g: Graph, node: ir.Node, name: str, index: int) -> Any:
    constant = g.get_constant_or_attribute(node, name)
    return g.get_symbolic_value(node.inputs[index]) if constant is None else constant


def _from_end(index: Size, size: Size) -> Size:
    """size - 1 is -1. With size - 3 that fails, as it wraps around where the size is 2."""
    return -1 if isinstance(index, Dim) and index == size - 1 else index


def _window(start: int, stop: int, step: int) -> Window | None:
    """The narrowest window from which these bounds take what they take from the whole axis."""
    if start >= 0 and start < stop < END:
        return Window(0, stop, 1 if start else step)
    if start < 0 and (stop == END or start < stop < 0):
        return Window(start, END, step if stop == END else 1)
    return Window(0, END, step) if start == 0 and stop == END and step > 1 else None


def _slicing(
    bounds: dict[int, tuple[int, int, int]],
) -> Callable[[Builder, ir.Value], Sequence[ir.Value]]:
    starts, stops, steps = map(list, zip(*bounds.values()))
    return lambda g, y: g.make_node("Slice", [y, starts, stops, list(bounds), steps]).outputs


def _gather(g: Graph, node: ir.Node, x: ir.Value) -> list[Reader]:
    axis, given = g.get_axis(node), node.inputs[1]
    size = g.get_shape(x)[axis]
    if g.is_constant(given) and g.at_least(MOST_POSITIONS, count(g.get_shape(given))):
        indices = np.asarray(g.get_computed_constant(given), np.int64)
    elif g.main_opset >= 11 and g.get_symbolic_value(given) in (size - 1, (size - 1,)):
        indices = np.full((1,) * g.get_rank(given), -1)
    else:
        return []
    if isinstance(size, int):
        indices = np.where(indices < 0, indices + size, indices)
        if ((indices < 0) | (indices >= size)).any():
            return []
    places: dict[int, int] = {}
    picks = [places.setdefault(index, len(places)) for index in indices.ravel().tolist()]
    if not picks:
        return []

    def finish(g: Builder, y: ir.Value) -> Sequence[ir.Value]:
        if not indices.ndim:
            return g.make_node("Squeeze", [y], axes=[axis]).outputs
        return g.make_node("Gather", [y, np.reshape(picks, indices.shape)], axis=axis).outputs

    done = indices.shape == (len(places),)
    return [Reader([node], x, Part(axis, listed(places)), None if done else finish)]


def _split(g: Graph, node: ir.Node, x: ir.Value) -> list[Reader]:
    used = [g.is_used(output) for output in node.outputs]
    lengths = None if all(used) else g.get_constant_or_attribute(node, "split")
    axis = g.get_axis(node)
    if not lengths or sum(lengths) > MOST_POSITIONS or g.get_shape(x)[axis] != sum(lengths):
        return []
    positions = listed(np.flatnonzero(np.repeat(used, lengths)).tolist())
    kept = [length for length, wanted in zip(lengths, used) if wanted]

    def finish(g: Builder, y: ir.Value) -> Sequence[ir.Value | None]:
        split = g.make_node("Split", [y], len(kept), axis=axis, split=kept) if kept[1:] else None
        pieces = iter(split.outputs if split else [y])
        return [next(pieces) if wanted else None for wanted in used]

    return [Reader([node], x, Part(axis, positions), finish)] if positions else []


_READERS = {"Slice": _slice, "Gather": _gather, "Split": _split}
