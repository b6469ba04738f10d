"""Regions of operators that work in any layout, moved to the one that needs fewer conversions."""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, ops, require
from onnxhone.analysis import count, in_rank, inverse
from onnxhone.captures import Weight
from onnxhone_cleanup import layout_examples, views

_MOST_NODES = 48  # A larger region is moved a part at a time.
_MOST_NEIGHBOURS = 16
_RECENT_MATCHES = 4


def _users(g: Graph, value: ir.Value) -> list[ir.Node] | None:
    """All that reads a value, unless it is needed as it is or too many do."""
    pinned = g.count_uses(value) > _MOST_NEIGHBOURS or g.is_used_by_subgraph(value)
    return None if pinned else g.next_nodes(value)


class _Region:
    """Nodes that are to work in a view, and what that saves in converters at each value."""

    def __init__(self, g: Graph, view: views.View) -> None:
        self._g, self._view = g, view
        self.nodes: dict[ir.Node, views.Attributes] = {}
        self.savings: dict[ir.Value, int] = {}

    @property
    def saved(self) -> int:
        return sum(self.savings.values())

    def grow(self, start: ir.Value) -> None:
        """Take in neighbours, nearest first, and keep as many as saved the most."""
        queue = self._neighbours(start)
        seen, best, length = set(queue), 0, 0
        for node in queue:
            if len(self.nodes) == _MOST_NODES:
                break
            small = len(node.inputs) + len(node.outputs) <= _MOST_NEIGHBOURS
            if not small or (changes := views.restated(self._g, self._view, node)) is None:
                continue
            self._set(node, changes)
            if self.saved > best:
                best, length = self.saved, len(self.nodes)
            for value in self._values(node):
                fresh = [other for other in self._neighbours(value) if other not in seen]
                queue += fresh
                seen.update(fresh)
        if not best:
            self.nodes, self.savings = {}, {}
        for node in list(self.nodes)[length:]:
            self._set(node, None)

    def trim(self) -> None:
        """Give back each node that saves nothing, so as not to end inside a run that is fused."""
        for node, changes in reversed(list(self.nodes.items())):
            saved = self.saved
            self._set(node, None)
            if self.saved < saved:
                self._set(node, changes)

    def _neighbours(self, value: ir.Value) -> list[ir.Node]:
        near = [self._g.node_before(value), *(_users(self._g, value) or ())]
        return [node for node in near if node is not None]

    def _set(self, node: ir.Node, changes: views.Attributes | None) -> None:
        if changes is None:
            del self.nodes[node]
        else:
            self.nodes[node] = changes
        for value in self._values(node):
            self.savings[value] = self._saving(value)

    def _values(self, node: ir.Node) -> list[ir.Value]:
        """The values at a node that need a converter to change layout."""
        g = self._g
        inputs = [x for x in views.data_inputs(node) if not (g.is_constant(x) or self._fits(x))]
        return inputs if views.leaves_view(g, self._view, node) else [*inputs, *node.outputs]

    def _fits(self, value: ir.Value) -> bool:
        """Whether an operand of lower rank is broadcast alike in both layouts."""
        shape, view = self._g.get_shape(value), self._view
        viewed = view.shape(shape)
        if viewed is None or len(shape) == view.rank or len(shape) > len(viewed):
            return False
        shift = len(viewed) - view.rank
        return all(
            size == 1 or view.axis(axis) == axis + shift
            for axis, size in enumerate(in_rank(shape, view.rank))
        )

    def _made_inside(self, value: ir.Value) -> bool:
        return (
            self._g.node_before(value) in self.nodes and self._g.get_rank(value) == self._view.rank
        )

    def _converts(self, node: ir.Node | None) -> bool:
        if node is None or node.domain or node.op_type not in self._view.op_types:
            return False
        return self._g.has_shape(node.inputs[0]) and self._g.has_shape(node.outputs[0])

    def _entrance(self, value: ir.Value) -> ir.Node | None:
        producer = self._g.node_before(value)
        fits = self._converts(producer) and self._g.get_rank(value) == self._view.rank
        return producer if fits else None

    def _outside(self, value: ir.Value) -> tuple[list[ir.Node], bool]:
        """The converters that read a value, and whether anything else needs it as it is."""
        users = _users(self._g, value)
        exits, needed = [], users is None or self._g.is_output(value)
        for user in users or ():
            if user in self.nodes:
                needed |= value in user.inputs[len(views.data_inputs(user)) :]
            elif self._converts(user) and user.inputs[0] is value and value not in user.inputs[1:]:
                exits.append(user)
            else:
                needed = True
        return exits, needed

    def _saving(self, value: ir.Value) -> int:
        g, view = self._g, self._view
        exits, needed = self._outside(value)
        if self._made_inside(value):
            return sum(view.cancels(g, converter, False) for converter in exits) - needed
        users = _users(g, value)
        if users is not None and not any(user in self.nodes for user in users):
            return 0
        if (entrance := self._entrance(value)) is None:
            return -1 - (g.get_rank(value) < view.rank)
        return (not exits and not needed) - (not view.cancels(g, entrance, True))

    def converters(self) -> list[ir.Node]:
        found: list[ir.Node | None] = []
        for value in dict.fromkeys(value for node in self.nodes for value in self._values(node)):
            found += (
                self._outside(value)[0] if self._made_inside(value) else [self._entrance(value)]
            )
        return [node for node in found if node is not None]

    def apply(self, g: Builder, *_: ir.Node) -> None:
        self._g = g  # The one that matched has moved on, perhaps to another scope.
        view, moved = self._view, dict[ir.Node, ir.Node]()

        @functools.cache
        def viewed(value: ir.Value) -> ir.Value:
            if (producer := g.node_before(value)) and self._made_inside(value):
                return move(producer).outputs[producer.outputs.index(value)]
            if self._fits(value):
                return value
            if g.is_constant(value):
                shape: Any = view.shape(g.get_shape(value))
                return Weight.of(g, value).moved(lambda array: view.array(array, shape)).stage(g)
            return view.enter(g, value, self._entrance(value))

        def move(node: ir.Node) -> ir.Node:
            if node not in moved:
                data = [viewed(value) for value in views.data_inputs(node)]
                moved[node] = _make_restated(g, node, data, self.nodes[node])
            return moved[node]

        for node in self.nodes:
            for old, new in zip(node.outputs, move(node).outputs):
                if not self._made_inside(old):
                    g.replace(old, new)
                    continue
                exits, needed = self._outside(old)
                if needed:
                    g.replace(old, view.leave(g, new, old, None))
                for converter in exits:
                    g.replace(converter.outputs[0], view.leave(g, new, old, converter))


