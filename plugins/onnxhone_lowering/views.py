"""A value of high rank, computed as one of low rank with the same elements in the same order."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone import Builder, analysis, require
from onnxhone.analysis import Shape, count


class View(NamedTuple):
    """`value`, read as if it had this shape."""

    value: ir.Value
    shape: Shape


def runs(kinds: Sequence[Hashable]) -> list[list[int]]:
    """The axes in runs of one kind. An axis of kind None joins whichever run is beside it."""
    found: list[list[int]] = [[]]
    current = None
    for axis, kind in enumerate(kinds):
        if kind is not None and current is not None and kind != current:
            found.append([])
        found[-1].append(axis)
        current = current if kind is None else kind
    return found


def merged(shape: Shape, groups: Sequence[Sequence[int]]) -> Shape:
    return tuple(count([shape[axis] for axis in group]) for group in groups)


class Viewer:
    """Stages nodes on views. Unless it is `exact`, its Reshapes may fail on an empty tensor."""

    def __init__(self, g: Builder, limit: int, exact: bool) -> None:
        self.g, self.limit, self._exact = g, limit, exact

    def node(self, op_type: str, inputs: Sequence[Any], **attributes: Any) -> ir.Value:
        return self.g.make_node(op_type, inputs, **attributes).outputs[0]

    def shaped(self, view: View, shape: Shape, target: Shape | None = None) -> ir.Value:
        """`target` may state the shape with a -1."""
        g, x = self.g, view.value
        require(len(shape) <= self.limit, f"it needs a value of rank {len(shape)}")
        source = g.get_shape(x)
        if g.is_constant(x) and tuple(shape) != source:
            load, sizes = g.get_constant_loader(x), [n for n in shape if isinstance(n, int)]
            return g.make_lazy_initializer(
                x.name or "", g.get_type(x), sizes, lambda: load().reshape(sizes)
            )
        plain = self._exact or (target is None and g.main_opset >= 14)
        if plain or analysis.reshapes_freely(g, source, shape):
            return analysis.make_reshape(g, x, shape)
        return self.node("Reshape", [x, g.make_shape(target or shape)])

    def grouped(self, view: View, groups: Sequence[Sequence[int]]) -> ir.Value:
        return self.shaped(view, merged(view.shape, groups))

    def around(self, view: View, axes: Sequence[int]) -> tuple[list[list[int]], list[int]]:
        """Runs in which each of `axes` stands alone, and the places of those."""
        kinds = [a if a in axes else None if n == 1 else -1 for a, n in enumerate(view.shape)]
        groups = runs(kinds)
        return groups, [next(i for i, run in enumerate(groups) if a in run) for a in axes]

    def expanded(self, view: View, shape: Shape) -> View:
        """Broadcast to a shape of the same rank."""
        while axes := [axis for axis, size in enumerate(shape) if view.shape[axis] != size]:
            for taken in range(len(axes), 0, -1):
                step = _with(view.shape, shape, axes[:taken])
                if len(groups := runs(kinds_of([view], step))) <= self.limit:
                    break
            target = self.g.make_shape(merged(step, groups))
            view = View(self.node("Expand", [self.grouped(view, groups), target]), step)
        return view

    def broadcast(self, views: Sequence[View], shape: Shape, kept: int = 0) -> list[ir.Value]:
        """Operands that broadcast as the views do to `shape`. `kept` more axes stay as they are."""
        rank = len(shape)
        views = [View(v.value, analysis.in_rank(v.shape, rank + kept)) for v in views]
        for axis in range(rank):
            if len(runs(kinds_of(views, shape))) + kept <= self.limit:
                break
            views = [
                v if count(v.shape) == 1 else self.expanded(v, _with(v.shape, shape, [axis]))
                for v in views
            ]
        groups = [*runs(kinds_of(views, shape)), *([rank + i] for i in range(kept))]
        return [
            v.value if not self.g.get_rank(v.value) and not kept else self.grouped(v, groups)
            for v in views
        ]

    def transposed(self, view: View, perm: Sequence[int]) -> View:
        order = [axis for axis, size in enumerate(view.shape) if size != 1]
        wanted, x = [axis for axis in perm if axis in order], view.value
        while order != wanted:
            blocks, step = _best_step(order, wanted, self.limit)
            x = self.node("Transpose", [self.grouped(View(x, view.shape), blocks)], perm=list(step))
            order = [axis for block in step for axis in blocks[block]]
        return View(x, [view.shape[axis] for axis in perm])


def kinds_of(views: Sequence[View], shape: Shape) -> list[Hashable]:
    """For each axis of a result, which of the operands are repeated along it."""

    def kind(axis: int) -> Hashable:
        sizes = [view.shape[axis] for view in views]
        # A size that is neither may turn out to be 1, so it merges with no other.
        if any(size not in (1, shape[axis]) for size in sizes):
            return axis
        return None if shape[axis] == 1 else tuple(size == 1 for size in sizes)

    return [kind(axis) for axis in range(len(shape))]


def _with(shape: Shape, other: Shape, axes: Sequence[int]) -> Shape:
    return [other[axis] if axis in axes else size for axis, size in enumerate(shape)]


def _best_step(
    order: list[int], wanted: list[int], limit: int
) -> tuple[list[list[int]], Sequence[int]]:
    """Blocks of the axes, and the Transpose that brings most axes to their neighbours."""
    place = {axis: i for i, axis in enumerate(wanted)}

    def breaks(axes: Sequence[int]) -> list[int]:
        return [i for i in range(1, len(axes)) if place[axes[i]] != place[axes[i - 1]] + 1]

    def cut(at: Sequence[int]) -> list[list[int]]:
        return [order[a:b] for a, b in itertools.pairwise([0, *at, len(order)])]

    def distance(option: tuple[list[list[int]], Sequence[int]]) -> int:
        return len(breaks([axis for block in option[1] for axis in option[0][block]]))

    if len(blocks := cut(breaks(order))) <= limit:
        return blocks, sorted(range(len(blocks)), key=lambda i: place[blocks[i][0]])
    require(limit >= 3, "matrices cannot make this Transpose")
    # One of three blocks always gets nearer. More than five would take long to search.
    size = min(limit, 5)
    cuts = map(cut, itertools.combinations(breaks(order), size - 1))
    return min(itertools.product(cuts, itertools.permutations(range(size))), key=distance)
