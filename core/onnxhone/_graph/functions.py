"""Making a local function of some nodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import onnx_ir as ir

from onnxhone._graph.policy import DeclinedError
from onnxhone._model.io import tensors, traversal

_OVERLOADS_SINCE = 10  # The IR version.


def extract(
    nodes: Sequence[ir.Node],
    inputs: Sequence[ir.Value | None],
    outputs: Sequence[ir.Value],
    constants: Mapping[ir.Value, ir.TensorProtocol],
) -> ir.Graph:
    """A copy of `nodes` that reads `inputs`. Whatever else they read must be a constant."""
    formals = [ir.Value(name=f"input_{i}") for i in range(len(inputs))]
    copies, body = dict(zip(inputs, formals)), list[ir.Node]()

    def add(node: ir.Node, originals: Iterable[ir.Value]) -> None:
        for old, new in zip(originals, node.outputs):
            copies[old], new.name = new, f"value_{len(copies)}"
        body.append(node)

    for node in nodes:
        if traversal.subgraphs(node):
            raise DeclinedError("a new function cannot hold a subgraph")
        for value in node.inputs:
            if value is not None and value not in copies:
                if value not in constants:
                    raise DeclinedError(f"the call does not pass {value.name!r}")
                add(ir.node("Constant", [], {"value": tensors.adopt(constants[value])}), [value])
        read = [value and copies[value] for value in node.inputs]
        copy = ir.Node(
            node.domain,
            node.op_type,
            read,
            node.attributes.values(),
            overload=node.overload,
            num_outputs=len(node.outputs),
        )
        add(copy, node.outputs)
    return ir.Graph(formals, [copies[value] for value in outputs], nodes=body, name="body")


def define(
    model: ir.Model,
    staged: dict[ir.OperatorIdentifier, ir.Function],
    make: Callable[[str, str], ir.Function],
    name: str,
) -> ir.Function:
    """The function that `make(name, overload)` gives, under a name that no other body has."""
    for number in range(len(model.functions) + len(staged) + 1):
        suffix = str(number or "")
        overloads = model.ir_version >= _OVERLOADS_SINCE or not number
        function = make(name, suffix) if overloads else make(f"{name}_{suffix}", "")
        rival = model.functions.get(function.identifier()) or staged.get(function.identifier())
        if rival is None:
            staged[function.identifier()] = function
        if rival is None or ir.to_proto(rival) == ir.to_proto(function):
            break
    return function
