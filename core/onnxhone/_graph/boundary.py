"""The commit's counterpart for what no node computes: a graph's inputs, outputs and types."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxhone._graph import links
from onnxhone._graph.editor import Editor
from onnxhone._graph.names import Names
from onnxhone._model.io import traversal
from onnxhone._model.io.carried import graph_extras, model_extras
from onnxhone._model.operators.facts import UNKNOWN, fact


def detach_output(editor: Editor, graph: ir.Graph, index: int, suffix: str) -> ir.Node:
    """Put an Identity before an output, so that it alone can be changed. Gives that node.

    An output that is an input or a constant cannot keep its name.
    """
    output, producer = graph.outputs[index], graph.outputs[index].producer()
    new = ir.Value(name=editor.value_names.fresh(f"{output.name}_{suffix}"))
    editor.inference.facts[new] = editor.inference.facts[output]
    copy = links.unattached_node("", "Identity", [], [], 1)
    if producer is None:
        new.type, new.shape, graph.outputs[index] = output.type, output.shape, new
        output, new = new, output
    else:
        links.set_output(producer, output.index() or 0, new)
        editor.redirect(output, new)
    links.set_output(copy, 0, output)
    editor.insert(copy, graph, [new], editor.position.get(producer or editor.owner.get(graph), 0))  # type: ignore[arg-type]
    return copy


def retype(editor: Editor, value: ir.Value, dtype: ir.DataType) -> None:
    """The caller restates the value's producer and its users."""
    facts = editor.inference.facts
    facts[value] = fact(dtype, facts.get(value, UNKNOWN).shape)
    if value.type is not None and value.dtype != dtype:
        value.type = ir.TensorType(dtype, denotation=value.type.denotation)


def fix_input(editor: Editor, value: ir.Value, tensor: ir.TensorProtocol) -> None:
    editor.model.graph.inputs.remove(value)
    editor.make_constant(value, editor.model.graph, tensor)


def rename(model: ir.Model, wanted: Mapping[ir.Value, str]) -> None:
    """An inner value that has one of the new names makes way."""
    graphs, taken = traversal.graphs(model.graph), set(wanted.values())
    values = dict.fromkeys(value for graph in graphs for value in traversal.values(graph))
    names = Names([*taken, *(value.name for value in values)])
    moved = {value: value.name or "" for value in values if value in wanted or value.name in taken}
    for value, old in moved.items():  # A graph's initializers may never share a name.
        value.name = names.fresh(old)
    for value, new in wanted.items():
        value.name = new
    for graph in graphs:
        news = {old: value.name or "" for value, old in moved.items() if value.graph is graph}
        for note in graph_extras(graph).quantization:
            note.tensor_name = news.get(note.tensor_name, note.tensor_name)
            for entry in note.quant_parameter_tensor_names:
                entry.value = news.get(entry.value, entry.value)
    model_extras(model).shared_names = None


def cut(editor: Editor, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> list[ir.Value]:
    """Keep what computes `outputs` from `inputs`. Gives the old inputs that are needed too."""
    graph, needed = editor.model.graph, set[ir.Value | None](outputs)
    for value in inputs:
        editor.vacate(value)
    for node in reversed(list(graph)):
        if needed.isdisjoint(node.outputs):
            editor.remove(node)
        else:
            needed.update(traversal.all_reads(node))
    own = [value for value in graph.inputs if value in needed and value not in inputs]
    graph.inputs[:], graph.outputs[:] = [*inputs, *own], outputs
    for value in list(graph.initializers.values()):
        if value not in needed or value in inputs:
            editor.drop_constant(value)
    extras, model_extras(editor.model).shared_names = graph_extras(graph), None
    extras.sparse = {v: s for v, s in extras.sparse.items() if v in needed and v not in inputs}
    return own
