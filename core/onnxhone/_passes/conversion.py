"""Rewriting single nodes so that they mean at one opset what they meant at another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone._engine.inlining import Expander
from onnxhone._graph import links, operands
from onnxhone._graph.knowledge import Knowledge
from onnxhone._graph.names import Names
from onnxhone._io import tensors, traversal
from onnxhone._io.from_proto import function_from_proto
from onnxhone._io.to_proto import Writer
from onnxhone._io.validation import attribute_type, misuse, schema
from onnxhone._operators import folding, signatures
from onnxhone._operators.call import Table
from onnxhone._operators.facts import UNKNOWN, is_tracked
from onnxhone._operators.inference import to_type

# What an operator needs beyond the moves and new attributes that its schemas show.
# Each gets the draft of a node, and the two opsets are in `draft.source` and `draft.target`.
change = Table[Callable[["Draft"], None]]()


class UnconvertibleError(Exception):
    pass


def least_ir_version(opset: int) -> int:
    return min(row[1] for row in onnx.helper.VERSION_TABLE if row[2] >= opset)


class Draft:
    """A node on its way to the target opset, and the nodes that go before and after it."""

    def __init__(self, converter: "Converter", node: ir.Node, source: int) -> None:
        self.converter, self.node, self.knowledge = converter, node, converter.knowledge
        self.source, self.target = source, converter.target
        self.op_type, self.inputs, self.outputs = (
            node.op_type,
            list(node.inputs),
            list(node.outputs),
        )
        self.attributes: dict[str, Any] = dict(node.attributes)
        self.before: list[ir.Node] = []
        self.after: list[ir.Node] = []

    def rises_past(self, opset: int) -> bool:
        return self.source < opset <= self.target

    def falls_below(self, opset: int) -> bool:
        return self.target < opset <= self.source

    def get(self, name: str) -> Any:
        """An attribute's value, or its default at the source opset."""
        value = self.attributes.get(
            name, signatures.defaults(self.node.op_type, "", self.source).get(name)
        )
        return operands.python_value(value) if isinstance(value, ir.Attr) else value

    def input(self, position: int) -> ir.Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def set_input(self, position: int, value: Any) -> None:
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.inputs[position] = self.converter.as_value(value, self.node)

    def constant(self, position: int, what: str) -> Any:
        value = self.inputs[position]
        known = self.knowledge.facts.get(value, UNKNOWN) if value else UNKNOWN
        if value is not None and value in self.knowledge.constants:
            return self.knowledge.array(value).tolist()
        if not folding.is_evident(known):
            raise self.fault(f"its {what} is not constant")
        return folding.spelled_out(known).numpy().tolist()

    def shape(self, position: int = 0) -> Sequence[Any]:
        value = self.inputs[position]
        shape = self.knowledge.facts.get(value, UNKNOWN).shape if value else None
        if shape is None:
            raise self.fault("the rank of its input is not known")
        return shape

    def dtype(self, position: int = 0) -> ir.DataType:
        value = self.inputs[position]
        dtype = self.knowledge.facts.get(value, UNKNOWN).dtype if value else None
        if dtype is None:
            raise self.fault("the type of its input is not known")
        return dtype

    def prepend(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add a node, written for the target opset, before this one."""
        self.before.append(self.converter.new_node(self.node, op_type, inputs, attributes))
        return self.before[-1].outputs[0]

    def append(self, op_type: str, *inputs: Any, **attributes: Any) -> None:
        """Pass the first output through one more node."""
        result, inner = self.outputs[0], self.converter.new_value(self.node)
        self.outputs[0] = inner
        self.after.insert(
            0, self.converter.new_node(self.node, op_type, [inner, *inputs], attributes)
        )
        links.set_output(self.after[0], 0, result)

    def take_over(self, output: ir.Value, op_type: str, *inputs: Any, **attributes: Any) -> None:
        """Let a node of its own give one of the further outputs."""
        self.prepend(op_type, *inputs, **attributes)
        links.set_output(self.before[-1], 0, output)

    def fault(self, reason: str) -> UnconvertibleError:
        return UnconvertibleError(f"{traversal.describe(self.node)}: {reason}")


class Converter:
    def __init__(self, knowledge: Knowledge, source: int, target: int) -> None:
        self.knowledge, self.source, self.target = knowledge, source, target
        self.lost_allowzero: list[ir.Node] = []
        self._expander = Expander(knowledge.model)
        self._values: Names = self._expander.value_names
        self._graph = knowledge.model.graph

    def convert(self, graph: ir.Graph, source: int | None = None) -> None:
        nodes = list(graph)
        converted = [
            new for node in nodes for new in self._convert(node, graph, source or self.source)
        ]
        links.reorder(graph, converted)

    def _convert(self, node: ir.Node, graph: ir.Graph, source: int) -> list[ir.Node]:
        for inner in traversal.subgraphs(node):
            self.convert(inner, source)
        self._graph = graph
        old, new = (schema(node.op_type, "", opset) for opset in (source, self.target))
        if node.domain or old is None or (new and new.since_version == old.since_version):
            return [node]
        draft = Draft(self, node, source)
        if node.op_type in change:
            change[node.op_type](draft)
        if schema(draft.op_type, "", self.target) is None:
            return self._expand(draft, graph)
        _move_operands(draft)
        _drop_later_attributes(draft)
        links.detach(node)
        return [*draft.before, self._finish(draft), *draft.after]

    def _finish(self, draft: Draft) -> ir.Node:
        node, defined = draft.node, schema(draft.op_type, "", self.target)
        assert defined is not None
        while draft.inputs and draft.inputs[-1] is None:
            draft.inputs.pop()
        while (
            len(draft.outputs) > defined.max_output
            and not links.uses(last := draft.outputs[-1])
            and not last.is_graph_output()
        ):
            draft.outputs.pop()
        result = ir.Node(
            "",
            draft.op_type,
            draft.inputs,
            _attributes(draft.op_type, self.target, draft.attributes),
            num_outputs=0,
            name=node.name,
            doc_string=node.doc_string,
            metadata_props=node.metadata_props,
        )
        links.set_outputs(result, draft.outputs)
        result.meta.update(node.meta)
        facts = self.knowledge.facts
        given, made = (
            [facts.get(v, UNKNOWN).dtype if v else None for v in side]
            for side in (draft.inputs, draft.outputs)
        )
        fault = misuse(result, self.target) or signatures.type_fault(
            draft.op_type, "", self.target, given
        )
        for dtype, variable in zip(made, signatures.type_variables(result, self.target)[1]):
            if (
                dtype
                and variable
                and dtype not in signatures.allowed_types(draft.op_type, "", self.target, variable)
            ):
                fault = fault or f"cannot give {dtype.name}"
        if fault or defined.deprecated:
            raise draft.fault(f"there it {fault or 'is deprecated'}")
        return result

    def _expand(self, draft: Draft, graph: ir.Graph) -> list[ir.Node]:
        """Put an operator's function body in its place, and convert that."""
        node, knowledge = draft.node, self.knowledge
        body = _function_body(draft)
        function = function_from_proto(body)
        defaults = dict(signatures.defaults(node.op_type, "", draft.source))
        for default in _attributes(node.op_type, draft.source, defaults):
            function.attributes.add(default)
        nodes, opset = (
            self._expander.expand(node, function),
            function.opset_imports.get("", draft.source),
        )
        knowledge.opsets[""] = opset
        for new in traversal.walk(nodes):
            knowledge.update(new)
            self._note_constants(new)
        knowledge.opsets[""] = self.source
        return [converted for new in nodes for converted in self._convert(new, graph, opset)]

    def _note_constants(self, node: ir.Node) -> None:
        """A body computes its axes from the input's rank, and they must become attributes."""
        knowledge = self.knowledge
        known = [knowledge.facts.get(value, UNKNOWN) for value in node.outputs]
        if node.op_type == "Constant" or not all(is_tracked(f.dtype, f.static) for f in known):
            return
        results = None
        if all(map(folding.is_evident, known)):
            results = [folding.spelled_out(fact) for fact in known]
        elif all(value is None or value in knowledge.constants for value in node.inputs):
            kernel = folding.kernel_for(call := knowledge.call(node), known)
            results = folding.fold(call, kernel, (), known) if kernel else None
        for value, tensor in zip(node.outputs, results or ()):
            knowledge.set_constant(value, tensor)

    def new_value(self, near: ir.Node) -> ir.Value:
        return ir.Value(name=self._values.fresh(f"{near.outputs[0].name}_converted"))

    def as_value(self, operand: Any, near: ir.Node) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        value = self.new_value(near)
        value.const_value = tensors.from_array(np.asarray(operand))
        self._graph.initializers.add(value)
        self.knowledge.set_constant(value, value.const_value)
        return value

    def new_node(
        self, near: ir.Node, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]
    ) -> ir.Node:
        for moved in signatures.MOVED.get(op_type, ()):
            if self.target < moved.since and moved.position < len(inputs):
                attributes[moved.attribute] = np.asarray(inputs[moved.position]).tolist()
                inputs = inputs[: moved.position]
        return ir.Node(
            "",
            op_type,
            [self.as_value(operand, near) for operand in inputs],
            _attributes(op_type, self.target, attributes),
            outputs=[self.new_value(near)],
            name=near.name and self._expander.node_names.fresh(f"{near.name}_{op_type}"),
        )


