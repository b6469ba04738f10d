"""What a node may say or leave unsaid, for engines that misread one or the other."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, op, require, rule
from onnxhone.captures import Tensor

_MISREAD = {
    "AveragePool": "strides",
    "ConstantOfShape": "value",
    "LogSoftmax": "axis",
    "LpPool": "strides",
    "MaxPool": "strides",
    "Resize": "mode",
}


class WrittenDefault(PatternOptimization):
    """An absent attribute that some engine needs, such as a pool's strides = its default"""

    roots = tuple(_MISREAD)
    priority = Priority.LOWER
    examples = (
        "g (float[1,1,3] x) => (float[1,1,2] y) { y = MaxPool<kernel_shape = [2]>(x) }",
        "g (float[2,3] x) => (float[2,3] y) { y = LogSoftmax(x) }",
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if _MISREAD[node.op_type] in node.attributes:
            return None
        return MatchResult(self, [node], self.apply, benefit=2)

    def apply(self, g: Builder, node: ir.Node) -> ir.Node:
        name = _MISREAD[node.op_type]
        default = ir.tensor(np.zeros(1, "f4")) if name == "value" else g.get_attribute(node, name)
        return g.remake(node, node.inputs, node.outputs, **{name: default})


class WrittenOutputs(PatternOptimization):
    """An LSTM that names only its first outputs = one that names all three"""

    roots = ("LSTM",)
    priority = Priority.LOWER
    examples = (
        """g (float[2,1,1] x, float[1,4,1] w) => (float[2,1,1,1] y) {
            y = LSTM<hidden_size = 1>(x, w, w) }""",
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        return MatchResult(self, [node], self.apply) if len(node.outputs) < 3 else None

    def apply(self, g: Builder, node: ir.Node) -> None:
        for old, new in zip(node.outputs, g.remake(node, node.inputs, 3).outputs):
            if g.is_used(old):
                g.replace(old, new)


@rule(
    lambda x, a, b, steps: op.Slice(x, a, b, None, steps),
    priority=Priority.LOWER,
    min_opset=10,
    benefit=2,
)
def written_axes(x: Tensor, a: Tensor, b: Tensor, steps: Tensor) -> Tensor:
    """Slice(x, starts, ends, steps) = Slice(x, starts, ends, the first axes, steps)"""
    count: Any = a.shape[0]
    require(isinstance(count, int), "the number of axes is not known")
    return op.Slice(x, a, b, op.Cast(np.arange(count), to=a.dtype), steps)


@rule(
    lambda x, pads, fill, mode: op.Pad(x, pads, fill, mode=mode),
    priority=Priority.LOWER,
    min_opset=11,
)
def unwritten_fill(x: Tensor, pads: Tensor, mode: str) -> Tensor:
    """Pad(x, pads, a constant) = Pad(x, pads), in a mode that does not use the constant"""
    require(mode != "constant", "it pads with the constant")
    return op.Pad(x, pads, mode=mode)


PATTERNS = [WrittenDefault(), WrittenOutputs(), written_axes, unwritten_fill]
