"""The steps of a pipeline that treat each column of a matrix by itself."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, NoMatch, ops, require
from onnxhone.analysis import PRECISE, read_affine, read_numbers
from onnxhone_ml.domain import Array, named

SCALER, EXTRACTOR = named("Scaler", "ArrayFeatureExtractor")
# Over the spread of the data. Once it is folded, such an offset costs 7 of float32's 24 bits.
LARGEST_OFFSET = 128


@dataclass(frozen=True)
class Scaling:
    """`(x - offset) * factor / divisor`, rounded as the node rounds. Each column has its own."""

    node: ir.Node
    x: ir.Value
    offset: Array
    factor: Array
    divisor: Array

    @property
    def scale(self) -> Array:
        return np.asarray(self.factor / self.divisor)


@dataclass(frozen=True)
class Picking:
    """`x[:, columns]`"""

    node: ir.Node
    x: ir.Value
    columns: Array


def width_of(g: Graph, x: ir.Value | None) -> int:
    """The columns of a matrix; 0 if it is none, or if their number is not known."""
    shape = g.get_shape(x) if g.has_shape(x) else ()
    return shape[1] if len(shape) == 2 and isinstance(shape[1], int) else 0


def row_shape(g: Graph, x: ir.Value | None) -> tuple[int, ...]:
    """The sizes after the first. Ends the match if one is not known."""
    shape = g.get_shape(x)
    sizes = tuple(size for size in shape[1:] if isinstance(size, int))
    require(len(sizes) == len(shape) - 1, "the size of a row is not known")
    return sizes


def scaling_before(g: Graph, y: ir.Value | None) -> Scaling | None:
    node, width = g.node_before(y, SCALER, *ops.AFFINE), width_of(g, y)
    if node is None or not width:
        return None
    divisor: Array | None = np.ones(())
    if node.domain:
        x = node.inputs[0]
        offset, factor = (np.array(g.get_attribute(node, name, ())) for name in ("offset", "scale"))
    elif step := read_affine(g, node):
        x, factor = step.x, step.scale
        offset = np.zeros(()) if step.shift is None else -step.shift * factor  # Which is 1 or -1.
        if node.op_type == "Div":
            factor, divisor = np.ones(()), read_numbers(g, node.inputs[1])
    else:
        return None
    if x is None or divisor is None or not g.same_shape(x, y):
        return None
    numbers = offset, factor, divisor
    fits = all(a.size in (1, width) and a.shape[-1:] in ((), (a.size,)) for a in numbers)
    if not fits or not all(np.isfinite(a).all() for a in numbers):
        return None
    if g.get_type(x) != g.get_type(y) or g.get_type(x) not in PRECISE:
        return None
    return Scaling(node, x, *(np.broadcast_to(a.ravel(), width) for a in numbers))


def picking_before(g: Graph, y: ir.Value | None) -> Picking | None:
    node = g.node_before(y, EXTRACTOR, "Gather", "Slice")
    x = node.inputs[0] if node else None
    if node is None or x is None or not width_of(g, x) or not width_of(g, y):
        return None
    try:
        return Picking(node, x, picked(g, node, np.arange(width_of(g, x))[None])[0])
    except NoMatch:
        return None


def picked(g: Graph, node: ir.Node, row: Array) -> Array:
    """What a Gather, a Slice or an ArrayFeatureExtractor makes of a row, if it treats all alike."""
    require(all(not x or g.is_constant(x) for x in node.inputs[1:]), "the columns are computed")
    if node.op_type == "Slice":
        given = g.get_constant_or_attribute(node, "axes") or [0]
        require(all(axis % row.ndim for axis in given), "rows are chosen")
    else:
        require(g.get_axis(node) if node.op_type == "Gather" else row.ndim > 1, "rows are chosen")
    return g.evaluate(node, [row, *map(g.get_computed_constant, node.inputs[1:])])[0]
