"""Expand, Tile and ConstantOfShape: copies that broadcasting can often stand in for."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import onnx_ir as ir

from onnxhone import Graph, Option, Priority, op, ops, prefer, require, rule
from onnxhone.analysis import Shape, count, in_rank
from onnxhone.captures import Broadcasting, Op, Tensor, extractor, one_of, reshaped
from onnxhone_cleanup import layout_examples
from onnxhone_cleanup.reshapes import is_static, sizes_in

# Engines broadcast run by run: on a large tensor, short runs are slower than an Expand.
LONG_RUN = Option("broadcast_run", 64, "Broadcasting in runs of so many elements is fast.")
LARGE = Option("broadcast_elements", 1 << 15, "From this size on, an Expand spares shorter runs.")

_TYPICAL_SIZE = 64

Elementwise = Annotated[Op, one_of(ops.ELEMENTWISE)]
Batched = Annotated[Op, one_of(ops.BROADCASTING, "Expand", "MatMul")]
Lifting = Annotated[Op, one_of("Unsqueeze", "Reshape")]
Shaping = Annotated[Op, one_of(ops.LAYOUT, "Slice", "Tile")]


@extractor("Expand", "ConstantOfShape")
def stretched(g: Graph, node: ir.Node) -> Sequence[Any]:
    """`stretched(x, target, result)`: Expand, or ConstantOfShape, whose x is an array."""
    if node.op_type == "Expand":
        return *node.inputs, node.outputs[0]
    return g.get_attribute(node, "value").reshape(()), node.inputs[0], node.outputs[0]


def _on(f: Any, e: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """In a pattern: f with e among two or three operands."""
    return op.either(f(e, y), f(y, e), f(e, y, z), f(y, e, z), f(y, z, e))


def _with(f: Op, old: Tensor, new: Tensor) -> Tensor:
    return f(*(new if operand is old else operand for operand in f.inputs))


def _estimate(sizes: Shape) -> int:
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in sizes)


def _supplied(shapes: Sequence[Shape], result: Shape) -> bool:
    """Whether each size of `result` is found in one of `shapes`, which broadcast to it."""
    columns = zip(*(in_rank(shape, len(result)) for shape in shapes))
    return all(size in column for size, column in zip(result, columns))


def _run_length(shape: Shape, result: Shape) -> int:
    """For how many elements in a row an operand is either read in order or stays the same."""
    axes = [(a == 1, b) for a, b in zip(in_rank(shape, len(result)), result) if b != 1]
    runs = ([size for _, size in run] for _, run in itertools.groupby(axes[::-1], lambda a: a[0]))
    return _estimate(next(runs, []))


def _may_hide_zero_divisor(g: Graph, f: Op) -> bool:
    """Whether an integer division may get by with a divisor of 0 by having no elements."""
    if f.name not in ("Div", "Mod") or f.output.dtype.is_floating_point():
        return False
    return not (g.get_uniform(f.inputs[1]) or g.at_least(count(f.output.shape), 1))


def _least_target(source: Shape, shape: Shape) -> Shape:
    return [1 if had == size else size for had, size in zip(in_rank(source, len(shape)), shape)]


@rule(
    lambda f, e, x, s, y, z: _on(f, stretched(x, s, e), y, z),
    name="NeedlessExpand",
    examples=layout_examples.ZERO_DIVISOR,
)
def needless_expand(g: Graph, f: Broadcasting, e: Tensor, x: Tensor, out: Tensor) -> Tensor:
    """f(Expand(x), y) = f(x, y), when broadcasting with y gives the same shape"""
    shapes = [x.shape if operand is e else operand.shape for operand in f.inputs]
    # An axis that the Expand leaves alone needs no other operand to supply it.
    kept = zip(in_rank(x.shape, out.rank), in_rank(e.shape, out.rank), out.shape)
    untouched = [size if before == after else 1 for before, after, size in kept]
    require(max(map(len, shapes)) == out.rank, "the Expand gives the result its rank")
    require(_supplied([*shapes, untouched], out.shape), "the Expand gives the result a size")
    require(f.inputs[1] is not e or not _may_hide_zero_divisor(g, f), "a divisor may be 0")
    long = min(g.get_option(LONG_RUN), _run_length(e.shape, out.shape))
    fast = _run_length(x.shape, out.shape) >= long or _estimate(out.shape) < g.get_option(LARGE)
    prefer(fast, "it would be broadcast in short runs")
    return _with(f, e, x)


@rule(
    lambda f, h, x, y, z: _on(f, h(x), y, z),
    name="NeedlessLeadingAxes",
    priority=Priority.FINISH,  # Fused operators want their masks and tables in full rank.
    min_opset=8,
    examples="""g (float[2] x) => (y) <int64[1] a = {0}, int64[2] s = {3, 1}>
    { t = Unsqueeze(x, a) y = Expand(t, s) }""",
)
def needless_leading_axes(g: Graph, f: Batched, h: Lifting, x: Tensor, y: Tensor) -> Tensor:
    """f(Unsqueeze(x, 0), y) = f(x, y), when broadcasting with y adds those axes anyway"""
    e = h.output
    require(in_rank(x.shape, e.rank) == e.shape, "it does more than add leading axes")
    require(f.name != "MatMul" or x.rank > 1, "a vector is multiplied differently")
    if f.name == "Expand":
        supplies = f.inputs[0] is e and g.at_least(y.shape[0], e.rank)
    else:
        supplies = any(other.rank >= e.rank for other in f.inputs if other is not e)
    require(supplies, "no other operand has those axes")
    return _with(f, e, x)


def _expand_first(f: Any, e: Any, x: Tensor, target: Tensor, y: Tensor, z: Tensor) -> Tensor:
    operand = stretched(x, target, e)
    return op.either(f(operand), _on(f, operand, y, z))


@rule(_expand_first, name="ExpandLast", examples=layout_examples.EXPAND_LAST)
def expand_last(g: Graph, f: Elementwise, e: Tensor, x: Tensor, target: Tensor) -> Tensor:
    """f(Expand(x), y) = Expand(f(x, y)) if x or y is a scalar, so that f works on fewer elements"""
    prefer(not g.is_used_more_than_once(e), "the Expand would stay")
    others = (other.shape for other in f.inputs if other is not None and other is not e)
    scalar = set(x.shape) <= {1} or all(set(shape) <= {1} for shape in others)
    prefer(scalar, "neither it nor the other operands are scalars")
    require(f.name != "Clip" or all(bound is not e for bound in f.inputs[1:]), "it is a bound")
    require(f.output.dtype <= ir.DataType.BFLOAT16, "Expand takes none of the later types")
    require(not _may_hide_zero_divisor(g, f), "a divisor may be 0")
    return op.Expand(_with(f, e, x), target)


@rule(lambda x, given: op.Expand(x, given), name="ExpandTarget")
def expand_target(g: Graph, x: Tensor, given: Tensor, out: Tensor) -> Tensor:
    """Expand(x, sizes) needs only 1 for a size that x has, and is a Reshape if none is left"""
    if in_rank(x.shape, out.rank) == out.shape:
        return reshaped(x, out.shape)
    prefer(not g.is_constant(given), "the target is constant")
    target = _least_target(x.shape, out.shape)
    prefer(tuple(target) != g.get_symbolic_value(given), "it has no size to spare")
    return op.if_smaller(op.Expand(x, target), when=not is_static(target))


@rule(lambda x, s, e, given: op.Expand(stretched(x, s, e), given), name="ExpandExpand")
def expand_expand(g: Graph, x: Tensor, given: Tensor, out: Tensor) -> Tensor:
    """Expand(Expand(x)) = Expand(x)"""
    sizes = g.get_symbolic_value(given)
    ranked = isinstance(sizes, tuple) and max(len(x.shape), len(sizes)) == out.rank
    if ranked and _supplied([x.shape, sizes_in(g, given)], out.shape):
        return op.Expand(x, given)
    return op.if_smaller(op.Expand(x, _least_target(x.shape, out.shape)))


@rule(lambda f, sizes, **fill: f(op.ConstantOfShape(sizes, **fill)), name="ReshapeFilled")
def reshape_filled(f: Shaping, out: Tensor, **fill: Any) -> Tensor:
    """A tensor filled with one number is made in its final shape, not reshaped or cut to it"""
    return op.if_smaller(op.ConstantOfShape(list(out.shape), **fill))


@rule(lambda x, repeats: op.Tile(x, repeats), name="TileAsExpand", min_opset=8)
def tile_as_expand(g: Graph, x: Tensor, repeats: Tensor, out: Tensor) -> Tensor:
    """Tile(x) = Expand(x), when only axes of size 1 repeat and broadcasting may then do instead"""
    prefer(g.next_node(out, *ops.ELEMENTWISE, "Expand"), "it saves nothing")
    require(all(1 in pair for pair in zip(x.shape, sizes_in(g, repeats))), "a longer axis repeats")
    return op.Expand(x, repeats)
