"""Another layout for a tensor, and how operators are restated to work in it."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, ops
from onnxhone.analysis import Shape, in_rank, inverse, make_reshape

Attributes = dict[str, Any]


class Permuted:
    """The layout on one side of a Transpose, as seen from the other. `rank` is the present one."""

    op_types: Collection[str] = ("Transpose",)  # The converters between such layouts.

    def __init__(self, perm: list[int]) -> None:
        """`perm` leads from the view to the present layout."""
        self.rank, self._perm, self._back = len(perm), perm, inverse(perm)

    def axis(self, axis: int) -> int:
        """Where an axis is in the view, if it is there in one piece."""
        return self._perm[axis]

    def shape(self, shape: Shape) -> Shape | None:
        """The shape in the view of an operand that is broadcast to `rank`, if it has one."""
        full = in_rank(shape, self.rank)
        return tuple(full[axis] for axis in self._back)

    def array(self, array: Any, shape: Shape) -> Any:
        """A constant in the view."""
        return array.reshape(in_rank(array.shape, self.rank)).transpose(self._back)

    def cancels(self, g: Graph, converter: ir.Node, entering: bool) -> bool:
        """Whether the far side of a converter has the view's layout."""
        return bool(g.get_attribute(converter, "perm") == (self._perm if entering else self._back))

    def enter(self, g: Builder, value: ir.Value, converter: ir.Node | None) -> ir.Value:
        """A value in the view, made from the input of its producer if that is a `converter`."""
        if converter is None:
            return _transpose(
                g, make_reshape(g, value, in_rank(g.get_shape(value), self.rank)), self._back
            )
        first = g.get_attribute(converter, "perm")
        x = converter.inputs[0]
        assert x is not None
        return _transpose(g, x, [first[axis] for axis in self._back])

    def leave(
        self, g: Builder, viewed: ir.Value, value: ir.Value, converter: ir.Node | None
    ) -> ir.Value:
        """`value` from its view, or what `converter` makes of it."""
        then = g.get_attribute(converter, "perm") if converter else range(self.rank)
        return _transpose(g, viewed, [self._perm[axis] for axis in then])


def _transpose(g: Builder, x: ir.Value, perm: list[int]) -> ir.Value:
    return x if perm == sorted(perm) else g.make_node("Transpose", [x], perm=perm).outputs[0]


class Regrouped:
    """The axes between a head and a tail that stay are grouped in another way."""

    op_types: Collection[str] = ops.RESHAPING

    def __init__(self, viewed: Shape, now: Shape) -> None:
        self.rank, self._head = len(now), _common(viewed, now)
        tail = _common(viewed[self._head :][::-1], now[self._head :][::-1])
        self._end = self.rank - tail
        self._now = now[self._head : self._end]
        self._viewed = viewed[self._head : len(viewed) - tail]

    def axis(self, axis: int) -> int | None:
        if axis < self._head:
            return axis
        return axis + len(self._viewed) - len(self._now) if axis >= self._end else None

    def shape(self, shape: Shape) -> Shape | None:
        full = in_rank(shape, self.rank)
        head, middle, tail = full[: self._head], full[self._head : self._end], full[self._end :]
        if set(middle) <= {1}:
            return (*head, *(1,) * len(self._viewed), *tail)
        # Beside an axis that may be empty, a Reshape does not show that the two groups are alike.
        alike = middle == self._now and math.prod(self._now) == math.prod(self._viewed)
        return (*head, *self._viewed, *tail) if alike else None

    def array(self, array: Any, shape: Shape) -> Any:
        return array.reshape(shape)

    def cancels(self, g: Graph, converter: ir.Node, entering: bool) -> bool:
        x, y = converter.inputs[0], converter.outputs[0]
        near, far = (y, x) if entering else (x, y)
        return self.shape(g.get_shape(near)) == g.get_shape(far)

    def enter(self, g: Builder, value: ir.Value, converter: ir.Node | None) -> ir.Value:
        x, shape = converter.inputs[0] if converter else value, self.shape(g.get_shape(value))
        assert x is not None and shape is not None
        return make_reshape(g, x, shape)

    def leave(
        self, g: Builder, viewed: ir.Value, value: ir.Value, converter: ir.Node | None
    ) -> ir.Value:
        return make_reshape(g, viewed, g.get_shape(converter.outputs[0] if converter else value))


View = Permuted | Regrouped


def _common(a: Shape, b: Shape) -> int:
    return next((i for i, (m, n) in enumerate(zip(a, b)) if m != n), min(len(a), len(b)))


