"""Narrowing element types."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph import annotation, boundary, commit
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import Policy, is_weight
from onnxhone._graph.queries import Graph
from onnxhone._model.io import tensors, traversal
from onnxhone._model.io.tensors import Array
from onnxhone._rewrite.inlining import inline_for_conversion
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone._rewrite.run import Run
from onnxhone._target.passes import precision
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.widths import TYPE_ATTRIBUTES, Harm, Widths, identity
from onnxhone.analysis import Range

_Type = ir.DataType
CHOICES = {
    "float": {
        "float64": _Type.DOUBLE,
        "float32": _Type.FLOAT,
        "float16": _Type.FLOAT16,
        "bfloat16": _Type.BFLOAT16,
    },
    "signed": {f"int{bits}": ir.DataType[f"INT{bits}"] for bits in (64, 32, 16, 8)},
    "unsigned": {f"uint{bits}": ir.DataType[f"UINT{bits}"] for bits in (64, 32, 16, 8)},
}
Narrow = Callable[[Inference, Iterable[ir.Node]], ir.Model]  # With these nodes kept wide.
_LOSSY = "loses too much on the given inputs"
_ROWS = 1 << 20  # Elements converted at a time.


class Narrowing(Pass):
    """Narrow every value that is wider than the limit for its kind, judging by the graph alone."""

    def __init__(
        self,
        max_float_type: Any = None,
        max_signed_type: Any = None,
        max_unsigned_type: Any = None,
        *,
        keep_wide: str | Iterable[str] = (),
        narrow_io: bool = False,
    ) -> None:
        given = zip(CHOICES, (max_float_type, max_signed_type, max_unsigned_type))
        self._limits = {kind: _limit(kind, limit) for kind, limit in given if limit is not None}
        self._keep_wide = [glob for text in listed(keep_wide) for glob in {text, *text.split(",")}]
        self._narrow_io = narrow_io
        if not self._limits and (self._keep_wide or narrow_io):
            raise Error("--keep-wide and --narrow-io need a limit, such as --max-float-type")

    def _apply(self, model: ir.Model, run: Run, then: Pass | None = None) -> ir.Model:
        """`then` is what the run does to the narrowed model, which may round again."""
        inline_for_conversion(model, run)
        model.opset_imports.setdefault("", 13)  # For the Casts.
        inference, nodes = infer(model, run), list(traversal.walk(model.graph))
        exempt = set[ir.Node]()
        for glob in self._keep_wide:
            policy = Policy(keep=[glob])
            named = [
                node for node in nodes if policy.keeps(node.op_type) or policy.keeps(node.name)
            ]
            if not named and "," not in glob:
                run.warn(f"no operator or node is called {glob!r}, so none is kept wide for it")
            exempt.update(named)
        measured = self._measured(inference, run)
        g, kinds = Graph(Editor(inference, Policy())), [*self._limits.values()]
        has_doubles = any(known.dtype == _Type.DOUBLE for known in inference.facts.values())
        kinds += [_Type.FLOAT] * ("float" in self._limits and has_doubles)
        found = {t: precision.Precision(g, self._limits, measured, t) for t in dict.fromkeys(kinds)}
        for node in (node for node in nodes if node.op_type != "Constant"):
            reasons = (
                r
                for p in found.values()
                for r in (p.delicate.get(node), *map(p.unfit.get, node.outputs))
            )
            if reason := next(filter(None, reasons), None):
                run.report.kept_wide.setdefault(reason, []).append(node.outputs[0].name or "")

        harms = {dtype: Harm.of(one.unfit, one.delicate) for dtype, one in found.items()}

        def narrow(known: Inference, wide: Iterable[ir.Node]) -> ir.Model:
            """`known` may be of a copy, so nodes and values go by their names."""
            kept = {*map(identity, (*exempt, *traversal.walk(wide)))}
            widths = Widths(known, self._limits, kept, self._narrow_io, harms)
            editor = Editor(known, Policy(), shares=False)
            _Narrower(editor, widths).narrow(known.model.graph, {})
            editor.sort()
            annotation.annotate(infer(known.model, run))
            return known.model

        if lossy := self._lossy(inference, narrow, then, run):
            run.report.kept_wide[_LOSSY] = [traversal.label(node) for node in lossy]
        narrow(inference, lossy)
        if self._limits.get("float") == _Type.BFLOAT16:
            run.warn("ONNX Runtime has no CPU kernels in bfloat16 for MatMul, Add and most others")
        return model

    def _measured(self, inference: Inference, run: Run) -> Mapping[ir.Value, Range]:
        return {}

    def _lossy(
        self, inference: Inference, narrow: Narrow, then: Pass | None, run: Run
    ) -> list[ir.Node]:
        return []


def _limit(kind: str, given: Any) -> ir.DataType:
    choices = CHOICES[kind]
    name = getattr(given, "__name__", str(given)).lower()
    found = choices.get({"float": "float32", "double": "float64"}.get(name, name))
    if found is None:
        raise Error(f"--max-{kind}-type takes one of {', '.join(choices)}, not {name}")
    return found


Casts = dict[tuple[ir.Value, ir.DataType], ir.Value]


class _Narrower:
    """Carries out what `Widths` decided, with a Cast wherever two neighbours differ."""

    def __init__(self, editor: Editor, widths: Widths) -> None:
        self._editor, self._widths, self._g = editor, widths, Graph(editor)

    def narrow(self, graph: ir.Graph, outer: Casts) -> None:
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
            commit.amend(g, inputs, self._narrow_outputs(node))
            for inner in traversal.subgraphs(node):
                self.narrow(inner, casts)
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

    def _narrow_outputs(self, node: ir.Node) -> list[ir.Attr] | None:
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
