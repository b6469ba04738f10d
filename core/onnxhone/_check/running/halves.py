"""Rounding float16 values as a GPU does.

ONNX Runtime's CPU provider does most float16 work in float32, and so hides errors that a GPU
would show. Here each value is held to the type's range and precision. Many kernels also round
inside, as WebGPU's products do after each term. That is modelled as noise of the same size.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.inference import Inference
from onnxhone._model.io import tensors, traversal
from onnxhone._model.operators.facts import UNKNOWN, Fact

_OVERFLOWS, _VANISHES = 65520.0, 2.0**-25  # From where a number rounds to infinity, or to 0.
_SPLITTER = 2.0**13 + 1  # Veltkamp's: it leaves 11 of float32's 24 bits.
_Type = ir.DataType
_ROUNDING = 2.1e-4  # The root mean square of one rounding's relative error.
# The rest was measured on the WebGPU provider. A kernel's error, in roundings of its result:
_INSIDE = {
    **dict.fromkeys(("Attention", "FusedConv", "GroupQueryAttention", "MultiHeadAttention"), 8),
    **dict.fromkeys(("Erf", "InstanceNormalization"), 5),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "Softmax"), 3),
    "Exp": 13,
}
# A sum of n like terms loses its last ones: (n / 75) ** 1.7 roundings of the result.
_STALLING = 75, 1.7
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "FusedMatMul", "Gemm", "MatMul"})


def confined(inference: Inference, wide_sums: bool) -> tuple[ir.Model, dict[str, str]]:
    """The model, changed so that its numbers round, overflow and vanish as in float16.

    With `wide_sums`, kernels round only their results. The model has a further output for each such
    value of the main graph: its largest finite magnitude. The mapping gives the node behind each.
    """
    copy, facts, peaks = inference.model, inference.facts, dict[str, str]()
    for graph in traversal.graphs(copy.graph):
        nodes: list[ir.Node] = []
        for node in list(graph):
            nodes.append(node)
            for value in () if node.op_type in ops.MOVING | {"Constant"} else node.outputs:
                if value.name and facts.get(value, UNKNOWN).dtype == _Type.FLOAT16:
                    peak = _Rounder(value, nodes, inference).confine(wide_sums)
                    if graph is copy.graph:
                        graph.outputs.append(peak)
                        peaks[peak.name or ""] = traversal.describe(node)
        links.reorder(graph, nodes)
    return copy, peaks


def overflowed(results: dict[str, Any], peaks: dict[str, str]) -> str:
    """What became of the first value that left the range."""
    for name, node in peaks.items():
        if (peak := float(results[name])) >= _OVERFLOWS:
            return f"{node} reaches {peak:.3g}"
        if 0 < peak <= _VANISHES:
            return f"{node} stays below {peak:.3g}"
    return "its rounding errors add up"


class _Rounder:
    """Appends to `nodes` what stands between a value's node and its readers."""

    def __init__(self, value: ir.Value, nodes: list[ir.Node], inference: Inference) -> None:
        self._value, self._nodes, self._inference = value, nodes, inference

    def _make(self, op_type: str, *inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
        read = [x if isinstance(x, ir.Value) else self._constant(np.float32(x)) for x in inputs]
        output = ir.Value(name=f"{self._value.name}__half{len(self._nodes)}")
        node = ir.node(op_type, read, attributes, domain=domain, outputs=[output], name="")
        self._nodes.append(node)
        return output

    def _constant(self, held: Any) -> ir.Value:
        return self._make("Constant", value=tensors.from_array(np.array(held)))

    def confine(self, wide_sums: bool) -> ir.Value:
        """Gives the largest finite magnitude."""
        make, value, producer = self._make, self._value, self._value.producer()
        assert producer is not None
        raw = ir.Value(name=f"{value.name}__half")
        links.set_output(producer, value.index() or 0, raw)
        wide = make("Cast", raw, to=_Type.FLOAT)
        if not wide_sums and raw is producer.outputs[0]:
            wide = self._rounded_inside(producer, wide)
        size = make("Abs", wide)
        spread = make("Mul", wide, _SPLITTER)
        rounded = make("Sub", spread, make("Sub", spread, wide))
        kept = make("Where", make("Less", size, _VANISHES), 0, rounded)
        held = make("Where", make("Less", size, _OVERFLOWS), kept, make("Mul", wide, np.inf))
        make("Cast", held, to=_Type.FLOAT16)
        links.set_output(self._nodes[-1], 0, value)
        peak = make("ReduceMax", make("Where", make("Less", size, np.inf), size, 0), keepdims=0)
        peak.type = ir.TensorType(_Type.FLOAT)
        return peak

    def _rounded_inside(self, node: ir.Node, y: ir.Value) -> ir.Value:
        make = self._make
        if node.op_type in _INSIDE:
            size = make("Abs", y)
            error = make("Mul", size, self._noise(size, _INSIDE[node.op_type]))
        elif node.op_type in _PRODUCTS and (count := self._count(node)) is not None:
            # Each partial sum is rounded. They wander from 0 to the total, a term at a step.
            squares, total = make("Add", self._sum_of_squares(node), 1e-30), self._unbiased(node, y)
            square = make("Mul", total, total)
            partial = make("Add", make("Div", squares, 6), make("Div", square, 3))
            spread = make("Sqrt", make("Mul", partial, count))
            alike = make("Div", square, make("Mul", squares, _STALLING[0]))
            lost = make("Min", make("Mul", make("Pow", alike, _STALLING[1]), _ROUNDING), 0.9)
            noise = make("Mul", spread, self._noise(squares, 1))
            error = make("Sub", noise, make("Mul", total, lost))
        else:
            return y
        return make("Where", make("Less", make("Abs", error), np.inf), make("Add", y, error), y)

    def _noise(self, seed: ir.Value, roundings: float) -> ir.Value:
        """Numbers as good as random, from the last digits of positive ones."""
        phase = self._make("Mul", self._make("Log", self._make("Add", seed, 1e-30)), 1e4)
        return self._make("Mul", self._make("Sin", phase), math.sqrt(2) * _ROUNDING * roundings)

    def _sum_of_squares(self, node: ir.Node) -> ir.Value:
        """Of the terms of each result."""
        factors = [self._make("Cast", value, to=_Type.FLOAT) for value in node.inputs[:2]]
        stated = dict(node.attributes)
        if alpha := node.attributes.get_float("alpha"):
            stated["alpha"] = ir.AttrFloat32("alpha", alpha**2)
        squares = [self._make("Mul", factor, factor) for factor in factors]
        if node.op_type == "Gemm":  # Its third input is optional only from opset 11 on.
            squares.append(self._constant(np.float32(0)))
        return self._make(node.op_type, *squares, domain=node.domain, **stated)

    def _unbiased(self, node: ir.Node, y: ir.Value) -> ir.Value:
        if not any(node.inputs[2:]):
            return y
        bias = self._make("Cast", node.inputs[2], to=_Type.FLOAT)
        if node.op_type == "Gemm":
            bias = self._make("Mul", bias, node.attributes.get_float("beta", 1))
        else:
            places = len(self._known(node.inputs[1]).shape or ()) - 2
            bias = self._make("Reshape", bias, self._constant([-1, *[1] * places]))
        return self._make("Sub", y, bias)

    def _count(self, node: ir.Node) -> ir.Value | float | None:
        """How many terms a result has."""
        if "Conv" not in node.op_type:
            if not (rank := len(self._known(node.inputs[0]).shape or ())):
                return None
            axis = self._constant(rank - 1 - node.attributes.get_int("transA", 0))
            size = self._make("Gather", self._make("Shape", node.inputs[0]), axis)
            return self._make("Cast", size, to=_Type.FLOAT)
        if (shape := self._known(node.inputs[1]).static) is None:
            return None
        if node.op_type == "Conv":
            return math.prod(shape[1:])
        overlaps = math.prod(shape[2:]) / math.prod(node.attributes.get_ints("strides", ()))
        return shape[0] / node.attributes.get_int("group", 1) * max(overlaps, 1)

    def _known(self, value: ir.Value | None) -> Fact:
        return self._inference.facts.get(value, UNKNOWN) if value else UNKNOWN
