"""Running a model in true float16.

ONNX Runtime's CPU provider passes float32 from one float16 node to the next, which hides overflow
and rounding. Here each node of the main graph runs alone, so each result is stored in its own type.
"""

import onnx
from onnx import helper, numpy_helper

from tests.differential.runtime import Session

_NO_ARRAY = (onnx.TensorProto.UNDEFINED, onnx.TensorProto.BFLOAT16)


class Stepwise:
    def __init__(self, model):
        self._model, self._sessions = model, {}
        self._weights = {w.name: numpy_helper.to_array(w) for w in model.graph.initializer}

    def run(self, feeds):
        values = self._weights | feeds
        for step, (nodes, made) in enumerate(_steps(self._model.graph)):
            read = {name: values[name] for n in nodes for name in _reads(n) if name in values}
            if step not in self._sessions:
                self._sessions[step] = self._open(nodes, read, made)
            values |= self._sessions[step].run(read)
        return {output.name: values[output.name] for output in self._model.graph.output}

    def _open(self, nodes, read, made):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in read.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in made]
        model = helper.make_model(
            helper.make_graph(nodes, "step", inputs, outputs),
            ir_version=self._model.ir_version,
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )
        return Session(model)


def _steps(graph):
    """Single nodes. A sequence or a bfloat16 cannot be handed on, so it stays with its readers."""
    read_last = {name: i for i, node in enumerate(graph.node) for name in _reads(node)}
    others = {
        info.name for info in graph.value_info if info.type.tensor_type.elem_type in _NO_ARRAY
    }
    start = end = 0
    for i, node in enumerate(graph.node):
        end = max([end, i, *(read_last.get(name, i) for name in others.intersection(node.output))])
        if i == end:
            nodes, start = graph.node[start : i + 1], i + 1
            yield nodes, [name for n in nodes for name in n.output if name and name not in others]


def _reads(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
