"""Writing out what a node may leave unsaid, for engines that misread its absence."""

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require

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

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        require(_MISREAD[node.op_type] not in node.attributes, "it is written")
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

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        require(len(node.outputs) < 3, "it names all")
        return MatchResult(self, [node], self.apply)

    def apply(self, g: Builder, node: ir.Node) -> None:
        for old, new in zip(node.outputs, g.remake(node, node.inputs, 3).outputs):
            if g.is_used(old):
                g.replace(old, new)


PATTERNS = [WrittenDefault(), WrittenOutputs()]
