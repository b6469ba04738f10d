"""The pass that sets the shapes of the inputs."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import dims
from onnxhone._errors import Error, NoMatch, suggestion
from onnxhone._graph import annotation
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import InvalidRewriteError
from onnxhone._graph.shared_names import PLACEHOLDERS
from onnxhone._model.io import reading, traversal
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.opsets import ConvertOpset
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.resizing.batching import add_batch
from onnxhone._target.passes.resizing.carrying import Carried, carry
from onnxhone._target.passes.resizing.deciding import Answer, decide
from onnxhone._target.passes.resizing.regrouping import FixedSizeError
from onnxhone._target.passes.resizing.samples import ANY_BATCH_SINCE
from onnxhone._target.passes.rewriting import pairs
from onnxhone.dims._algebra import symbol

Given = int | str


class FixShapes(Pass):
    """Give inputs these shapes, and named dimensions these sizes. A size may be a new name.

    A `batch_axis` that the model had fixed at 1 becomes a batch. Another fixed size is carried
    through the graph, and `size_follows` and `size_stays` are globs of the nodes whose numbers do
    and do not stand for it.
    """

    def __init__(
        self,
        input_shape: Mapping[str, Sequence[Given]] | str | Iterable[str] = (),
        dim: Mapping[str, Given] | str | Iterable[str] = (),
        *,
        batch_axis: int | str = 0,
        size_follows: str | Iterable[str] = (),
        size_stays: str | Iterable[str] = (),
    ) -> None:
        if str(batch_axis) != "none" and not str(batch_axis).isdecimal():
            raise Error(f"--batch-axis is the number of an axis, or none, not {batch_axis!r}")
        self._batch_axis = None if batch_axis == "none" else int(batch_axis)
        self._follows, self._stays = listed(size_follows), listed(size_stays)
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
        inputs = {value.name or "": value for value in model.graph.inputs}
        declared = (dim for value in inputs.values() for dim in value.shape or ())
        bare = {str(dim) for dim in declared if not isinstance(dim, int) and not _unnamed(dim)}
        names = bare.union(*map(dims.parse_expression_tokens, bare))
        given = {size for shape in self._shapes.values() for size in shape if isinstance(size, str)}
        for name in sorted(self._sizes.keys() - names - given):
            raise Error(f"no input has a dimension called {name!r}{suggestion(name, names)}")
        for name in sorted(self._shapes.keys() - inputs.keys()):
            raise Error(f"the model has no input {name!r}{suggestion(name, inputs)}")
        before = infer(model, run)
        faulty, sizes = {*map(traversal.label, before.contradictions)}, dict(self._sizes)
        shapes = {
            name: [sizes.get(n, n) if isinstance(n, str) else n for n in shape]
            for name, shape in self._shapes.items()
        }
        _learn_sizes(before, shapes, sizes)
        for name, size in sizes.items():
            others = {other: n for other, n in sizes.items() if other != name}
            implied = _resolved(ir.SymbolicDim(name), others, bare)
            if isinstance(implied, int) and isinstance(size, int) and implied != size:
                raise Error(f"{self._request()} makes {name} both {size} and {implied}")
        batches = self._batches(inputs, shapes)
        for name, axis in (place for places in batches.values() for place in places.items()):
            shapes[name][axis] = 1

        def declare(model: ir.Model) -> None:
            for value in (v for g in traversal.graphs(model.graph) for v in traversal.values(g)):
                if value.graph is model.graph and value.is_graph_input() and value.name in shapes:
                    _reshape(value, shapes[value.name])
                elif value.shape is not None and not value.shape.is_static():
                    _reshape(value, [_resolved(dim, sizes, bare) for dim in value.shape])

        def resized(answer: Answer) -> tuple[ir.Model, Carried]:
            facts = infer(copy := reading.copy(model), run).facts
            declare(copy)
            return copy, carry(infer(copy, run, fresh=False), facts, answer)

        if any(_fixed_axes(inputs[name], shape) for name, shape in shapes.items()):
            try:
                model = decide(resized, self._follows, self._stays)
            except FixedSizeError as error:
                raise Error(f"{self._request()} contradicts the model: {error}") from error
        else:
            declare(model)
        for size, places in batches.items():
            model = _with_batch(model, places, size, run)
        self._check(inference := infer(model, run), faulty)
        for value in model.graph.outputs:
            self._sharpen(value, inference)
        return model

    def _batches(
        self, inputs: Mapping[str, ir.Value], shapes: Mapping[str, list[Given]]
    ) -> dict[Given, dict[str, int]]:
        """For each new batch, its axis in each input. A state may have it on another axis."""
        found, others = defaultdict[Given, dict[str, int]](dict), []
        for name, shape in shapes.items():
            units = [a for a in _fixed_axes(inputs[name], shape) if inputs[name].shape[a] == 1]  # type: ignore[index]
            if self._batch_axis in units:
                found[shape[self._batch_axis]][name] = self._batch_axis
            else:
                others += [(name, axis) for axis in units]
        for name, axis in others:
            if (size := shapes[name][axis]) in found:
                found[size].setdefault(name, axis)
        return found

    def _check(self, inference: Inference, faulty: set[str]) -> None:
        for value in inference.model.graph.inputs:
            held = value.const_value.shape.numpy() if value.const_value else ()
            if any(isinstance(a, int) and 0 <= a != b for a, b in zip(value.shape or (), held)):
                raise Error(
                    f"{self._request()} contradicts the default of {value.name!r}, "
                    f"of shape {list(held)}"
                )
        for node, fault in inference.contradictions.items():
            if traversal.label(node) not in faulty:
                raise Error(
                    f"{self._request()} contradicts the model: {traversal.describe(node)} {fault}"
                )

    def _request(self) -> str:
        shapes = (f"{name}:{','.join(map(str, shape))}" for name, shape in self._shapes.items())
        return " ".join([*shapes, *(f"{name}={size}" for name, size in self._sizes.items())])

    def _sharpen(self, output: ir.Value, inference: Inference) -> None:
        inferred, declared = inference.facts.get(output, UNKNOWN).shape, output.shape
        if inferred is not None and (declared is None or len(declared) == len(inferred)):
            known = annotation.shape_of(inference.facts[output]) or ()
            both = zip(known, known if declared is None else declared)
            sizes = [new if isinstance(new, int) or _unnamed(old) else old for new, old in both]
            _reshape(output, sizes)


def _with_batch(model: ir.Model, places: Mapping[str, int], size: Given, run: Run) -> ir.Model:
    def batched(source: ir.Model, output_axes: Any = None) -> tuple[ir.Model, Any, list[str]]:
        inference = infer(copy := reading.copy(source), run)
        inputs = {v: places[v.name or ""] for v in copy.graph.inputs if v.name in places}
        count = size if isinstance(size, int) else symbol(size)
        axes, ragged = add_batch(inference, inputs, count, output_axes)
        outputs = {v: axes[v.name] for v in copy.graph.outputs if v.name in axes}
        for value, axis in (outputs | inputs).items():
            _declare_batch(value, axis, size)
        return copy, axes, ragged

    def in_any_opset(output_axes: Any = None) -> tuple[ir.Model, Any, list[str]]:
        if model.opset_imports.get("", 0) >= ANY_BATCH_SINCE:
            return batched(model, output_axes)
        with contextlib.suppress(InvalidRewriteError, NoMatch):
            return batched(model, output_axes)
        run.warn(f"the new batch needs opset {ANY_BATCH_SINCE}, so the model is converted to that")
        raised = ConvertOpset(ANY_BATCH_SINCE)._apply(reading.copy(model), run.dry_run())
        return batched(raised, output_axes)

    try:
        result, axes, ragged = in_any_opset()
        result = in_any_opset(axes)[0] if run.sample_by_sample else result
    except (InvalidRewriteError, NoMatch) as error:
        raise Error(f"cannot give the model a batch: {error}") from error
    for name in ragged:
        run.warn(
            f"the size of {name!r} may differ from sample to sample; their results follow one "
            f"another along axis {axes[name] or 0}, and must agree on the others"
        )
    run.has_new_batch = True
    return result


def _declare_batch(value: ir.Value, axis: int | None, size: Given) -> None:
    if axis is None:
        value.shape = ir.Shape([size])
    elif value.shape is not None and axis < len(value.shape):
        one, sizes = value.shape[axis], list[Any](value.shape)
        is_fixed = isinstance(one, int) and one >= 0 and (one == 1 or isinstance(size, int))
        sizes[axis] = (size if one == 1 else one * size) if is_fixed else None  # type: ignore[operator]
        _reshape(value, sizes)


def _fixed_axes(value: ir.Value, shape: Sequence[Given]) -> list[int]:
    """Those on which an input had a fixed size, and now has another."""
    sizes = enumerate(zip(value.shape or (), shape))
    return [axis for axis, (old, new) in sizes if isinstance(old, int) and 0 <= old != new]


def _reshape(value: ir.Value, sizes: Sequence[Any]) -> None:
    old = value.shape
    denotations = None if old is None else [old.get_denotation(axis) for axis in range(len(old))]
    value.shape = ir.Shape(sizes, denotations, frozen=True)


def _unnamed(dim: int | ir.SymbolicDim) -> bool:
    return dim < 0 if isinstance(dim, int) else dim.value is None or dim.value in PLACEHOLDERS


def _learn_sizes(
    inference: Inference, shapes: Mapping[str, list[Given]], sizes: dict[str, Given]
) -> None:
    """Note in `sizes` what the inputs' new shapes say of the names that they had."""
    shared, own, split = inference.shared_names, dict(sizes), set[str]()
    stated = set(sizes)
    inputs = {value.name: value for value in inference.model.graph.inputs}
    for value, shape in ((inputs[name], shape) for name, shape in shapes.items()):
        declared = value.shape
        asked = f"the shape {','.join(map(str, shape))} for {value.name!r}"
        if declared is not None and len(declared) != len(shape):
            raise Error(
                f"{asked} has {len(shape)} sizes, but the model's {declared} has {len(declared)}"
            )
        for axis, (old, new) in enumerate(zip(declared or (), shape)):
            if isinstance(old, int) or _unnamed(old) or old == new:
                continue
            name = str(old.value)
            key = name if name in stated else shared.symbol((value.name or "", axis))
            if own.setdefault(key, new) != new:
                raise Error(f"{asked} makes {name} {new}, but it is already {own[key]}")
            split |= {name} if sizes.setdefault(name, new) != new else set()
    for name in split:  # It stood for several sizes, so its other places are left as they are.
        del sizes[name]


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
