"""Operators' attributes and inputs, and how those moved between opsets."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone import ops
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.validation import NEWEST, schema

NEWEST_OPSET = NEWEST[""]


class Moved(NamedTuple):
    """An operand that was an attribute before opset `since`, and is an input from then on."""

    attribute: str
    position: int
    since: int
    dtype: type | None = np.int64  # None: that of the first input.


MOVED: dict[str, tuple[Moved, ...]] = {
    "Slice": (Moved("starts", 1, 10), Moved("ends", 2, 10), Moved("axes", 3, 10)),
    "Squeeze": (Moved("axes", 1, 13),),
    "Unsqueeze": (Moved("axes", 1, 13),),
    "Split": (Moved("split", 1, 13),),
    "Pad": (Moved("pads", 1, 11), Moved("value", 2, 11, None)),
    "Clip": (Moved("min", 1, 11, None), Moved("max", 2, 11, None)),
    "TopK": (Moved("k", 1, 10),),
    "Dropout": (Moved("ratio", 1, 12, np.float32),),
    "DFT": (Moved("axis", 2, 20),),
    "Upsample": (Moved("scales", 1, 9, np.float32),),
    "Reshape": (Moved("shape", 1, 5),),
    **{name: (Moved("axes", 1, 13 if name == "ReduceSum" else 18),) for name in ops.REDUCTIONS},
}


def as_input(op_type: str, moved: Moved, value: Any, like: ir.DataType | None) -> Array:
    """The tensor that stands for a moved attribute's value."""
    dtype = moved.dtype or (like.numpy() if like else np.float32)
    with np.errstate(over="ignore"):
        array = np.array(value).astype(dtype)
    return array.reshape(1) if op_type == "TopK" else array


def newest_schema(op_type: str, domain: str = "") -> onnx.defs.OpSchema | None:
    return schema(op_type, domain, NEWEST.get(domain, 0))


@functools.cache
def input_positions(op_type: str, domain: str = "") -> Mapping[str, int]:
    """Where each operand after the first stands among the inputs, in the newest opset."""
    newest = newest_schema(op_type, domain)
    positions = {formal.name: i for i, formal in enumerate(newest.inputs) if i} if newest else {}
    moved = () if domain else MOVED.get(op_type, ())
    return positions | {operand.attribute: operand.position for operand in moved}


@functools.cache
def defaults(op_type: str, domain: str, version: int) -> Mapping[str, Any]:
    """The defaults that an operator's schema states.

    An attribute that came later has its first default, which is how the operator behaved before.
    """
    found: dict[str, Any] = {}
    current, defined = schema(op_type, domain, version), newest_schema(op_type, domain)
    while current and defined and defined.since_version >= current.since_version:
        for name, attribute in defined.attributes.items():
            if attribute.default_value.type:
                value = onnx.helper.get_attribute_value(attribute.default_value)
                found[name] = value.decode() if isinstance(value, bytes) else value
        defined = schema(op_type, domain, defined.since_version - 1)
    return found


@functools.cache
def attribute_names(op_type: str, domain: str) -> set[str]:
    """The keywords that an operator takes in any opset."""
    every = (name for defined in versions(op_type, domain) for name in defined.attributes)
    return {*input_positions(op_type, domain), *every}


@functools.cache
def versions(op_type: str, domain: str) -> list[onnx.defs.OpSchema]:
    """An operator's schemas, newest first."""
    found, defined = [], newest_schema(op_type, domain)
    while defined is not None:
        found.append(defined)
        defined = schema(op_type, domain, defined.since_version - 1)
    return found


@functools.cache
def has_variadic_outputs(op_type: str, domain: str) -> bool:
    """Whether the number of outputs is part of what a node means, as for Split."""
    defined = newest_schema(op_type, domain)
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    return defined is not None and any(formal.option == variadic for formal in defined.outputs)


