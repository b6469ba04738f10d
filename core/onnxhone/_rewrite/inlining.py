"""The core step `inline`: calls of local functions become the functions' nodes."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from onnxhone._graph import links
from onnxhone._graph.names import Names
from onnxhone._graph.policy import Policy
from onnxhone._model.io import tensors, traversal
from onnxhone._model.io.validation import callee, schema
from onnxhone._rewrite.packs.selection import CORE
from onnxhone._rewrite.run import Run

Values = dict[ir.Value, ir.Value | None]
Attributes = Mapping[str, ir.Attr]


def inline(model: ir.Model, policy: Policy, run: Run) -> None:
    if not model.functions:
        return
    expander = Expander(model)

    @functools.cache
    def fits(function: ir.Function) -> bool:
        """Whether its nodes mean the same under the model's opsets, and none is to be avoided."""
        ours, theirs = model.opset_imports, function.opset_imports
        for node in traversal.walk(function):
            if (node.domain, node.op_type) in policy.avoided:
                return False
            if node.domain in ours and node.domain in theirs and callee(model, node) is None:
                a, b = (schema(node.op_type, node.domain, v[node.domain]) for v in (ours, theirs))
                same = a and b and a.since_version == b.since_version
                if not same and ours[node.domain] != theirs[node.domain]:
                    return False
        return True

    def expand(graph: ir.Graph) -> None:
        done, waiting = [], list(graph)[::-1]
        while waiting:
            node = waiting.pop()
            function = callee(model, node)
            if function is None or run.stopped or policy.keeps(node.name) or not fits(function):
                for inner in traversal.subgraphs(node):
                    expand(inner)
                done.append(node)
                continue
            for domain, version in function.opset_imports.items():
                model.opset_imports.setdefault(domain, version)
            label, body = traversal.label(node), expander.expand(node, function)
            run.record(run.tally(CORE, "inline"), label, [node], body)
            waiting += reversed(body)
        links.reorder(graph, done)

    expand(model.graph)
    _drop_uncalled(model)


def inline_for_conversion(model: ir.Model, run: Run) -> None:
    """A body is converted where it is called, as only there are its types and shapes known."""
    calls = [node for node in traversal.walk(model.graph) if callee(model, node) is not None]
    if calls and run.prepared and not run.stopped:
        run.warn(
            f"{traversal.describe(calls[0])} was to stay a call, but converting it needs it inlined"
        )
    inline(model, Policy(), Run())


def _drop_uncalled(model: ir.Model) -> None:
    called, bodies = set[ir.Function](), [model.graph]
    for body in bodies:
        for node in traversal.walk(body):
            if (function := callee(model, node)) is not None and function not in called:
                called.add(function)
                bodies.append(function.graph)
    used = {node.domain for body in bodies for node in traversal.walk(body)} | {""}
    for key, function in list(model.functions.items()):
        if function not in called:
            del model.functions[key]
            if function.domain not in used:
                model.opset_imports.pop(function.domain, None)


class Expander:
    """Copies the body of a function to the place of a call."""

    def __init__(self, model: ir.Model) -> None:
        self.value_names = Names.of_values(traversal.graphs(model.graph))
        self.node_names = Names(node.name for node in traversal.walk(model.graph))

    def expand(self, call: ir.Node, function: ir.Function) -> list[ir.Node]:
        """The nodes that take over the outputs of `call`. The caller puts them in its place."""
        given = [*call.inputs, *[None] * (len(function.inputs) - len(call.inputs))]
        values: Values = dict(zip(function.inputs, given))
        defaults = {name: a for name, a in function.attributes.items() if a.value is not None}
        prefix = call.name or function.name
        body = self._copy_nodes(function, values, {**defaults, **call.attributes}, prefix)
        links.detach(call)
        taken = set(given)
        for old, formal in zip(call.outputs, function.outputs):
            new = values[formal]
            if new is None or not old.name:
                continue
            if new in taken:
                body.append(ir.Node("", "Identity", [new], name=""))
                links.set_output(body[-1], 0, old)
                continue
            producer, index = new.producer(), new.index()
            assert producer is not None and index is not None
            links.set_output(producer, index, old)
            for user, position in list(links.uses(new)):
                links.set_input(user, position, old)
            values[formal] = old
            taken.add(old)
        return body

    def _copy_nodes(
        self, nodes: Iterable[ir.Node], values: Values, attributes: Attributes, prefix: str
    ) -> list[ir.Node]:
        copies = []
        for node in nodes:
            copied = (
                self._copy_attribute(a, values, attributes, prefix)
                for a in node.attributes.values()
            )
            copy = ir.Node(
                node.domain,
                node.op_type,
                [value and values.get(value, value) for value in node.inputs],
                list(filter(None, copied)),
                overload=node.overload,
                outputs=self._copy_values(node.outputs, values, prefix),
                name=self.node_names.fresh(f"{prefix}/{node.name or node.op_type}"),
                doc_string=node.doc_string,
                metadata_props=dict(node.metadata_props) or None,
            )
            copies.append(copy)
        return copies

    def _copy_values(
        self, formals: Sequence[ir.Value], values: Values, prefix: str
    ) -> list[ir.Value]:
        copies = []
        for formal in formals:
            copy = ir.Value(name=formal.name and self.value_names.fresh(f"{prefix}/{formal.name}"))
            # A function's own annotations hold for one call at most; a subgraph's interface stays.
            if formal.is_graph_input() or formal.is_graph_output():
                copy.type = formal.type
            copy.const_value = formal.const_value and tensors.adopt(formal.const_value)
            values[formal] = copy
            copies.append(copy)
        return copies

    def _copy_attribute(
        self, attribute: ir.Attr, values: Values, given: Attributes, prefix: str
    ) -> ir.Attr | None:
        name = attribute.name
        if attribute.ref_attr_name:
            if attribute.ref_attr_name not in given:
                return None
            attribute, given = given[attribute.ref_attr_name], {}
        value = attribute.value
        if attribute.type is ir.AttributeType.GRAPH:
            value = self._copy_graph(value, values, given, prefix)
        elif attribute.type is ir.AttributeType.GRAPHS:
            value = [self._copy_graph(graph, values, given, prefix) for graph in value]
        elif attribute.type is ir.AttributeType.TENSOR:
            value = tensors.adopt(value)
        return ir.Attr(name, attribute.type, value)

    def _copy_graph(
        self, graph: ir.Graph, values: Values, given: Attributes, prefix: str
    ) -> ir.Graph:
        inputs = self._copy_values(graph.inputs, values, prefix)
        for formal, copy in zip(graph.inputs, inputs):
            # ONNX Runtime feeds a Loop's counter and condition in the rank that is declared.
            copy.shape = formal.shape if formal.shape in ((), (1,)) else None
        stored = [value for value in graph.initializers.values() if not value.is_graph_input()]
        initializers = self._copy_values(stored, values, prefix)
        nodes = self._copy_nodes(graph, values, given, prefix)
        outputs = list(filter(None, (values[value] for value in graph.outputs)))
        return ir.Graph(inputs, outputs, nodes=nodes, initializers=initializers, name=graph.name)
