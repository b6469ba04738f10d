"""What a run did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone._model.io import traversal
from onnxhone._model.io.carried import model_extras
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.folding import constant_of


class Rewrite(NamedTuple):
    """One change to the graph. Nodes go by name; an unnamed one, by operator and output."""

    number: int
    pack: str
    pattern: str
    node: str
    removed: Sequence[str]
    added: Sequence[str]


class Conflict(NamedTuple):
    """A match that overlapped a better one. Patterns go by `pack:name`."""

    node: str
    loser: str
    winner: str


class Refusal(NamedTuple):
    """A node that the backend does not run, and the flag that would let it be lowered, if any."""

    node: str
    operator: str
    reason: str
    obstacle: str


class Repair(NamedTuple):
    """What an engine did with a node, and what cured that."""

    node: str
    operator: str
    symptom: str
    remedy: str


class EngineCheck(NamedTuple):
    """What the engine gave: the largest error of an output, if one could be measured."""

    version: str | None
    error: float | None
    repairs: Sequence[Repair]
    summary: str


class Tuning(NamedTuple):
    """What --tune found: median seconds of a run, and the flags that make the same choice."""

    before: float
    after: float
    flags: str
    untried: Sequence[str]


class Sketch(NamedTuple):
    """As much of a node as a drawing of it needs."""

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]


@dataclass
class Tally:
    """All that one pattern or core step did."""

    pack: str
    pattern: str
    fired: int = 0
    nodes_saved: int = 0
    seconds: float = 0.0
    identity: str = ""
    tolerance: float = 0.0
    example: tuple[Sequence[Sketch], Sequence[Sketch]] | None = None


@dataclass
class Census:
    """A model in figures. Nodes are counted through subgraphs, with Constant left out."""

    operators: dict[str, int] = field(default_factory=dict)
    opset: int | None = None
    weight_bytes: int = 0
    file_bytes: int | None = None

    @property
    def nodes(self) -> int:
        return sum(self.operators.values())


@dataclass
class Report:
    before: Census = field(default_factory=Census)
    after: Census = field(default_factory=Census)
    seconds: float = 0.0
    rewrites: list[Rewrite] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    patterns: dict[str, Tally] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    error: str | None = None  # Why the run failed.
    verification: Any = None
    backend: str | None = None
    needs: str | None = None  # The oldest release of the engine that takes the result.
    refused: list[Refusal] = field(default_factory=list)
    fallback: list[Refusal] = field(default_factory=list)  # What the backend's fallback runs.
    tuning: Tuning | None = None
    engine: EngineCheck | None = None
    kept_wide: dict[str, list[str]] = field(default_factory=dict)  # Values, by the reason.


def census(model: ir.Model) -> Census:
    operators = Counter(map(operator_name, traversal.walk(model.graph)))
    del operators["Constant"]
    opset, file_bytes = model.opset_imports.get(""), model_extras(model).bytes_on_disk
    return Census(dict(operators.most_common()), opset, weight_bytes(model), file_bytes)


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for _, tensor in weights(model.graph))


def weights(graph: ir.Graph) -> Iterator[tuple[str, ir.TensorProtocol]]:
    """Every initializer and Constant in a graph and its subgraphs, by name."""
    for name, value in graph.initializers.items():
        if value.const_value is not None:
            yield name, value.const_value
    for node in graph:
        if operator_name(node) != "Constant":
            for inner in traversal.subgraphs(node):
                yield from weights(inner)
        elif (tensor := constant_of(node)) is not None:
            yield node.outputs[0].name or "", tensor


def sketch(node: ir.Node) -> Sketch:
    inputs = [value.name or "" for value in node.inputs[:8] if value]
    return Sketch(node.op_type, inputs, [value.name or "" for value in node.outputs[:8]])
