"""The steps of a pipeline that treat each column of a matrix by itself."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, NoMatch, ops
from onnxhone.analysis import PRECISE, read_affine, read_numbers
from onnxhone_ml.domain import Array, named

SCALER, EXTRACTOR = named("Scaler", "ArrayFeatureExtractor")
# Over the spread of the data. Once it is folded, such an offset costs 8 of float32's 24 bits.
LARGEST_OFFSET = 256


@dataclass(frozen=True)
class Scaling:
    """`(x - offset) * factor / divisor`, rounded as the node rounds, with a number for each column."""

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
    if node.op_type == "Gather" and g.get_axis(node) != 1:
        return None
    try:
        if node.op_type == "Slice" and 0 in g.get_slices(node):
            return None
        operands = [g.get_computed_constant(value) for value in node.inputs[1:]]
        if any(value and not g.is_constant(value) for value in node.inputs[1:]):
            return None
        (columns,) = g.evaluate(node, [np.arange(width_of(g, x))[None], *operands])
    except NoMatch:
        return None
    return Picking(node, x, columns[0])
