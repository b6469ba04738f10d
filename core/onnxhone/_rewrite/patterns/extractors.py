"""Extractors: several spellings read as one thing, and the simplest of them built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._errors import Error, NoMatch
from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.patterns.binding import query
from onnxhone._rewrite.patterns.expressions import Application, Output, Tensor, users_line

Reader = Callable[[Graph, ir.Node], Sequence[Any] | None]


class Extractor:
    """Called in a pattern, it matches its arguments against the fields that it reads from a node.

    Called in a body, it builds.
    """

    def __init__(self, operators: Iterable[str], reader: Reader, shallow: bool) -> None:
        self.operators = frozenset(operators)
        self.key, self.__doc__ = reader.__name__, reader.__doc__
        self.reader, self.shallow = reader, shallow
        self._builder: Callable[..., Any] | None = None

    def __call__(self, *fields: Any) -> Tensor:
        return Output(Application("", "", fields, {}, 1, users_line(), self), 0)

    def builder(self, build: Callable[..., Any]) -> Callable[..., Any]:
        """Marks the function that takes `g` and the fields, and gives an expression or a value."""
        self._builder = build
        return build

    @query
    def read(self, g: Graph, node: ir.Node | None) -> Sequence[Any] | None:
        """For a class pattern: the fields of a node, or None if it is no such thing."""
        if node is None or operator_name(node) not in self.operators:
            return None
        try:
            return self.reader(g, node)
        except NoMatch:
            return None

    def spell(self, g: Builder, *fields: Any) -> Any:
        if self._builder is None:
            raise Error(f"the extractor {self.key} has no builder, so it belongs in a pattern")
        return self._builder(g, *fields)


def extractor(*operators: str, shallow: bool = False) -> Callable[[Reader], Extractor]:
    """Make an extractor of a function that takes `g` and a node of one of these operators.

    It returns the fields, with the tensor that is worked on first, or ends with `require`.
    `shallow` promises that the first field is an input of the node itself, which speeds matching.
    """
    return lambda reader: Extractor(operators, reader, shallow)
