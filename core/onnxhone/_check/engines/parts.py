"""Parts of a model, as models of their own that are fed the true values."""

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._check.running.runner import CannotRunError, Feeds, Runner
from onnxhone._graph import annotation, boundary, links
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import Policy
from onnxhone._model.io import reading, tensors, traversal
from onnxhone._model.operators.facts import UNKNOWN, Fact, fact
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.pipeline import infer


class Part(NamedTuple):
    """Without `sets` of inputs, it can only be loaded."""

    model: ir.Model
    sets: Sequence[Feeds]


def key(node: ir.Node) -> str:
    """What a node goes by in each copy of its model, and after rewrites: its first output."""
    return next((value.name for value in node.outputs if value.name), "")


class Subject:
    """A model that is being examined, with the inputs on which it is."""

    def __init__(self, model: ir.Model, sets: Sequence[Feeds], run: Run) -> None:
        self.model, self.sets, self._run = model, sets, run
        self._values: list[dict[str, Any]] = [dict(feeds) for feeds in sets]

    @functools.cached_property
    def facts(self) -> dict[ir.Value, Fact]:
        return infer(self.model, self._run).facts

    @functools.cached_property
    def derived(self) -> set[ir.Node]:
        """The nodes that compute from sizes and constants alone. Many engines fold those."""
        found = set[ir.Node]()
        for node in self.model.graph:
            fixed = (v.producer() in found or v.is_initializer() for v in self.reads(node))
            if node.op_type in ("Shape", "Size") or (all(fixed) and node.op_type not in ops.RANDOM):
                found.add(node)
        return found

    def with_sets(self, sets: Sequence[Feeds]) -> "Subject":
        return Subject(self.model, sets, self._run)

    def runs(self) -> bool:
        """Whether the reference gets through all sets of inputs."""
        return bool(self._true_values(self.model.graph.outputs))

    def reads(self, node: ir.Node) -> list[ir.Value]:
        """The values of the main graph that a node reads, in its subgraphs too."""
        inner = {v for g in traversal.subgraphs(node) for v in _defined(g)}
        return [value for value in traversal.all_reads(node) if value and value not in inner]

    def ancestors(self, last: Iterable[ir.Node], without: Collection[str] = ()) -> list[ir.Node]:
        """These nodes and all that they need, as far back as the nodes with the keys `without`."""
        found = {node for node in last if key(node) not in without}
        for node in reversed(self.model.graph):
            if node in found:
                earlier = filter(None, (value.producer() for value in self.reads(node)))
                found.update(before for before in earlier if key(before) not in without)
        return [node for node in self.model.graph if node in found]

    def part(self, nodes: Collection[ir.Node], fixed_sizes: bool = False) -> Part | None:
        """None if these nodes give nothing that an engine could return."""
        inside = self._with_sequences(nodes)
        inputs, outputs = self._inputs(inside), self._outputs(inside)
        if not outputs:
            return None
        sets = self._true_values(inputs)
        editor = Editor(infer(reading.copy(self.model), self._run), Policy(), shares=False)
        twins = {value.name: value for value in traversal.values(editor.model.graph)}
        names: dict[Any, str] = {}
        for value in (*inputs, *outputs):
            if not value.is_graph_output() or value in inputs:
                array = sets[0].get(value.name or "") if sets else None
                _declare(twins[value.name], self.facts.get(value, UNKNOWN), array)
        for value in inputs:
            _name_sizes(twins[value.name], self.facts.get(value, UNKNOWN), names)
        boundary.cut(editor, *([twins[v.name] for v in side] for side in (inputs, outputs)))
        for value in inputs if sets else ():
            first, *others = (feeds[value.name or ""] for feeds in sets)
            if self._is_folded(value, inside) and all(np.array_equal(first, x) for x in others):
                boundary.fix_input(editor, twins[value.name], tensors.from_array(first))
        for value in editor.model.graph.inputs if fixed_sizes and sets else ():
            if value.name in sets[0]:
                value.shape = ir.Shape(np.shape(sets[0][value.name]))
        given = [value.name for value in editor.model.graph.inputs]
        sets = [{name: x for name, x in feeds.items() if name in given} for feeds in sets]
        return Part(editor.model, sets)

    def entered(self, owner: str, attribute: str) -> "Subject | None":
        """The model that ends with one pass through a subgraph of the node with this key."""
        graph = (model := reading.copy(self.model)).graph
        node = next((node for node in graph if key(node) == owner), None)
        if node is None or attribute not in node.attributes or node.domain:
            return None
        body: ir.Graph = node.attributes[attribute].value
        before = list(graph)[: list(graph).index(node)]
        moved, results = list(body), [v for v in body.outputs if v.producer() in set(body)]
        for formal, actual in zip(body.inputs, _first_trip(node, body, before)):
            for user, position in list(links.uses(formal)):
                links.set_input(user, position, actual)
        body.outputs.clear()
        for name, value in list(body.initializers.items()):
            del body.initializers[name]
            graph.initializers.add(value)
        links.reorder(graph, [*before, *moved])
        graph.outputs[:] = dict.fromkeys(results)
        inner = Subject(reading.copy(model, foreign=True), self.sets, self._run)
        for value in inner.model.graph.outputs:
            _declare(value, inner.facts.get(value, UNKNOWN), None)
        return inner

    def _is_tensor(self, value: ir.Value) -> bool:
        return not self.facts.get(value, UNKNOWN).other

    def _with_sequences(self, nodes: Collection[ir.Node]) -> set[ir.Node]:
        """Few engines take a sequence as an input, so what makes one comes along."""
        inside = set(nodes)
        for node in reversed(self.model.graph):
            if node in inside:
                others = (v.producer() for v in self.reads(node) if not self._is_tensor(v))
                inside.update(filter(None, others))
        return inside

    def _inputs(self, inside: set[ir.Node]) -> list[ir.Value]:
        read = (v for node in self.model.graph if node in inside for v in self.reads(node))
        return [v for v in dict.fromkeys(read) if v.producer() and v.producer() not in inside]

    def _outputs(self, inside: set[ir.Node]) -> list[ir.Value]:
        outside = (node for node in self.model.graph if node not in inside)
        needed = {value for node in outside for value in self.reads(node)}
        made = [value for node in self.model.graph if node in inside for value in node.outputs]
        leaving = [value for value in made if value in needed and self._is_tensor(value)]
        returned = [value for value in self.model.graph.outputs if value.producer() in inside]
        computed = [value for value in leaving if value.producer() not in self.derived]
        return list(dict.fromkeys([*returned, *computed])) or leaving

    def _is_folded(self, value: ir.Value, inside: set[ir.Node]) -> bool:
        """Whether an input stands for a size or a weight, beside data."""
        readers = (node for node in inside if value in self.reads(node))
        return value.producer() in self.derived and any(n not in self.derived for n in readers)

    def _true_values(self, inputs: Sequence[ir.Value]) -> list[dict[str, Any]]:
        """For each set, with those of the model's own inputs. None if the reference fails."""
        if self.sets and (missing := [v for v in inputs if v.name not in self._values[0]]):
            editor = Editor(infer(reading.copy(self.model), self._run), Policy(), shares=False)
            twins = {value.name: value for value in traversal.values(editor.model.graph)}
            boundary.cut(editor, [], [twins[value.name] for value in missing])
            try:
                with Runner(editor.model, "a part") as runner:
                    found = [runner.run(feeds) for feeds in self.sets]
            except CannotRunError:
                return []
            self._values = [{**feeds, **new} for feeds, new in zip(self._values, found)]
        return self._values


