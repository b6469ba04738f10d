"""tract's faults."""

import itertools

import onnx_ir as ir

from onnxhone import Graph
from onnxhone_backends.faults import RECURRENCES, Faults, crops, has_negative, operand

FAULTS = Faults()
SIZE_FAULTS = Faults()  # No rewrite brings these in, and they take a search to find.
_MOST_STEPS = 2000


FAULTS.of("Pad", "tract crashes on negative pads")(crops)


@FAULTS.wrong("Pad", "tract pads with the constant, whatever the mode")
def _with_an_idle_constant(g: Graph, node: ir.Node) -> bool:
    return operand(node, 2) is not None and g.get_attribute(node, "mode") != "constant"


@FAULTS.of("Squeeze", "before opset 13, tract needs the axes")
def _without_axes(g: Graph, node: ir.Node) -> bool:
    return g.main_opset < 13 and "axes" not in node.attributes


@FAULTS.of("Split", "tract needs constant lengths")
def _by_computed_lengths(g: Graph, node: ir.Node) -> bool:
    return operand(node, 1) is not None and not g.is_constant(node.inputs[1])


@FAULTS.wrong("Range", "tract miscounts a Range that counts down")
def _counting_down(g: Graph, node: ir.Node) -> bool:
    return has_negative(g, node.inputs[2])


@FAULTS.of("RandomNormalLike RandomUniformLike", 'tract needs a node whose name ends in "Like"')
def _named_otherwise(g: Graph, node: ir.Node) -> bool:
    return not (node.name or "").endswith("Like")


@FAULTS.wrong(RECURRENCES, "tract ignores `activations`")
def _with_other_gates(g: Graph, node: ir.Node) -> bool:
    usual = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
    stated = g.get_attributes(node).get("activations", [])
    return any(a != b for a, b in zip(stated, itertools.cycle(usual[node.op_type])))


@FAULTS.of("STFT", "tract needs the signal's last axis of 1")
def _of_a_matrix(g: Graph, node: ir.Node) -> bool:
    return g.get_rank(node.inputs[0]) == 2


@FAULTS.of("MatMul", "tract does not multiply two vectors")
def _of_vectors(g: Graph, node: ir.Node) -> bool:
    return all(g.get_rank(value) == 1 for value in node.inputs)


@FAULTS.of("QuantizeLinear DequantizeLinear", "tract has no blocks")
def _in_blocks(g: Graph, node: ir.Node) -> bool:
    return "block_size" in node.attributes and g.get_attribute(node, "block_size") > 0


@SIZE_FAULTS.of("Range", "tract cannot compute with a length that depends on an input's values")
def _of_computed_length(g: Graph, node: ir.Node) -> bool:
    inputs, seen, waiting = set(g.inputs), set[ir.Value | None](), list(node.inputs)
    while waiting and len(seen) < _MOST_STEPS:
        value = waiting.pop()
        if value in inputs:
            return True
        source = None if value is None or value in seen else g.node_before(value)
        seen.add(value)
        if source is not None and source.op_type not in ("Shape", "Size"):
            waiting += source.inputs
    return False
