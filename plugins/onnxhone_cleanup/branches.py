"""Ifs of which only one branch lets the model get through."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, ops, prefer, require
from onnxhone_cleanup import layout_examples

_MOST_READERS = 64
_DEEPEST = 12
_KEEPING_RANK = ops.UNARY | ops.SOFTMAXES | ops.NORMALIZATIONS | {"Concat", "Pad", "Slice", "Split"}
_FIXED_RANK = {"GRU": 3, "LSTM": 3, "RNN": 3, "DepthToSpace": 4, "SpaceToDepth": 4}


class _Supposing:
    """The ranks that values have if a condition has this truth. None stands for "unknown"."""

    def __init__(self, g: Graph, condition: ir.Value, truth: bool) -> None:
        self._g = g
        self._numbers: dict[ir.Value, Any] = {condition: truth}
        self._ranks: dict[ir.Value, int | None] = {}

    def fails(self, node: ir.Node) -> bool:
        """Whether a node is given an input of a rank that it cannot take."""
        g, name = self._g, node.op_type
        ranks = {_FIXED_RANK.get(name), self.rank(node.inputs[0])}
        if name == "Transpose" and "perm" in node.attributes:
            ranks.add(len(g.get_attribute(node, "perm")))
        elif name in ops.POOLS:
            ranks.add(len(g.get_attribute(node, "kernel_shape")) + 2)
        elif name in ops.CONVOLUTIONS or name == "Concat":
            ranks.update(map(self.rank, node.inputs[1 : None if name == "Concat" else 2]))
        return len(ranks - {None}) > 1

    def rank(self, value: Any, depth: int = _DEEPEST) -> int | None:
        if self._g.has_shape(value):
            return self._g.get_rank(value)
        if value not in self._ranks and depth and (node := value.producer()) and not node.domain:
            self._ranks[value] = self._infer(node, value.index(), depth - 1)
        return self._ranks.get(value)

    def _infer(self, node: ir.Node, index: int, depth: int) -> int | None:
        name = node.op_type
        if name == "If" and (truth := self._number(node.inputs[0], depth)) is not None:
            branch = node.attributes["then_branch" if truth else "else_branch"].as_graph()
            return self.rank(branch.outputs[index], depth)
        if name in ops.BROADCASTING:
            ranks: list[Any] = [self.rank(value, depth) for value in node.inputs]
            return None if None in ranks else max(ranks)
        if name in ("Squeeze", "Unsqueeze"):
            axes = self._g.get_constant_or_attribute(node, "axes")
            if axes and (rank := self.rank(node.inputs[0], depth)) is not None:
                return rank + len(axes) if name == "Unsqueeze" else rank - len(axes)
        return self.rank(node.inputs[0], depth) if name in _KEEPING_RANK and not index else None

    def _number(self, value: Any, depth: int) -> Any:
        """What a condition on a rank comes to, as in `x.dim() != 2`."""
        if value in self._numbers:
            return self._numbers[value]
        if self._g.is_constant_scalar(value):
            return self._g.get_constant_scalar(value)
        if not depth or (node := value.producer()) is None or node.domain:
            return None
        if node.op_type == "Size" and (shape := node.inputs[0].producer()):
            whole = shape.op_type == "Shape" and not shape.domain and not shape.attributes
            return self.rank(shape.inputs[0], depth - 1) if whole else None
        if node.op_type not in ("Equal", "Not"):
            return None
        a, b, *_ = *(self._number(operand, depth - 1) for operand in node.inputs), False
        return None if a is None or b is None else a == b


class ForcedBranch(PatternOptimization):
    """The condition of an If is constant, if the other branch gives a rank that a reader refuses"""

    roots = ("If",)
    examples = layout_examples.FORCED_BRANCH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        condition: Any = node.inputs[0]
        prefer(not all(map(g.has_shape, node.outputs)), "the branches give the same ranks")
        require(g.node_before(condition), "the condition comes from outside")
        # These are in the scope of the If, so they run whenever it does.
        reached = [node]
        for reader in reached:
            later = (n for value in reader.outputs for n in g.next_nodes(value) if not n.domain)
            reached += [n for n in dict.fromkeys(later) if n not in reached]
            del reached[_MOST_READERS:]
        possible = [
            truth
            for truth in (False, True)
            if not any(map(_Supposing(g, condition, truth).fails, reached[1:]))
        ]
        require(len(possible) == 1, "the readers do not tell the branches apart")
        forced = np.full([1] * g.get_rank(condition), possible[0])
        return MatchResult(
            self,
            [g.node_before(condition)],
            lambda g, _: g.replace(condition, g.make_initializer("forced", forced)),
        )
