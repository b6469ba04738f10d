"""Counting along axes, and the place of an element in a flattened tensor."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxhone import Graph, analysis, op
from onnxhone.analysis import Shape
from onnxhone.dims import Size
from onnxhone_lowering.elements import INT64, cast

_LONGEST_CONSTANT = 512


def unsqueezed(x: Any, axes: Iterable[int]) -> Any:
    axes = list(axes)
    return op.Unsqueeze(x, axes=axes) if axes else x


def positions(size: Size, trailing: int = 0, step: Size = 1) -> Any:
    """0, step, 2 * step and so on, `size` of them, before `trailing` axes of size 1."""
    if isinstance(size, int) and size <= _LONGEST_CONSTANT:
        counted: Any = np.arange(size, dtype=np.int64).reshape(size, *[1] * trailing)
        if isinstance(step, int):
            return counted * step
    else:
        counted = unsqueezed(op.Range(np.int64(0), size, np.int64(1)), range(1, trailing + 1))
    return scaled(counted, step)


def scaled(index: Any, step: Size) -> Any:
    return index if step == 1 else op.Mul(index, step)


def strides(shape: Shape) -> list[Size]:
    return [analysis.count(shape[axis + 1 :]) for axis in range(len(shape))]


def is_natural(g: Graph, x: Any) -> bool:
    """Whether no element is negative."""
    top = g.node_before(x, "TopK")
    is_place = top is not None and g.get_type(top.inputs[0]) != g.get_type(x)
    return is_place or analysis.range_of(g, x).floor >= 0


def from_the_front(g: Graph, indices: Any, size: Size, part: Any = None) -> Any:
    """Indices, or a part of them, as int64 and with the negative ones counted from the front."""
    index = cast(indices if part is None else part, g.get_type(indices), INT64)
    if is_natural(g, indices):
        return index
    return op.Where(op.Less(index, 0), op.Add(index, size), index)
