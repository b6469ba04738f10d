"""A run of positions along an axis: reading it from a node, and cutting it out of a value."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import dims
from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._rewrite.patterns.protocol import require
from onnxhone._rewrite.patterns.syntax import END


class Cut(NamedTuple):
    """The positions `start:stop:step`, with both bounds from 0 to the size of the axis."""

    start: dims.Size
    stop: dims.Size
    step: int = 1


def cuts_of(g: Graph, node: ir.Node) -> dict[int, Cut]:
    """What a forward Slice takes from each axis that it shortens."""
    return {axis: Cut(*bounds) for axis, bounds in g.get_slices(node).items()}


def spans(g: Graph, parts: Sequence[ir.Value | None], axis: int) -> list[Cut]:
    """Where each part lies when all are laid end to end along an axis."""
    ends = itertools.accumulate((g.get_shape(part)[axis] for part in parts), initial=0)
    return [Cut(start, stop) for start, stop in itertools.pairwise(ends)]


def make_slice(g: Builder, x: ir.Value | None, cuts: Mapping[int, Cut]) -> ir.Value:
    """`x` cut along these axes, with constant bounds wherever they can be counted from an end."""
    assert x is not None
    shape = g.get_shape(x)
    cuts = {axis: cut for axis, cut in sorted(cuts.items()) if cut != (0, shape[axis], 1)}
    if not cuts:
        return x
    starts = [_written(cut.start, shape[axis]) for axis, cut in cuts.items()]
    stops = [_written(cut.stop, shape[axis]) for axis, cut in cuts.items()]
    steps = [cut.step for cut in cuts.values()]
    operands = [x, starts, stops, list(cuts), None if set(steps) == {1} else steps]
    return g.make_node("Slice", operands).outputs[0]


def slices_freely(cut: Cut, size: dims.Size) -> bool:
    """Whether Slice takes this cut from an axis with no node to compute the bounds."""
    return all(isinstance(_written(bound, size), int) for bound in (cut.start, cut.stop))


def _written(bound: dims.Size, size: dims.Size) -> dims.Size:
    if isinstance(bound, int):
        return bound
    if bound == size:
        return END
    from_end = bound - size
    return from_end if isinstance(from_end, int) and from_end < 0 else bound


def splits_freely(g: Graph, lengths: Sequence[dims.Size]) -> bool:
    """Whether Split gives parts of these lengths with no node to compute them."""
    if all(isinstance(length, int) for length in lengths):
        return True
    # Given `num_outputs`, ONNX Runtime refuses an empty axis.
    return len(set(lengths)) == 1 and (g.main_opset < 18 or g.at_least(lengths[0], 1))


def make_split(
    g: Builder, x: ir.Value | None, axis: int, lengths: Sequence[dims.Size]
) -> Sequence[ir.Value]:
    """`x` in parts of these lengths, by one node."""
    assert x is not None
    if len(lengths) == 1:
        return [x]
    require(splits_freely(g, lengths), "the lengths would have to be computed")
    stated = list(lengths) if isinstance(lengths[0], int) else None
    return g.make_node("Split", [x], len(lengths), axis=axis, split=stated).outputs
