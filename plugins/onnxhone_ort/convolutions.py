"""FusedConv: a convolution with its activation, and a residual sum between the two."""

import functools
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_fusions import is_dequantized, other_operand, sole_user
from onnxhone_ort.operators import DOMAIN

# With their parameters in the order of the kernel. It has Tanh too, but that usually ends a
# network, where one node gains nothing and people refer to it by name.
_ACTIVATIONS = {
    "Relu": (),
    "Sigmoid": (),
    "LeakyRelu": ("alpha",),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
}


class FusedConv(PatternOptimization):
    """activation(Conv(x, w, b) + z) = FusedConv(x, w, b, z), with or without z"""

    roots = ("Conv",)
    priority = Priority.FINISH + 1  # Whatever Conv itself can take in has gone by then.

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        result = node.outputs[0]
        add = sole_user(g, result, "Add")
        if (activation := sole_user(g, (add or node).outputs[0], *_ACTIVATIONS)) is None:
            return self.none(node, "no activation is the only user")
        require(g.get_type(result) == ir.DataType.FLOAT, "the kernel is for float32")
        require(not any(is_dequantized(g, value) for value in node.inputs), "it is quantized")
        z = other_operand(add, result) if add else None
        require(z is None or g.same_shape(z, result), "the addend may have another shape")
        names = _ACTIVATIONS[activation.op_type]
        parameters = [g.get_constant_or_attribute(activation, name) for name in names]
        require(None not in parameters, "a parameter of the activation is not constant")
        require(activation.op_type != "Clip" or parameters[0] <= parameters[1], "the bounds cross")
        apply = functools.partial(self.apply, z, [float(number) for number in parameters])
        return MatchResult(self, [node, add, activation], apply)

    def apply(
        self,
        z: ir.Value | None,
        parameters: list[float],
        g: Builder,
        conv: ir.Node,
        add: ir.Node | None,
        activation: ir.Node,
    ) -> ir.Node:
        x, weight, bias = [*conv.inputs, None][:3]
        return g.make_node(
            "FusedConv",
            [x, weight, bias, z],
            activation.outputs,
            domain=DOMAIN,
            activation=activation.op_type,
            activation_params=parameters or None,
            **g.get_attributes(conv),
        )


PATTERNS: list[PatternOptimization] = [FusedConv()]