def output_types(
    op_type: str, domain: str, version: int, inputs: Sequence[ir.DataType | None], outputs: int
) -> list[ir.DataType | None]:
    """The element types that the schema's type variables alone decide."""
    bound, _ = _bind(op_type, domain, version, tuple(inputs))
    formals = _formals(op_type, domain, version)[1]
    return [bound.get(formals[min(i, len(formals) - 1)]) for i in range(outputs)]


def type_fault(
    op_type: str, domain: str, version: int, inputs: Sequence[ir.DataType | None]
) -> str | None:
    """Why the operator does not take inputs of these element types, if it does not."""
    return _bind(op_type, domain, version, tuple(inputs))[1]


def takes_each(
    op_type: str, domain: str, version: int, inputs: Sequence[ir.DataType | None]
) -> bool:
    """Whether each of these types would do in its place, whatever the others are."""
    alone = ([*[None] * place, dtype] for place, dtype in enumerate(inputs))
    return not any(type_fault(op_type, domain, version, types) for types in alone)


def allowed_types(op_type: str, domain: str, version: int, variable: str) -> frozenset[ir.DataType]:
    return _formals(op_type, domain, version)[2][variable]


def type_variables(node: ir.Node, version: int) -> tuple[list[str], list[str]]:
    """The schema's type variable for each input and each output of a node."""
    inputs, outputs, _ = _formals(node.op_type, node.domain, version)
    return (
        [inputs[min(i, len(inputs) - 1)] for i in range(len(node.inputs))],
        [outputs[min(i, len(outputs) - 1)] for i in range(len(node.outputs))],
    )


@functools.cache
def _formals(
    op_type: str, domain: str, version: int
) -> tuple[list[str], list[str], dict[str, frozenset[ir.DataType]]]:
    defined = schema(op_type, domain, version)
    assert defined is not None
    by_text = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}
    allowed = {
        formal.type_str if formal.is_homogeneous else "": frozenset(
            by_text[text] for text in formal.types if text in by_text
        )
        for formal in (*defined.inputs, *defined.outputs)
    }
    inputs, outputs = (
        [formal.type_str if formal.is_homogeneous else "" for formal in side]
        for side in (defined.inputs, defined.outputs)
    )
    return inputs, outputs, allowed


@functools.lru_cache(maxsize=4096)
def _bind(
    op_type: str, domain: str, version: int, inputs: tuple[ir.DataType | None, ...]
) -> tuple[dict[str, ir.DataType], str | None]:
    formals, _, allowed = _formals(op_type, domain, version)
    bound = {name: next(iter(types)) for name, types in allowed.items() if len(types) == 1}
    fault = None
    for position, dtype in enumerate(inputs):
        variable = formals[min(position, len(formals) - 1)]
        if dtype is None or not variable:
            continue
        if dtype not in allowed[variable]:
            fault = f"does not take {dtype.name} as input {position} in opset {version}"
        elif bound.setdefault(variable, dtype) != dtype:
            fault = f"mixes {bound[variable].name} and {dtype.name}"
    return bound, fault


def literal_types(
    op_type: str, domain: str, version: int, inputs: Sequence[ir.DataType | None]
) -> list[ir.DataType | None]:
    """For each input, the type that a Python number in its place should take."""
    beside = next((dtype for dtype in inputs if dtype), None)
    if schema(op_type, domain, version) is None:
        return [beside] * len(inputs)
    formals, _, allowed = _formals(op_type, domain, version)
    bound, _ = _bind(op_type, domain, version, tuple(inputs))

    def choose(variable: str) -> ir.DataType | None:
        if variable in bound:
            return bound[variable]
        if variable == formals[0]:
            return beside if op_type == "Pow" else None
        if ir.DataType.FLOAT not in allowed[variable]:
            return ir.DataType.INT64
        fits = beside in allowed[variable] and beside != ir.DataType.BOOL
        return beside if fits else ir.DataType.FLOAT

    return [choose(formals[min(i, len(formals) - 1)]) for i in range(len(inputs))]


def is_required(node: ir.Node, attribute: str) -> bool:
    defined = newest_schema(node.op_type, node.domain)
    return bool(
        defined and attribute in defined.attributes and defined.attributes[attribute].required
    )
