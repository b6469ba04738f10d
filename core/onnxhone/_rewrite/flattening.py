"""The core steps on control flow: an If or Loop whose course is known, and results nothing uses."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxhone._graph import commit, links
from onnxhone._graph.builder import Builder
from onnxhone._graph.commit import Change
from onnxhone._graph.editor import Editor
from onnxhone._model.io import traversal
from onnxhone._model.io.carried import graph_extras
from onnxhone._model.io.tensors import Array, from_array
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone.dims import Size


def flatten(editor: Editor, node: ir.Node) -> Change | None:
    if not _may_change(editor, node):
        return None
    builder = Builder(editor, node)
    if node.op_type == "If":
        condition = _scalar(editor, node.inputs[0])
        if condition is None:
            return None
        branch = node.attributes["then_branch" if condition else "else_branch"].value
        return _finish(builder, node, *_hoist(editor, node, branch))
    trips_given, go_given, *start = [*node.inputs, None][: max(2, len(node.inputs))]
    trips, go = _scalar(editor, trips_given), 1 if go_given is None else _scalar(editor, go_given)
    stacked = any(map(builder.is_used, node.outputs[len(start) :]))
    if stacked:
        return None
    if go == 0 or (trips is not None and builder.at_least(0, trips)):
        return _finish(builder, node, start, [])
    body: ir.Graph = node.attributes["body"].value
    if trips == 1 and go == 1 and all(value.shape == () for value in body.inputs[:2]):
        given = [_add_constant(editor, node, np.array(first)) for first in (np.int64(0), True)]
        for formal, actual in zip(body.inputs, [*given, *start]):
            assert actual is not None
            editor.redirect(formal, actual)
        passed = dict(zip(body.inputs, [*given, *start]))
        results, moved = _hoist(editor, node, body)
        return _finish(
            builder, node, [passed.get(v, v) for v in results[1 : 1 + len(start)]], moved
        )
    return _pass_by(builder, node, body)


def drop_unused_results(editor: Editor, node: ir.Node) -> Change | None:
    unused = [
        i for i, v in enumerate(node.outputs) if not links.uses(v) and not v.is_graph_output()
    ]
    if not unused or len(unused) == len(node.outputs) or not _may_change(editor, node):
        return None
    offset = int(node.op_type == "Loop")
    if offset:
        body: ir.Graph = node.attributes["body"].value
        unused = _unneeded(editor, body, unused)
        if not unused:
            return None
        carried = [i + 2 for i in unused if i + 2 < len(body.inputs)]
        if editor.inference.opsets[""] < 11 and len(carried) == len(body.inputs) - 2:
            return None  # This opset's Loop must carry something.
        editor.rewire(node, [v for i, v in enumerate(node.inputs) if i not in carried])
        dropped = [body.inputs.pop(i) for i in reversed(carried)]
    for graph in traversal.subgraphs(node):
        for index in reversed(unused):
            value = graph.outputs.pop(index + offset)
            editor.lost_user(value)
    links.set_outputs(node, [v for i, v in enumerate(node.outputs) if i not in unused])
    editor.version += 1
    removed = []
    if offset:  # What reads a dropped input cannot wait for its turn to be pruned.
        stranded = set[ir.Value | None](dropped)
        for inner in traversal.in_order(list(body), traversal.all_reads):
            if not stranded.isdisjoint(traversal.all_reads(inner)):
                stranded.update(inner.outputs)
                removed.append(inner)
        for inner in reversed(removed):
            editor.remove(inner)
    return Change(removed, ())


def _unneeded(editor: Editor, body: ir.Graph, unused: list[int]) -> list[int]:
    """Of a Loop's unused results, those that no other result depends on in a later trip."""
    outputs = {value: body.outputs[i - 1] for i, value in enumerate(body.inputs) if i >= 2}
    reached = [v for i, v in enumerate(body.outputs) if i - 1 not in unused]
    reached += [
        v for n in body if editor.inference.must_run(n) for v in traversal.all_reads(n) if v
    ]
    needed = set(reached)
    for value in reached:
        producer = value.producer()
        earlier = (
            traversal.all_reads(producer)
            if producer and producer.graph is body
            else [outputs.get(value)]
        )
        reached += (fresh := [v for v in dict.fromkeys(earlier) if v and v not in needed])
        needed.update(fresh)
    return [i for i in unused if i + 2 >= len(body.inputs) or body.inputs[i + 2] not in needed]


