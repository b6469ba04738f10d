"""What a rule's parameter must be and what its body gets, and the shared extractors."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxhone import analysis, ops
from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._model.io.tensors import Array
from onnxhone._rewrite.patterns import kinds
from onnxhone._rewrite.patterns.binding import Op
from onnxhone._rewrite.patterns.expressions import Tensor
from onnxhone._rewrite.patterns.extractors import Extractor, extractor
from onnxhone._rewrite.patterns.protocol import require
from onnxhone._rewrite.patterns.weights import Weight

__all__ = [
    "Boolean",
    "Broadcasting",
    "Constant",
    "Extractor",
    "Floating",
    "Integral",
    "Layout",
    "Op",
    "Reduction",
    "Reshaping",
    "Scalar",
    "Tensor",
    "Unary",
    "Weight",
    "affine",
    "clamp",
    "extractor",
    "one_of",
    "padded",
    "reshaped",
    "sliced",
    "where",
]


def one_of(*operators: str | Iterable[str]) -> Any:
    """For an operator variable: `Annotated[Op, one_of("Min", "Max", ops.ROUNDING)]`."""
    groups = ([group] if isinstance(group, str) else group for group in operators)
    return kinds.Kind(operators=frozenset().union(*groups))


def where(wanted: str, test: Callable[[Graph, ir.Value], bool]) -> Any:
    """For a value: `Annotated[Tensor, where("a matrix", lambda g, x: g.get_rank(x) == 2)]`."""
    return kinds.Kind(wanted, test)


Floating: TypeAlias = Annotated[
    Tensor, kinds.of_type("of a floating-point type", ir.DataType.is_floating_point)
]
Integral: TypeAlias = Annotated[Tensor, kinds.INTEGRAL]
Boolean: TypeAlias = Annotated[Tensor, kinds.of_type("of type bool", ir.DataType.BOOL.__eq__)]
Scalar: TypeAlias = float  # A constant of one element that does not raise the rank.
Constant: TypeAlias = Annotated[Array, kinds.CONSTANT]

Unary: TypeAlias = Annotated[Op, one_of(ops.UNARY)]
Broadcasting: TypeAlias = Annotated[Op, one_of(ops.BROADCASTING)]
Reshaping: TypeAlias = Annotated[Op, one_of(ops.RESHAPING)]
Layout: TypeAlias = Annotated[Op, one_of(ops.LAYOUT)]
Reduction: TypeAlias = Annotated[Op, one_of(ops.REDUCTIONS)]


@extractor(*ops.CLAMPING, shallow=True)
def clamp(g: Graph, node: ir.Node) -> tuple[Any, float, float]:
    """`clamp(x, low, high)`: Relu, Clip, Min or Max with constant bounds, maybe infinite."""
    x = node.inputs[0]
    if node.op_type == "Relu":
        return x, 0, math.inf
    if node.op_type == "Clip":
        low, high = (g.get_constant_or_attribute(node, side) for side in ("min", "max"))
        require(low is not None and high is not None, "a bound is not constant")
    else:
        require(len(node.inputs) == 2, "it does not have two inputs")
        x, bound = node.inputs[::-1] if g.is_constant(x) else node.inputs
        number = g.get_constant_scalar(bound)
        require(not g.get_rank(bound) or g.get_rank(bound) <= g.get_rank(x), "it raises the rank")
        low, high = (number, math.inf) if node.op_type == "Max" else (-math.inf, number)
    require(low <= high, "a bound is NaN, or they are in the wrong order")
    return x, low, high


@clamp.builder
def _make_clamp(g: Builder, x: ir.Value, low: float, high: float) -> Any:
    if (low, high) == (-math.inf, math.inf):
        return x
    if (low, high) == (0, math.inf) and g.get_type(x).is_floating_point():
        return g.make_node("Relu", [x])
    # Where Clip has no bound, it still turns an infinity into the last finite number.
    if math.isinf(high) or math.isinf(low):
        require(low != high, "the result is infinite")
        require(g.main_opset >= 8, "this opset's Min and Max do not broadcast")
        return g.make_node(*(("Max", [x, low]) if high == math.inf else ("Min", [x, high])))
    require(g.main_opset >= 12 or g.get_type(x).is_floating_point(), "Clip takes no integers")
    return g.make_node("Clip", [x, low, high])


@extractor(*ops.AFFINE, shallow=True)
def affine(g: Graph, node: ir.Node) -> tuple[Any, Array, Array | None] | None:
    """`affine(x, scale, shift)`: float arithmetic with a finite constant. `shift` may be None."""
    step = analysis.read_affine(g, node)
    return None if step is None else (step.x, step.scale, step.shift)


@affine.builder
def _make_affine(g: Builder, x: ir.Value, scale: Any, shift: Any = None) -> Any:
    shift = None if shift is None else np.asarray(shift, np.float64)
    return analysis.Affine(x, np.asarray(scale, np.float64), shift).build(g)


@extractor("Pad", shallow=True)
def padded(g: Graph, node: ir.Node) -> tuple[Any, list[tuple[int, int]], Any]:
    """`padded(x, widths, fill)`: a number is added, `widths[axis]` times before and after."""
    x = node.inputs[0]
    require(g.get_attribute(node, "mode") == "constant", "it does not pad with a constant")
    pads, fill = (g.get_constant_or_attribute(node, name) for name in ("pads", "constant_value"))
    require(pads is not None and fill is not None, "the pads or the number are not constant")
    require(not isinstance(fill, str | bytes), "it pads with text")
    require(min(pads, default=0) >= 0, "it also crops")
    named = any(node.inputs[3:])
    axes = g.get_constant_or_attribute(node, "axes") if named else range(len(pads) // 2)
    require(axes is not None, "the axes are not constant")
    widths = [(0, 0)] * (g.get_rank(x) if named else len(axes))
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        widths[axis] = before, after
    return x, widths, fill


@padded.builder
def _make_padded(g: Builder, x: ir.Value, widths: Sequence[tuple[int, int]], fill: Any = 0) -> Any:
    pads = [pair[side] for side in (0, 1) for pair in widths]
    plain = fill == 0 and math.copysign(1, fill) > 0
    return g.make_node("Pad", [x, pads, None if plain else fill]) if any(pads) else x


@extractor(*ops.RESHAPING, shallow=True)
def reshaped(g: Graph, node: ir.Node) -> tuple[Any, analysis.Shape]:
    """`reshaped(x, shape)`: Reshape, Squeeze, Unsqueeze or Flatten to a known shape."""
    return node.inputs[0], g.get_shape(node.outputs[0])


@extractor("Slice", shallow=True)
def sliced(g: Graph, node: ir.Node) -> tuple[Any, Mapping[int, analysis.Cut]]:
    """`sliced(x, cuts)`: a forward Slice, with a `Cut` for each axis that it shortens."""
    return node.inputs[0], analysis.cuts_of(g, node)


reshaped.builder(analysis.make_reshape)
sliced.builder(analysis.make_slice)
