"""Inference through nodes that own subgraphs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import onnx_ir as ir

from onnxhone._model.io.traversal import subgraphs, walk
from onnxhone._model.operators.call import vagueness
from onnxhone._model.operators.facts import UNKNOWN, Fact, fact
from onnxhone.dims import Size

# Each level of loops may infer its body several times, so deep ones assume nothing.
_DEEPEST_GUESS = 3
_SHAPED_BY_OPERANDS = frozenset(
    {"ConstantOfShape", "Expand", "Pad", "Range", "Reshape", "Resize", "Slice", "Tile"}
)


class Outer(Protocol):
    """What these rules ask of the inference that calls them."""

    facts: dict[ir.Value, Fact]
    opsets: dict[str, int]

    def infer_body(self, graph: ir.Graph, inputs: Sequence[Fact], depth: int) -> list[Fact]: ...
    def declared(self, value: ir.Value, shape: bool = True) -> Fact: ...
    def is_standard(self, node: ir.Node) -> bool: ...
    def at_least(self, a: Size, b: Size) -> bool: ...


def infer(inference: Outer, node: ir.Node, depth: int) -> list[Fact]:
    """The facts of a node's outputs. Those of the values inside it are set on the way."""
    standard = not node.domain and inference.is_standard(node)
    rule = _RULES.get(node.op_type) if standard else None
    found = rule(inference, node, depth) if rule else None
    if found is None:
        for graph in subgraphs(node):
            inference.infer_body(graph, [inference.declared(v, False) for v in graph.inputs], depth)
    if found is None or len(found) != len(node.outputs):
        found = [UNKNOWN] * len(node.outputs)
    outputs = zip(node.outputs, found)
    return [inference.declared(v, shape=not standard) if f is UNKNOWN else f for v, f in outputs]


def _if(inference: Outer, node: ir.Node, depth: int) -> list[Fact]:
    then, otherwise = (
        inference.infer_body(node.attributes[name].value, [], depth)
        for name in ("then_branch", "else_branch")
    )
    return [_common(a, b) for a, b in zip(then, otherwise)]


def _loop(inference: Outer, node: ir.Node, depth: int) -> list[Fact] | None:
    body: ir.Graph = node.attributes["body"].value
    start = _facts(inference, node.inputs[2:])
    if len(body.inputs) != 2 + len(start) or len(body.outputs) <= len(start):
        return None
    counter = fact(ir.DataType.INT64, () if body.inputs[0].shape == () else None)
    carried, results = _steady(inference, body, [counter, fact(ir.DataType.BOOL)], start, [], depth)
    # After no trip at all, runtimes make up a stacked output's other sizes from its annotation.
    trips, condition = _facts(inference, [*node.inputs, None][:2])
    runs = all(
        value is None or (known.exact and any(inference.at_least(n, 1) for n in known.values))  # type: ignore[union-attr, arg-type]
        for value, known in zip(node.inputs, (trips, condition))
    )
    return [*carried, *(_stacked(f, 0, None) if runs else fact(f.dtype) for f in results)]


def guessed_bodies(model: ir.Model) -> Iterator[ir.Graph]:
    """The bodies of Loops that may make no trip, and stack a value of no declared fixed shape.

    The runtime then gives the empty result whatever sizes it can infer in the body, and 0 for the
    others. So it must not be able to infer more afterwards.
    """
    for node in walk(model.graph):
        if (node.domain, node.op_type) != ("", "Loop") or "body" not in node.attributes:
            continue
        body = node.attributes["body"].value
        given = [v.const_value if v else None for v in node.inputs[:2]]
        runs = all(v is None or (t and (t.numpy() > 0).any()) for v, t in zip(node.inputs, given))
        stacked = body.outputs[max(len(body.inputs) - 1, 1) :]
        if not runs and not all(v.shape is not None and v.shape.is_static() for v in stacked):
            yield body


def computed_shapes(body: ir.Graph) -> Iterator[str]:
    """The names of the values in a body whose shapes come from computed operands, and of those."""
    for node in body:
        operands = node.inputs[node.op_type not in ("ConstantOfShape", "Range") :]
        if node.op_type in _SHAPED_BY_OPERANDS and any(
            v and v.const_value is None for v in operands
        ):
            computed = (
                v for v in operands if v and (p := v.producer()) and p.op_type != "Constant"
            )
            names = [value.name or "" for value in computed]
            yield from names and [*names, node.outputs[0].name or ""]


def _scan(inference: Outer, node: ir.Node, depth: int) -> list[Fact] | None:
    body: ir.Graph = node.attributes["body"].value
    if inference.opsets[""] < 9 or len(body.inputs) != len(node.inputs):
        return None
    given, count = _facts(inference, node.inputs), node.attributes["num_scan_inputs"].value
    length, items = None, []
    for known, axis in zip(
        given[-count:], node.attributes.get_ints("scan_input_axes") or [0] * count
    ):
        has_axis = known.shape and -len(known.shape) <= axis < len(known.shape)
        shape = list(known.shape or ()) if has_axis else None
        length = shape.pop(axis) if shape else length
        items.append(fact(known.dtype, shape))
    carried, results = _steady(inference, body, [], given[:-count], items, depth)
    axes = node.attributes.get_ints("scan_output_axes") or [0] * len(results)
    return [*carried, *(_stacked(known, axis, length) for known, axis in zip(results, axes))]


def _steady(
    inference: Outer,
    body: ir.Graph,
    before: list[Fact],
    start: list[Fact],
    after: list[Fact],
    depth: int,
) -> tuple[list[Fact], list[Fact]]:
    """What holds of the carried values in every trip, and the body's other results.

    Assume that they keep their first shapes, and drop what the body does not give back.
    """
    carried = [
        fact(f.dtype, f.shape if depth < _DEEPEST_GUESS else None, other=f.other) for f in start
    ]
    while True:
        results = inference.infer_body(body, [*before, *carried, *after], depth)[bool(before) :]
        kept = [_common(a, b) for a, b in zip(carried, results)]
        if all(a.shape == b.shape for a, b in zip(kept, carried)):
            return kept, results[len(carried) :]
        carried = kept


def _facts(inference: Outer, values: Sequence[ir.Value | None]) -> list[Fact]:
    return [UNKNOWN if value is None else inference.facts.get(value, UNKNOWN) for value in values]


def _common(a: Fact, b: Fact) -> Fact:
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = [x if x == y else None for x, y in zip(a.shape, b.shape)]
    return fact(a.dtype or b.dtype, shape, other=a.other if a.other == b.other else None)


def _stacked(item: Fact, axis: int, length: Size | None) -> Fact:
    if item.shape is None:
        return fact(item.dtype)
    shape = [size if vagueness(size) < 2 else None for size in item.shape]
    shape.insert(axis % (len(shape) + 1), length)
    return fact(item.dtype, shape)


_RULES: dict[str, Callable[[Outer, ir.Node, int], list[Fact] | None]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}
