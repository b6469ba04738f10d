"""Runs of Reshapes and Transposes, read as one permutation of the factors of their axes."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, dims
from onnxhone_cleanup.reshapes import RESHAPING, Shape, make_reshape

_LONGEST_RUN = 8


@dataclasses.dataclass(eq=False)
class _Factor:
    """A stretch of an axis that stays in one piece."""

    size: dims.Size


class _Plan(NamedTuple):
    """Reshape to `shape`, then Transpose by `perm`."""

    shape: tuple[dims.Size, ...]
    perm: list[int]

    @property
    def result(self) -> tuple[dims.Size, ...]:
        return tuple(self.shape[axis] for axis in self.perm)

    @property
    def transposes(self) -> bool:
        return self.perm != sorted(self.perm)

    def cost(self, source: Shape, shape: Shape) -> int:
        """The number of nodes that take `source` to `shape` this way."""
        if not self.transposes:
            return int(source != shape)
        return 1 + (self.shape != source) + (self.result != shape)


class _Permutation:
    """The factors of a tensor's axes, in their order `before` and `after` some Transposes.

    Sizes are divided as if none were 0: an empty tensor has no elements to misplace.
    """

    def __init__(self, shape: Shape) -> None:
        self.before = [_Factor(size) for size in shape if size != 1]
        self.after = self.before.copy()

    def transpose(self, shape: Shape, perm: Sequence[int]) -> bool:
        """Reshape to `shape` and transpose. False if that shape cuts across the factors."""
        axes = self._axes(self.after, shape)
        if axes is not None:
            self.after = [factor for axis in perm for factor in axes[axis]]
        return axes is not None

    def plans(self, source: Shape, shape: Shape) -> list[_Plan]:
        """Ways to do it with one Transpose: of the input as it is, into the output, or neither."""
        plans = []
        axes = self._axes(self.before, source)
        if axes is not None and (perm := _order(axes, self.after, shape)) is not None:
            plans.append(_Plan(tuple(source), perm))
        axes = self._axes(self.after, shape)
        if axes is not None and (back := _order(axes, self.before, source)) is not None:
            plans.append(_Plan(tuple(shape[axis] for axis in back), inverse(back)))
        axes = []
        for factor in self.before:
            if axes and self.after.index(factor) == self.after.index(axes[-1][-1]) + 1:
                axes[-1].append(factor)
            else:
                axes.append([factor])
        perm = sorted(range(len(axes)), key=lambda axis: self.after.index(axes[axis][0]))
        return [*plans, _Plan(tuple(map(_size, axes)), perm)]

    def _axes(self, factors: list[_Factor], shape: Shape) -> list[list[_Factor]] | None:
        """The factors that make up each axis of `shape`. One that spans two axes is split."""
        axes, taken = [], 0
        for size in shape:
            start, missing = taken, size
            while missing != 1:
                if taken == len(factors):
                    return None
                factor = factors[taken]
                if (rest := dims.quotient(missing, factor.size)) is not None:
                    missing = rest
                elif (rest := dims.quotient(factor.size, missing)) is not None:
                    factor.size, missing, inner = missing, 1, _Factor(rest)
                    for order in (self.before, self.after):
                        order.insert(order.index(factor) + 1, inner)
                else:
                    return None
                taken += 1
            axes.append(factors[start:taken])
        return axes if taken == len(factors) else None


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def _size(axis: list[_Factor]) -> Any:
    return math.prod([factor.size for factor in axis])


def _order(axes: list[list[_Factor]], factors: list[_Factor], shape: Shape) -> list[int] | None:
    """The order of `axes` that lines up `factors`, with those of size 1 where `shape` has them."""
    units = [i for i, axis in enumerate(axes) if not axis]
    order = sorted(set(range(len(axes))) - set(units), key=lambda i: factors.index(axes[i][0]))
    if [factor for i in order for factor in axes[i]] != factors:
        return None
    places = [i for i, size in enumerate(shape) if size == 1]
    for unit, place in zip(units, places if len(places) == len(units) else units.copy()):
        order.insert(place, unit)
    return order


def _best_plan(g: Graph, run: Sequence[ir.Node]) -> tuple[int, _Plan] | None:
    """The nodes saved and the plan, for a run that is listed from its end."""
    if not g.has_shape(run[-1].inputs[0]):
        return None
    source, shape = g.get_shape(run[-1].inputs[0]), g.get_shape(run[0].outputs[0])
    permutation = _Permutation(source)
    for node in reversed(run):
        if node.op_type == "Transpose" and not (
            g.has_shape(node.inputs[0])
            and permutation.transpose(g.get_shape(node.inputs[0]), g.get_attribute(node, "perm"))
        ):
            return None
    plan = min(permutation.plans(source, shape), key=lambda plan: plan.cost(source, shape))
    return len(run) - plan.cost(source, shape), plan


def _apply(plan: _Plan, g: Builder, *run: ir.Node) -> ir.Value:
    x = run[-1].inputs[0]
    assert x is not None
    if plan.transposes:
        x = g.make_node("Transpose", [make_reshape(g, x, plan.shape)], perm=plan.perm).outputs[0]
    return make_reshape(g, x, g.get_shape(run[0].outputs[0]))


class ReshapeTransposeReshape(PatternOptimization):
    """Reshape(Transpose(Reshape(x))) = Transpose(x), when whole axes of x are all that moves"""

    roots = RESHAPING

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        middle = g.node_before(node.inputs[0], "Transpose")
        first = middle and g.node_before(middle.inputs[0], *RESHAPING)
        if middle is None or first is None:
            return self.none(node, "the input is not reshaped and transposed")
        run = [node, middle, first]
        saved, plan = _best_plan(g, run) or (0, None)
        if plan is None or saved < 2 or not plan.transposes:
            return self.none(node, "it is not one Transpose")
        return MatchResult(self, run, functools.partial(_apply, plan), only_if_smaller=True)


class Rearrangement(PatternOptimization):
    """A run of Reshapes and Transposes = at most one Transpose, and Reshapes where needed"""

    roots = (*RESHAPING, "Transpose")
    # Fusions know attention heads by the Reshape and Transpose that split them.
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        run = [node]
        while len(run) < _LONGEST_RUN and (inner := g.node_before(run[-1].inputs[0], *self.roots)):
            if g.is_used_more_than_once(inner.outputs[0]):
                break
            run.append(inner)
        transposes = itertools.accumulate(inner.op_type == "Transpose" for inner in run)
        options = [
            (*found, length)
            for length, count in enumerate(transposes, 1)
            if count and length > 1 and (found := _best_plan(g, run[:length])) and found[0] > 0
        ]
        if not options:
            return self.none(node, "no shorter run does the same")
        _, plan, length = max(options, key=lambda option: option[0])
        apply = functools.partial(_apply, plan)
        return MatchResult(self, run[:length], apply, only_if_smaller=True)


PATTERNS: list[PatternOptimization] = [ReshapeTransposeReshape(), Rearrangement()]
