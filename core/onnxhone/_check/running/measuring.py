"""The ranges that a model's values take on some inputs."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._check.running.feeds import given_feeds
from onnxhone._check.running.runner import Runner
from onnxhone._graph.inference import Inference
from onnxhone._model.io import reading, tensors
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone.analysis import Range

_Type = ir.DataType
_MEASURED = (_Type.FLOAT, _Type.DOUBLE, _Type.INT16, _Type.INT32, _Type.INT64)


def measure(inference: Inference, feeds: Any) -> dict[ir.Value, Range]:
    """For the main graph. The extremes are taken in the graph, so no activation is kept."""
    graph, copy = inference.model.graph, reading.copy(inference.model)
    given = [value for value in graph.inputs if not value.is_initializer()]
    values = [*given, *(value for node in graph for value in node.outputs if value.name)]
    values = [v for v in values if inference.facts.get(v, UNKNOWN).dtype in _MEASURED]
    twins = {v.name: v for v in (*copy.graph.inputs, *(v for n in copy.graph for v in n.outputs))}
    probes = {value: _probe(copy.graph, twins[value.name]) for value in values}
    found: dict[ir.Value, Range] = {}
    with Runner(copy, "the model whose ranges are to be measured") as runner:
        for inputs in given_feeds(feeds, copy):
            results = runner.run(inputs)
            for value, names in probes.items():
                ends = Range.of([results[name] for name in names])
                found[value] = ends.either(found.get(value, ends))
    return found


def _probe(graph: ir.Graph, value: ir.Value) -> list[str]:
    """Outputs with the least and the largest of 0 and the finite elements."""

    def make(op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        output = ir.Value(name=f"{value.name}__range{len(graph)}", type=ir.TensorType(_Type.FLOAT))
        ir.node(op_type, inputs, attributes, outputs=[output], name="", graph=graph)
        return output

    def constant(array: Any) -> ir.Value:
        return typeless(make("Constant", value=tensors.from_array(np.array(array))))

    def typeless(made: ir.Value) -> ir.Value:
        made.type = None
        return made

    zero = constant(np.zeros(1, np.float32))
    flat = make("Reshape", make("Cast", value, to=_Type.FLOAT), constant([-1]))
    finite = typeless(make("Less", make("Abs", flat), constant(np.float32("inf"))))
    numbers = make("Concat", make("Where", finite, flat, zero), zero, axis=0)
    ends = [make(name, numbers, keepdims=0) for name in ("ReduceMin", "ReduceMax")]
    graph.outputs.extend(ends)
    return [end.name or "" for end in ends]
