"""NonZero, and the picking and writing by a mask that exporters spell with it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    Priority,
    analysis,
    build,
    op,
    ops,
    require,
)
from onnxhone.analysis import Shape
from onnxhone.captures import Tensor, reshaped
from onnxhone_lowering.elements import BOOL, INT64, cast, widened
from onnxhone_lowering.positions import (
    offsets,
    places,
    positions,
    rows_of,
    unsqueezed,
)
from onnxhone_lowering.stage import LAST_RESORT, SECOND_CHOICE, lowering

_DEEPEST = 32
_EXAMPLE = (
    "g (float[2,2] x, bool[2,2] m, float[4] u) => (y) <float c = {{2}}, int64[1] z = {{0}}>"
    "{{ n = NonZero(m) at = Transpose(n) v = GatherND(x, at) {} }}"
)


def _flags(g: Graph, mask: Any) -> Any:
    return cast(mask, g.get_type(mask), BOOL)


class _Selection:
    """The elements or rows that one NonZero names."""

    def __init__(self, g: Graph, nonzero: ir.Node) -> None:
        self._g, self._found, self.mask = g, nonzero.outputs[0], nonzero.inputs[0]
        self.shape, self.count = g.get_shape(self.mask), g.get_shape(self._found)[1]
        require(self.shape, "the mask is a scalar")
        turns = [n for n in g.next_nodes(self._found, "Transpose") if g.get_attribute(n, "perm")[0]]
        self._tuples = [node.outputs[0] for node in turns]

    def users(self, op_type: str) -> list[ir.Node]:
        """The nodes that take these indices for a tensor whose first axes are the mask's."""
        g = self._g
        return [
            node
            for tuples in self._tuples
            for node in g.next_nodes(tuples, op_type)
            if node.inputs[1] is tuples
            and g.get_shape(node.inputs[0])[: len(self.shape)] == self.shape
            and not g.get_attribute(node, "batch_dims")
            and g.get_attribute(node, "reduction", "none") == "none"
        ]

    def flags(self, rank: int) -> Any:
        return unsqueezed(_flags(self._g, self.mask), range(len(self.shape), rank))

    def everywhere(self, value: ir.Value | None, rank: int, depth: int = _DEEPEST) -> Any:
        """What a value with a row for each picked place would hold if all were picked, or None."""
        g = self._g
        shape, node = g.get_shape(value), g.node_before(value)
        if len(shape) < rank or (len(shape) == rank and shape[0] == 1):
            return value if len(shape) < rank else op.Squeeze(value, axes=[0])
        if node is None or node.domain or not depth or len(shape) > rank or shape[0] != self.count:
            return None
        if node in self.users("GatherND"):
            return node.inputs[0]
        first = node.inputs[0]
        if node.op_type in ("Reshape", "Expand") and g.same_shape(first, value):
            return self.everywhere(first, rank, depth - 1)
        if node.op_type == "Expand" and analysis.count(g.get_shape(first)) == 1:
            scalar = reshaped(first, ())
            return op.Expand(scalar, list(shape[1:])) if shape[1:] else scalar
        if node.op_type not in ops.ELEMENTWISE or not _never_fails(g, node):
            return None
        inputs = [x and self.everywhere(x, rank, depth - 1) for x in node.inputs]
        if any(x is not None and new is None for x, new in zip(node.inputs, inputs)):
            return None
        return getattr(op, node.op_type)(*inputs, **g.get_attributes(node))

    def in_order(self, x: ir.Value | None, updates: ir.Value | None) -> Tensor:
        """`x` with the next row of `updates` at each picked place."""
        g, size = self._g, analysis.count(self.shape)
        # Cutting the updates to the number of places keeps NonZero alive, and changes nothing.
        if (cut := g.node_before(updates, "Slice")) and _takes_first_rows(g, cut):
            updates = cut.inputs[0]
        flags = op.Reshape(_flags(g, self.mask), [-1])
        turn = op.CumSum(op.Cast(flags, to=INT64), np.int64(0))
        sources = op.Where(flags, turn + (size - 1), positions(size))
        if analysis.reshapes_freely(g, [size], self.shape) or g.main_opset >= 14:
            sources = reshaped(sources, self.shape)
        else:
            sources = op.Gather(sources, places(self.shape))
        rows = rows_of(x, g.get_shape(x), len(self.shape))
        return op.Gather(op.Concat(rows, updates, axis=0), sources)


