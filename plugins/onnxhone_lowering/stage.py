"""Declaring a pattern for the stage that is offered only refused nodes."""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, build, rule

# Benefits. A rule of one node has 1.
LAST_RESORT, SECOND_CHOICE, FIRST_CHOICE = 0.25, 0.5, 1.0

# A `min_opset` here is what the replacement needs: the node may be on its way to a lower opset.
lowering = functools.partial(rule, priority=Priority.LOWER, min_opset=9)


class Lowering(PatternOptimization, abc.ABC):
    """Replaces one node, which may have several outputs or a subgraph."""

    priority: int = Priority.LOWER
    min_opset = 9
    benefit = FIRST_CHOICE

    def check(self, g: Graph, node: ir.Node) -> None:
        """The guards that need no new node."""

    @abc.abstractmethod
    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        """A value or an expression for each output. Those of unused outputs are not built."""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        self.check(g, node)
        return MatchResult(self, [node], self._apply, benefit=self.benefit)

    def _apply(self, g: Builder, node: ir.Node) -> None:
        for old, new in zip(node.outputs, self.spell(g, node)):
            if g.is_used(old):
                g.replace(old, build(g, new))


def operands(node: ir.Node, count: int) -> list[Any]:
    """A node's inputs, with None for each of the last ones that it leaves out."""
    return [*node.inputs, *[None] * (count - len(node.inputs))]