def _pass_by(builder: Builder, node: ir.Node, body: ir.Graph) -> Change | None:
    """A carried value that every trip hands on unchanged is just its first value."""
    editor = builder._editor
    for index, (formal, start) in enumerate(zip(body.inputs[2:], node.inputs[2:])):
        result = body.outputs[index + 1]
        producer = result.producer()
        copied = (
            producer and producer.op_identifier()[:2] == ("", "Identity") and producer.inputs[0]
        )
        if start is None or formal not in (result, copied) or formal.is_graph_output():
            continue
        if links.uses(formal):
            editor.redirect(formal, start)
            if builder.is_used(node.outputs[index]) and not node.outputs[index].is_graph_output():
                editor.redirect(node.outputs[index], start)
            editor.enqueue(node)
            return Change((), ())
    return None


def _may_change(editor: Editor, node: ir.Node) -> bool:
    if node.domain or node.op_type not in ("If", "Loop") or not editor.inference.is_standard(node):
        return False
    graphs, is_loop = traversal.subgraphs(node), node.op_type == "Loop"
    well_formed = all(
        len(graph.outputs) == len(node.outputs) + is_loop
        and len(graph.inputs) == (max(2, len(node.inputs)) if is_loop else 0)
        for graph in graphs
    )
    if not well_formed or not editor.policy.keeps_anything:
        return well_formed
    inside = (name for graph in graphs for name in graph.initializers)
    return not any(map(editor.policy.keeps_node, traversal.walk([node]))) and not any(
        map(editor.policy.keeps, inside)
    )


def _scalar(editor: Editor, value: ir.Value | None) -> Size | None:
    values = editor.inference.facts.get(value, UNKNOWN).values if value else None
    return values[0] if values and len(values) == 1 else None


def _add_constant(editor: Editor, node: ir.Node, array: Array) -> ir.Value:
    assert node.graph is not None
    value = ir.Value(name=editor.value_names.fresh("constant"))
    editor.make_constant(value, node.graph, from_array(array))
    return value


def _hoist(editor: Editor, node: ir.Node, body: ir.Graph) -> tuple[list[ir.Value], list[ir.Node]]:
    """Move all of a subgraph to the graph around it. Returns its results and its nodes."""
    outer, results = node.graph, list(body.outputs)
    assert outer is not None
    for other in traversal.subgraphs(node):
        if other is not body:
            editor.remove_graph(other)
    body.outputs.clear()
    for value in list(body.initializers.values()):
        del body.initializers[value.name or ""]
        value.name = editor.value_names.unshared(value.name)
        outer.initializers.add(value)
        editor.new_constants.append(value)
    for value, sparse in graph_extras(body).sparse.items():
        value.name = editor.value_names.unshared(value.name)
        graph_extras(outer).sparse[value] = sparse
    moved = list(body)
    for inner in moved:
        inner.name = editor.node_names.unshared(inner.name)
        for value in inner.outputs:
            value.name = editor.value_names.unshared(value.name)
        links.detach(inner)
        links.attach(inner, outer, inner.inputs)
        editor.enqueue(inner)
    node.attributes.clear()
    del editor.owner[body]
    return results, moved


def _finish(
    builder: Builder, node: ir.Node, results: Sequence[ir.Value | None], moved: list[ir.Node]
) -> Change:
    for old, new in zip(node.outputs, results):
        if new is not None:
            builder.replace(old, new)
    if not builder._replacements:
        builder._editor.remove(node)
        return Change([node], moved)
    change = commit.commit(builder, [node], trusted=True)
    return Change(change.removed, [*moved, *change.added])