def _never_fails(g: Graph, node: ir.Node) -> bool:
    """Dividing integers or reading a string may, at a place that the mask left out."""
    if g.get_type(node.inputs[0]) == ir.DataType.STRING:
        return False
    if node.op_type not in ("Div", "Mod") or g.get_type(node.inputs[0]).is_floating_point():
        return True
    return analysis.range_of(g, node.inputs[1]).low > 0


def _takes_first_rows(g: Graph, node: ir.Node) -> bool:
    read = functools.partial(g.get_constant_or_attribute, node)
    return (read("starts"), read("axes"), read("steps")) == ([0], [0], [1])


class LowerMaskedUpdate(PatternOptimization):
    """x[mask] = f(z[mask]) gives Where(mask, f(z), x); and Sum(z[mask]) = Sum(Where(mask, z, 0))

    Other updates are handed out in order, by a running count of the mask.
    """

    roots = ("NonZero", "GatherND", "ScatterND")
    priority = Priority.LOWER
    min_opset = 11
    examples = (
        _EXAMPLE.format("w = Mul(v, c) y = ScatterND(x, at, w)"),
        _EXAMPLE.format("k = Shape(v) w = Slice(u, z, k) y = ScatterND(x, at, w)"),
        _EXAMPLE.format("w = Abs(v) y = ReduceSum(w)"),
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        nonzero: ir.Node | None = node
        if node.op_type != "NonZero":
            turn = g.node_before(node.inputs[1], "Transpose")
            nonzero = g.node_before(turn.inputs[0] if turn else None, "NonZero")
        require(nonzero is not None, "the indices are not those of a mask")
        assert nonzero is not None
        selection = _Selection(g, nonzero)
        new = {user: _written(g, selection, user) for user in selection.users("ScatterND")}
        for user in _reductions(g, selection):
            if (reduced := _reduced(g, selection, user)) is not None:
                new[user] = reduced
        require(new, "nothing is written to the places that it names, nor summed over them")
        # The node itself goes with its last user.
        return MatchResult(self, list(new), functools.partial(self.apply, new), benefit=2)

    def apply(self, new: dict[ir.Node, Any], g: Builder, *nodes: ir.Node) -> None:
        for node in nodes:
            g.replace(node.outputs[0], build(g, new[node]))


def _written(g: Graph, selection: _Selection, scatter: ir.Node) -> Tensor:
    x, _, updates = scatter.inputs
    for picks in (selection, *_of_whole_rows(g, selection)):
        shape = (picks.count, *g.get_shape(x)[len(picks.shape) :])
        source = _source(g, updates, shape)
        if source is not None and (whole := picks.everywhere(source, len(shape))) is not None:
            return op.Where(picks.flags(g.get_rank(x)), whole, x)
    return selection.in_order(x, updates)


def _of_whole_rows(g: Graph, selection: _Selection) -> list[_Selection]:
    """Those by a mask which this one only repeats along the last axes."""
    expand = g.node_before(selection.mask, "Expand")
    unsqueeze = g.node_before(expand.inputs[0] if expand else None, *ops.RESHAPING)
    if unsqueeze is None:
        return []
    shape, longer = g.get_shape(unsqueeze.inputs[0]), g.get_shape(unsqueeze.outputs[0])
    ones = (1,) * (len(selection.shape) - len(shape))
    if selection.shape[: len(shape)] != shape or longer != (*shape, *ones):
        return []
    return [_Selection(g, node) for node in g.next_nodes(unsqueeze.inputs[0], "NonZero")]


def _source(g: Graph, updates: ir.Value | None, shape: Shape) -> ir.Value | None:
    """The earliest value that holds the updates, which must have the elements of `shape`.

    A Slice or an Expand that starts and ends with as many elements does nothing.
    """
    found, resized = None, False
    while g.has_shape(updates):
        own = g.get_shape(updates)
        found = updates if own == tuple(shape) else found
        node = g.node_before(updates, "Expand", "Slice", *ops.RESHAPING)
        if node is None or (node.op_type == "Slice" and not _takes_first_rows(g, node)):
            break
        if node.op_type not in ops.RESHAPING:
            if resized:
                break
            resized = True
        updates = node.inputs[0]
        if node.op_type == "Expand" and g.has_shape(updates) and not g.get_rank(updates):
            return updates
    return found


def _reductions(g: Graph, selection: _Selection) -> list[ir.Node]:
    reached = selection.users("GatherND")
    for node in reached:
        if node.op_type not in ops.REDUCTIONS:
            users = g.next_nodes(node.outputs[0], "ReduceSum", "ReduceMean", *ops.ELEMENTWISE)
            reached += [user for user in users if user not in reached]
    return [node for node in reached if node.op_type in ops.REDUCTIONS]


def _reduced(g: Graph, selection: _Selection, node: ir.Node) -> Any:
    picked, axes = node.inputs[0], g.get_constant_or_attribute(node, "axes")
    dtype, (count, *rest) = g.get_type(picked), g.get_shape(picked)
    axes = [axis % (len(rest) + 1) for axis in axes or ()]
    whole = selection.everywhere(picked, len(rest) + 1) if count == selection.count else None
    averages = node.op_type == "ReduceMean"
    if 0 not in axes or whole is None or (averages and not dtype.is_floating_point()):
        return None
    lead, wide = len(selection.shape), widened(dtype)
    terms = cast(op.Where(selection.flags(lead + len(rest)), whole, 0), dtype, wide)
    axes = [*range(lead), *(axis + lead - 1 for axis in axes if axis)]
    result = op.ReduceSum(terms, axes=axes, keepdims=0)
    if averages:
        number = op.ReduceSum(op.Cast(selection.flags(lead), to=wide), keepdims=0)
        each = analysis.count([rest[axis - lead] for axis in axes[lead:]])
        # The mean of nothing is open. ONNX Runtime gives 0.
        result = result / op.Max(number if each == 1 else number * each, 1)
    return reshaped(cast(result, wide, dtype), g.get_shape(node.outputs[0]))


def _picked_coordinates(x: Tensor, pick: Callable[[Any], Tensor]) -> Tensor:
    require(x.rank, "it is a scalar")
    ones = [1] * x.rank
    full = (op.Expand(along, list(x.shape)) for along in offsets(x.shape, ones, range(x.rank)))
    return pick(op.Concat(*(op.Flatten(part, axis=0) for part in full), axis=0))


@lowering(lambda x: op.NonZero(x), min_opset=11)
def lower_non_zero_of_ones(g: Graph, x: Tensor) -> Tensor:
    """NonZero of a tensor without a 0 lists all places"""
    require(g.get_uniform(x), "an element may be 0")
    return _picked_coordinates(x, lambda coordinates: coordinates)


@lowering(lambda x: op.NonZero(x), min_opset=11, benefit=SECOND_CHOICE)
def lower_non_zero(g: Graph, x: Tensor) -> Tensor:
    """NonZero(x) = Compress(all coordinates, x != 0)"""
    flags = op.Reshape(_flags(g, x), [-1])
    return _picked_coordinates(x, lambda coordinates: op.Compress(coordinates, flags, axis=1))


@lowering(lambda x: op.NonZero(x), min_opset=11, benefit=LAST_RESORT)
def lower_non_zero_by_top_k(g: Graph, x: Tensor) -> Tensor:
    """NonZero(x) lists the places of the k largest of x != 0, since TopK keeps ties in order"""
    flags = op.Cast(op.Reshape(_flags(g, x), [-1]), to=INT64)
    _, first = op.TopK(flags, op.ReduceSum(flags), outputs=2)
    return _picked_coordinates(x, lambda coordinates: op.Gather(coordinates, first, axis=1))
