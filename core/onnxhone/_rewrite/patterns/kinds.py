"""What the annotation of a body's parameter asks of a capture, and what the body gets for it."""

import types
import typing
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone._rewrite.patterns.expressions import Kind as Kind
from onnxhone._rewrite.patterns.weights import Weight


def _holds_numbers(g: Graph, value: ir.Value) -> bool:
    return g.is_constant(value) and g.get_type(value) != ir.DataType.STRING


def _is_vector(g: Graph, value: ir.Value) -> bool:
    return _holds_numbers(g, value) and g.get_rank(value) == 1


ANY = Kind()
CONSTANT = Kind("a constant", _holds_numbers, Graph.get_computed_constant, constant=True)
WEIGHT = Kind("a constant", _holds_numbers, Weight.of, constant=True)
SCALAR = Kind(
    "a constant number",
    lambda g, x: g.is_constant_scalar(x) and _holds_numbers(g, x),
    Graph.get_constant_scalar,
    constant=True,
    scalar=True,
)
_VECTOR = Kind("a constant vector", _is_vector, lambda g, x: g._inference.array(x).tolist(), True)


def of_type(wanted: str, test: Callable[[ir.DataType], bool]) -> Kind:
    return Kind(wanted, lambda g, x: g.has_type(x) and test(g.get_type(x)))


INTEGRAL = of_type("of an integer type", ir.DataType.is_integer)
_PLAIN = {float: SCALAR, int: SCALAR.both(INTEGRAL), list: _VECTOR, Weight: WEIGHT}


def kind_of(annotation: Any, namespace: dict[str, Any]) -> Kind:
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, namespace)  # Under `from __future__ import annotations`.
        except NameError:  # Imported for the type checker alone.
            return ANY
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        options = [option for option in arguments if option is not type(None)]
        return kind_of(options[0], namespace) if len(options) == 1 else ANY
    if origin is not typing.Annotated:
        plain = origin or annotation
        return _PLAIN.get(plain, ANY) if isinstance(plain, type) else ANY
    found = kind_of(arguments[0], namespace)
    for kind in arguments[1:]:
        found = found.both(kind) if isinstance(kind, Kind) else found
    return found
