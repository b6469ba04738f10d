"""Carrying new input sizes through a graph whose constants repeat the old ones.

Nodes are taken in order, each with its old shapes and its inputs' new ones. What the graph forces
is changed. A number that may or may not stand for an old size is a question for the caller.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import NoMatch
from onnxhone._graph import annotation, commit
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import InvalidRewriteError, Policy
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.facts import UNKNOWN, Fact
from onnxhone._target.passes.resizing import arithmetic, operands
from onnxhone._target.passes.resizing.carrier import Carrier, Question
from onnxhone._target.passes.resizing.regrouping import FixedSizeError

# The inputs that spell out sizes.
_SIZES = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Col2Im", "DFT", "OneHot"), (1,)),
    **dict.fromkeys(("Reshape", "ReverseSequence", "Tile", "TopK"), (1,)),
    "MaxUnpool": (2,),
    "Range": (0, 1),
}
_ARITHMETIC = ops.COMPARISONS | {"Add", "Clip", "Div", "Max", "Min", "Mod", "Mul", "Sub"}
_JOINING = ops.BROADCASTING | {"Concat", "MatMul"}
_ADAPTERS: dict[str, Callable[[Carrier, Builder, ir.Node], ir.Node | ir.Value | None]] = {
    **dict.fromkeys(("LSTM", "GRU", "RNN"), operands.recur),
    **dict.fromkeys(("AveragePool", "MaxPool"), operands.pool),
    **dict.fromkeys(("GatherElements", "GatherND", "ScatterElements", "ScatterND"), operands.index),
    "Expand": operands.expand,
    "Flatten": operands.flatten,
    "Gather": operands.pick,
    "Gemm": arithmetic.gemm,
    "Pad": operands.pad,
    "Reshape": operands.reshape,
    "Resize": operands.resize,
    "Slice": operands.cut,
    "Split": operands.split,
    "Squeeze": operands.squeeze,
}


class Carried(NamedTuple):
    questions: Sequence[Question]  # Those without an answer. Their numbers have stayed.
    # The place of the node that fails, how it does, and the nodes before it that it depends on.
    failure: tuple[int, str, set[str]] | None


def carry(
    inference: Inference, before: Mapping[ir.Value, Fact], answer: Callable[[str], bool | None]
) -> Carried:
    """`inference` is of the model with its new inputs; `before` holds the facts with the old."""
    model = inference.model
    annotation.strip(model)
    for graph in traversal.graphs(model.graph)[1:]:
        for value in (*graph.inputs, *graph.outputs):
            if value.shape is not None and len(value.shape) and not value.is_initializer():
                value.shape = ir.Shape([None] * len(value.shape))
    inference.restart()
    editor = Editor(inference, Policy(fold_limit=1 << 40), shares=False)
    carrier = Carrier(editor, before, answer)
    for place, node in enumerate(list(model.graph)):
        try:
            _visit(carrier, node)
        except (FixedSizeError, InvalidRewriteError, NoMatch) as error:
            failure = place, f"{traversal.describe(node)} {error}", _upstream(node)
            return Carried([*carrier.questions.values()], failure)
    editor.sort()
    for value in model.graph.outputs:
        if carrier.has_changed(value) and value.shape is not None and not value.is_graph_input():
            value.shape = ir.Shape([None] * len(value.shape))
    return Carried([*carrier.questions.values()], None)


def _upstream(node: ir.Node) -> set[str]:
    found, pending = {node}, [node]
    while pending:
        earlier = {v.producer() for v in traversal.all_reads(pending.pop()) if v} - found
        pending += filter(None, earlier)
        found.update(filter(None, earlier))
    return set(map(traversal.label, found))


def _visit(c: Carrier, node: ir.Node) -> None:
    inference, g = c.editor.inference, Builder(c.editor, node)
    if node not in c.editor.position:
        return
    outcome, results = inference.visit(node), list(node.outputs)
    reads = [v for v in traversal.all_reads(node) if v and v.graph is node.graph]
    is_reached = any(map(c.has_changed, reads))
    inference.contradictions.pop(node, None)
    arithmetic.note_sums(c, g, node)
    if (made := _adapted(c, g, node, reads, is_reached)) is not None:
        for old, new in zip(results, [made] if isinstance(made, ir.Value) else made.outputs):
            c.facts[old] = c.facts[new]
            g.replace(old, new)
        added = commit.commit(g, [node], trusted=True).added
        outcome = inference.visit(added[-1]) if added else type(outcome)(())
    if not is_reached and made is None:
        return
    for value in results:
        c.changed.note(c.axes(value))
        if node.op_type != "Reshape" and not c.turned.isdisjoint(reads):
            c.turned.update(value for a in c.axes(value) if a.old == a.new and a in c.merged)
        shape = c.facts.get(value, UNKNOWN).shape
        if shape is None or not all(isinstance(size, int) for size in shape):
            c.unseen.add(value)
    if outcome.contradiction:
        raise FixedSizeError(outcome.contradiction)
    for a, b in outcome.equal:
        if isinstance(a, int) != isinstance(b, int):
            raise FixedSizeError(f"needs the sizes {a} and {b} to be equal")


def _adapted(
    c: Carrier, g: Builder, node: ir.Node, reads: Sequence[ir.Value], is_reached: bool
) -> ir.Node | ir.Value | None:
    name = operator_name(node)
    if traversal.subgraphs(node):
        arithmetic.inspect_bodies(c, g, node, is_reached)
        return None
    is_seen = all(c.before.get(v, UNKNOWN).shape is not None for v in reads)
    is_seen = is_seen and all(map(g.has_shape, reads))
    inputs = arithmetic.renumbered(c, g, node) if name in _ARITHMETIC else list(node.inputs)
    if is_seen and name in _JOINING and is_reached:
        inputs = operands.joined(c, g, node, inputs)
    elif name in ("Expand", "Resize", "Slice", "Gemm") or (
        is_seen and is_reached and name in _ADAPTERS
    ):
        return _ADAPTERS[name](c, g, node)
    elif name != "Reshape" or (is_reached and not is_seen):
        for place in (p for p in _SIZES.get(name, ()) if p < len(inputs)):
            if (sizes := c.spelled(node, inputs[place])) is not None:
                inputs[place] = g.make_shape(sizes if g.get_rank(inputs[place]) else sizes[0])
    return None if inputs == list(node.inputs) else g.remake(node, inputs, len(node.outputs))