def data_inputs(node: ir.Node) -> list[Any]:
    """The inputs that change layout with the node. They come first."""
    return list(node.inputs if node.op_type in _ON_ALL_INPUTS else node.inputs[:1])


def restated(g: Graph, view: View, node: ir.Node) -> Attributes | None:
    """The operands that differ when `node` works in the view, or None if it cannot."""
    restate = _RESTATE.get(node.op_type)
    if (
        restate is None
        or node.domain
        or not all(map(g.has_shape, [*data_inputs(node), *node.outputs]))
    ):
        return None
    ranks = [g.get_rank(value) for value in data_inputs(node)]
    if max(ranks) != view.rank or any(
        view.shape(g.get_shape(x)) is None for x in data_inputs(node)
    ):
        return None
    return restate(g, view, node)


def leaves_view(g: Graph, view: View, node: ir.Node) -> bool:
    """Whether a restated node's output is the same in both layouts, as axes are dropped."""
    return g.get_rank(node.outputs[0]) != view.rank


def _axes(view: View, axes: Any) -> list[Any] | None:
    moved = [view.axis(axis % view.rank) for axis in axes or ()]
    return None if not moved or None in moved else moved


def _elementwise(g: Graph, view: View, node: ir.Node) -> Attributes | None:
    return None if view.shape(g.get_shape(node.outputs[0])) is None else {}


def _on_one_axis(g: Graph, view: View, node: ir.Node) -> Attributes | None:
    axes = _axes(view, [g.get_axis(node)])
    return {"axis": axes[0]} if axes else None


def _softmax(g: Graph, view: View, node: ir.Node) -> Attributes | None:
    """Before opset 13, it works on all the axes from the one that it names."""
    return _on_one_axis(g, view, node) if g.main_opset >= 13 else _on_last_axis(g, view, node)


def _on_last_axis(g: Graph, view: View, node: ir.Node) -> Attributes | None:
    last = len(view.shape(g.get_shape(node.inputs[0])) or ()) - 1
    stays = g.get_axis(node) == view.rank - 1 and view.axis(view.rank - 1) == last
    plain = len(node.outputs) == 1 and all(g.get_rank(x) <= 1 for x in node.inputs[1:] if x)
    return {"axis": last if g.main_opset < 11 else -1} if stays and plain else None


def _slice(g: Graph, view: View, node: ir.Node) -> Attributes | None:
    axes = _axes(view, g.get_constant_or_attribute(node, "axes"))
    return {"axes": axes} if axes else None


def _pad(g: Graph, view: View, node: ir.Node) -> Attributes | None:
    pads = g.get_constant_or_attribute(node, "pads")
    if pads is None or any(node.inputs[3:]):
        return None
    rank = len(view.shape(g.get_shape(node.inputs[0])) or ())
    moved = np.zeros((2, rank), np.int64)
    for axis, pair in enumerate(zip(pads, pads[view.rank :])):
        if any(pair):
            if (place := view.axis(axis)) is None:
                return None
            moved[:, place] = pair
    return {"pads": moved.ravel().tolist()}


def _reduction(g: Graph, view: View, node: ir.Node) -> Attributes | None:
    given = g.get_constant_or_attribute(node, "axes")
    if (axes := _axes(view, given)) is None:
        return None
    last = len(view.shape(g.get_shape(node.inputs[0])) or ()) - 1
    if not g.get_attribute(node, "keepdims"):
        kept = sorted(set(range(view.rank)) - {axis % view.rank for axis in given})
        if [view.axis(axis) for axis in kept] != sorted(set(range(last + 1)) - set(axes)):
            return None
    elif node.op_type == "ReduceMean" and given in ([-1], [view.rank - 1]):
        # Runtimes fuse a spelt-out normalization only along the last axis.
        if axes == [last]:
            return {"axes": [last if g.main_opset < 11 else -1]}
        if g.next_node(node.outputs[0], *view.op_types) is None:
            return None
    return {"axes": sorted(axes)}


_ON_ALL_INPUTS = frozenset({*ops.BROADCASTING, "PRelu", "Concat"})
_RESTATE: dict[str, Callable[[Graph, View, ir.Node], Attributes | None]] = {
    **dict.fromkeys((*ops.ELEMENTWISE, "PRelu"), _elementwise),
    **dict.fromkeys(("Concat", "Split"), _on_one_axis),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _on_last_axis),
    **dict.fromkeys(ops.REDUCTIONS, _reduction),
    "Slice": _slice,
    "Pad": _pad,
}
RESTATED = tuple(_RESTATE)
