"""Giving nodes and values other element types."""

import functools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxhone._graph import annotation, boundary, commit
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import Policy, is_weight
from onnxhone._graph.queries import Graph
from onnxhone._model.io import tensors, traversal
from onnxhone._model.io.tensors import Array
from onnxhone._rewrite.run import Run
from onnxhone._target.passes import precision
from onnxhone._target.passes.pipeline import infer
from onnxhone._target.passes.widths import TYPE_ATTRIBUTES, Widths

_ROWS = 1 << 20  # Elements converted at a time.
Casts = dict[tuple[ir.Value, ir.DataType], ir.Value]


def retype(inference: Inference, widths: Widths, run: Run) -> ir.Model:
    editor = Editor(inference, Policy(), shares=False)
    _Retyper(editor, widths).retype(inference.model.graph, {})
    editor.sort()
    annotation.annotate(infer(inference.model, run))
    return inference.model


class _Retyper:
    """Carries out what `Widths` decided, with a Cast wherever two neighbours differ."""

    def __init__(self, editor: Editor, widths: Widths) -> None:
        self._editor, self._widths, self._g = editor, widths, Graph(editor)

    def retype(self, graph: ir.Graph, outer: Casts) -> None:
        editor, casts, widths = self._editor, dict(outer), self._widths
        for value in graph.inputs:
            self._retype(value, widths.made.get(value))
        for value in list(graph.initializers.values()):
            if (tensor := self._stored(value)) is not None:
                editor.make_constant(value, graph, tensor)
        for node in list(graph):
            g = Builder(editor, node)
            wanted = (widths.wanted.get((node, index)) for index in range(len(node.inputs)))
            inputs = [self._as_type(g, *pair, casts) for pair in zip(node.inputs, wanted)]
            commit.amend(g, inputs, self._retype_outputs(node))
            for inner in traversal.subgraphs(node):
                self.retype(inner, casts)
        for index, value in enumerate(list(graph.outputs)):
            dtype = widths.returned.get((graph, index))
            if dtype and self._differs(value, dtype):
                suffix = self._g.get_type(value) if value.producer() else dtype
                node = boundary.detach_output(editor, graph, index, suffix.name.lower())
                node.name = editor.node_names.fresh(f"{value.name}_Cast")
                commit.amend(
                    Builder(editor, node), node.inputs, [ir.AttrInt64("to", dtype)], "Cast"
                )
            self._retype(graph.outputs[index], dtype)

    def _differs(self, value: ir.Value, dtype: ir.DataType) -> bool:
        return self._g.has_type(value) and self._g.get_type(value) != dtype

    def _retype(self, value: ir.Value, dtype: ir.DataType | None) -> None:
        if dtype is not None:
            boundary.retype(self._editor, value, dtype)

    def _stored(self, value: ir.Value) -> tensors.Tensor | None:
        """The tensor that a constant is to hold from now on, if that is another."""
        tensor = self._editor.inference.constants.get(value)
        dtype = self._widths.stored(value) if tensor is not None else None
        if tensor is None or dtype is None or dtype == tensor.dtype:
            return None
        self._retype(value, dtype)
        return _converted(tensor, dtype)

    def _retype_outputs(self, node: ir.Node) -> list[ir.Attr] | None:
        """Gives the node's new attributes, if they set the type."""
        if node.op_type == "Constant" and not node.domain:
            if (tensor := self._stored(node.outputs[0])) is None:
                return None
            self._editor.inference.set_constant(node.outputs[0], tensor)
            return [ir.AttrTensor("value", tensor)]
        stated, name = dict(node.attributes), TYPE_ATTRIBUTES.get(node.op_type)
        for value in node.outputs:
            if (dtype := self._widths.made.get(value)) and self._differs(value, dtype):
                self._retype(value, dtype)
                if name == "value":
                    fill = tensors.from_array(self._g.get_attribute(node, name))
                    stated[name] = ir.AttrTensor(name, _converted(fill, dtype))
                elif name is not None:
                    stated[name] = ir.AttrInt64(name, dtype)
        return list(stated.values())

    def _as_type(
        self, g: Builder, value: ir.Value | None, dtype: ir.DataType | None, casts: Casts
    ) -> ir.Value | None:
        if value is None or dtype is None or not self._differs(value, dtype):
            return value
        if (value, dtype) not in casts:
            name, tensor = f"{value.name}_{dtype.name.lower()}", g._inference.constants.get(value)
            if tensor is not None and not is_weight(tensor):
                casts[value, dtype] = g._stage(name, _converted(tensor, dtype))
            else:
                cast = g.make_node("Cast", [value], name=f"{value.name}_Cast", to=dtype)
                casts[value, dtype], cast.outputs[0].name = cast.outputs[0], name
        return casts[value, dtype]


def _converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> tensors.Tensor:
    if tensor.dtype == dtype:
        return tensors.adopt(tensor)
    compute = functools.partial(_convert_array, tensor.numpy, dtype)
    if tensor.nbytes <= tensors.EAGER:
        return tensors.from_array(compute())
    return tensors.Tensor(dtype, tensor.shape.numpy(), compute, getattr(tensor, "cost", 0) + 1)


def _convert_array(load: Callable[[], Array], dtype: ir.DataType) -> Array:
    array = load()
    if not dtype.is_floating_point():
        return array.astype(dtype.numpy())
    if array.size <= _ROWS:
        return precision.clamped(array, dtype)
    result, rows = np.empty(array.shape, dtype.numpy()), max(1, _ROWS * len(array) // array.size)
    for start in range(0, len(array), rows):
        result[start : start + rows] = precision.clamped(array[start : start + rows], dtype)
    return result
