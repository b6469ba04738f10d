"""Passes that change a model's inputs and outputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import dims
from onnxhone._engine.run import Run
from onnxhone._errors import Error, suggestion
from onnxhone._graph import annotation, links
from onnxhone._graph.knowledge import Knowledge
from onnxhone._graph.shared_names import PLACEHOLDERS
from onnxhone._io import traversal
from onnxhone._io.carried import graph_extras
from onnxhone._operators.facts import UNKNOWN
from onnxhone._passes.pipeline import Pass, infer
from onnxhone._passes.resizing import FixedSizeError, resize
from onnxhone._passes.rewriting import pairs
from onnxhone._patterns.protocol import listed

Given = int | str


class FreezeDefaults(Pass):
    """Make constants of the initializers that are also listed as inputs."""

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        model.graph.inputs[:] = [
            value for value in model.graph.inputs if not value.is_initializer()
        ]
        return model


class FixShapes(Pass):
    """Give inputs these shapes, and named dimensions these sizes. A size may be a new name.

    A size that the model had fixed is carried through the constants that repeat it.
    """

    def __init__(
        self,
        input_shape: Mapping[str, Sequence[Given]] | str | Iterable[str] = (),
        dim: Mapping[str, Given] | str | Iterable[str] = (),
    ) -> None:
        shapes = pairs(input_shape, ":", "NAME:1,3,224,224")
        self._shapes = {
            name: [
                _size(size)
                for size in (sizes.split(",") if isinstance(sizes, str) and sizes else sizes)
            ]
            for name, sizes in shapes.items()
        }
        self._sizes = {name: _size(size) for name, size in pairs(dim, "=", "NAME=SIZE").items()}

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        graph, inputs = model.graph, {value.name or "": value for value in model.graph.inputs}
        declared = (dim for value in inputs.values() for dim in value.shape or ())
        bare = {str(dim) for dim in declared if not isinstance(dim, int) and not _unnamed(dim)}
        names = bare.union(*map(dims.parse_expression_tokens, bare))
        given = {size for shape in self._shapes.values() for size in shape if isinstance(size, str)}
        for name in sorted(self._sizes.keys() - names - given):
            raise Error(f"no input has a dimension called {name!r}{suggestion(name, names)}")
        for name in sorted(self._shapes.keys() - inputs.keys()):
            raise Error(f"the model has no input {name!r}{suggestion(name, inputs)}")
        before, sizes = infer(model, run), dict(self._sizes)
        faulty = set(before.contradictions)
        fixed = {
            inputs[name]: [sizes.get(n, n) if isinstance(n, str) else n for n in shape]
            for name, shape in self._shapes.items()
        }
        for value, shape in fixed.items():
            _learn_sizes(value, shape, sizes)
        resized = [
            value.name
            for value, shape in fixed.items()
            if any(
                not _unnamed(a) and isinstance(a, int) and a != b
                for a, b in zip(value.shape or (), shape)
            )
        ]
        for name, size in sizes.items():
            others = {other: n for other, n in sizes.items() if other != name}
            implied = _resolved(ir.SymbolicDim(name), others, bare)
            if isinstance(implied, int) and isinstance(size, int) and implied != size:
                raise Error(f"{self._request()} makes {name} both {size} and {implied}")
        for value in (
            value for inner in traversal.graphs(graph) for value in traversal.values(inner)
        ):
            if value in fixed:
                _reshape(value, fixed[value])
            elif value.shape is not None and not value.shape.is_static():
                _reshape(value, [_resolved(dim, sizes, bare) for dim in value.shape])
        for name, value in inputs.items():
            held = value.const_value.shape.numpy() if value.const_value else ()
            if any(isinstance(a, int) and 0 <= a != b for a, b in zip(value.shape or (), held)):
                raise Error(
                    f"{self._request()} contradicts the default of {name!r}, of shape {list(held)}"
                )
        if resized:
            try:
                resize(infer(model, run, fresh=False), before.facts, run)
            except FixedSizeError as error:
                raise Error(f"{self._request()} contradicts the model: {error}") from error
        knowledge = infer(model, run)
        for node, fault in knowledge.contradictions.items():
            if node not in faulty:
                raise Error(
                    f"{self._request()} contradicts the model: {traversal.describe(node)} {fault}"
                )
        for value in graph.outputs:
            self._sharpen(value, knowledge)
        return model

    def _request(self) -> str:
        shapes = (f"{name}:{','.join(map(str, shape))}" for name, shape in self._shapes.items())
        return " ".join([*shapes, *(f"{name}={size}" for name, size in self._sizes.items())])

    def _sharpen(self, output: ir.Value, knowledge: Knowledge) -> None:
        inferred, declared = knowledge.facts.get(output, UNKNOWN).shape, output.shape
        if inferred is not None and (declared is None or len(declared) == len(inferred)):
            known = annotation.shape_of(knowledge.facts[output]) or ()
            both = zip(known, known if declared is None else declared)
            _reshape(
                output,
                [new if isinstance(new, int) or _unnamed(old) else old for new, old in both],
            )


def _reshape(value: ir.Value, sizes: Sequence[Any]) -> None:
    old = value.shape
    denotations = None if old is None else [old.get_denotation(axis) for axis in range(len(old))]
    value.shape = ir.Shape(sizes, denotations, frozen=True)


def _unnamed(dim: int | ir.SymbolicDim) -> bool:
    return dim < 0 if isinstance(dim, int) else dim.value is None or dim.value in PLACEHOLDERS


def _learn_sizes(value: ir.Value, shape: list[Given], sizes: dict[str, Given]) -> None:
    """Note in `sizes` what an input's new shape says of the names that it had."""
    declared = value.shape
    asked = f"the shape {','.join(map(str, shape))} for {value.name!r}"
    if declared is not None and len(declared) != len(shape):
        raise Error(
            f"{asked} has {len(shape)} sizes, but the model's {declared} has {len(declared)}"
        )
    for old, new in zip(declared or (), shape):
        if _unnamed(old):
            continue
        if not isinstance(old, int) and old != new and sizes.setdefault(str(old.value), new) != new:
            raise Error(
                f"{asked} makes {old.value} {new}, but it is already {sizes[str(old.value)]}"
            )


def _resolved(dim: int | ir.SymbolicDim, sizes: Mapping[str, Given], names: set[str]) -> Any:
    if isinstance(dim, int) or dim.value is None:
        return dim
    if dim.value in sizes:
        return sizes[dim.value]
    # "batch-size" is one name unless every part of it is known to be a name.
    tokens = dims.parse_expression_tokens(dim.value)
    if not tokens <= names | sizes.keys() or tokens.isdisjoint(sizes):
        return dim
    text = dims.rename_dynamic_expression(
        dim.value, {name: str(size) for name, size in sizes.items()}
    )
    return int(text) if text.isdecimal() else text


def _size(given: Any) -> Given:
    text = str(given).strip().strip("[]() ")
    if text.isdecimal() and int(text) < 2**63:
        return int(text)
    if not text or not (text[0].isalpha() or text[0] == "_"):
        raise Error(f"{given!r} is neither a size nor a name for one")
    return text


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
        extras = graph_extras(graph)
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
