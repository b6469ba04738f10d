"""What an engine gets wrong or cannot run, where a table cannot say it."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import onnx_ir as ir

from onnxhone import Backend, Graph, NoMatch, WrongResult
from onnxhone_backends.drivers import Opened, version_of

RECURRENCES = "GRU LSTM RNN"
Test = Callable[[Graph, ir.Node], object]


class Faults:
    """An engine's faults, by operator: "Op" or "domain::Op"."""

    def __init__(self) -> None:
        self._known: dict[str, list[tuple[Test, str]]] = defaultdict(list)

    def wrong(self, operators: str, reason: str) -> Callable[[Test], Test]:
        """As `of`, for a fault that gives a wrong result and no error."""
        return self.of(operators, WrongResult(reason))

    def of(self, operators: str, reason: str) -> Callable[[Test], Test]:
        """Decorates a test that is true of the nodes that have this fault."""

        def add(test: Test) -> Test:
            for operator in operators.split():
                self._known[operator].append((test, reason))
            return test

        return add

    def find(self, g: Graph, node: ir.Node) -> str | None:
        """A test that asks about something unknown finds no fault."""
        name = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
        for test, reason in self._known.get(name, ()):
            with contextlib.suppress(NoMatch):
                if test(g, node):
                    return reason
        return None


class Engine(Backend):
    """A table, and faults beyond it."""

    faults: ClassVar[tuple[Faults, ...]] = ()

    def refusal(self, g: Graph, node: ir.Node) -> str | None:
        reason = super().refusal(g, node)
        for faults in self.faults:
            reason = reason or faults.find(g, node)
        return reason


class Driven(Engine):
    """An engine that a library of its own runs."""

    libraries: ClassVar[tuple[str, ...]]
    driver: ClassVar[Callable[[Path, int], Opened]]

    def open(self, path: Path) -> Opened:
        return type(self).driver(path, self.threads)

    def engine_version(self) -> str | None:
        return version_of(self.libraries)


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def nodes_before(g: Graph, nodes: list[ir.Node], operators: str) -> list[ir.Node]:
    """Those that a path through these operators leads back to."""
    for operator in operators.split():
        found = (g.node_before(value, operator) for node in nodes for value in node.inputs)
        nodes = [node for node in found if node is not None]
    return nodes


def has_lengths(g: Graph, recurrence: ir.Node) -> bool:
    """Whether some samples may be shorter than the others."""
    lengths = operand(recurrence, 4)
    if lengths is None:
        return False
    steps = g.get_shape(recurrence.inputs[0])[g.get_attribute(recurrence, "layout") or 0]
    source = g.node_before(lengths, "Expand")
    each = g.get_symbolic_value(source.inputs[0] if source else lengths)
    return {*(each if isinstance(each, tuple) else [each])} != {steps}


def has_negative(g: Graph, value: ir.Value | None) -> bool:
    """Whether it is a constant with a negative element."""
    numbers = g.get_computed_constant(value) if g.is_constant(value) else None
    return numbers is not None and bool((numbers < 0).any())


def crops(g: Graph, pad: ir.Node) -> bool:
    return any(width < 0 for width in g.get_constant_or_attribute(pad, "pads") or ())


def squeezes_free_sizes(g: Graph, squeeze: ir.Node) -> bool:
    has_axes = "axes" in squeeze.attributes or operand(squeeze, 1) is not None
    return not has_axes and not all(isinstance(n, int) for n in g.get_shape(squeeze.inputs[0]))


def has_broadcast_weights(g: Graph, norm: ir.Node) -> bool:
    """Whether a norm's scale or bias is known not to have the shape of the normalized axes."""
    x, *weights = norm.inputs
    if not g.has_shape(x):
        return False
    shape = g.get_shape(x)[g.get_axis(norm) :]
    return any(
        g.get_rank(weight) != len(shape)
        or any(n == 1 != m for n, m in zip(g.get_shape(weight), shape))
        for weight in weights
        if weight is not None and g.has_shape(weight)
    )
