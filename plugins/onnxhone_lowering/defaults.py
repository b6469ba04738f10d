"""What a node may say or leave unsaid, for engines that misread one or the other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    Priority,
    build,
    op,
    require,
    rule,
)
from onnxhone.captures import Tensor
from onnxhone_lowering.stage import Lowering, operands

_MISREAD = {
    "AveragePool": "strides",
    "ConstantOfShape": "value",
    "LogSoftmax": "axis",
    "LpPool": "strides",
    "MaxPool": "strides",
    "Resize": "mode",
    "RoiAlign": "sampling_ratio",
    "Trilu": "upper",
}
_OUTPUTS = {"GRU": 2, "LSTM": 3}


class WrittenDefault(PatternOptimization):
    """An absent attribute that some engine needs, such as a pool's strides = its default"""

    roots = tuple(_MISREAD)
    priority = Priority.LOWER
    examples = (
        "g (float[1,1,3] x) => (float[1,1,2] y) { y = MaxPool<kernel_shape = [2]>(x) }",
        "g (float[2,3] x) => (float[2,3] y) { y = LogSoftmax(x) }",
        "g (float[N] x) => (y) { s = Shape(x) y = ConstantOfShape(s) }",
        """g (float[1,1,2,2] x) => (y) <float[1,4] r = {0, 0, 1, 1}, int64[1] i = {0}>
        { y = RoiAlign(x, r, i) }""",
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
    """An LSTM or GRU that names only some of its outputs = one that names all"""

    roots = tuple(_OUTPUTS)
    priority = Priority.LOWER
    examples = (
        """g (float[2,1,1] x, float[1,4,1] w) => (float[2,1,1,1] y) {
            y = LSTM<hidden_size = 1>(x, w, w) }""",
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        named = sum(bool(value.name) for value in node.outputs)
        return MatchResult(self, [node], self.apply) if named < _OUTPUTS[node.op_type] else None

    def apply(self, g: Builder, node: ir.Node) -> None:
        for old, new in zip(
            node.outputs, g.remake(node, node.inputs, _OUTPUTS[node.op_type]).outputs
        ):
            if g.is_used(old):
                g.replace(old, new)


class WrittenState(Lowering):
    """A GRU without an initial state = one that starts from zeros"""

    roots = ("GRU",)
    assumes = "finite"  # Without a state, a runtime may skip the product of 0 and an infinite R.
    examples = (
        """g (float[2,N,1] x, float[1,3,1] w) => (float[2,1,N,1] y) {
            y = GRU<hidden_size = 1>(x, w, w) }""",
    )

    def check(self, g: Graph, node: ir.Node) -> None:
        require(operands(node, 6)[5] is None, "it has an initial state")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[ir.Value]:
        x, w, r, bias, lengths, _ = operands(node, 6)
        directions = 2 if g.get_attribute(node, "direction") == "bidirectional" else 1
        hidden = g.get_attribute(node, "hidden_size") or g.get_shape(r)[2]
        axis = 0 if g.get_attribute(node, "layout") else 1
        batch = op.Gather(op.Shape(x), np.array([axis]))
        sizes: list[Any] = [np.array([directions]), g.make_shape([hidden])]
        sizes.insert(axis, batch)
        zero = ir.tensor(np.zeros(1, g.get_type(x).numpy()))
        state = build(g, op.ConstantOfShape(op.Concat(*sizes, axis=0), value=zero))
        return g.remake(node, [x, w, r, bias, lengths, state], len(node.outputs)).outputs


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
