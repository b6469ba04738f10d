"""Quantized activations in the type that the integer kernels take."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, require


class UnsignedActivations(PatternOptimization):
    """Dequantize(Quantize(x, s, z), s, z) in int8 = the same in uint8, with z + 128

    On x86-64 the runtime does this itself, but not to a pair that has several readers, and those
    then multiply in float32. Every pair is changed, since a kernel wants one type in and out.
    """

    roots = ("QuantizeLinear",)
    priority = Priority.ADAPT
    quantized = True
    examples = """g (float[2] x) => (float[2] y) <float s = {0.5}, int8 z = {-3}>
        { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        steps = node.outputs[0]
        if g.get_type(steps) != ir.DataType.INT8 or g.is_constant(node.inputs[0]):
            return self.none(node, "it does not quantize an activation to int8")
        readers = g.next_nodes(steps, "DequantizeLinear")
        alone = len(readers) == g.count_uses(steps) and not g.is_output(steps)
        require(readers and alone, "the integers are read as they are")
        nodes = [node, *readers]
        stated = all(len(end.inputs) == 3 and g.is_constant(end.inputs[2]) for end in nodes)
        require(stated, "a zero point is absent or not constant")
        return MatchResult(self, nodes, self.apply)

    def apply(self, g: Builder, node: ir.Node, *readers: ir.Node) -> None:
        steps = g.remake(node, [node.inputs[0], *_unsigned(g, node)], output_dtype=None).outputs[0]
        for reader in readers:
            g.remake(reader, [steps, *_unsigned(g, reader)], reader.outputs)


def _unsigned(g: Builder, node: ir.Node) -> list[ir.Value | None]:
    """The scale and the new zero point."""
    zero = np.asarray(g.get_computed_constant(node.inputs[2]), np.int32) + 128
    return [node.inputs[1], g.make_initializer("zero_point", zero.astype(np.uint8))]


PATTERNS: list[PatternOptimization] = [UnsignedActivations()]
