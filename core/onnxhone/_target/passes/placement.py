"""Keeping masks and indices on a device that has no kernels for int64."""

import dataclasses

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone._model.io import reading
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.pipeline import infer
from onnxhone._target.passes.precision import Precision
from onnxhone._target.passes.retyping import retype
from onnxhone._target.passes.rewriting import Rewriting
from onnxhone._target.passes.widths import Goal, Harm, Widths, identity
from onnxhone._target.target import Target

_SHORT, _LONG = ir.DataType.INT32, ir.DataType.INT64


def with_short_integers(model: ir.Model, rewriting: Rewriting, run: Run) -> ir.Model:
    """In int32 where that provably fits, if fewer values then cross to the fallback and back.

    What a Cast costs and what a lowering gains show only afterwards, so it is tried on a copy.
    """
    g = _graph(model, rewriting, run)
    long = {node for node in g.nodes() if _has_long_tensors(g, node)}
    if not any(_is_on_cpu(g, node) for node in long):
        return model
    unfit = Precision(g, {}, {}, _SHORT).unfit  # With no limits, it assumes nothing of the inputs.
    goal = Goal({"signed": _SHORT}, Target(), harms={_SHORT: Harm.of(unfit, ())})
    others = {identity(node) for node in g.nodes() if node not in long}
    quiet, lowering = run.dry_run(), dataclasses.replace(rewriting, last=False)

    def shortened(own: ir.Model) -> ir.Model:
        return retype(inference := infer(own, run), Widths(inference, goal, others), run)

    trials = shortened(reading.copy(model)), reading.copy(model)
    after, before = (_copies(_graph(lowering._apply(m, quiet), rewriting, run)) for m in trials)
    return shortened(model) if after < before else model


def _graph(model: ir.Model, rewriting: Rewriting, run: Run) -> Graph:
    editor = rewriting.editor(model, run)
    editor.inference.refresh()
    return Graph(editor)


def _is_tensor(g: Graph, value: ir.Value | None) -> bool:
    """As against a constant or a few sizes, which kernels read on the CPU."""
    is_sizes = g._facts.get(value, UNKNOWN).values is not None
    return value is not None and not g.is_constant(value) and not is_sizes


def _has_long_tensors(g: Graph, node: ir.Node) -> bool:
    values = (value for value in (*node.inputs, *node.outputs) if _is_tensor(g, value))
    return any(g.has_type(value) and g.get_type(value) == _LONG for value in values)


def _is_on_cpu(g: Graph, node: ir.Node) -> bool:
    target = g._editor.policy.target
    assert isinstance(target, Target)
    return node.op_type != "Shape" and not target.is_on_device(g, node)


def _copies(g: Graph) -> int:
    on_cpu = {node: _is_on_cpu(g, node) for node in g.nodes()}
    reads = ((node, v) for node in on_cpu for v in node.inputs if v and _is_tensor(g, v))
    return len({v for node, v in reads if (p := v.producer()) and on_cpu[p] != on_cpu[node]})
