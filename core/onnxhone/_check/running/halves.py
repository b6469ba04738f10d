"""Holding float16 values to their range and precision.

ONNX Runtime's CPU provider does most float16 work in float32, and so hides errors that a GPU
would show.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.inference import Inference
from onnxhone._model.io import tensors, traversal
from onnxhone._model.operators.facts import UNKNOWN

_OVERFLOWS, _VANISHES = 65520.0, 2.0**-25  # From where a number rounds to infinity, or to 0.
_SPLITTER = 2.0**13 + 1  # Veltkamp's: it leaves 11 of float32's 24 bits.
_Type = ir.DataType


def confined(inference: Inference) -> tuple[ir.Model, dict[str, str]]:
    """The model, changed so that its numbers round, overflow and vanish as in float16.

    It has a further output for each such value of the main graph, which holds its largest finite
    magnitude. The mapping gives the node behind each.
    """
    copy, facts, peaks = inference.model, inference.facts, dict[str, str]()
    for graph in traversal.graphs(copy.graph):
        nodes: list[ir.Node] = []
        for node in list(graph):
            nodes.append(node)
            for value in () if node.op_type in ops.MOVING | {"Constant"} else node.outputs:
                if value.name and facts.get(value, UNKNOWN).dtype == _Type.FLOAT16:
                    peak = _confine(value, nodes)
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


def _confine(value: ir.Value, nodes: list[ir.Node]) -> ir.Value:
    stem, producer = f"{value.name}__half", value.producer()
    assert producer is not None

    def make(op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        read = [x if isinstance(x, ir.Value) else number(x) for x in inputs]
        output = ir.Value(name=f"{stem}{len(nodes)}")
        nodes.append(ir.node(op_type, read, attributes, outputs=[output], name=""))
        return output

    def number(held: float) -> ir.Value:
        return make("Constant", value=tensors.from_array(np.array(held, np.float32)))

    raw = ir.Value(name=stem)
    links.set_output(producer, value.index() or 0, raw)
    wide = make("Cast", raw, to=_Type.FLOAT)
    size = make("Abs", wide)
    spread = make("Mul", wide, _SPLITTER)
    rounded = make("Sub", spread, make("Sub", spread, wide))
    kept = make("Where", make("Less", size, _VANISHES), 0, rounded)
    held = make("Where", make("Less", size, _OVERFLOWS), kept, make("Mul", wide, np.inf))
    make("Cast", held, to=_Type.FLOAT16)
    links.set_output(nodes[-1], 0, value)
    peak = make("ReduceMax", make("Where", make("Less", size, np.inf), size, 0), keepdims=0)
    peak.type = ir.TensorType(_Type.FLOAT)
    return peak
