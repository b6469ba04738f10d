"""A model being changed: the primitive edits, and the note each leaves for the scheduler."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import onnx_ir as ir

from onnxhone._graph import links
from onnxhone._graph.inference import Inference
from onnxhone._graph.names import Names
from onnxhone._graph.policy import Policy
from onnxhone._graph.pool import ConstantPool
from onnxhone._model.io import traversal
from onnxhone._model.operators.facts import Fact

_FEW_USERS = 4  # More siblings than this are left for the next sweep to look at.


class Editor:
    def __init__(self, inference: Inference, policy: Policy, shares: bool = True) -> None:
        self.inference, self.policy, self.model = inference, policy, inference.model
        self.pool = ConstantPool() if shares else None
        # The live nodes. A position is never below that of a node it depends on; ties are common.
        self.position: dict[ir.Node, int] = {}
        self.owner: dict[ir.Graph, ir.Node] = {}
        self._number()
        self.value_names = Names.of_values(self.graphs())
        self.node_names = Names(node.name for node in self.position)
        # For each exactly known tensor of sizes, the first value that holds it.
        self.holders: dict[tuple[ir.Graph | None, Fact], ir.Value] = {}
        self.version = 0
        self._queue: list[tuple[int, int, ir.Node]] = []
        self._serial = itertools.count()
        self._queued = set[ir.Node]()
        self.stale = set[ir.Node]()  # To be inferred again.
        self.dirty: dict[ir.Node, None] = {}  # To be matched again.
        self.new_constants: list[ir.Value] = []
        # Each node that is new or reads something new, in order, for analyses to catch up with.
        self.journal: list[ir.Node] = []

    def graphs(self) -> list[ir.Graph]:
        return [self.model.graph, *self.owner]

    def scopes(self, graph: ir.Graph | None) -> Iterator[ir.Graph]:
        """A graph and those around it, innermost first."""
        while graph is not None:
            yield graph
            graph = self.owner[graph].graph if graph in self.owner else None

    def is_live(self, value: ir.Value) -> bool:
        producer = value.producer()
        return producer in self.position if producer else value in self.inference.facts

    def sort(self) -> None:
        for graph in reversed(self.graphs()):
            nodes = sorted(graph, key=self.position.__getitem__)
            links.reorder(graph, traversal.in_order(nodes, traversal.all_reads))
        self._number()

    def _number(self) -> None:
        self.position = {node: i for i, node in enumerate(traversal.walk(self.model.graph))}
        links.order_uses(self.position)  # So that a later run on the result matches alike.
        self.owner = {graph: node for node in self.position for graph in traversal.subgraphs(node)}

    def enqueue(self, node: ir.Node) -> None:
        self.dirty[node] = None
        if node not in self._queued:
            self._queued.add(node)
            heapq.heappush(self._queue, (self.position[node], next(self._serial), node))

    def dequeue(self) -> ir.Node | None:
        """The earliest live node that has changed or has a changed input."""
        while self._queue:
            node = heapq.heappop(self._queue)[2]
            self._queued.remove(node)
            if node in self.position:
                return node
        return None

    def changed(self, value: ir.Value, inference_too: bool = True) -> None:
        """Note that a value has a new producer, or is better known."""
        for user, _ in links.uses(value):
            self.enqueue(user)
            if inference_too:
                self.stale.add(user)

    def insert(
        self, node: ir.Node, graph: ir.Graph, inputs: Iterable[ir.Value | None], near: int
    ) -> None:
        links.attach(node, graph, inputs)
        self.journal.append(node)
        producers = (value.producer() for value in node.inputs if value is not None)
        self.position[node] = max([near, *(self.position[p] for p in producers if p)])
        self.version += 1
        self.enqueue(node)
        self._keep_order(node)

    def remove(self, node: ir.Node) -> None:
        """Take out a node and all inside it. Its outputs must be unused or have a new producer."""
        for graph in traversal.subgraphs(node):
            self.remove_graph(graph)
        links.detach(node)
        del self.position[node]
        self.node_names.release(node.name)
        self.version += 1
        for value in node.outputs:
            if value.producer() is node:
                self.inference.forget(value)
        for operand in node.inputs:
            if operand is not None:
                self.lost_user(operand)

    def remove_graph(self, graph: ir.Graph) -> None:
        for value in traversal.values(graph):
            self.value_names.release(value.name)
        for node in reversed(list(graph)):
            self.remove(node)
        del self.owner[graph]

    def rewire(self, node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
        """Give a node other inputs, all of which it could already see."""
        graph, former = node.graph, node.inputs
        assert graph is not None
        links.detach(node)
        links.attach(node, graph, inputs)
        for value in filter(None, former):
            self.lost_user(value)

    def restate(self, node: ir.Node, like: ir.Node) -> None:
        """Give a node the operator, inputs, attributes and number of outputs of another."""
        self.rewire(node, like.inputs)
        node.op_type = like.op_type
        node.attributes.clear()
        node.attributes.update(like.attributes)
        links.set_outputs(node, node.outputs[: len(like.outputs)])
        self.inference.forget_attributes(node)
        self.version += 1

    def redirect(self, old: ir.Value, new: ir.Value) -> None:
        """Make the users of `old` read `new`."""
        facts = self.inference.facts
        constants = self.inference.constants
        self.changed(
            old, facts.get(old) is not facts.get(new) or (new in constants and old not in constants)
        )
        producer = new.producer()
        for user, index in list(links.uses(old)):
            links.set_input(user, index, new)
            self.journal.append(user)
            if producer is not None and self.position[user] < self.position[producer]:
                self.position[user] = self.position[producer]
                self._keep_order(user)
        self.version += 1
        if producer is not None:
            self.dirty[producer] = None

    def hand_over(self, value: ir.Value, node: ir.Node, index: int) -> None:
        """Make `value` an output of `node`, in place of the one it has."""
        self.vacate(value)
        links.set_output(node, index, value)
        self.changed(value, inference_too=False)
        if node in self.position:
            self._keep_order(node)

    def make_constant(self, value: ir.Value, graph: ir.Graph, tensor: ir.TensorProtocol) -> None:
        """Make an initializer of `value`, which may be new or a node's output."""
        self.vacate(value)
        known = self.inference.facts.get(value)
        value.const_value = tensor
        if not value.is_graph_output() or value.type is None:
            value.type, value.shape = ir.TensorType(tensor.dtype), cast(ir.Shape, tensor.shape)
        graph.initializers.add(value)
        was_constant = value in self.inference.constants
        self.inference.set_constant(value, tensor)
        self.changed(value, not was_constant or known is not self.inference.facts[value])
        self.new_constants.append(value)

    def drop_constant(self, value: ir.Value) -> None:
        assert value.graph is not None and value.name is not None
        del value.graph.initializers[value.name]
        self.inference.forget(value)
        value.const_value = None

    def vacate(self, value: ir.Value) -> None:
        """Leave a stand-in where `value` was produced, in case that node has to stay."""
        producer, index = value.producer(), value.index()
        if producer in self.position and producer is not None and index is not None:
            stand_in = ir.Value(name=self.value_names.fresh(f"{value.name}_unused"))
            links.set_output(producer, index, stand_in)
            self.inference.facts[stand_in] = self.inference.facts[value]
        links.release(value)

    def lost_user(self, value: ir.Value) -> None:
        users, producer = links.uses(value), value.producer()
        if producer in self.position and producer is not None:
            if users:
                self.dirty[producer] = None
            else:
                self.enqueue(producer)
        elif not users and value.is_initializer():
            self.new_constants.append(value)
        if len(users) <= _FEW_USERS:
            for user, _ in users:
                self.dirty[user] = None

    def _keep_order(self, moved: ir.Node) -> None:
        """Push whatever depends on a node up to that node's position."""
        position, behind = self.position, [moved]
        least = position[moved]
        while behind:
            node = behind.pop()
            later = [user for value in node.outputs for user, _ in links.uses(value)]
            if node.graph in self.owner:
                later.append(self.owner[node.graph])
            for user in later:
                if position[user] < least:
                    position[user] = least
                    behind.append(user)
