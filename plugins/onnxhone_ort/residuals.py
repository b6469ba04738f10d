"""Keeping ONNX Runtime from a fusion of its own that slows a model down.

Where it knows the operands of an Add before a layer norm to have one shape, it forms
SkipLayerNormalization, whose CPU kernel takes several times as long as the two nodes. It knows
that of most optimized models and of few exported ones. It leaves a Sum alone.
"""

from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_fusions import is_dequantized, operands, sole_user


class ResidualSum(PatternOptimization):
    """Add = Sum before a layer norm, so that ONNX Runtime forms no slow SkipLayerNormalization"""

    aliases = ("fusions:ResidualSum",)
    roots = ("LayerNormalization", "ReduceMean")
    priority = Priority.FINISH + 1  # Other patterns look for the Add.

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        x = operands(node)[0]
        if (add := g.node_before(x, "Add")) is None:
            return self.none(node, "the input is no sum")
        # Models in float16 are meant for GPUs, whose kernel this does not concern.
        require(g.get_type(x) == ir.DataType.FLOAT, "it is not in float32")
        require(g.get_rank(x) == 3 and g.same_shape(*add.inputs), "the runtime leaves these shapes")
        require(not any(is_dequantized(g, value) for value in add.inputs), "it is quantized")
        require(g.shared(x, _is_only_normalized), "it is not a layer norm alone that reads the sum")
        return MatchResult(self, [add], self.apply)

    def apply(self, g: Builder, add: ir.Node) -> ir.Node:
        return g.make_node("Sum", add.inputs, add.outputs, name=add.name)


def _is_only_normalized(g: Graph, x: ir.Value) -> bool:
    """The runtime also recognizes a layer norm that is spelled out, as it is before opset 17."""
    if (norm := sole_user(g, x, "LayerNormalization")) is not None:
        return g.get_axis(norm) == 2
    users = {user.op_type: user for user in g.next_nodes(x)}
    return (
        users.keys() == {"ReduceMean", "Sub"}
        and g.get_constant_or_attribute(users["ReduceMean"], "axes") in ([-1], [2])
        and operands(users["Sub"]) == [x, users["ReduceMean"].outputs[0]]
    )


PATTERNS: list[PatternOptimization] = [ResidualSum()]