def _attributes(op_type: str, opset: int, values: dict[str, Any]) -> list[ir.Attr]:
    defined = schema(op_type, "", opset)
    assert defined is not None
    return [
        value if isinstance(value, ir.Attr) else ir.Attr(name, attribute_type(defined, name), value)
        for name, value in values.items()
        if isinstance(value, ir.Attr) or name in defined.attributes
    ]


def _move_operands(draft: Draft) -> None:
    for moved in signatures.MOVED.get(draft.op_type, ()):
        if draft.rises_past(moved.since) and moved.attribute in draft.attributes:
            like = draft.dtype() if moved.dtype is None else None
            array = signatures.as_input(draft.op_type, moved, draft.get(moved.attribute), like)
            draft.set_input(moved.position, array)
            del draft.attributes[moved.attribute]
        elif draft.falls_below(moved.since) and draft.input(moved.position) is not None:
            value = draft.constant(moved.position, moved.attribute)
            if value != []:
                draft.attributes[moved.attribute] = (
                    np.ravel(value).tolist() if moved.attribute == "axes" else value
                )
            draft.inputs[moved.position] = None


def _drop_later_attributes(draft: Draft) -> None:
    """An attribute that the target lacks can go if it asks for what the operator did without it."""
    defined = schema(draft.op_type, "", draft.target)
    assert defined is not None
    earlier = signatures.defaults(draft.op_type, "", draft.target)
    for name in [name for name in draft.attributes if name not in defined.attributes]:
        value = draft.get(name)
        if value != earlier.get(name) and not (name == "dilations" and set(value) == {1}):
            raise draft.fault(f"there it has no attribute {name} (here {value})")
        del draft.attributes[name]


