"""The expressions that rules are written in, and `op`, which makes them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from onnxhone._errors import Error, suggestion
from onnxhone._io.validation import NEWEST, schema
from onnxhone._operators import signatures

REST = "**"  # The key under which a pattern's `**attributes` capture travels.


class Expr:
    """A value in a rule. Python's operators are given to it by the table in `syntax`."""

    __array_ufunc__ = None  # So that `array * x` comes here too.
    __hash__ = object.__hash__


class Capture(Expr):
    """A parameter of a pattern: it stands for any value or attribute."""

    def __init__(self, name: str, optional: bool = False, variadic: bool = False) -> None:
        self.name, self.optional, self.variadic = name, optional, variadic


class Bound(Expr):
    """A captured value, as the body of a rule gets it."""

    def __init__(self, value: ir.Value) -> None:
        self.value = value


class Approx(Expr):
    def __init__(self, number: float, rtol: float) -> None:
        self.number, self.rtol = number, rtol


class Choice(Expr):
    """Any of the options. In a replacement, `pick` chooses by the type of `operands`."""

    def __init__(
        self,
        options: Sequence[Any],
        pick: Callable[[ir.DataType], int] | None = None,
        operands: Sequence[Any] = (),
    ) -> None:
        self.options, self.pick, self.operands = options, pick, operands


@dataclass(eq=False)
class Application:
    op_type: str
    domain: str
    inputs: Sequence[Any]
    attributes: dict[str, Any]
    outputs: int
    location: str

    @functools.cached_property
    def name(self) -> str:
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type


class Output(Expr):
    def __init__(self, application: Application, index: int) -> None:
        self.application, self.index = application, index


class Operators:
    """`op.Add(x, y)` and every other operator; `outputs=2` gives a tuple of two."""

    def __init__(self, domain: str = "") -> None:
        self._domain = domain

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        domain = self._domain
        known = _attribute_names(op_type, domain)

        def apply(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            for name in attributes.keys() - known - {REST} if known is not None else ():
                raise Error(f"{op_type} has no attribute {name!r}{suggestion(name, known or ())}")
            application = Application(op_type, domain, inputs, attributes, outputs, _users_line())
            results = tuple(Output(application, index) for index in range(outputs))
            return results[0] if outputs == 1 else results

        setattr(self, op_type, apply)
        return apply

    def domain(self, name: str) -> Operators:
        """The operators of another domain."""
        return Operators("" if name == "ai.onnx" else name)

    def either(self, *options: Any) -> Any:
        """In a pattern: the first of the options that matches. The others' captures are None."""
        return Choice(options)

    def optional(self, node: Any) -> Any:
        """In a pattern: this node, or else just its first input."""
        if not isinstance(node, Output) or not node.application.inputs:
            raise Error(
                "op.optional takes an operator with an input, as in op.optional(op.Cast(x))"
            )
        return Choice([node, node.application.inputs[0]])

    def approx(self, number: float, rtol: float = 1e-6) -> Any:
        """In a pattern: a constant within a relative tolerance of `number`."""
        return Approx(number, rtol)


def _attribute_names(op_type: str, domain: str) -> set[str] | None:
    """The keywords that an operator takes in any opset; None for a domain that onnx lacks."""
    if domain not in NEWEST:
        return None
    defined = signatures.newest_schema(op_type, domain)
    if defined is None:
        known = {s.name for s in onnx.defs.get_all_schemas() if s.domain == domain}
        raise Error(f"there is no operator {op_type!r}{suggestion(op_type, known)}")
    names = set(signatures.input_positions(op_type, domain))
    while defined is not None:
        names.update(defined.attributes)
        defined = schema(op_type, domain, defined.since_version - 1)
    return names


def _users_line() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


op = Operators()
