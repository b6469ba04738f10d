"""Passes that change a model's inputs and outputs."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping

import onnx_ir as ir

from onnxhone._errors import Error, suggestion
from onnxhone._graph import annotation, boundary
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import Policy
from onnxhone._model.io import traversal
from onnxhone._model.io.carried import model_extras
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.rewriting import pairs


class FreezeDefaults(Pass):
    """Make constants of the initializers that are also listed as inputs."""

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        model.graph.inputs[:] = [
            value for value in model.graph.inputs if not value.is_initializer()
        ]
        return model


class Rename(Pass):
    """Give inputs and outputs other names. Two may swap theirs."""

    def __init__(self, rename: Mapping[str, str] | str | Iterable[str]) -> None:
        self.names = pairs(rename, "=", "OLD=NEW")
        for old, new in self.names.items():
            if not new or not isinstance(new, str):
                raise Error(f"{old!r} cannot be renamed to {new!r}")

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        ends = {value.name or "": value for value in (*model.graph.inputs, *model.graph.outputs)}
        for name in sorted(self.names.keys() - ends.keys()):
            raise Error(f"the model has no input or output {name!r}{suggestion(name, ends)}")
        for name, count in Counter(self.names.get(name, name) for name in ends).items():
            if count > 1:
                raise Error(f"two of the inputs and outputs would be called {name!r}")
        for name in sorted({*self.names, *self.names.values()} & model_extras(model).pinned):
            raise Error(f"the model's training or device information refers to {name!r}")
        boundary.rename(model, {ends[old]: new for old, new in self.names.items()})
        labels = {
            f"{new}.labels": model.metadata_props.pop(f"{old}.labels")
            for old, new in self.names.items()
            if f"{old}.labels" in model.metadata_props
        }
        model.metadata_props.update(labels)
        return model


class Cut(Pass):
    """Keep the part of the graph that computes `outputs` from `inputs`.

    The model's own outputs stay if none are named, and its own inputs where they are still needed.
    """

    def __init__(self, inputs: str | Iterable[str] = (), outputs: str | Iterable[str] = ()) -> None:
        self._inputs, self._outputs = listed(inputs), listed(outputs)

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        graph, inference = model.graph, infer(model, run)
        by_name = {value.name or "": value for value in traversal.values(graph)}
        inputs, outputs = (
            _find(names, by_name, inference) for names in (self._inputs, self._outputs)
        )
        outputs = outputs or list(graph.outputs)
        for value in (*inputs, *outputs):
            if not (value.is_graph_input() or value.is_graph_output()):
                annotation.publish(value, inference.facts[value])
                if value.shape is None and inference.facts[value].dtype:
                    run.warn(
                        f"the rank of {value.name!r} is not known, which onnx.checker objects to"
                    )
        own = boundary.cut(Editor(inference, Policy(), shares=False), inputs, outputs)
        if inputs and (extra := [value.name for value in own if not value.is_initializer()]):
            run.warn(f"the outputs also depend on the inputs {extra}, which were kept")
        return model


def split_values(texts: Iterable[str], known: Container[str]) -> list[str]:
    """A text is one name if a value has it, else names with commas between them."""
    return [
        name.strip() for text in texts for name in ([text] if text in known else text.split(","))
    ]


def _find(texts: list[str], by_name: dict[str, ir.Value], inference: Inference) -> list[ir.Value]:
    names = split_values(texts, by_name)
    for name in names:
        if name not in by_name:
            raise Error(f"the main graph has no value {name!r}{suggestion(name, by_name)}")
        known = inference.facts.get(by_name[name], UNKNOWN)
        if by_name[name].type is None and known.dtype is None and known.other is None:
            raise Error(f"cannot cut at {name!r}: its type cannot be inferred")
    return [by_name[name] for name in dict.fromkeys(names)]
