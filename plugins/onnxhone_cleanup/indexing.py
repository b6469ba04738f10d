"""Gathers, scatters and comparisons whose indices are a regular grid."""

from typing import Annotated

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, op, prefer, require, rule
from onnxhone.analysis import Cut
from onnxhone.captures import Integral, Op, Tensor, one_of, reshaped, sliced, where
from onnxhone_cleanup import layout_examples
from onnxhone_cleanup.gathers import is_embedding
from onnxhone_cleanup.grids import box_of, grid_of, run_of

# The nodes that build a grid outnumber what this many scatters gain by becoming Slice and Concat.
_FEW_SCATTERS = 4

Data = Annotated[Tensor, where("more than sizes", lambda g, x: g.get_symbolic_value(x) is None)]
Gathering = Annotated[Op, one_of("Gather", "GatherND")]


def _shortening(x: Tensor, cuts: dict[int, Cut]) -> dict[int, Cut]:
    return {axis: cut for axis, cut in cuts.items() if cut != (0, x.shape[axis], 1)}


@rule(lambda f, x, i: f(x, i), name="GatherSlice", examples=layout_examples.GATHER_SLICE)
def gather_slice(g: Graph, f: Gathering, x: Data, i: Tensor, out: Tensor) -> Tensor:
    """Gather or GatherND of evenly spaced positions = a Slice, reshaped"""
    prefer(not is_embedding(g, x), "quantizers need the Gather")
    if f.name == "GatherND":
        require(not f["batch_dims"], "it has batch axes")
        return op.if_smaller(reshaped(sliced(x, box_of(g, i, x.shape)), out.shape))
    axis = g.get_axis(f.node)
    cuts = _shortening(x, {axis: run_of(g, i, x.shape[axis])})
    # A Slice or a Squeeze is no fewer nodes, but other patterns see through it.
    one_node = g.is_constant(i) and i.rank in ((1,) if cuts else (0, 1))
    return op.if_smaller(reshaped(sliced(x, cuts), out.shape), when=not one_node)


def _has_few_users(g: Graph, value: ir.Value) -> bool:
    users = g.next_nodes(value)
    return len(users) <= _FEW_SCATTERS and all(user.op_type == "ScatterND" for user in users)


@rule(
    lambda x, i, updates: op.ScatterND(x, i, updates),
    name="ScatterConcat",
    examples=layout_examples.SCATTER_CONCAT,
)
def scatter_concat(g: Graph, x: Tensor, i: Tensor, updates: Tensor) -> Tensor:
    """ScatterND into x[a:b] = Concat(x[:a], updates, x[b:]); into all of x, the updates"""
    if not (cuts := _shortening(x, box_of(g, i, x.shape))):
        return reshaped(updates, x.shape)
    (axis, (start, stop, step)), *others = cuts.items()
    require(not others and step == 1, "the positions are not adjacent along one axis")
    size = x.shape[axis]
    before = [sliced(x, {axis: Cut(0, start)})] if start != 0 else []
    after = [sliced(x, {axis: Cut(stop, size)})] if stop != size else []
    block = reshaped(updates, [*x.shape[:axis], stop - start, *x.shape[axis + 1 :]])
    pays = not (before and after) and g.node_before(i, "Concat") and g.shared(i, _has_few_users)
    return op.if_smaller(op.Concat(*before, block, *after, axis=axis), when=not pays)


@rule(
    lambda x, i, old, new: op.ScatterND(op.ScatterND(x, i, old), i, new),
    examples="""g (float[3] x, float[2] a, float[2] b) => (y) <int64[2,1] i = {2, 0}>
    { t = ScatterND(x, i, a) y = ScatterND(t, i, b) }""",
)
def scatter_scatter(x: Tensor, i: Tensor, new: Tensor) -> Tensor:
    """Of two ScatterNDs to the same positions, only the later one counts"""
    return op.ScatterND(x, i, new)


@rule(
    lambda x, low, above: op.either(op.bind(above, x >= low), x < low),
    name="GridComparison",
    examples=layout_examples.GRID_COMPARISON,
    min_opset=11,
)
def grid_comparison(g: Graph, x: Integral, low: int, above: Tensor, out: Tensor) -> Tensor | None:
    """Range(0, n) >= 0 is true throughout, and so on for any grid that stays on one side"""
    if (grid := grid_of(g, x)) is None:
        return None
    require(all(g.at_least(stride, 0) for stride in grid.strides), "it may fall")
    require(g.at_least(grid.offset, low), "it may start below")
    return op.if_smaller(op.Expand(np.array(above is out), list(out.shape)))
