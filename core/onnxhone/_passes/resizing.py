"""Carrying a new input size through a model that was exported at a fixed one.

The old sizes recur as constants: in Reshape targets, Resize sizes and initial states. Nodes are
taken in order, each with its old shapes and its inputs' new ones.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import analysis, dims, ops
from onnxhone._engine.run import Run
from onnxhone._errors import NoMatch
from onnxhone._graph import annotation, commit
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.knowledge import Knowledge
from onnxhone._graph.policy import DeclinedError, InvalidRewriteError, Policy
from onnxhone._io import traversal
from onnxhone._operators.facts import UNKNOWN, Fact
from onnxhone.dims import Size


class FixedSizeError(Exception):
    """A node does not work at the new size."""


class _Factor(NamedTuple):
    """A stretch of an axis, before and after."""

    old: Size
    new: Size


def resize(knowledge: Knowledge, before: Mapping[ir.Value, Fact], run: Run) -> None:
    """`knowledge` is of the model with its new inputs; `before` holds the facts with the old."""
    model = knowledge.model
    annotation.strip(model)
    for graph in traversal.graphs(model.graph)[1:]:
        for value in (*graph.inputs, *graph.outputs):
            if value.shape is not None and len(value.shape) and not value.is_initializer():
                value.shape = ir.Shape([None] * len(value.shape))
    knowledge.restart()
    resizer = _Resizer(Editor(knowledge, Policy(fold_limit=1 << 40), shares=False), before, run)
    for node in list(model.graph):
        try:
            resizer.carry(node)
        except (FixedSizeError, DeclinedError, InvalidRewriteError, NoMatch) as error:
            raise FixedSizeError(f"{traversal.describe(node)} {error}") from error
    resizer.editor.sort()
    for value in model.graph.outputs:
        if resizer.has_changed(value) and value.shape is not None and not value.is_graph_input():
            value.shape = ir.Shape([None] * len(value.shape))


class _Resizer:
    def __init__(self, editor: Editor, before: Mapping[ir.Value, Fact], run: Run) -> None:
        self.editor, self._before, self._run = editor, before, run
        self._facts = editor.knowledge.facts
        self._merged: dict[_Factor, list[_Factor]] = {}  # What a Reshape joined into one axis.
        self._unseen = set[ir.Value]()  # At or behind a value whose shape may hide a change.

    def has_changed(self, value: ir.Value | None) -> bool:
        if value is None or value in self._unseen:
            return value is not None
        return bool(self._old(value) != self._facts.get(value, UNKNOWN).shape)

    def carry(self, node: ir.Node) -> None:
        knowledge, g = self.editor.knowledge, Builder(self.editor, node)
        if node not in self.editor.position:
            return
        outcome = knowledge.visit(node)
        reads = [
            value for value in traversal.all_reads(node) if value and value.graph is node.graph
        ]
        if not any(map(self.has_changed, reads)):
            return
        unseen = not self._unseen.isdisjoint(reads)
        for value in node.outputs:
            fixed_now = g.has_shape(value) and all(isinstance(n, int) for n in g.get_shape(value))
            if unseen or not fixed_now:
                self._unseen.add(value)
        adapt = None if node.domain else _ADAPTERS.get(node.op_type)
        if adapt and any(self._old(v) is None or not g.has_shape(v) for v in reads):
            adapt = None
            if node.op_type in ("Reshape", "Resize", "Expand"):
                self._doubt(node, "reads a value whose shape is not known")
        knowledge.contradictions.pop(node, None)
        if adapt and (made := adapt(self, g, node)) is not None:
            for old, new in zip(
                node.outputs, [made] if isinstance(made, ir.Value) else made.outputs
            ):
                self._facts[old] = self._facts[new]
                g.replace(old, new)
            added = commit.commit(g, [node], trusted=True).added
            outcome = (
                knowledge.visit(added[-1])
                if added
                else outcome._replace(equal=(), contradiction=None)
            )
        fixed = next(
            ((a, b) for a, b in outcome.equal if isinstance(a, int) != isinstance(b, int)), None
        )
        if outcome.contradiction or fixed:
            raise FixedSizeError(
                outcome.contradiction
                or "needs the sizes {} and {} to be equal".format(*fixed or ())
            )
        if traversal.subgraphs(node) or not knowledge.is_standard(node):
            self._doubt(node, "may hold the old size inside")

    def _old(self, value: ir.Value | None) -> Any:
        return self._before.get(value, UNKNOWN).shape if value else None

    def _axes(self, g: Builder, value: ir.Value | None) -> list[_Factor]:
        return [*map(_Factor, self._old(value), g.get_shape(value))]

    def _doubt(self, node: ir.Node, fault: str) -> None:
        self._run.warn(f"{traversal.describe(node)} {fault}; check the result at the new size")

    def reshape(self, g: Builder, node: ir.Node) -> ir.Value | None:
        x, target = node.inputs[0], self._old(node.outputs[0])
        given = self._before.get(node.inputs[-1], UNKNOWN).values  # type: ignore[arg-type]
        follows = given and given != self._facts[node.inputs[-1]].values  # type: ignore[index]
        if x is None or target is None or given is None:
            return None
        now = g.get_shape(node.outputs[0]) if g.has_shape(node.outputs[0]) else None
        follows = follows or (0 in given and set(given) <= {0, -1})  # It holds no size.
        if follows and now and analysis.count(now) == analysis.count(g.get_shape(x)):
            return None
        factors = [part for axis in self._axes(g, x) for part in self._merged.get(axis, [axis])]
        shape = []
        for group in _grouped(factors, target, given.index(-1) if -1 in given else None):
            shape.append(analysis.count([factor.new for factor in group]))
            if (axis := _Factor(analysis.count([f.old for f in group]), shape[-1])).old != axis.new:
                self._merged[axis] = group
        if tuple(shape) == now and not self.editor.knowledge.outcome(node).contradiction:
            return None
        return g.make_node(
            "Reshape", [x, analysis.constant_target(g, g.get_shape(x), shape) or shape]
        ).outputs[0]

    def squeeze(self, g: Builder, node: ir.Node) -> ir.Value | None:
        axes = (
            g.get_constant_or_attribute(node, "axes")
            if node.inputs[1:] or node.attributes
            else None
        )
        sizes = self._axes(g, node.inputs[0])
        if any(sizes[axis].old == 1 != sizes[axis].new for axis in axes or range(len(sizes))):
            raise FixedSizeError("takes away an axis that no longer has size 1")
        return None

    def scale(self, g: Builder, node: ir.Node) -> ir.Node | None:
        """A size that was a whole multiple or part of the input's stays so. Others are fixed."""
        if (
            len(node.inputs) < 4
            or not g.is_constant(node.inputs[3])
            or not g.get_shape(node.inputs[3])[0]
        ):
            return None
        sizes, given = [], g.get_constant_or_attribute(node, "sizes")
        for axis, size in zip(g.get_attribute(node, "axes"), given):
            old, new = self._axes(g, node.inputs[0])[axis]
            whole = isinstance(old, int) and old and size and 0 in (size % old, old % size)
            sizes.append(new * size // old if whole else size)
            if old != new and not whole:
                self._doubt(node, f"still resizes to {size}")
        return g.remake(node, [*node.inputs[:3], g.make_shape(sizes)])

    def expand(self, g: Builder, node: ir.Node) -> ir.Node | None:
        if not g.is_constant(node.inputs[1]):
            return None
        target = g.get_constant_or_attribute(node, "shape")
        for back, (old, new) in zip(
            range(-1, -len(target) - 1, -1), self._axes(g, node.inputs[0])[::-1]
        ):
            target[back] = 1 if old != new and target[back] == old else target[back]
        return g.remake(node, [node.inputs[0], target])

    def cut(self, g: Builder, node: ir.Node) -> ir.Node | None:
        starts, ends, axes = (
            g.get_constant_or_attribute(node, n) for n in ("starts", "ends", "axes")
        )
        if None in (starts, ends, axes):
            return None
        stops = list(ends)
        for index, (old, new) in enumerate(self._axes(g, node.inputs[0])[axis] for axis in axes):
            if old != new and isinstance(old, int):
                stops[index] = analysis.END if ends[index] >= old else ends[index]
                if any(1 < bound < old for bound in (starts[index], ends[index])):
                    self._doubt(node, "cuts a resized axis at a fixed place")
                elif ends[index] == old == 1:
                    self._doubt(node, "took the only element of an axis, and now takes all")
        steps = g.get_constant_or_attribute(node, "steps")
        return (
            None
            if stops == ends or not steps
            else g.make_node("Slice", [node.inputs[0], starts, stops, axes, steps], name=node.name)
        )

    def pick(self, g: Builder, node: ir.Node) -> None:
        old, new = self._axes(g, node.inputs[0])[g.get_axis(node)]
        fixed = node.inputs[1:] and g.is_constant(node.inputs[1])
        if old != new and node.op_type == "Split" and (fixed or "split" in node.attributes):
            raise FixedSizeError(f"splits an axis into parts that add up to {old}")
        if old != new and fixed and (old == 1 or g.get_uniform(node.inputs[1]) not in (0, -1)):
            self._doubt(node, "picks fixed places of a resized axis")

    def flatten(self, g: Builder, node: ir.Node) -> None:
        axes, at = self._axes(g, node.inputs[0]), g.get_attribute(node, "axis")
        for whole, parts in zip(self._axes(g, node.outputs[0]), (axes[:at], axes[at:])):
            self._merged[whole] = [p for axis in parts for p in self._merged.get(axis, [axis])]

    def along(self, g: Builder, node: ir.Node) -> None:
        """Working along an axis of size 1 did nothing, so it may have been unintended."""
        axes = self._axes(g, node.inputs[0])
        if node.op_type in ops.REDUCTIONS:
            axes = [axes[a] for a in g.get_constant_or_attribute(node, "axes") or ()] or axes
        elif axes:
            axes = [axes[g.get_axis(node)]]
        parts = (part for axis in axes for part in self._merged.get(axis, [axis]))
        if any(old == 1 != new for old, new in parts):
            self._doubt(node, "mixes the entries of an axis that had size 1")

    def index(self, g: Builder, node: ir.Node) -> None:
        if not self.has_changed(node.inputs[1]):
            self._doubt(node, "has indices that were made for the old size")

    def pool(self, g: Builder, node: ir.Node) -> ir.Node | None:
        """One whose window was the whole image is how an adaptive pool is exported."""
        old, new = self._old(node.inputs[0])[2:], g.get_shape(node.inputs[0])[2:]
        whole = old != new and list(old) == g.get_attribute(node, "kernel_shape")
        if not whole or any(g.get_attribute(node, "pads")) or len(node.outputs) > 1:
            return None
        return g.make_node(f"Global{node.op_type}", node.inputs, name=node.name)

    def join(self, g: Builder, node: ir.Node) -> ir.Node | None:
        """Operands that had one size along an axis need one still."""
        rank = max(map(g.get_rank, node.inputs))
        skipped = (
            {g.get_axis(node)}
            if node.op_type == "Concat"
            else {rank - 1, rank - 2}
            if node.op_type == "MatMul"
            else set()
        )
        inputs = list(node.inputs)
        for back in (axis - rank for axis in range(rank) if axis not in skipped):
            sizes = {
                i: self._axes(g, v)[back]
                for i, v in enumerate(node.inputs)
                if g.get_rank(v) >= -back
            }
            for old, new in {size for size in sizes.values() if size.old != size.new}:
                for i in (i for i, size in sizes.items() if size == (old, old)):
                    if node.op_type == "Concat" or old != 1:
                        inputs[i] = self._stretched(
                            g,
                            node.inputs[i],
                            inputs[i],
                            back,
                            new if node.op_type == "Concat" else 1,
                        )
        return None if inputs == list(node.inputs) else g.remake(node, inputs)

    def recur(self, g: Builder, node: ir.Node) -> ir.Node | None:
        batch_first = g.get_attribute(node, "layout", 0)
        steps, batch = self._axes(g, node.inputs[0])[:2][:: -1 if batch_first else 1]
        inputs = list(node.inputs)
        for i, value in enumerate(node.inputs[:7]):
            if i == 4 and value and g.get_uniform(value) == steps.old:
                inputs[i] = None
            elif i > 3 and value and batch.old != batch.new and not self.has_changed(value):
                inputs[i] = self._stretched(
                    g, value, value, -1 if i == 4 else -3 if batch_first else -2, batch.new
                )
        return None if inputs == list(node.inputs) else g.remake(node, inputs, len(node.outputs))

    def _stretched(self, g: Builder, original: Any, value: Any, back: int, size: Size) -> ir.Value:
        """A value that is the same all along an axis, with another size there."""
        had = g.get_shape(original)[back]
        if had != 1 and not _is_repeated(g, original, back):
            raise FixedSizeError(f"reads {original.name!r}, whose {had} positions fix that size")
        first = analysis.make_slice(g, value, {g.get_rank(value) + back: analysis.Cut(0, 1)})
        return (
            first
            if size == 1
            else g.make_node("Expand", [first, [size, *[1] * (-back - 1)]]).outputs[0]
        )


def _is_repeated(g: Builder, value: ir.Value, back: int) -> bool:
    if (array := g.get_computed_constant(value)) is not None:
        return bool((array == np.take(array, [0], back)).all())
    source = node.inputs[0] if (node := g.node_before(value, *ops.REPEATING)) else None
    stretched = source is not None and (
        g.get_rank(source) < -back or g.get_shape(source)[back] == 1
    )
    return stretched or g.get_uniform(value) is not None


def _grouped(
    factors: list[_Factor], target: Sequence[Size], free: int | None
) -> list[list[_Factor]]:
    """The factors that each axis of a Reshape's old result holds. `free` is the axis of its -1."""
    rest, groups = [f for f in factors if f != (1, 1)], [list[_Factor]() for _ in target]
    for axis, size in enumerate(target):
        # A size that was 1 has left no trace. It takes an axis of size 1 in its place if there is
        # one, and else joins a neighbour, but not the last axis, which layers take for features.
        while rest and rest[0].old == 1 and (size != 1 or not groups[axis]):
            is_last = axis == len(target) - 1 > 0 and size != 1
            groups[axis - is_last].append(rest.pop(0))
        while size != 1:
            if not rest:
                raise FixedSizeError("has a target that cannot be related to its input")
            old, new = factor = rest.pop(0)
            if (left := dims.quotient(size, old)) is not None:
                groups[axis].append(factor)
                size = left
            elif (inner := dims.quotient(old, size)) is None:
                raise FixedSizeError("regroups axes in a way that does not carry over")
            else:
                keeps = old == new or (free is not None and free > axis)
                part = dims.quotient(new, size if keeps else inner)
                if part is None or not (keeps or free == axis):
                    raise FixedSizeError(
                        f"splits a size of {old}, and it is not clear how to split {new}"
                    )
                groups[axis].append(_Factor(size, size if keeps else part))
                rest.insert(0, _Factor(inner, part if keeps else inner))
                size = 1
    if rest and not groups:
        raise FixedSizeError("makes a scalar")
    return [*groups[:-1], groups[-1] + rest] if groups else []


_ADAPTERS: dict[str, Callable[[_Resizer, Builder, ir.Node], ir.Node | ir.Value | None]] = {
    **dict.fromkeys((*ops.BROADCASTING, "Concat", "MatMul"), _Resizer.join),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _Resizer.recur),
    **dict.fromkeys(("AveragePool", "MaxPool"), _Resizer.pool),
    **dict.fromkeys(("Gather", "Split"), _Resizer.pick),
    **dict.fromkeys((*ops.REDUCTIONS, *ops.SOFTMAXES, "ArgMax", "ArgMin", "TopK"), _Resizer.along),
    **dict.fromkeys(("GatherElements", "GatherND", "ScatterElements", "ScatterND"), _Resizer.index),
    "Flatten": _Resizer.flatten,
    "Reshape": _Resizer.reshape,
    "Squeeze": _Resizer.squeeze,
    "Resize": _Resizer.scale,
    "Expand": _Resizer.expand,
    "Slice": _Resizer.cut,
}
