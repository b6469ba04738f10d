"""Outputs that are sequences of maps, as a classifier's ZipMap makes them."""

import json

import onnx_ir as ir

from onnxhone._graph import annotation, boundary, commit
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import Policy
from onnxhone._model.io.types import type_proto
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.facts import UNKNOWN, fact
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.pipeline import Pass, infer


class TensorOutputs(Pass):
    """Make a matrix of each output that is a sequence of maps, with a column for each label.

    The labels go into the model's metadata, as a JSON list under the key `NAME.labels`.
    """

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        for output in list(model.graph.outputs):
            if zip_map(output) is not None:
                as_matrix(model, output, run)
            elif type_proto(output.type, None).sequence_type.elem_type.HasField("map_type"):
                run.warn(f"the output {output.name!r} stays maps: no ZipMap of the graph gives it")
        return model


def zip_map(value: ir.Value | None) -> ir.Node | None:
    """The ZipMap whose result a value is."""
    node = value.producer() if value else None
    while node is not None and operator_name(node) == "Identity" and node.inputs[0]:
        node = node.inputs[0].producer()
    return node if node and operator_name(node) == "ai.onnx.ml::ZipMap" else None


def as_matrix(model: ir.Model, output: ir.Value, run: Run) -> None:
    node, editor = zip_map(output), Editor(infer(model, run), Policy(), shares=False)
    assert node is not None
    graph, facts = model.graph, editor.inference.facts
    g = Builder(editor, boundary.detach_output(editor, graph, graph.outputs.index(output), "maps"))
    labels = g.get_attribute(node, "classlabels_strings")
    labels = labels or g.get_attribute(node, "classlabels_int64s", [])
    scores = node.inputs[0]
    assert scores is not None
    if len(facts.get(scores, UNKNOWN).shape or ()) != 2:  # A vector is one row.
        scores = g.make_node("Reshape", [scores, [-1, len(labels)]]).outputs[0]
    rows, _ = facts[scores].shape or (None, None)
    facts[output] = editor.inference.completed(output, fact(ir.DataType.FLOAT, (rows, len(labels))))
    annotation.publish(output, facts[output])
    g.replace(output, scores)
    commit.commit(g, [g._root], trusted=True)
    editor.sort()
    model.metadata_props[f"{output.name}.labels"] = json.dumps(labels)
