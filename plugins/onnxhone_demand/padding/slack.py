"""The backward analysis: the values in which a masked token may hold any finite numbers."""

import contextlib
import dataclasses
from collections import defaultdict
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph, NoMatch, ops
from onnxhone.analysis import Flow, Shape
from onnxhone_demand.padding.needs import Axes, Keys, Need, keys_of, needs_of
from onnxhone_demand.parts import Part, Window
from onnxhone_demand.region import rule_for

_LEADING = (0, 1)
_HARMLESS = ops.MOVING | {"Add", "Attention", "Concat", "Mul", "Neg", "Pad", "RotaryEmbedding"}


class Member(NamedTuple):
    """A node that can work on the packed tokens."""

    inputs: dict[int, int]  # By place, those that vary by token: the leading axes that they lack.
    is_product: bool


@dataclasses.dataclass
class Region:
    """The members, each after those that it reads. Only the `needs` read tokens of theirs."""

    sizes: Shape
    members: dict[ir.Node, Member] = dataclasses.field(default_factory=dict)
    needs: dict[Need, None] = dataclasses.field(default_factory=dict)
    # The members, and the other nodes whose masked tokens do not matter.
    passed: set[ir.Node] = dataclasses.field(default_factory=set)


def find_region(g: Graph, mask: ir.Value | None) -> Region:
    """For the batch of an Attention that has this mask."""
    first = g.next_nodes(mask, "Attention")[0]
    keys = g.get_shape(first.inputs[1])
    search = _Search(g, region := Region((keys[0], keys[-2])))
    for node in reversed([node for node in g.nodes() if node.graph is first.graph]):
        with contextlib.suppress(NoMatch):  # A shape or an operand is not known.
            search.visit(node)
    return dataclasses.replace(region, members=dict(reversed(region.members.items())))


class _Search:
    def __init__(self, g: Graph, region: Region) -> None:
        self._g, self._region = g, region
        # Each use of a value that ignores masked tokens, by the user's place, and its need.
        self._uses = defaultdict[ir.Value | None, dict[object, tuple[Axes, Need | None]]](dict)

    def visit(self, node: ir.Node) -> None:
        """After all its users."""
        g, used = self._g, list(filter(self._g.is_used, node.outputs))
        found = {self._slack(value) for value in used}
        axes = found.pop() if len(found) == 1 else None
        is_passed = axes is not None and self._passes(node, axes)
        if is_passed:
            self._region.passed.add(node)
            uses = (use for value in used for use in self._uses[value].values())
            self._region.needs |= dict.fromkeys(need for _, need in uses if need)
        if not is_passed or node.op_type == "Attention":
            for place, own, need in needs_of(g, node, self._region.sizes):
                if is_passed and isinstance(need, Keys) and g.get_shape(need.source)[-2] != 1:
                    need = need._replace(by_token=axes == own)
                self._uses[node.inputs[place]][node, place] = own, need
                self._region.needs |= {need: None} if node in self._region.members else {}

    def _slack(self, value: ir.Value) -> Axes | None:
        uses = self._uses.get(value, {})
        axes = {axes for axes, _ in uses.values()}
        is_all = len(uses) == self._g.count_uses(value) and not self._g.is_output(value)
        return axes.pop() if is_all and len(axes) == 1 else None

    def _passes(self, node: ir.Node, axes: Axes) -> bool:
        """Notes the inputs that masked tokens matter as little in, if the node keeps them apart."""
        g, rule = self._g, rule_for(self._g, node)
        if rule is None or g.has_side_effects(node):
            return False
        steps = [rule(g, node, Part(axis, Window(0, 1))) for axis in axes]
        flows = [step.flow for step in steps if step and not step.positions]
        if len(flows) < 2 or any(flow.counts for flow in flows):
            return False
        if any(place < len(node.outputs) for flow in flows for place in flow.whole):
            return False
        is_same = axes == _LEADING and not any(step and step.restate for step in steps)
        if is_same and (member := self._member(node, *flows)):
            self._region.members[node] = member
        elif not _is_harmless(g, node):
            return False
        for place, value in enumerate(node.inputs[: 1 if node.op_type == "Attention" else None]):
            batch, tokens = (_axis(flow, place) for flow in flows)
            if batch is not None and tokens is not None and min(batch, tokens) >= 0:
                shape = g.get_shape(value)
                if (shape[batch], shape[tokens]) == self._region.sizes:
                    self._uses[value][node, place] = (batch, tokens), None
        return True

    def _member(self, node: ir.Node, by_sample: Flow, by_token: Flow) -> Member | None:
        g, inputs = self._g, {}
        if node.op_type == "Attention":
            is_self = all(g.get_shape(x)[:-1] == self._region.sizes for x in node.inputs[:3])
            is_masked = is_self and not node.domain and keys_of(g, node)
            return Member(dict.fromkeys(range(3), 0), False) if is_masked else None
        for place, value in enumerate(node.inputs):
            batch, tokens = _axis(by_sample, place), _axis(by_token, place)
            spanned = [axis for axis in (batch, tokens) if axis is not None and axis >= 0]
            if any(g.get_shape(value)[axis] != 1 for axis in spanned):
                if batch is None or batch > 0 or tokens != batch + 1:
                    return None
                inputs[place] = -batch
        return Member(inputs, by_token.depth != 0) if inputs else None


def _is_harmless(g: Graph, node: ir.Node) -> bool:
    """Whether it may go on computing all tokens, its results finite whatever a masked one holds."""
    is_real = g.get_type(node.outputs[0]).is_floating_point()
    return is_real and not node.domain and node.op_type in _HARMLESS


def _axis(flow: Flow, place: int) -> int | None:
    return flow.equal.get(place, flow.broadcast.get(place))
