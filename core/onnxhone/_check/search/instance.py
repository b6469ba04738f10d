"""A small model to try a pattern on."""

import copy
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.parser

from onnxhone import ops
from onnxhone._check.search.choices import Shape
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.validation import schema

Feeds = Mapping[str, Any]
HEADER = '<ir_version: 10, opset_import: ["": 18]>'
_UNKNOWN_RANK = (2, 3)
_OF_SIZES = frozenset({"ConstantOfShape", "If", "Loop", "Range"})
_OF_DATA = ops.ELEMENTWISE | ops.NORMALIZATIONS | ops.QUANTIZATION


def parse(text: str) -> onnx.ModelProto:
    """ONNX's text syntax, in which the header and the graph's name may be left out."""
    text = text.strip()
    return onnx.parser.parse_model(
        text if text[:1] == "<" else f"{HEADER} {'g' * (text[:1] == '(')} {text}"
    )


def numpy_type(dtype: int) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(dtype)


@dataclass(eq=False)
class Instance:
    """`sizes` has a value for each named size, and `shapes` for inputs of no declared rank.

    The inputs in `given` keep those arrays, as the model runs on few others.
    """

    model: onnx.ModelProto
    sizes: dict[str, int] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    given: dict[str, Any] = field(default_factory=dict)
    title: str = ""  # How it differs from the instance that it was made of, if that has a name.

    @classmethod
    def of(cls, model: onnx.ModelProto, feeds: Feeds | None = None) -> "Instance":
        """With Constants as initializers, each free size named, and nothing inner declared."""
        made = cls(copy.deepcopy(model))
        graph, nodes = made.model.graph, []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                graph.initializer.append(node.attribute[0].t)
                graph.initializer[-1].name = node.output[0]
            else:
                nodes.append(copy.deepcopy(node))
        del graph.node[:]
        graph.node.extend(nodes)
        made.model.ir_version = max(made.model.ir_version, 7)
        if all(not node.domain for node in nodes):
            del graph.value_info[:]
            for output in graph.output:
                output.ClearField("type")
        for value in made.inputs:
            array, tensor = (feeds or {}).get(value.name), value.type.tensor_type
            if not tensor.HasField("shape"):
                made.shapes[value.name] = _UNKNOWN_RANK if array is None else np.shape(array)
            for axis, dim in enumerate(tensor.shape.dim):
                if not dim.HasField("dim_value") or dim.dim_value < 0:
                    dim.dim_param = dim.dim_param.strip("?") or f"{value.name}_{axis}"
                    made.sizes.setdefault(dim.dim_param, 2 if array is None else array.shape[axis])
            if array is not None and np.asarray(array).dtype.kind != "f":
                made.given[value.name] = array
        return made

    def copy(self) -> "Instance":
        return Instance(
            copy.deepcopy(self.model), dict(self.sizes), dict(self.shapes), dict(self.given)
        )

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.model.opset_import if not entry.domain), 18)

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        stored = {tensor.name for tensor in self.model.graph.initializer}
        return [value for value in self.model.graph.input if value.name not in stored]

    @functools.cached_property
    def constants(self) -> dict[str, Array]:
        return {t.name: onnx.numpy_helper.to_array(t) for t in self.model.graph.initializer}

    @functools.cached_property
    def data_constants(self) -> set[str]:
        """As against those that decide a shape or a place, such as axes, indices and scales."""
        versions = {entry.domain: entry.version for entry in self.model.opset_import}
        graph, deciding = self.model.graph, set[str]()
        for node in reversed(graph.node):
            defined = schema(node.op_type, node.domain, versions.get(node.domain, 1))
            if node.op_type in _OF_SIZES or (deciding & {*node.output} and node.op_type != "Shape"):
                deciding.update(node.input)
            elif defined and node.op_type not in _OF_DATA:
                others = zip(defined.inputs[1:], node.input[1:])
                deciding.update(n for f, n in others if f.type_str != defined.inputs[0].type_str)
            elif not defined:
                deciding.update(
                    n
                    for n in node.input
                    if n in self.constants and self.constants[n].dtype.kind != "f"
                )
        return self.constants.keys() - deciding - {value.name for value in graph.input}

    @property
    def input_types(self) -> dict[str, np.dtype[Any]]:
        return {v.name: np.dtype(numpy_type(v.type.tensor_type.elem_type)) for v in self.inputs}

    def input_shapes(self, sizes: Mapping[str, int] | None = None) -> dict[str, Shape]:
        sizes = self.sizes if sizes is None else sizes
        return {
            value.name: self.shapes.get(value.name)
            or tuple(sizes[d.dim_param] if d.dim_param else d.dim_value for d in dimensions(value))
            for value in self.inputs
        }

    def inferred(self, sizes: Mapping[str, int], strict: bool = False) -> onnx.ModelProto | None:
        """The model at these sizes, with ONNX's annotations; None if that finds it invalid."""
        fixed, shapes = copy.deepcopy(self.model), self.input_shapes(sizes)
        for value in fixed.graph.input:
            if value.name in shapes and value.type.HasField("tensor_type"):
                kind = value.type.tensor_type.elem_type
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shapes[value.name]))
        try:
            return onnx.shape_inference.infer_shapes(fixed, strict, strict, data_prop=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return None

    @functools.cached_property
    def is_valid(self) -> bool:
        """As far as ONNX's checker and inference can tell."""
        context = onnx.checker.C.CheckerContext()
        context.ir_version = self.model.ir_version
        context.opset_imports = {one.domain: one.version for one in self.model.opset_import}
        try:
            for node in self.model.graph.node:
                is_flat = all(attribute.type != attribute.GRAPH for attribute in node.attribute)
                if is_flat and onnx.defs.has(node.op_type, node.domain):
                    onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError:
            return False
        return self._strictly_inferred is not None

    @functools.cached_property
    def _strictly_inferred(self) -> onnx.ModelProto | None:
        return self.inferred(self.sizes, strict=True)

    def forget(self) -> None:
        """After a change of the model."""
        for name in ("constants", "data_constants", "is_valid", "_strictly_inferred", "types"):
            vars(self).pop(name, None)

    @functools.cached_property
    def types(self) -> dict[str, tuple[int, Sequence[int | None] | None]]:
        """The element type and shape of each value that ONNX can infer, at `sizes`."""
        graph = (self._strictly_inferred or self.inferred(self.sizes) or self.model).graph
        found: dict[str, Any] = {t.name: (t.data_type, tuple(t.dims)) for t in graph.initializer}
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            sizes = [d.dim_value if d.HasField("dim_value") else None for d in dimensions(value)]
            if tensor.elem_type:
                found[value.name] = tensor.elem_type, sizes if tensor.HasField("shape") else None
        return found

    @property
    def largest(self) -> int:
        """The elements of its largest value."""
        shapes = (shape or () for _, shape in self.types.values())
        return max((math.prod(abs(size or 1) for size in shape) for shape in shapes), default=0)

    @property
    def bulk(self) -> int:
        shapes = [*self.input_shapes().values(), *(a.shape for a in self.constants.values())]
        return sum(math.prod(shape) + len(shape) for shape in shapes) + 4 * len(
            self.model.graph.node
        )

    def declared(self) -> onnx.ModelProto:
        """The model, with the types and ranks of its outputs."""
        model = copy.deepcopy(self.model)
        for output in model.graph.output:
            if output.name in self.types:
                dtype, shape = self.types[output.name]
                free = None if shape is None else [None] * len(shape)
                output.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, free))
        return model


def dimensions(value: onnx.ValueInfoProto) -> Any:
    return value.type.tensor_type.shape.dim


def all_nodes(graph: Any) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g) if attribute.HasField("g") else ()
