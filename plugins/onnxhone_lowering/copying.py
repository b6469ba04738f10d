"""Staging a copy of the nodes of a function or a subgraph."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone import Builder, TensorInfo, require

_LITERALS = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


class Copier:
    """`attributes` are those of the call, to which a function's nodes refer."""

    def __init__(self, g: Builder, attributes: Mapping[str, Any] | None = None) -> None:
        self._g, self._attributes = g, attributes or {}
        self._copies = ChainMap[ir.Value, ir.Value | None]()
        self._bodies: list[ir.Graph | ir.Function] = []

    def run(self, graph: ir.Graph | ir.Function, inputs: Iterable[Any]) -> list[Any]:
        """Stages the graph's nodes on these inputs, and gives its outputs."""
        self._copies = self._copies.new_child(dict(zip(graph.inputs, inputs)))
        self._bodies.append(graph)
        for node in graph:
            self._copies.update(
                zip(node.outputs, self.node(node, [*map(self._value, node.inputs)]))
            )
        results = [self._value(value) for value in graph.outputs]
        self._copies = self._copies.parents
        self._bodies.pop()
        return results

    def _value(self, value: ir.Value | None) -> ir.Value | None:
        if value is None or value in self._copies:
            return value and self._copies[value]
        if not value.is_initializer() or value.graph not in self._bodies:
            return value
        # Its graph is about to go. All copies of that graph share one copy of it.
        g = self._g
        shape, load = g.get_shape(value), g.get_constant_loader(value)
        copy = g.make_lazy_initializer(value.name or "", g.get_type(value), shape, load)
        self._copies.maps[-1][value] = copy
        return copy

    def node(self, node: ir.Node, inputs: list[ir.Value | None]) -> Sequence[ir.Value | None]:
        """Stages one node on these inputs, and gives its outputs."""
        g, name = self._g, "" if node.domain else node.op_type
        if name == "If" and (taken := truth(g, inputs[0])) is not None:
            return self.run(node.attributes["then_branch" if taken else "else_branch"].value, [])
        if name == "Identity":
            return inputs
        attributes = {key: self._attribute(a, inputs) for key, a in node.attributes.items()}
        if name == "Constant" and attributes.keys() <= _LITERALS.keys():
            ((key, literal),) = attributes.items()
            return [g.make_initializer("constant", np.asarray(literal, _LITERALS[key]))]
        if name == "CastLike":
            name, attributes["to"] = "Cast", g.get_type(inputs.pop())
        source = g.get_type(inputs[0]) if name == "Cast" and g.has_type(inputs[0]) else None
        # A Cast saturates the infinities of float8e5m2.
        if source not in (None, ir.DataType.FLOAT8E5M2) and source == attributes["to"]:
            return inputs
        exists = not name or onnx.defs.has(name, g.main_opset)
        require(exists, f"opset {g.main_opset} has no {name}")
        require(not node.overload, "it calls an overloaded function")
        made = g.make_node(
            name or node.op_type,
            inputs,
            len(node.outputs),
            domain=node.domain,
            name=node.name,
            **attributes,
        )
        return [self._settled(value) for value in made.outputs]

    def _settled(self, value: ir.Value) -> ir.Value:
        """A constant, if the contents are known: some opsets take nothing else for an operand."""
        known = self._g.get_symbolic_value(value)
        items = known if isinstance(known, tuple) else (known,)
        if not all(isinstance(item, int) for item in items):
            return value
        return self._g.make_initializer(
            "constant", np.array(known, self._g.get_type(value).numpy())
        )

    def _attribute(self, attribute: ir.Attr, inputs: Sequence[ir.Value | None]) -> Any:
        if attribute.ref_attr_name is not None:
            return self._attributes.get(attribute.ref_attr_name)
        if attribute.type is ir.AttributeType.TENSOR:
            return attribute.value.numpy()
        if attribute.type is not ir.AttributeType.GRAPH:
            return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value
        g, graph = self._g, attribute.value
        formals = []
        for formal, start in zip(graph.inputs, inputs):
            declared = formal.dtype if isinstance(formal.type, ir.TensorType) else None
            scalar = formal.shape is not None and len(formal.shape) == 0
            formals.append(TensorInfo(declared or g.get_type(start), () if scalar else None))
        return g.make_graph(lambda *values: self.run(graph, values), formals)


def truth(g: Builder, condition: ir.Value | None) -> bool | None:
    """What a condition of one element holds, if that is known."""
    known = g.get_symbolic_value(condition)
    known = known[0] if isinstance(known, tuple) and len(known) == 1 else known
    return bool(known) if isinstance(known, int) else None