def _function_body(draft: Draft) -> onnx.FunctionProto:
    node = draft.node
    defined: Any = schema(node.op_type, "", draft.source)  # Its stubs lack what is used here.

    def nearest(versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= draft.source), default=versions[0])

    serialized = b""
    if defined.has_context_dependent_function:
        names = (
            [value.name or "" if value else "" for value in side]
            for side in (node.inputs, node.outputs)
        )
        proto = onnx.helper.make_node(node.op_type, *names)  # type: ignore[arg-type]
        for attribute in node.attributes.values():
            Writer().attribute(attribute, proto.attribute.add())
        facts = [
            draft.knowledge.facts.get(value, UNKNOWN) if value else UNKNOWN for value in node.inputs
        ]
        types = [to_type(known, {}).SerializeToString() for known in facts]
        version = nearest(defined.context_dependent_function_opset_versions)
        serialized = defined.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), types
        )
    elif defined.has_function:
        serialized = defined.get_function_with_opset_version(
            nearest(defined.function_opset_versions)
        )
    if not serialized:
        raise draft.fault("that opset lacks the operator, and no function defines it")
    body = onnx.FunctionProto.FromString(serialized)
    # It lists every optional output, but computes only those that the node asks for.
    made = {name for inner in body.node for name in inner.output}
    body.output[:] = [name if name in made else body.output[0] for name in body.output]
    return body
