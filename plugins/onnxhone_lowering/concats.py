"""A Concat of more operands than an engine takes."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, prefer
from onnxhone_lowering.stage import SECOND_CHOICE, Lowering


class ConcatInGroups(Lowering):
    """Concat(a, b, c, d) = Concat(Concat(a, b), Concat(c, d)), in groups that the backend takes"""

    roots = ("Concat",)
    longest = 6  # With its result, that is within the 8 buffers of a WebGPU shader.
    examples = (
        "g (float[1] a, float[2] b) => (y) { y = Concat<axis = 0>(a, b, a, a, b, a, b, b) }",
    )

    def check(self, g: Graph, node: ir.Node) -> None:
        prefer(len(node.inputs) > 2, "it has two operands at most")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        def joined(parts: Sequence[Any]) -> ir.Node:
            return g.make_node("Concat", parts, axis=g.get_attribute(node, "axis"))

        parts = list(node.inputs)
        sizes = range(min(self.longest, len(parts) - 1), 2, -1)
        size = next((n for n in sizes if not g.refusal(joined(parts[:n]))), 2)
        while parts[1:]:
            groups = (parts[start : start + size] for start in range(0, len(parts), size))
            parts = [joined(group).outputs[0] if group[1:] else group[0] for group in groups]
        return parts


class ConcatInPairs(ConcatInGroups):
    """The same, two at a time"""

    longest, benefit = 2, SECOND_CHOICE
