"""All that a run's result must satisfy: a backend, the user's demands, and an opset to come."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import Error, NoMatch, one_line
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.facts import TRACKED_TYPES, UNKNOWN
from onnxhone._target.backends.backend import Backend, OnFallback, WrongResult, too_many_axes
from onnxhone._target.conversion import Conversion, is_redefined

_MOST_FOLDED, _MOST_SIZES = 8, 128  # How far back a node is followed to constants, or to shapes.
_UNFOLDED = ops.QUANTIZATION | ops.RANDOM


@dataclass(frozen=True)
class Target:
    backend: Backend | None = None
    lowered: frozenset[str] = frozenset()
    rank: int | None = None
    opset: int | None = None  # The model is about to be converted to this.
    # Advice only bars rewrites, and of other domains only those operators that it lists.
    advice: bool = False
    named: Any = None  # The backend as the user gave it, to find its other releases by.
    any_integers: bool = False  # Whether the fallback may have all arithmetic on integers.

    def __bool__(self) -> bool:
        return bool(self.backend or self.lowered or self.rank is not None or self.opset)

    @property
    def max_rank(self) -> int | None:
        limits = self.rank, self.backend and self.backend.max_rank
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def key(self, name: str, default: Any = None) -> Any:
        """A key of the backend's file."""
        return self.backend._table.get(name, default) if self.backend else default

    def with_any_type(self) -> "Target":
        """For the rewrites that come before types are narrowed."""
        backend = copy.copy(self.backend)
        if backend is not None:
            backend._types = None
        return replace(self, backend=backend, any_integers=True)

    def demand(self, g: Graph, node: ir.Node) -> str | None:
        """Which of the user's demands a node fails."""
        if operator_name(node) in self.lowered:
            return "--lower-op names it"
        if self.opset and is_redefined(g, node, self.opset):
            try:
                Conversion(g, node, self.opset)
            except NoMatch as obstacle:
                return str(obstacle)
        return None if self.rank is None else too_many_axes(g, node, self.rank)

    def refusal(self, g: Graph, node: ir.Node) -> str | None:
        if fault := self.demand(g, node):
            return fault
        if self.backend is None or (
            self.advice and node.domain and operator_name(node) not in self.key("operators", ())
        ):
            return None
        reason, fallback = _asked(self.backend, g, node), self.backend._fallback
        if not reason or fallback is None or isinstance(reason, WrongResult):
            return reason
        if refused := _asked(fallback, g, node):
            return refused if isinstance(refused, WrongResult) else reason
        is_free = _is_folded(g, node) or self._computes_sizes(g, node)
        is_free = is_free or (self.any_integers and _is_whole(g, node))
        return None if is_free else OnFallback(reason)

    def _computes_sizes(self, g: Graph, node: ir.Node) -> bool:
        """Whether it is integer arithmetic on shapes, all of it on the CPU."""
        values = list(node.outputs)
        for value in values:
            known, producer = g._facts.get(value, UNKNOWN), value.producer()
            if known.values is not None or g.is_constant(value):
                continue
            if producer is None or known.dtype not in TRACKED_TYPES or values[_MOST_SIZES:]:
                return False
            if producer.op_type not in ("Shape", "Size"):
                if producer is not node and self.is_on_device(g, producer):
                    return False
                values += {v: None for v in traversal.all_reads(producer) if v and v not in values}
        return True

    def is_on_device(self, g: Graph, node: ir.Node) -> bool:
        """Whether the backend runs it without its fallback."""
        return self.backend is None or not _asked(self.backend, g, node)

    def avoids(self, node: ir.Node) -> bool:
        return operator_name(node) in self.key("avoid", ())

    @property
    def contextual(self) -> Collection[str]:
        return self.backend.contextual if self.backend else ()

    def __str__(self) -> str:
        return f"the backend {self.backend}" if self.backend else "the target"


def _asked(backend: Backend, g: Graph, node: ir.Node) -> str | None:
    try:
        return backend.refusal(g, node)
    except NoMatch:
        return None
    except Exception as error:
        raise Error(f"the backend {backend} raised {one_line(error)}") from error


def _is_folded(g: Graph, node: ir.Node) -> bool:
    """Whether the engine computes it once, as it loads. A weight stays quantized."""
    nodes: list[ir.Node | None] = [node]
    for one in nodes:
        if one is None or one.op_type in _UNFOLDED or nodes[_MOST_FOLDED:]:
            return False
        nodes += [v.producer() for v in traversal.all_reads(one) if v and not g.is_constant(v)]
    return True


def _is_whole(g: Graph, node: ir.Node) -> bool:
    values = (value for value in (*node.inputs, *node.outputs) if value)
    return all(g._facts.get(value, UNKNOWN).dtype in TRACKED_TYPES for value in values)