def _defined(graph: ir.Graph) -> list[ir.Value]:
    return [value for inner in traversal.graphs(graph) for value in traversal.values(inner)]


def _declare(value: ir.Value, known: Fact, array: Any) -> None:
    if isinstance(array, np.ndarray):
        shape = [None] * array.ndim if known.shape is None else known.shape
        known = fact(known.dtype or tensors.data_type(array.dtype), shape)
    if known.dtype or value.type is None:
        annotation.publish(value, fact(known.dtype or ir.DataType.FLOAT, known.shape), False)


def _name_sizes(value: ir.Value, known: Fact, names: dict[Any, str]) -> None:
    """Free sizes stay free, and equal ones equal: some faults show only then."""
    if value.shape is not None:
        sizes = known.shape or [object() for _ in value.shape]
        named = (n if isinstance(n, int) else names.setdefault(n, f"n{len(names)}") for n in sizes)
        value.shape = ir.Shape(named)


def _first_trip(owner: ir.Node, body: ir.Graph, nodes: list[ir.Node]) -> list[Any]:
    """What a body's inputs hold then. The nodes that give them are added to `nodes`."""

    def made(formal: ir.Value, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        output = ir.Value(name=f"{formal.name}__{op_type}")
        nodes.append(ir.node(op_type, inputs, attributes, outputs=[output], name=""))
        return output

    def constant(formal: ir.Value, number: Any, rank: int = 0) -> ir.Value:
        return made(formal, "Constant", value=tensors.from_array(np.full((1,) * rank, number)))

    if owner.op_type == "Loop":
        counters = zip(body.inputs, (np.int64(0), True))
        return [*(constant(v, n, len(v.shape or ())) for v, n in counters), *owner.inputs[2:]]
    count = owner.attributes.get_int("num_scan_inputs", 0)
    states = len(body.inputs) - count
    axes = owner.attributes.get_ints("scan_input_axes") or [0] * count
    scanned = zip(body.inputs[states:], owner.inputs[states:], axes)
    items = [made(v, "Gather", x, constant(v, np.int64(0)), axis=axis) for v, x, axis in scanned]
    return [*owner.inputs[:states], *items]
