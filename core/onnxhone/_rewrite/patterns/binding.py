"""What the body of a rule gets for the graph, its values and its nodes, and the way back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph.queries import Graph
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.patterns.expressions import Application, Bound, Output, Tensor, users_line

F = TypeVar("F", bound=Callable[..., Any])


class Scope:
    """`g` for one call of a body. Each value is wrapped once, so `x is y` tells if two are one."""

    def __init__(self, g: Graph) -> None:
        self._g = g
        self._bound: dict[ir.Value, Bound] = {}

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._g, name)
        if not callable(found):
            return found
        return lambda *args, **kwargs: found(*map(unwrapped, args), **kwargs)

    def wrapped(self, captured: Any) -> Any:
        if type(captured) is tuple:
            return tuple(map(self.wrapped, captured))
        if not isinstance(captured, ir.Value):
            return captured
        if captured not in self._bound:
            self._bound[captured] = Bound(self._g, captured)
        return self._bound[captured]


def unwrapped(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        if not isinstance(argument, Bound):
            raise Error("g answers for captured values only, not for expressions built from them")
        return argument.value
    if isinstance(argument, Scope):
        return argument._g
    if type(argument).__name__ == "Weight":
        if argument.value is None:
            raise Error("g answers for a captured weight only, not for one computed from it")
        return argument.value
    return argument


def query(function: F) -> F:
    """Lets a rule's body call a function that is written on `g`, values and nodes."""

    @functools.wraps(function)
    def unwrapping(*args: Any, **kwargs: Any) -> Any:
        return function(*map(unwrapped, args), **kwargs)

    return cast(F, unwrapping)


class Op:
    """What an operator variable matched: a node, or the nodes of a chain, first to last.

    Calling it builds the same again on other inputs. Attributes, and inputs that the pattern did
    not mention, stay unless a keyword replaces them. `f["axis"]` reads one of those.
    """

    def __init__(self, scope: Scope, nodes: Sequence[ir.Node], arity: int = 1) -> None:
        self._scope, self.nodes, self._arity = scope, nodes, arity

    @property
    def node(self) -> ir.Node:
        return self.nodes[-1]

    @property
    def name(self) -> str:
        """ "Op" or "domain::Op"."""
        return operator_name(self.node)

    @property
    def output(self) -> Tensor:
        return cast(Tensor, self._scope.wrapped(self.node.outputs[0]))

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return cast(tuple[Tensor, ...], self._scope.wrapped(tuple(self.nodes[0].inputs)))

    def __getitem__(self, operand: str) -> Any:
        return self._scope._g.get_constant_or_attribute(self.node, operand)

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[Op]:
        return (Op(self._scope, [node], self._arity) for node in self.nodes)

    def __call__(self, *inputs: Any, **changes: Any) -> Tensor:
        for node in self.nodes:
            carried = self._scope.wrapped(tuple(node.inputs[max(self._arity, len(inputs)) :]))
            skipped = [None] * (self._arity - len(inputs)) if carried else []
            application = Application(
                node.op_type,
                node.domain,
                [*inputs, *skipped, *carried],
                self._scope._g.get_attributes(node) | changes,
                len(node.outputs),
                users_line(),
                node,
            )
            inputs = (Output(application, 0),)
        return cast(Tensor, inputs[0])
