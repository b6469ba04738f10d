"""Passes that state what the caller passes in, and which part of an output it reads."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._errors import Error, suggestion
from onnxhone._graph import annotation, boundary, commit, links
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import DeclinedError, InvalidRewriteError, Policy
from onnxhone._model.io import tensors, traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.patterns.expressions import Bound
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone._rewrite.patterns.staging import build
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.rewriting import pairs


class FixInputs(Pass):
    """Make constants of some inputs. One number fills an input of a fixed shape."""

    def __init__(self, input_value: Mapping[str, Any] | str | Iterable[str]) -> None:
        self._values = pairs(input_value, "=", "NAME=VALUE")

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        inputs = {value.name or "": value for value in model.graph.inputs}
        editor = Editor(infer(model, run), Policy(), shares=False)
        faulty = set(editor.inference.contradictions)
        for name, given in self._values.items():
            if name not in inputs:
                raise Error(f"the model has no input {name!r}{suggestion(name, inputs)}")
            tensor = tensors.from_array(_array(inputs[name], given))
            boundary.fix_input(editor, inputs[name], tensor)
        for node, fault in infer(model, run).contradictions.items():
            if node not in faulty:
                raise Error(
                    f"--input-value contradicts the model: {traversal.describe(node)} {fault}"
                )
        return model


def _array(value: ir.Value, given: Any) -> tensors.Array:
    if type(value.type) is not ir.TensorType or value.dtype is None:
        raise Error(f"the input {value.name!r} is not a tensor, so it cannot be given a value")
    dtype = value.dtype
    unfit = f"the input {value.name!r} of type {dtype.name.lower()} cannot hold {given!r}"
    try:
        if isinstance(given, str) and dtype != ir.DataType.STRING:
            given = ast.literal_eval(
                given.strip().replace("true", "True").replace("false", "False")
            )
        exact = np.asarray(given)
        with np.errstate(all="ignore"):
            array = exact.astype(object if dtype == ir.DataType.STRING else dtype.numpy())
    except (ValueError, SyntaxError, TypeError, OverflowError) as error:
        raise Error(unfit) from error
    if dtype.is_floating_point():
        kept = exact.dtype.kind in "biuf" and np.all(np.isfinite(array) == np.isfinite(exact))
    else:
        kept = array.tolist() == exact.tolist()
    if not kept:
        raise Error(unfit)
    if (shape := value.shape) is None:
        return array
    sizes = [size if isinstance(size, int) and size >= 0 else None for size in shape]
    if not array.ndim and None not in sizes:
        return np.full(sizes, array)
    if array.ndim != len(sizes) or any(a not in (None, b) for a, b in zip(sizes, array.shape)):
        raise Error(f"the input {value.name!r} has the shape {shape}, not {list(array.shape)}")
    return array


class SliceOutputs(Pass):
    """Keep only a part of some outputs, each written as in numpy: `"logits[:, -1:]"`."""

    def __init__(self, slice_output: str | Iterable[str]) -> None:
        self._parts = [(text, *sliced_output(text)) for text in listed(slice_output)]

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        outputs = {value.name or "": value for value in model.graph.outputs}
        for text, name, index in self._parts:
            if name not in outputs:
                raise Error(f"the model has no output {name!r}{suggestion(name, outputs)}")
            editor = Editor(infer(model, run), Policy(), shares=False)
            try:
                _cut(editor, model.graph, outputs[name], index)
            except (DeclinedError, InvalidRewriteError, IndexError) as error:
                raise Error(f"cannot take {text!r}: {error}") from error
            editor.sort()
        return model


def _branches(graph: ir.Graph, output: ir.Value) -> list[tuple[ir.Graph, ir.Value]]:
    """Those of an If that computes this output for nothing else, each with its own output."""
    node = output.producer()
    if node is None or operator_name(node) != "If" or links.uses(output):
        return []
    found = [(one.value, one.value.outputs[output.index()]) for one in node.attributes.values()]
    is_plain = all(
        value.producer() and type(value.type) is ir.TensorType and owner.outputs.count(value) == 1
        for owner, value in [(graph, output), *found]
    )
    return found if is_plain else []


def _cut(editor: Editor, graph: ir.Graph, output: ir.Value, index: tuple[Any, ...]) -> None:
    if output.producer() is None or type(output.type) is not ir.TensorType:
        raise DeclinedError("the output is not a tensor that a node computes")
    branches = _branches(graph, output)
    g = Builder(editor, boundary.detach_output(editor, graph, graph.outputs.index(output), "whole"))
    whole: Any = g._root.inputs[0]
    if g.has_shape(whole):  # An array of no bytes, as long as any index where the size is free.
        sizes = [size if isinstance(size, int) else 2**31 for size in g.get_shape(whole)]
        if len(items := [item for item in index if item is not ...]) > len(sizes):
            raise IndexError(f"the output has {len(sizes)} axes")
        dots = next((i for i, item in enumerate(index) if item is ...), len(items))
        for size, item in [*zip(sizes, items[:dots]), *zip(sizes[::-1], items[dots:][::-1])]:
            if isinstance(item, int) and not -size <= item < size:
                raise IndexError(f"{item} is past the end of an axis of size {size}")
    part = build(g, Bound(g, whole)[index])
    declared, editor.inference.facts[output] = output.shape, editor.inference.facts[part]
    annotation.publish(output, editor.inference.facts[part])
    if part is whole:
        output.shape = declared
        return
    if output.shape is None and declared is not None:
        output.shape = ir.Shape([None] * (len(declared) - sum(isinstance(i, int) for i in index)))
    if branches:
        g._discard()
        for branch, own in branches:
            _cut(editor, branch, own, index)
    else:
        g.replace(output, part)
        commit.commit(g, [g._root], trusted=True)


def sliced_output(text: str) -> tuple[str, tuple[Any, ...]]:
    name, _, rest = text.strip().rpartition("[")
    malformed = Error(f"{text!r} is not an output and a part of it, such as 'logits[:, -1:]'")
    if not name or not rest.endswith("]"):
        raise malformed
    try:
        index = tuple(_item(item.strip()) for item in rest[:-1].removesuffix(",").split(","))
    except (ValueError, TypeError) as error:
        raise malformed from error
    if index.count(...) > 1:
        raise malformed
    return name.strip(), index


def _item(text: str) -> Any:
    if text == "...":
        return ...
    bounds = [int(part) if part.strip() else None for part in text.split(":")]
    if bounds[2:] == [0] or bounds == [None] or any(abs(bound or 0) >= 2**63 for bound in bounds):
        raise ValueError(text)
    return slice(*bounds) if len(bounds) > 1 else bounds[0]
