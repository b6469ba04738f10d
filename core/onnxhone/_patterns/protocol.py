"""The match/apply protocol."""

from __future__ import annotations

import enum
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone._graph.queries import Graph


class Priority(enum.IntEnum):
    """The scheduler's stages. Each joins when all lower ones have gone quiet."""

    NORMALIZE = 0
    FUSE = 10
    FINISH = 20


class Miss(NamedTuple):
    """Why a pattern did not match. `reached` of its `size` nodes did, if it can tell."""

    node: ir.Node | None
    reason: str
    location: str
    reached: int = 0
    size: int = 0


# Set only while the pattern that is being explained is matching.
listener: ContextVar[Callable[[Miss], None] | None] = ContextVar("listener", default=None)


class PatternOptimization:
    """A stateless rewrite. The first line of the docstring states the identity that it rests on."""

    roots: Sequence[str] = ()  # "Op" or "domain::Op"; with none, `match` sees every node.
    priority: int = Priority.NORMALIZE
    min_opset: int = 0

    @property
    def name(self) -> str:
        name = type(self).__name__
        return name.removesuffix("Pattern") or name

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        """Only reads. `matched` holds this pattern's earlier matches of the round."""
        raise NotImplementedError(f"{self.name} has no method match")

    def none(self, node: ir.Node | None = None, reason: str = "") -> MatchResult | None:
        """No match: returns None. `onnxhone explain` shows the reason and the caller's line."""
        if (listen := listener.get()) is not None:
            listen(Miss(node, str(reason) or "no reason given", caller()))
        return None

    def _root_names(self) -> list[str]:
        return [self.roots] if isinstance(self.roots, str) else list(self.roots or ())

    def _origin(self) -> str:
        plain = [
            item for item in vars(self).items() if isinstance(item[1], str | int | float | tuple)
        ]
        code = type(self).match.__code__
        return f"{code.co_filename}:{code.co_firstlineno}:{type(self).__qualname__}:{plain}"

    def _identity(self) -> str:
        return first_line(type(self).__doc__)


class MatchResult:
    """The nodes that a pattern found, and the function that stages their replacement.

    `apply` is called with `g` and the nodes. `benefit` ranks overlapping matches. With
    `only_if_smaller`, the rewrite is declined unless it leaves fewer nodes.
    """

    def __init__(
        self,
        pattern: PatternOptimization,
        nodes: Iterable[ir.Node | None],
        apply: Callable[..., Any],
        *,
        benefit: float | None = None,
        only_if_smaller: bool = False,
    ) -> None:
        self.pattern, self.nodes, self.apply = pattern, list(nodes), apply
        if not all(node is None or isinstance(node, ir.Node) for node in self.nodes):
            raise TypeError("the nodes of a MatchResult must be nodes, or None")
        self.benefit = sum(n is not None for n in self.nodes) if benefit is None else float(benefit)
        self.only_if_smaller = only_if_smaller


class UnmetError(Exception):
    """A guard did not hold."""

    def __init__(self, reason: str, location: str) -> None:
        super().__init__(reason)
        self.location = location


def require(condition: object, reason: str = "a requirement is not met") -> None:
    """End the match, or decline the rewrite, unless `condition` holds."""
    if not condition:
        raise UnmetError(reason, caller() if listener.get() else "")


def caller(depth: int = 2) -> str:
    frame = sys._getframe(depth)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def first_line(docstring: str | None) -> str:
    return inspect.cleandoc(docstring or "").partition("\n")[0]
