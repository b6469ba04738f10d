"""Checks on a whole model. Those on single names and tensors are made while it is read."""

import functools
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._model.io.tensors import DATA_TYPES
from onnxhone._model.io.traversal import describe, walk

NEWEST = {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}
_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype", "stash_type"}
DEEPEST_CALLS = 100
MOST_INLINED_NODES = 1_000_000


def validate(model: ir.Model) -> None:
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        _check_nodes(graph, {**model.opset_imports, **graph.opset_imports})
    if model.functions:
        _check_calls(model)


@functools.cache
def schema(op_type: str, domain: str, version: int) -> onnx.defs.OpSchema | None:
    """An operator's definition, or None if this opset lacks it or onnx does not know the opset."""
    if version > NEWEST.get(domain, 0):
        return None
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None


def attribute_type(defined: onnx.defs.OpSchema, name: str) -> ir.AttributeType:
    return ir.AttributeType(int(defined.attributes[name].type))  # type: ignore[call-overload]


def callee(model: ir.Model, node: ir.Node) -> ir.Function | None:
    """The local function that a node calls. A standard operator is never a call."""
    function = model.functions.get(node.op_identifier())
    if function is None or schema(
        node.op_type, node.domain, model.opset_imports.get(node.domain, 1)
    ):
        return None
    return function


def misuse(node: ir.Node, version: int) -> str | None:
    """How a node departs from its operator's signature, if it does."""
    present = tuple([value is not None for value in node.inputs])
    attributes = tuple([(a.name, a.type) for a in node.attributes.data.values()])
    return _misuse(node.op_type, node.domain, version, present, len(node.outputs), attributes)


@functools.lru_cache(maxsize=4096)
def _misuse(
    op_type: str,
    domain: str,
    version: int,
    inputs: tuple[bool, ...],
    outputs: int,
    attributes: tuple[tuple[str, ir.AttributeType], ...],
) -> str | None:
    defined = schema(op_type, domain, version)
    if defined is None:
        return None
    if not defined.min_input <= len(inputs) <= defined.max_input:
        return f"has {len(inputs)} inputs, which opset {version} does not allow"
    if not defined.min_output <= outputs <= defined.max_output:
        return f"has {outputs} outputs, which opset {version} does not allow"
    for formal, present in zip(defined.inputs, inputs):
        if not present and formal.option == formal.option.Single:
            return f"lacks its input {formal.name!r}"
    given = dict(attributes)
    for name, attribute in defined.attributes.items():
        if attribute.required and name not in given:
            return f"lacks its attribute {name!r}"
        if given.get(name) and given[name] != (kind := attribute_type(defined, name)):
            return f"has an attribute {name!r} of type {given[name].name}, not {kind.name}"
    return None


def _check_nodes(graph: ir.Graph, opsets: dict[str, int]) -> None:
    for node in walk(graph):
        if node.domain not in opsets:
            if node.domain:
                continue
            raise Error(f"{describe(node)} is of the default domain, which is not imported")
        version = opsets[node.domain]
        # Exporters leave out Resize's roi at opsets that require it, and runtimes accept that.
        lacks_roi = node.op_type == "Resize" and version in (11, 12) and None in node.inputs[1:2]
        if fault := misuse(node, 13 if lacks_roi else version) or _unknown_type(node):
            raise Error(f"{describe(node)} {fault}")


def _unknown_type(node: ir.Node) -> str | None:
    for name in () if node.domain else node.attributes.data.keys() & _TYPE_ATTRIBUTES:
        number = node.attributes[name].value
        if isinstance(number, int) and number not in DATA_TYPES:
            return f"has {number} as its {name}, an element type that the installed onnx lacks"
    return None


def _check_calls(model: ir.Model) -> None:
    sizes: dict[ir.Function, tuple[int, int]] = {}
    too_deep = Error(f"function calls are nested deeper than {DEEPEST_CALLS}")

    def expanded(nodes: Iterable[ir.Node], callers: tuple[ir.Function, ...]) -> tuple[int, int]:
        """How many nodes these become, and how deep the calls among them go."""
        count = depth = 0
        for node in walk(nodes):
            function = callee(model, node)
            if function is None:
                count += 1
                continue
            if function in callers:
                raise Error(f"the function {function.name!r} is recursive: it calls itself")
            if len(callers) >= DEEPEST_CALLS:
                raise too_deep
            if function not in sizes:
                sizes[function] = expanded(function, (*callers, function))
            count, depth = count + 1 + sizes[function][0], max(depth, 1 + sizes[function][1])
        return count, depth

    count, depth = expanded(model.graph, ())
    if depth > DEEPEST_CALLS:
        raise too_deep
    if count - len(model.graph) > MOST_INLINED_NODES:
        raise Error(f"its functions expand to {count:,} nodes; the limit is {MOST_INLINED_NODES:,}")
