"""The facts of one node's outputs, from those of its inputs."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from onnxhone._errors import Error, one_line
from onnxhone._model.io.to_proto import Writer
from onnxhone._model.io.traversal import describe
from onnxhone._model.io.validation import schema
from onnxhone._model.operators import (
    classical,
    elementwise,
    indexing,
    layers,
    layout,
    resizing,
    signatures,
    values,
)
from onnxhone._model.operators.call import (
    Call,
    ContradictionError,
    PerOutput,
    Shape,
    UndecidedError,
    shape_rule,
)
from onnxhone._model.operators.facts import UNKNOWN, Fact, fact, is_tracked
from onnxhone.dims import Dim, Size

__all__ = [
    "Outcome",
    "elementwise",
    "from_type",
    "indexing",
    "infer",
    "layers",
    "layout",
    "resizing",
]

# A rule that meets operands of the wrong length or rank gives up, like one that lacks a fact.
GIVING_UP = (UndecidedError, ArithmeticError, ValueError, LookupError, TypeError)
# What ONNX's own inference gives for these is not always what ONNX Runtime computes.
_TYPE_ONLY = frozenset({"MaxUnpool"})


class Outcome(NamedTuple):
    outputs: Sequence[Fact]
    equal: Sequence[tuple[Size, Size]] = ()
    positive: Sequence[Size] = ()
    contradiction: str | None = None
    aligned: Sequence[tuple[Size | None, Size | None]] = ()


def infer(node: ir.Node, call: Call, strict: bool = False) -> Outcome:
    """For an operator that has a schema and no subgraph. With `strict`, a rule must not fail."""
    if node.domain == classical.DOMAIN and node.op_type in classical.rule:
        return Outcome(_classical(node, call))
    if node.domain or node.op_type not in shape_rule or any(f and f.other for f in call.inputs):
        return Outcome(_by_onnx(node, call))
    dtypes = _element_types(node, call)
    contradiction = None
    shapes: Sequence[Shape] = [None] * call.outputs
    try:
        found = shape_rule[node.op_type](call)
        shapes = found if isinstance(found, PerOutput) else [found] * call.outputs
    except ContradictionError as error:
        contradiction = str(error)
    except GIVING_UP as error:
        _give_up(node, error, strict)
    if any(isinstance(size, int) and size < 0 for shape in shapes for size in shape or ()):
        shapes = [None] * call.outputs
    outputs = [fact(dtype, shape) for dtype, shape in zip(dtypes, shapes)]
    first = outputs[0]
    if (
        first.dtype
        and first.static is not None
        and all(is_tracked(f.dtype, f.static) for f in outputs)
    ):
        try:
            elements = zip(outputs, values.elements(call, first.dtype, first.static), strict=True)
            outputs = [fact(output.dtype, output.shape, sizes) for output, sizes in elements]
        except GIVING_UP as error:
            _give_up(node, error, strict)
    return Outcome(outputs, call.equal, call.positive, contradiction, call.aligned)


class InferenceError(Error):
    """A shape rule raised, in a strict run."""


def _give_up(node: ir.Node, error: Exception, strict: bool) -> None:
    if strict and not isinstance(error, UndecidedError | ArithmeticError):
        raise InferenceError(f"inference fails on {describe(node)}: {one_line(error)}") from error


def _element_types(node: ir.Node, call: Call) -> Sequence[ir.DataType | None]:
    if node.op_type == "Cast" and isinstance(call["to"], int):
        return [ir.DataType(call["to"])]
    given = [known.dtype if known else None for known in call.inputs[: len(node.inputs)]]
    dtypes = signatures.output_types(node.op_type, "", call.opset, given, call.outputs)
    return [output.dtype for output in _by_onnx(node, call)] if None in dtypes else dtypes


def _classical(node: ir.Node, call: Call) -> list[Fact]:
    found = classical.rule[node.op_type](call)
    if node.op_type == "DictVectorizer":
        return [fact(_by_onnx(node, call)[0].dtype, found[0].shape)]
    return found


def _by_onnx(node: ir.Node, call: Call) -> list[Fact]:
    """ONNX's own inference. It passes names through, so expressions go in as numbered names."""
    defined = schema(node.op_type, node.domain, call.opset)
    assert defined is not None
    inputs = call.inputs[: len(node.inputs)]
    names = [f"i{i}" if known else "" for i, known in enumerate(inputs)]
    outputs = [f"o{i}" for i in range(call.outputs)]
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=outputs)
    for attribute in node.attributes.values():
        Writer().attribute(attribute, proto.attribute.add())
    sizes: dict[Size, str] = {}
    types, data = {}, {}
    for position, (name, known) in enumerate(zip(names, inputs)):
        if known is None:
            continue
        if known.dtype is None and known.other is None:
            return [UNKNOWN] * call.outputs
        types[name] = to_type(known, sizes)
        if known.static is not None and math.prod(known.static) <= 64:
            with contextlib.suppress(UndecidedError):
                data[name] = onnx.numpy_helper.from_array(call.constant(position))
    imports = [onnx.helper.make_opsetid(node.domain, call.opset)]
    try:
        found = onnx.shape_inference.infer_node_outputs(defined, proto, types, data, None, imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, *GIVING_UP):
        return [UNKNOWN] * call.outputs
    by_name = {name: size for size, name in sizes.items()}
    facts = [from_type(found[name], by_name) if name in found else UNKNOWN for name in outputs]
    if node.op_type in _TYPE_ONLY:
        return [fact(f.dtype, f.shape and [None] * len(f.shape), other=f.other) for f in facts]
    return facts


def to_type(known: Fact, names: dict[Size, str]) -> onnx.TypeProto:
    if known.other:
        return onnx.TypeProto.FromString(known.other)
    shape: Any = known.shape and [
        names.setdefault(size, f"d{len(names)}") if isinstance(size, Dim) else size
        for size in known.shape
    ]
    return onnx.helper.make_tensor_type_proto(known.dtype or 0, shape)


def from_type(proto: onnx.TypeProto, names: dict[str, Size]) -> Fact:
    """The fact in a type. Of what is not a tensor, only the kind and element type are kept."""
    if not proto.HasField("tensor_type"):
        bare = inner = onnx.TypeProto.FromString(proto.SerializeToString())
        while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
            inner = getattr(inner, kind).elem_type
        if kind == "tensor_type":
            inner.tensor_type.ClearField("shape")
        return fact(other=bare.SerializeToString() or None)
    tensor = proto.tensor_type
    shape = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else names.get(dim.dim_param)
        for dim in tensor.shape.dim
    ]
    dtype = ir.DataType(tensor.elem_type) if tensor.elem_type else None
    return fact(dtype, shape if tensor.HasField("shape") else None)
