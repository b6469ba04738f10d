"""Passes that change a model's inputs and outputs."""

from collections.abc import Iterable

import onnx_ir as ir

from onnxhone._engine.run import Run
from onnxhone._errors import Error, suggestion
from onnxhone._graph import annotation, links
from onnxhone._graph.knowledge import Knowledge
from onnxhone._io import traversal
from onnxhone._io.carried import graph_extras, model_extras
from onnxhone._operators.facts import UNKNOWN
from onnxhone._passes.pipeline import Pass, infer
from onnxhone._patterns.protocol import listed


class FreezeDefaults(Pass):
    """Make constants of the initializers that are also listed as inputs."""

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        model.graph.inputs[:] = [
            value for value in model.graph.inputs if not value.is_initializer()
        ]
        return model


class Cut(Pass):
    """Keep the part of the graph that computes `outputs` from `inputs`.

    The model's own outputs stay if none are named, and its own inputs where they are still needed.
    """

    def __init__(self, inputs: str | Iterable[str] = (), outputs: str | Iterable[str] = ()) -> None:
        self._inputs, self._outputs = listed(inputs), listed(outputs)

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        graph, knowledge = model.graph, infer(model, run)
        by_name = {value.name or "": value for value in traversal.values(graph)}
        inputs, outputs = (
            _find(names, by_name, knowledge) for names in (self._inputs, self._outputs)
        )
        outputs = outputs or list(graph.outputs)
        needed, nodes = set[ir.Value | None](outputs), []
        for node in reversed(list(graph)):
            if any(value in needed and value not in inputs for value in node.outputs):
                nodes.append(node)
                needed.update(traversal.all_reads(node))
            else:
                for inner in list(traversal.walk([node])):
                    links.detach(inner)
        for value in (*inputs, *outputs):
            if not (value.is_graph_input() or value.is_graph_output()):
                annotation.publish(value, knowledge.facts[value])
                if value.shape is None and knowledge.facts[value].dtype:
                    run.warn(
                        f"the rank of {value.name!r} is not known, which onnx.checker objects to"
                    )
        for value in inputs:
            if (producer := value.producer()) is not None:
                links.set_output(
                    producer, value.index() or 0, ir.Value(name=f"{value.name}_unused")
                )
        own = [value for value in graph.inputs if value in needed and value not in inputs]
        graph.inputs[:], graph.outputs[:] = [*inputs, *own], outputs
        for name, value in list(graph.initializers.items()):
            if value not in needed or value in inputs:
                del graph.initializers[name]
                value.const_value = None
        extras, model_extras(model).shared_names = graph_extras(graph), None
        extras.sparse = {v: s for v, s in extras.sparse.items() if v in needed and v not in inputs}
        if inputs and (extra := [value.name for value in own if not value.is_initializer()]):
            run.warn(f"the outputs also depend on the inputs {extra}, which were kept")
        return model


def _find(texts: list[str], by_name: dict[str, ir.Value], knowledge: Knowledge) -> list[ir.Value]:
    """A text is one name if a value has it, else names with commas between them."""
    names = [
        name.strip() for text in texts for name in ([text] if text in by_name else text.split(","))
    ]
    for name in names:
        if name not in by_name:
            raise Error(f"the main graph has no value {name!r}{suggestion(name, by_name)}")
        known = knowledge.facts.get(by_name[name], UNKNOWN)
        if by_name[name].type is None and known.dtype is None and known.other is None:
            raise Error(f"cannot cut at {name!r}: its type cannot be inferred")
    return [by_name[name] for name in dict.fromkeys(names)]
