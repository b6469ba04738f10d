"""What an engine gets wrong or cannot run, where a table cannot say it."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import onnx_ir as ir

from onnxhone import Backend, Graph, NoMatch
from onnxhone_backends.drivers import Opened

Test = Callable[[Graph, ir.Node], object]


class Faults:
    """An engine's faults, by operator: "Op" or "domain::Op"."""

    def __init__(self) -> None:
        self._known: dict[str, list[tuple[Test, str]]] = defaultdict(list)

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
    driver: ClassVar[Callable[[Path, int], Opened] | None] = None

    def open(self, path: Path) -> Opened:
        driver = type(self).driver
        return driver(path, self.threads) if driver else super().open(path)

    def refusal(self, g: Graph, node: ir.Node) -> str | None:
        reason = super().refusal(g, node)
        for faults in self.faults:
            reason = reason or faults.find(g, node)
        return reason


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def has_negative(g: Graph, value: ir.Value | None) -> bool:
    """Whether it is a constant with a negative element."""
    numbers = g.get_computed_constant(value) if g.is_constant(value) else None
    return numbers is not None and bool((numbers < 0).any())


def crops(g: Graph, pad: ir.Node) -> bool:
    return any(width < 0 for width in g.get_constant_or_attribute(pad, "pads") or ())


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
