"""Running a model in true float16.

ONNX Runtime's CPU provider passes float32 from one float16 node to the next, which hides overflow
and rounding. Here each node of the main graph runs alone, so each result is stored in its own type.
"""

import onnx
from onnx import helper, numpy_helper

from tests.differential.runtime import Session


class Stepwise:
    def __init__(self, model):
        self._model, self._sessions = model, {}
        self._weights = {w.name: numpy_helper.to_array(w) for w in model.graph.initializer}

    def run(self, feeds):
        values = self._weights | feeds
        for step, nodes in enumerate(_steps(self._model.graph)):
            read = {name: values[name] for n in nodes for name in _reads(n) if name in values}
            if step not in self._sessions:
                self._sessions[step] = self._open(nodes, read)
            values |= self._sessions[step].run(read)
        return {output.name: values[output.name] for output in self._model.graph.output}

    def _open(self, nodes, read):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in read.items()
        ]
        made = [name for node in nodes for name in node.output if name]
        outputs = [onnx.ValueInfoProto(name=name) for name in made]
        model = helper.make_model(
            helper.make_graph(nodes, "step", inputs, outputs),
            ir_version=self._model.ir_version,
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )
        return Session(model)


def _steps(graph):
    """Single nodes. Only arrays are handed on, so a sequence stays in one step with its readers."""
    read_last = {name: i for i, node in enumerate(graph.node) for name in _reads(node)}
    others = {info.name for info in graph.value_info if not info.type.HasField("tensor_type")}
    start = end = 0
    for i, node in enumerate(graph.node):
        held = [name for name in node.output if name in others or "Sequence" in node.op_type]
        end = max([end, i, *(read_last.get(name, i) for name in held)])
        if i == end:
            yield graph.node[start : i + 1]
            start = i + 1


def _reads(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
