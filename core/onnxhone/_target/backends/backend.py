"""`Backend`: which nodes an engine refuses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph.queries import Graph
from onnxhone._model.operators import signatures
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.signatures import NEWEST_OPSET
from onnxhone._target.backends import runtime
from onnxhone._target.backends import table as tables
from onnxhone._target.backends.table import TYPE_NAMES, Table


class WrongResult(str):
    """The reason for refusing a node that the engine would load, and compute wrongly."""


class OnFallback(str):
    """The reason for refusing a node that the backend's fallback runs in its place."""


class Backend:
    """What an engine runs. It takes the keys of a backend's file: `Backend("npu", max_rank=4)`.

    A subclass may name a `file` instead, and overrides `refusal` for what a table cannot say.
    """

    file: ClassVar[Path | None] = None
    # Operators whose refusal depends on the nodes before them.
    contextual: ClassVar[Collection[str]] = ()
    # Whether a run without a backend is warned when a change of opset loses a kernel here.
    is_reference: ClassVar[bool] = False
    threads = 0  # For `open`. 0 leaves it to the engine.
    _fallback: Backend | None = None

    def __init__(self, name: str | None = None, **keys: Any) -> None:
        if name is None and self.file is not None:
            self._adopt(tables.read(self.file), self.file.parent)
        else:
            named = keys if name is None else {"name": name, **keys}
            self._adopt(tables.checked(named, repr(name)), Path())

    def _adopt(self, table: Table, folder: Path, version: str | None = None) -> None:
        self._table, self._folder = table, folder
        self.name: str = table["name"]
        self.version = version
        self.max_rank: int | None = table.get("max_rank")
        self._supported = frozenset(table["supported"]) if "supported" in table else None
        self._unsupported = frozenset(table.get("unsupported", ()))
        self._operators: Mapping[str, Any] = table.get("operators", {})
        self._types = frozenset(table["types"]) if "types" in table else None

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    def refusal(self, g: Graph, node: ir.Node) -> str | None:
        """Why the engine cannot run this node, or None if it can. It may be a `WrongResult`."""
        reason = self._table_refusal(g, node)
        is_silent = reason and operator_name(node) in self._table.get("wrong", ())
        return WrongResult(reason) if is_silent else reason

    def _table_refusal(self, g: Graph, node: ir.Node) -> str | None:
        name = operator_name(node)
        listed = name in self._operators or name in (self._supported or ())
        if name == "Constant" and name not in self._unsupported:
            return None
        if name in self._unsupported or not (listed or self._takes_unlisted(g, node)):
            return "the operator is not supported"
        if self.max_rank is not None and (fault := too_many_axes(g, node, self.max_rank)):
            return fault
        for value in (*node.inputs, *node.outputs) if self._types is not None else ():
            typed = g.has_type(value) and not g.is_constant(value)
            if typed and (dtype := TYPE_NAMES[g.get_type(value)]) not in (self._types or ()):
                return f"the type {dtype} is not supported"
        limits = self._operators.get(name)
        if not limits:
            return None
        opset = g.main_opset
        spans = ((one, one.get("opsets", (opset, opset))) for one in tables.listed_limits(limits))
        faults = [_fault(g, node, one) for one, (low, high) in spans if low <= opset <= high]
        if not faults:
            return f"it does not run at opset {opset}"
        return faults[0] if all(faults) else None

    def installed_version(self) -> str | None:
        """The release to write for when the user names none. None stands for the newest."""
        return None

    def open(self, path: Path) -> Callable[[Mapping[str, Any]], Any]:
        """The model in this file, as a function from inputs to outputs in the graph's order.

        It is called in a process of its own. An ImportError says that the engine is not installed.
        """
        provider = self._table.get("provider")
        if provider is None:
            raise Error(self._closed())
        session = runtime.session(path, provider, intra_op_num_threads=self.threads)
        return lambda feeds: session.run(None, feeds)

    def engine_version(self) -> str | None:
        """Of the engine that `open` uses. What it imports is then at hand for each model."""
        return runtime.version() if "provider" in self._table else None

    def _closed(self) -> str:
        """Why it cannot open a model, if it cannot."""
        if "provider" in self._table or type(self).open is not Backend.open:
            return ""
        return (
            f"the backend {self} cannot run a model: it names no `provider` of ONNX Runtime, "
            "and has no method `open`"
        )

    def _takes_unlisted(self, g: Graph, node: ir.Node) -> bool:
        is_standard = g._inference.is_standard(node) or g.main_opset > NEWEST_OPSET
        return g._is_call(node) or (not node.domain and is_standard and self._supported is None)


def too_many_axes(g: Graph, node: ir.Node, most: int) -> str | None:
    ranks = (g.get_rank(value) for value in (*node.inputs, *node.outputs) if g.has_rank(value))
    highest = max(ranks, default=0)
    return f"rank {highest} is above {most}" if highest > most else None


def _fault(g: Graph, node: ir.Node, limit: Table) -> str | None:
    if "types" in limit and g.has_type(data := _data(g, node)):
        dtype = TYPE_NAMES[g.get_type(data)]
        if dtype not in limit["types"]:
            return f"it does not run on {dtype}"
    if "type_constraints" in limit and g._inference.is_standard(node):
        read, written = signatures.type_variables(node, g._inference.opsets.get(node.domain, 1))
        for name, value in (*zip(read, node.inputs), *zip(written, node.outputs)):
            taken = limit["type_constraints"].get(name) if g.has_type(value) else None
            if taken is not None and (dtype := TYPE_NAMES[g.get_type(value)]) not in taken:
                return f"it does not run with {dtype} as {name}"
    for name, allowed in limit.get("attributes", {}).items():
        actual = g.get_attribute(node, name)
        if actual is not None and not any(_same(actual, one) for one in allowed):
            return f"its {name} is {actual!r}"
    for position in limit.get("constant_inputs", ()):
        if any(value and not g.is_constant(value) for value in node.inputs[position:][:1]):
            return f"its input {position} is not a constant"
    if len(node.inputs) > limit.get("max_inputs", len(node.inputs)):
        return f"it has more than {limit['max_inputs']} inputs"
    return too_many_axes(g, node, limit["max_rank"]) if "max_rank" in limit else None


def _data(g: Graph, node: ir.Node) -> ir.Value | None:
    """The first output if an input has its type by the schema, and else the first input."""
    if not node.inputs or not node.outputs:
        return (*node.inputs, *node.outputs)[0]
    if g._inference.is_standard(node):
        inputs, outputs = signatures.type_variables(node, g._inference.opsets.get(node.domain, 1))
        if outputs[0] in inputs or node.op_type == "QuantizeLinear":
            return node.outputs[0]
    return node.inputs[0]


def _same(actual: Any, allowed: Any) -> bool:
    if isinstance(actual, float) and isinstance(allowed, int | float):
        return bool(np.float32(actual) == np.float32(allowed))
    return bool(np.array_equal(actual, allowed))
