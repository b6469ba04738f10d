"""The match/apply protocol."""

from __future__ import annotations

import contextlib
import enum
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from contextvars import ContextVar
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone._errors import NoMatch
from onnxhone._graph.queries import Graph


class Priority(enum.IntEnum):
    """The scheduler's stages. Each joins when all lower ones have gone quiet.

    From ADAPT on, the earlier stages are over, so nothing undoes a form that suits an engine.
    NARROW is offered only the nodes that would keep 32 bits as floats are narrowed, and LOWER only
    those that the backend refuses.
    """

    NORMALIZE = 0
    FUSE = 10
    FINISH = 20
    ADAPT = 40
    NARROW = 50
    LOWER = 60


# The exceptions to "the same model" that a pattern may declare in `assumes`.
ASSUMPTIONS = {
    "non_empty": "no size of an input is 0",
    "finite": "the inputs hold no infinity or NaN, and nothing overflows",
    "no_nan": "no input holds a NaN",
    "small_scores": "attention's scores lie within 1,000 of 0",
    "no_overflow": "nothing overflows or vanishes on the way to the original's result",
}


class Miss(NamedTuple):
    """Why a pattern did not match. `reached` of its `size` nodes did, if it can tell."""

    node: ir.Node | None
    reason: str
    location: str
    reached: int = 0
    size: int = 0
    remedy: str = ""


# Set only while the pattern that is being explained is matching.
listener: ContextVar[Callable[[Miss], None] | None] = ContextVar("listener", default=None)


class PatternOptimization:
    """A stateless rewrite. The first line of the docstring states the identity that it rests on."""

    roots: Collection[str] = ()  # "Op" or "domain::Op"; with none, `match` sees every node.
    priority: int = Priority.NORMALIZE
    min_opset: int = 0
    assumes: str | Sequence[str] = ()  # Keys of ASSUMPTIONS.
    tolerance: float = 0.0  # Of the largest magnitude, if it departs by more than rounding.
    quantized: bool = False  # Whether it means to touch QuantizeLinear and DequantizeLinear.
    plainer: bool = False  # Whether, as a lowering, it gives its operator in a form nearer the end.
    aliases: str | Sequence[str] = ()  # Other names that select it.
    examples: str | Sequence[str] = ()  # Small models in ONNX's text syntax, for the prover.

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
        return sorted(self.roots) if isinstance(self.roots, Set) else listed(self.roots or ())

    def _operator_names(self) -> list[str]:
        """Those that it is known to look for."""
        return self._root_names()

    def _origin(self) -> str:
        plain = [
            item for item in vars(self).items() if isinstance(item[1], str | int | float | tuple)
        ]
        code = type(self).match.__code__
        return f"{code.co_filename}:{code.co_firstlineno}:{type(self).__qualname__}:{plain}"

    def _file(self) -> str:
        """That of its own code."""
        functions = (one for one in vars(type(self)).values() if inspect.isfunction(one))
        return next(functions, type(self).match).__code__.co_filename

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


# It is told of each guard: its place, its purpose and whether it holds. It says if that one counts.
Auditor = Callable[[str, str, bool], bool]
_auditor: ContextVar[Auditor | None] = ContextVar("auditor", default=None)


@contextlib.contextmanager
def audited(auditor: Auditor | None) -> Iterator[None]:
    """For the prover. With None, every guard counts."""
    token = _auditor.set(auditor)
    try:
        yield
    finally:
        _auditor.reset(token)


def ignores_profit(place: str, purpose: str, holds: bool) -> bool:
    return purpose != "profit"


def require(
    condition: object,
    reason: str = "a requirement is not met",
    *,
    rounding: bool = False,
    remedy: str = "",
) -> None:
    """End the match, or decline the rewrite, unless `condition` holds.

    `rounding` marks a guard that keeps precision or range, and is needless over the real numbers.
    `remedy` names the flags that would make the condition hold.
    """
    if not condition or _auditor.get():
        _guard(bool(condition), reason, "rounding" if rounding else "truth", remedy)


def prefer(condition: object, reason: str = "it would not pay") -> None:
    """As `require`, for a guard about profit: the rewrite would be right without it."""
    if not condition or _auditor.get():
        _guard(bool(condition), reason, "profit")


def heeds_profit() -> bool:
    """The prover does not: a rewrite that does not pay on a small model may pay on a large one."""
    audit = _auditor.get()
    return audit is None or audit("", "profit", True)


def _guard(holds: bool, reason: str, purpose: str, remedy: str = "") -> None:
    audit = _auditor.get()
    if (audit is None or audit(caller(3), purpose, holds)) and not holds:
        raise NoMatch(reason, caller(3) if listener.get() else "", remedy)


def listed(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def caller(depth: int = 2) -> str:
    frame = sys._getframe(depth)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def first_line(docstring: str | None) -> str:
    return inspect.cleandoc(docstring or "").partition("\n")[0]
