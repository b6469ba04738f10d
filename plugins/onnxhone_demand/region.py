"""The backward analysis: the nodes before a reader whose results are needed only in part."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph, NoMatch
from onnxhone.analysis import END, Flow, flow_of, has_flows
from onnxhone.dims import Size
from onnxhone_demand import attention, layout
from onnxhone_demand.cutting import item_count
from onnxhone_demand.flow import Rule, Step
from onnxhone_demand.parts import Computed, Part, Window, union
from onnxhone_demand.readers import Reader, readers_of

# A value with more users is taken to be needed whole. That keeps the search linear.
MOST_USES = 32
_RULES = attention.RULES | layout.RULES


class Member(NamedTuple):
    """A node that can compute `part` of its results from parts of its inputs."""

    part: Part
    step: Step
    inputs: dict[int, Part]  # By place. The other inputs are needed whole.
    readers: list[Reader]  # Of its results, beside the other members.

    @property
    def flow(self) -> Flow:
        return self.step.flow


def rule_for(g: Graph, node: ir.Node | None) -> Rule | None:
    if node is None:
        return None
    own = None if node.domain else _RULES.get(node.op_type)
    return own or (_same_node if has_flows(g, node) else None)


def _same_node(g: Graph, node: ir.Node, part: Part) -> Step | None:
    flow = flow_of(g, node, part.axis)
    return None if flow is None or flow.moved or flow.counts else Step(flow)


def results(node: ir.Node, flow: Flow) -> list[ir.Value]:
    """The outputs that are cut with the inputs."""
    return [value for place, value in enumerate(node.outputs) if place not in flow.whole]


def reads(node: ir.Node, member: Member) -> Iterator[tuple[ir.Value, Part]]:
    for place, part in member.inputs.items():
        value = node.inputs[place]
        assert value is not None
        yield value, part


def find_region(g: Graph, root: Reader) -> dict[ir.Node, Member]:
    """The members, each before those that it reads. Only members and readers read their results."""
    return _Search(g, root).run()


class _Search:
    def __init__(self, g: Graph, root: Reader) -> None:
        self._g, self._root = g, root
        self._members: dict[ir.Node, Member] = {}
        self._reading = set(root.nodes)
        self._wanted = defaultdict[ir.Value, list[Part]](list)  # One for each use by a member.

    def run(self) -> dict[ir.Node, Member]:
        queue = [(self._root.source, self._root.part)]
        for value, part in queue:
            node = self._g.node_before(value)
            if node is None or node in self._members or node in self._reading:
                continue
            member = None
            with contextlib.suppress(NoMatch):  # A shape or an operand is not known.
                member = self._member(node, value, part)
            if member is None:
                continue
            self._members[node] = member
            self._reading.update(n for reader in member.readers for n in reader.nodes)
            for earlier, wanted in reads(node, member):
                self._wanted[earlier].append(wanted)
                queue.append((earlier, wanted))
        return self._members

    def _member(self, node: ir.Node, value: ir.Value, asked: Part) -> Member | None:
        """None, too, while a user of the node has yet to join. It will ask again."""
        g, rule = self._g, rule_for(self._g, node)
        if rule is None or len(node.outputs) > MOST_USES or g.has_side_effects(node):
            return None
        if self._readers(value, asked.axis) is None or (step := rule(g, node, asked)) is None:
            return None
        parts, readers = list[Part](), list[Reader]()
        for result in results(node, step.flow):
            if (found := self._readers(result, asked.axis)) is None:
                return None
            parts += [*self._wanted[result], *(reader.part for reader in found)]
            readers += found
        part = union(parts) if value in results(node, step.flow) else None
        if part is None or not self._is_part(value, part):
            return None
        if part != asked and (step := rule(g, node, part)) is None:
            return None
        inputs = self._inputs(node, rule, step, part, g.get_shape(value)[part.axis])
        return None if inputs is None else Member(part, step, inputs, readers)

    def _is_part(self, value: ir.Value, part: Part) -> bool:
        """Whether a part is less than the value. One for each item of a batch can be more."""
        shape = self._g.get_shape(value)
        if isinstance(part.positions, Computed) and part.batch is not None:
            items = item_count(self._g, part.positions.indices)
            if part.batch < 0 or shape[part.batch] != items:
                return False
        return not self._covers(part, shape[part.axis])

    def _covers(self, part: Part, size: Size) -> bool:
        window = part.positions
        if not isinstance(window, Window):
            return self._g.at_least(part.count or 0, size)
        length = -window.start or window.stop
        return window.step == 1 and (length == END or self._g.at_least(length, size))

    def _readers(self, value: ir.Value, axis: int) -> list[Reader] | None:
        """The users of a value that are no members, if all are readers of a part of this axis."""
        g, root = self._g, self._root
        uses = g.count_uses(value)
        if uses > MOST_USES or g.is_output(value):
            return None
        found = []
        for user in g.next_nodes(value) if uses > len(self._wanted[value]) else ():
            if user in self._members:
                continue
            options = [root] if user is root.nodes[0] else readers_of(g, user)
            fitting = [r for r in options if r.source is value and r.part.axis == axis]
            if not fitting:
                return None
            found += fitting
        # Any other use is by a subgraph, or as an operand that is needed whole.
        return found if len(found) + len(self._wanted[value]) == uses else None

    def _inputs(
        self, node: ir.Node, rule: Rule, step: Step, part: Part, size: Size
    ) -> dict[int, Part] | None:
        g, found, flow = self._g, {}, step.flow
        moving = part if step.positions is None else Part(part.axis, step.positions)
        for place, axis in (*flow.equal.items(), *flow.broadcast.items()):
            own = g.get_shape(node.inputs[place])[axis] if axis >= 0 else 1
            if place in flow.equal or own == size:
                cut = moving.moved(axis, own)
            elif own == 1:
                continue
            else:
                cut = (
                    moving.moved(axis, own) if isinstance(own, int) else part.stretched(axis, size)
                )
            if cut is None or self._covers(cut, own):
                return None
            found[place] = cut
        return found if part.batch is None else self._per_item(node, rule, part, found)

    def _per_item(
        self, node: ir.Node, rule: Rule, part: Part, inputs: dict[int, Part]
    ) -> dict[int, Part] | None:
        """The same parts, with the axis that the batch takes through the node."""
        assert part.batch is not None and isinstance(part.positions, Computed)
        g, found = self._g, {}
        if (step := rule(g, node, Part(part.batch, part.positions))) is None:
            return None
        items, flow = item_count(g, part.positions.indices), step.flow
        for place, cut in inputs.items():
            if (axis := flow.equal.get(place, flow.broadcast.get(place))) is None:
                return None
            size = g.get_shape(node.inputs[place])[axis] if axis >= 0 else 1
            if size != items and (size != 1 or place in flow.equal):
                return None
            found[place] = dataclasses.replace(cut, batch=axis)
        return found
