"""Element types, and the values that a product with 0 or 1 leaves exact."""

from typing import Annotated, Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, analysis, op, ops
from onnxhone.captures import Tensor, where

BOOL, FLOAT, INT64 = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.INT64
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
REALS = (*HALVES, FLOAT, ir.DataType.DOUBLE)

Real: TypeAlias = Annotated[
    Tensor, where("a float of 16 bits or more", lambda g, x: g.get_type(x) in REALS)
]


def number(value: Any, dtype: ir.DataType) -> Any:
    """A constant, for where no operand beside it gives the type."""
    return np.asarray(value, dtype.numpy())


def cast(x: Any, source: ir.DataType, target: ir.DataType) -> Any:
    return x if source == target else op.Cast(x, to=target)


def widened(dtype: ir.DataType) -> ir.DataType:
    """The type in which kernels keep sums and coordinates."""
    return FLOAT if dtype in HALVES else dtype


@analysis.query
def is_finite(g: Graph, x: ir.Value | None) -> bool:
    """Whether no element is ever infinite or NaN."""
    if g.get_type(x) not in REALS:
        return g.get_type(x) == BOOL or g.get_type(x).is_integer()
    held = analysis.range_of(g, x)
    if not held.known or held.blocks:
        return False
    # A range says nothing of NaN, unless it is a constant's.
    node = g.node_before(x, "Cast", *ops.MOVING)
    return g.is_constant(x) or (node is not None and is_finite(g, node.inputs[0]))
