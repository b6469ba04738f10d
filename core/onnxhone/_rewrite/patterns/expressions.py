"""The expressions that rules are written in."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import Error
from onnxhone._graph.queries import Graph
from onnxhone.dims import Size

if TYPE_CHECKING:
    # `g` takes a captured tensor wherever it takes a value.
    _Value = ir.Value
else:
    _Value = object

REST = "**"  # The key under which a pattern's `**attributes` capture travels.


class Tensor(_Value):
    """A value in a rule. Python's operators are given to it by the table in `syntax`.

    Of a captured one, `shape`, `rank` and `dtype` can be asked; an unknown one ends the match.
    """

    __array_ufunc__ = None  # So that `array * x` comes here too.
    __hash__ = object.__hash__

    @property  # type: ignore[misc]
    def shape(self) -> tuple[Size, ...]:  # type: ignore[override]
        raise _not_captured()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property  # type: ignore[misc]
    def dtype(self) -> ir.DataType:
        raise _not_captured()

    def named(self, name: str) -> Tensor:
        """In a replacement: gives an inner value this name, made unique."""
        raise Error("only the result of an operator in a replacement can be named")

    if TYPE_CHECKING:

        def _binary(self, other: Any) -> Tensor: ...
        def _unary(self) -> Tensor: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _binary
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _binary
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __lshift__ = __rshift__ = _binary
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __getitem__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __neg__ = __pos__ = __invert__ = __abs__ = __floor__ = __ceil__ = _unary


def _not_captured() -> Error:
    return Error("g answers for captured values only, not for expressions built from them")


@dataclass(frozen=True, eq=False)
class Kind:
    """What a capture must be, and what the body gets for it."""

    wanted: str = ""
    test: Callable[[Graph, ir.Value], bool] | None = None
    convert: Callable[[Graph, ir.Value], Any] | None = None
    constant: bool = False
    scalar: bool = False  # Like a number in a pattern, it must not raise the rank.
    operators: frozenset[str] = frozenset()

    def both(self, other: Kind) -> Kind:
        first, second = self.test, other.test
        return Kind(
            " and ".join(filter(None, (self.wanted, other.wanted))),
            (lambda g, x: first(g, x) and second(g, x)) if first and second else first or second,
            other.convert or self.convert,
            self.constant or other.constant,
            self.scalar or other.scalar,
            other.operators or self.operators,
        )


class Spellings(Protocol):
    """An extractor, as far as an expression knows it."""

    key: str
    operators: frozenset[str]


class Capture(Tensor):
    """A parameter of a pattern: any value or attribute or, if it is called, an operator."""

    def __init__(self, name: str, kind: Kind, optional: bool, variadic: bool) -> None:
        self.key, self.kind, self.optional, self.variadic = name, kind, optional, variadic

    def __call__(self, *inputs: Any, **attributes: Any) -> Tensor:
        return Output(Application("", "", inputs, attributes, 1, users_line(), self), 0)

    @property
    def operators(self) -> frozenset[str]:
        if not self.kind.operators:
            raise Error(
                f"the pattern calls {self.key}, so the body must say which operators it stands "
                f"for, as in `{self.key}: Unary`"
            )
        return self.kind.operators


class Bound(Tensor):
    """A captured value, as the body of a rule gets it."""

    def __init__(self, g: Graph, value: ir.Value) -> None:
        self._g, self.value = g, value

    @property  # type: ignore[misc]
    def shape(self) -> tuple[Size, ...]:  # type: ignore[override]
        return self._g.get_shape(self.value)

    @property  # type: ignore[misc]
    def dtype(self) -> ir.DataType:
        return self._g.get_type(self.value)


class Approx(Tensor):
    def __init__(self, number: float, rtol: float) -> None:
        self.number, self.rtol = number, rtol


class Choice(Tensor):
    """Any of the options. In a replacement, `pick` chooses by the type of `operands`."""

    def __init__(
        self,
        options: Sequence[Any],
        pick: Callable[[ir.DataType], int] | None = None,
        operands: Sequence[Any] = (),
    ) -> None:
        self.options, self.pick, self.operands = options, pick, operands

    def named(self, name: str) -> Tensor:
        return Choice([option.named(name) for option in self.options], self.pick, self.operands)


class Marked(Tensor):
    """`inner`, whose value is also captured, or must have no other use."""

    def __init__(self, inner: Any, capture: Capture | None = None, alone: bool = False) -> None:
        self.inner, self.capture, self.alone = inner, capture, alone


class Chain(Tensor):
    """`inner`, after at least `least` nodes that `step` stands for."""

    def __init__(self, step: Capture | Spellings, inner: Any, least: int, alone: bool) -> None:
        self.step, self.inner, self.least, self.alone = step, inner, least, alone


@dataclass(eq=False)
class Application:
    op_type: str
    domain: str
    inputs: Sequence[Any]
    attributes: dict[str, Any]
    outputs: int
    location: str
    # What stands for the operator, if it is not named. In a replacement, the node to copy.
    via: Capture | Spellings | ir.Node | None = None
    version: int | None = None
    shared: bool = False  # Its node is only looked at, so it may stay for other users.
    whole: bool = False  # It stands for all the outputs of its node, however many.
    names: dict[int, str] = field(default_factory=dict)  # Of the outputs, in a replacement.

    @functools.cached_property
    def name(self) -> str:
        if self.via is not None and not isinstance(self.via, ir.Node):
            return self.via.key
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type

    @functools.cached_property
    def operators(self) -> frozenset[str]:
        """Those of the nodes that it can match."""
        if self.via is not None and not isinstance(self.via, ir.Node):
            return self.via.operators
        return frozenset([self.name, ops.MIRRORED.get(self.name, self.name)])

    @functools.cached_property
    def variadic(self) -> bool:
        return any(isinstance(expr, Capture) and expr.variadic for expr in self.inputs)


class Output(Tensor):
    def __init__(self, application: Application, index: int) -> None:
        self.application, self.position = application, index

    def named(self, name: str) -> Tensor:
        self.application.names[self.position] = name
        return self


class Smaller(Tensor):
    """A replacement that is wanted only if it leaves fewer nodes."""

    def __init__(self, result: Any) -> None:
        self.result = result


def is_whole(expr: Any) -> bool:
    return isinstance(expr, Output) and expr.application.whole


def parts(expr: Any) -> Sequence[Any]:
    """The expressions directly inside one."""
    if isinstance(expr, Choice):
        return expr.options
    if isinstance(expr, Marked | Chain):
        return [expr.inner]
    return expr.application.inputs if isinstance(expr, Output) else ()


def applications(exprs: Sequence[Any], first_only: bool = False) -> Iterator[Application]:
    """Each operator in some expressions, once; with `first_only`, not those of later options."""
    seen, pending = set[Application](), list(exprs)
    while pending:
        expr = pending.pop()
        if isinstance(expr, Output):
            if expr.application in seen:
                continue
            seen.add(expr.application)
            yield expr.application
        pending += parts(expr)[: 1 if first_only and isinstance(expr, Choice) else None]


def users_line() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
