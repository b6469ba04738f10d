"""The standard RotaryEmbedding operator."""

import functools
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority
from onnxhone_fusions import examples
from onnxhone_fusions.rotary.operands import make_operands
from onnxhone_fusions.rotary.rotation import Rotation, read_rotation


class RotaryEmbedding(PatternOptimization):
    """x * cos + Concat(-x2, x1) * sin = RotaryEmbedding(x, cos, sin), also partial or in pairs"""

    roots = ("Concat",)
    examples = examples.ROTARY
    assumes = "no_overflow"  # A kernel may multiply and add in one step.
    priority: int = Priority.FUSE
    min_opset = 23

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        rotation = read_rotation(g, node)
        if rotation is None:
            return self.none(node, "it does not join the halves of a rotation")
        return MatchResult(self, rotation.nodes, functools.partial(self.apply, rotation))

    def apply(self, rotation: Rotation, g: Builder, *nodes: ir.Node) -> None:
        operands = make_operands(g, rotation)
        tables = [operands.for_each_position(g, table) for table in (rotation.cos, rotation.sin)]
        fused = g.make_node("RotaryEmbedding", [operands.x, *tables], **operands.attributes)
        operands.deliver(g, fused.outputs[0])
