"""The pack `example`."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

import onnxhone
from onnxhone import Builder, Graph, MatchResult, PatternOptimization, TensorInfo, op, rule
from onnxhone.captures import Tensor


@rule(lambda x: op.Cos(-x))
def cos_of_neg(x: Tensor) -> Tensor:
    """cos(-x) = cos(x)"""
    return op.Cos(x)


class SigmoidFloor(PatternOptimization):
    """Relu(Sigmoid(x)) = Sigmoid(x), since a sigmoid is never negative"""

    roots = ("Relu",)
    examples = "g (float[2] x) => (float[2] y) { t = Sigmoid(x) y = Relu(t) }"  # For the prover.

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if g.node_before(node.inputs[0], "Sigmoid") is None:
            return self.none(node, "the input does not come from Sigmoid")
        return MatchResult(self, [node], self.apply)

    def apply(self, g: Builder, node: ir.Node) -> ir.Value | None:
        return node.inputs[0]


def drop_stack_traces(model: ir.Model) -> ir.Model:
    """PyTorch's exporter notes on each node where in the source it came from."""
    for node in model.graph.all_nodes():
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    return model


def repeat_shape(inputs: list[TensorInfo], attributes: Mapping[str, Any]) -> list[TensorInfo]:
    dtype, shape = inputs[0]
    if not shape or shape[0] is None:
        return [TensorInfo(dtype, None)]
    return [TensorInfo(dtype, [shape[0] * attributes["times"], *shape[1:]])]


# Repeats each row `times` times.
REPEAT = onnxhone.Operator(
    "com.example::Repeat",
    infer=repeat_shape,
    fold=lambda inputs, attributes: [inputs[0].repeat(attributes["times"], axis=0)],
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[PatternOptimization]:
    return [cos_of_neg, SigmoidFloor()]


@onnxhone.hookimpl
def onnxhone_passes() -> list[Callable[[ir.Model], ir.Model]]:
    return [drop_stack_traces]


@onnxhone.hookimpl
def onnxhone_operators() -> list[onnxhone.Operator]:
    return [REPEAT]
