"""Quantized activations in the type that the integer kernels take."""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, prefer, require
from onnxhone_ort.cpu import kernels


class UnsignedActivations(PatternOptimization):
    """Dequantize(Quantize(x, s, z), s, z) in int8 = the same in uint8, with z + 128

    On x86-64 the runtime does this itself, but not to a pair that has several readers, and those
    then multiply in float32. Other pairs are changed too, since a kernel wants one type in and out.

    Weights with which the new kernels could saturate become unsigned as well. That takes twice as
    long as with signed ones, so it pays only against float32.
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
        nodes = _ends(g, steps)
        require(all(map(_zero_point, nodes)), "a zero point is absent")
        changed = [steps, *_wide_weights(g, node)]
        nodes += [end for weights in changed[1:] for end in _ends(g, weights)]
        return MatchResult(self, nodes, functools.partial(self.apply, changed))

    def apply(self, changed: list[ir.Value], g: Builder, *nodes: ir.Node) -> None:
        shifted = functools.cache(functools.partial(_shifted, g))  # A pair keeps one zero point.
        for old in changed:
            if source := g.node_before(old, "QuantizeLinear"):
                inputs = [source.inputs[0], *_unsigned(g, source, shifted)]
                new = g.remake(source, inputs, output_dtype=None).outputs[0]
            else:
                new = shifted(old)
            for reader in g.next_nodes(old):
                g.remake(reader, [new, *_unsigned(g, reader, shifted)], reader.outputs)


def _wide_weights(g: Graph, quantizer: ir.Node) -> list[ir.Value]:
    """The weights that must become unsigned with this activation, so that no kernel saturates."""
    steps, found = quantizer.outputs[0], dict[ir.Value, None]()
    for product in kernels.products_around(g, quantizer):
        if not kernels.reads_quantized(g, product):
            continue
        require(
            not kernels.gets_weights_quantized(g, product),
            "the runtime would quantize the weights, and the kernel could saturate without VNNI",
        )
        weights = kernels.wide_factor(g, product.inputs[1])
        if weights is None or weights is steps:
            continue
        source = g.node_before(weights, "QuantizeLinear")
        require(
            g.is_constant(source.inputs[0] if source else weights),
            "with the other operand signed, the kernel could saturate without VNNI",
        )
        prefer(not kernels.is_made_unsigned(g, steps), "the runtime forms a faster kernel itself")
        is_grouped = product.op_type == "Conv" and g.get_attribute(product, "group") > 1
        prefer(not is_grouped, "with unsigned weights, a grouped Conv is slower than in float32")
        found[weights] = None
    return list(found)


def _ends(g: Graph, steps: ir.Value) -> list[ir.Node]:
    """The nodes that give and read these integers, if all of them can take unsigned ones."""
    readers = g.next_nodes(steps, "DequantizeLinear")
    alone = len(readers) == g.count_uses(steps) and not g.is_output(steps)
    require(
        readers and alone and all(reader.inputs[0] is steps for reader in readers),
        "the integers are read as they are",
    )
    nodes = [*filter(None, [g.node_before(steps, "QuantizeLinear")]), *readers]
    zeros = filter(None, map(_zero_point, nodes))
    require(all(map(g.is_constant, zeros)), "a zero point is not constant")
    return nodes


def _zero_point(node: ir.Node) -> ir.Value | None:
    return node.inputs[2] if len(node.inputs) > 2 else None


def _unsigned(g: Builder, node: ir.Node, shifted: Any) -> list[ir.Value | None]:
    """The scale and the new zero point."""
    scale, zero = node.inputs[1], _zero_point(node)
    if zero is not None:
        return [scale, shifted(zero)]
    shape: Any = g.get_shape(scale)
    require(all(isinstance(size, int) for size in shape), "the number of scales is not known")
    return [scale, g.make_initializer("zero_point", np.full(shape, 128, np.uint8))]


def _shifted(g: Builder, constant: ir.Value) -> ir.Value:
    load, name = g.get_constant_loader(constant), f"{constant.name}_unsigned"
    return g.make_lazy_initializer(
        name, np.uint8, g.get_shape(constant), lambda: load().view(np.uint8) ^ np.uint8(128)
    )