def _make_restated(
    g: Builder, node: ir.Node, data: list[ir.Value], changes: views.Attributes
) -> ir.Node:
    if node.op_type == "Slice" and len(node.inputs) > 1:  # Its indices share one type.
        changes = {
            "axes": g.make_initializer(
                "axes", np.array(changes["axes"], g.get_type(node.inputs[1]).numpy())
            )
        }
    return g.remake(node, [*data, *node.inputs[len(data) :]], len(node.outputs), **changes)


class _MoveRegion(PatternOptimization):
    # Fusions come first, as they expect the layout that exporters write.
    priority = Priority.FINISH
    min_opset = 7

    def view(self, g: Graph, node: ir.Node, downstream: bool) -> views.View:
        """The layout on the other side of `node`, for a region after it or before it."""
        raise NotImplementedError

    def pays(self, g: Graph, region: _Region) -> bool:
        """Whether a region that saves nodes is worth moving."""
        return True

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if any(node in earlier.nodes for earlier in matched[-_RECENT_MATCHES:]):
            return self.none(node, "it borders on a region that is already found")
        for start, downstream in ((node.outputs[0], True), (node.inputs[0], False)):
            near = g.next_nodes if downstream else g.node_before
            if start is None or not near(start, *views.RESTATED) or not g.get_rank(start):
                continue
            region = _Region(g, self.view(g, node, downstream))
            region.grow(start)
            region.trim()
            if region.nodes and self.pays(g, region):
                nodes = [node, *region.nodes, *region.converters()]
                return MatchResult(self, nodes, region.apply, only_if_smaller=True)
        return self.none(node, "no region beside it is better off in the other layout")


class TransposeRegion(_MoveRegion):
    """f(Transpose(x), ...) = Transpose(f(x, ...)) over a whole region, where Transposes cancel"""

    roots = ("Transpose",)
    assumes = "no_overflow"  # A reduction adds its terms in another order.
    examples = layout_examples.TRANSPOSE_REGION

    def view(self, g: Graph, node: ir.Node, downstream: bool) -> views.View:
        perm = g.get_attribute(node, "perm")
        require(perm, "the rank is not known")
        return views.Permuted(perm if downstream else inverse(perm))

    def pays(self, g: Graph, region: _Region) -> bool:
        """Fewer Transposes can still move more elements, as where operands are broadcast."""
        spared = sum(saved * count(g.get_shape(x)) for x, saved in region.savings.items())
        return g.at_least(spared, 0)


class ReshapeRegion(_MoveRegion):
    """f(Reshape(x), ...) = Reshape(f(x, ...)) over a whole region, where Reshapes cancel"""

    roots = ops.RESHAPING
    examples = layout_examples.RESHAPE_REGION

    def view(self, g: Graph, node: ir.Node, downstream: bool) -> views.View:
        shapes = g.get_shape(node.inputs[0]), g.get_shape(node.outputs[0])
        return views.Regrouped(*(shapes if downstream else shapes[::-1]))
