"""Giving a model that takes one sample a batch, of which each sample gets what it got alone.

A value that depends on the samples holds theirs end to end along one of its axes, or stacked along
a new first one. A node that keeps the positions of an axis apart takes all samples at once there.
The other nodes run in a Scan over the samples.
"""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import analysis, ops
from onnxhone._errors import Error, NoMatch
from onnxhone._graph import annotation, commit
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import DeclinedError, Policy
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._target.passes.resizing.samples import Axis, Samples
from onnxhone.analysis import Flow, count
from onnxhone.dims import Size

Step = Callable[[], None]
_LAYERS = ops.PRODUCTS | {"Attention", "Einsum", "GRU", "LSTM", "RNN"}  # Worth ending a Scan for.


def add_batch(
    inference: Inference,
    inputs: Mapping[ir.Value, int],
    size: Size,
    output_axes: Mapping[str, Axis] | None = None,
) -> tuple[dict[str, Axis], list[str]]:
    """Give these axes of the inputs, all of size 1, that size.

    Returns the axis of each output that holds the samples, and the outputs whose sizes may differ
    from sample to sample. Given such `output_axes`, it runs the whole graph in the Scan.
    """
    batcher = _Batcher(inference, inputs, size, output_axes)
    batcher.run()
    return batcher.output_axes, batcher.ragged


class _Batcher:
    """`_old` answers for one sample, and `_g` for the batch."""

    def __init__(
        self,
        inference: Inference,
        inputs: Mapping[ir.Value, int],
        size: Size,
        output_axes: Mapping[str, Axis] | None,
    ) -> None:
        self._graph, self._inputs = inference.model.graph, inputs
        self._nodes = list(self._graph)
        self._old, batched = Graph(Editor(inference, Policy())), copy.copy(inference)
        self._facts, batched.facts = inference.facts, dict(inference.facts)
        self._editor = Editor(batched, Policy(fold_limit=1 << 40), shares=False)
        self._g = Builder(self._editor, self._nodes[0])
        self._samples = Samples(self._g, self._facts, size)
        self._follows, self.output_axes = output_axes is None, dict(output_axes or {})
        self.ragged: list[str] = []
        self._last_read = {v: i for i, n in enumerate(self._nodes) for v in traversal.all_reads(n)}
        self._last_read |= dict.fromkeys(self._graph.outputs, len(self._nodes))
        self._waiting: list[ir.Node] = []  # For the next Scan.
        self._inside = set[ir.Value | None]()  # What those give.
        self._open_until = -1  # The last reader of such a value that cannot be stacked.
        # Values whose samples lie where an input or a recurrent layer put them.
        self._in_place = set[ir.Value | None](inputs)
        self._scanned: list[ir.Node] = []
        for value, axis in inputs.items():
            self._samples.define(value, value, axis)

    def run(self) -> None:
        for index, node in enumerate(self._nodes):
            self._visit(index, node)
        self._scan(len(self._nodes))
        g, facts = self._g, self._g._facts
        facts.update((old, facts[new]) for old, new in g._replacements.items())
        if g._replacements:
            commit.commit(g, [], trusted=True)
        for node in reversed(self._scanned):  # One of unknown meaning is not dropped by itself.
            if node in self._editor.position:
                self._editor.remove(node)
        self._editor.sort()
        for value in (v for node in self._graph for v in node.outputs if v in self._samples):
            if not value.is_graph_output():
                annotation.publish(value, facts[value], named_sizes=False)

    def _varies(self, value: ir.Value | None) -> bool:
        return value in self._samples or value in self._inside

    def _visit(self, index: int, node: ir.Node) -> None:
        old, reads = self._old, traversal.all_reads(node)
        if not any(map(self._varies, reads)) and not _draws(old, node):
            return
        with contextlib.suppress(NoMatch, DeclinedError):
            sizes = old.get_symbolic_value(node.outputs[0])
            if sizes is not None and node.op_type in ("Shape", "Size") and self._follows:
                self._g.replace(node.outputs[0], self._g.make_shape(sizes))
                return
            if operator_name(node) == "CastLike" and node.inputs[0] not in self._inside:
                self._cast(node, old.get_type(node.inputs[1]))
                return
            is_free = self._inside.isdisjoint(reads)
            may_leave = is_free or (node.op_type in _LAYERS and index > self._open_until)
            if self._follows and may_leave and (step := self._step(node)) is not None:
                if not is_free:
                    self._scan(index)
                step()
                return
        self._waiting.append(node)
        self._inside.update(node.outputs)
        for value in node.outputs:
            if not self._samples.is_uniform(value):
                self._open_until = max(self._open_until, self._last_read.get(value, -1))

    def _cast(self, node: ir.Node, dtype: ir.DataType) -> None:
        """CastLike reads only the type of its second input."""
        g, (x, _), attributes = self._g, node.inputs, self._old.get_attributes(node)
        axis = self._samples.axis_of(x) if x in self._samples else None
        read = self._samples.along(x, axis) if x in self._samples else x
        new = g.make_node("Cast", [read], name=node.name, to=dtype, **attributes).outputs[0]
        if x in self._samples:
            self._define(node.outputs[0], new, axis)
        else:
            g.replace(node.outputs[0], new)

    def _step(self, node: ir.Node) -> Step | None:
        """What stages the node for all samples at once, if there is a way."""
        if traversal.subgraphs(node) or self._old.has_side_effects(node):
            return None
        result = node.outputs[0]
        axes = range(self._old.get_rank(result) if self._old.has_rank(result) else 1)
        flows = [(a, f) for a in axes if (f := analysis.flow_of(self._old, node, a))]
        ways = [(axis, flow) for axis, flow in flows if self._carries(node, axis, flow)]
        ways.sort(key=lambda way: self._cost(node, *way))
        restated = self._restated(node)
        if restated is not None and not (ways and self._cost(node, *ways[0])[0] == 0):
            return restated
        return (lambda: self._follow(node, *ways[0])) if ways else None

    def _size(self, value: ir.Value | None, axis: int) -> Size | None:
        shape = self._facts.get(value, UNKNOWN).shape  # type: ignore[arg-type]
        return 1 if axis < 0 else shape[axis] if shape else None

    def _carries(self, node: ir.Node, axis: int, flow: Flow) -> bool:
        """Whether all that varies runs along the axis, and is not broadcast there."""
        places = {place for place, value in enumerate(node.inputs) if self._varies(value)}
        if flow.counts or any(
            self._old.is_used(v) for p in flow.whole for v in node.outputs[p:][:1]
        ):
            return False
        shapeless = (
            (node.inputs[p], own)
            for p, own in flow.equal.items()
            if not self._old.has_shape(node.inputs[p])
        )
        if not all(v in self._samples and self._samples.lie_along(v, own) for v, own in shapeless):
            return False
        size = self._size(node.outputs[0], axis)
        fits = (
            self._size(node.inputs[place], own) in ((size,) if place in places else (size, 1))
            for place, own in flow.broadcast.items()
        )
        return places <= {*flow.equal, *flow.broadcast} and all(fits)

    def _cost(self, node: ir.Node, axis: int, flow: Flow) -> tuple[int, bool]:
        """The inputs whose samples would have to move, and whether the axis holds more."""
        reads = (
            (node.inputs[place], own) for place, own in {**flow.equal, **flow.broadcast}.items()
        )
        moves = sum(v in self._samples and not self._samples.lie_along(v, own) for v, own in reads)
        return moves, self._size(node.outputs[0], axis) != 1

    def _follow(self, node: ir.Node, axis: int, flow: Flow) -> None:
        inputs = list(node.inputs)
        for place, own in {**flow.equal, **flow.broadcast}.items():
            if (value := node.inputs[place]) in self._samples:
                inputs[place] = self._samples.along(value, own)
            elif place in flow.equal or self._size(value, own) != 1 or _is_strict(self._old, node):
                inputs[place] = self._samples.repeated(value, own)
        stays = not self._cost(node, axis, flow)[0] and not self._in_place.isdisjoint(node.inputs)
        self._in_place.update(node.outputs if stays or flow.moved else ())
        for place, (old, new) in enumerate(zip(node.outputs, self._g._copy(node, inputs).outputs)):
            if old.name and place not in flow.whole:
                self._define(old, new, flow.moved.get(place, axis))

    def _restated(self, node: ir.Node) -> Step | None:
        """For a node that spells out the sizes of its result, or names the samples' axis."""
        old, g, samples = self._old, self._g, self._samples
        x, y, name = node.inputs[0], node.outputs[0], "" if node.domain else node.op_type
        if x not in samples or any(map(self._varies, node.inputs[1:])):
            return None
        if not samples.is_uniform(x) or not samples.is_uniform(y):
            return None
        source, shape, axis = old.get_shape(x), old.get_shape(y), samples.axis_of(x)
        takes_all = name == "Gather" and source[old.get_axis(node)] == 1
        if name in ops.RESHAPING or (takes_all and count(source) == count(shape)):
            axis = _place_in(source, axis, shape)
            return lambda: self._define(y, samples.arranged(x, shape, axis), axis)
        if name == "Slice":
            cuts = analysis.cuts_of(old, node)
            free = [own for own in range(len(source)) if own not in cuts]
            return self._on_one_of(
                free, axis, y, lambda at: analysis.make_slice(g, samples.along(x, at), cuts)
            )
        added = len(shape) - len(source)

        def expanded(at: int) -> ir.Value:
            operands = [samples.along(x, at - added), g.make_shape(_with(shape, at, 1))]
            return g.remake(node, operands).outputs[0]

        def resized(at: int) -> ir.Value:
            sizes = g.make_shape(_with(shape, at, shape[at] * samples.size))
            operands = [samples.along(x, at), *node.inputs[1:3], sizes]
            return g.remake(node, operands, axes=None).outputs[0]

        if name == "Expand":
            kept = [i for i, n in enumerate(analysis.in_rank(source, len(shape))) if n == shape[i]]
            return self._on_one_of(kept, (axis or 0) + added, y, expanded)
        is_resize = name == "Resize" and _resizes_items(old, node)
        return self._on_one_of([0], 0, y, resized) if is_resize else None

    def _on_one_of(
        self, axes: Sequence[int], best: Axis, old: ir.Value, make: Callable[[int], ir.Value]
    ) -> Step | None:
        at = next((axis for axis in (best, *axes) if axis in axes), None)
        return None if at is None else lambda: self._define(old, make(at), at)

    def _define(self, old: ir.Value, new: ir.Value, axis: Axis) -> None:
        self._samples.define(old, new, axis)
        if old.is_graph_output():
            new = self._samples.along(old, self._output_axis(old, axis))
        self._g.replace(old, new)

    def _output_axis(self, output: ir.Value, axis: Axis) -> Axis:
        """An axis of size 1 where there is a likely one. An output keeps its rank, but a scalar."""
        shape: Any = self._facts.get(output, UNKNOWN).shape or output.shape
        meant = axis if output in self._in_place else None
        likely = (a for a in (meant, 0, axis, *self._inputs.values()) if a is not None)
        found = next((a for a in likely if shape and a < len(shape) and shape[a] == 1), 0)
        is_scalar = self._old.has_rank(output) and not self._old.get_rank(output)
        return self.output_axes.setdefault(output.name or "", None if is_scalar else found)

    def _scan(self, index: int) -> None:
        """Stage the nodes that wait, for the readers from this index on."""
        nodes, self._waiting, self._inside, self._open_until = self._waiting, [], set(), -1
        self._scanned += nodes
        results = [v for n in nodes for v in n.outputs if self._last_read.get(v, -1) >= index]
        for value in results:
            if not self._old.has_type(value):
                raise Error(
                    f"{value.name!r} is no tensor of a known type, so it cannot hold samples"
                )
        doubtful = [value for value in results if not self._samples.is_uniform(value)]
        self.ragged += [v.name or "" for v in doubtful if not (v.shape and v.shape.is_static())]
        if doubtful:
            axes = [self._output_axis(value, None) for value in results]
            for old, new, axis in zip(results, self._samples.loop(nodes, results, axes), axes):
                self._define(old, new, axis)
        elif results:
            for old, new in zip(results, self._samples.scan(nodes, results)):
                self._define(old, new, None)


def _draws(g: Graph, node: ir.Node) -> bool:
    """Each sample gets random numbers of its own."""
    return any(not n.domain and n.op_type in ops.RANDOM for n in traversal.walk([node]))


def _is_strict(g: Graph, node: ir.Node) -> bool:
    """Whether an operator does not broadcast yet."""
    return g.main_opset < 8 and node.op_type in ("Max", "Mean", "Min", "Sum")


def _resizes_items(g: Graph, node: ir.Node) -> bool:
    plain = g.get_attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    crops = g.get_attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    keeps_items = g.get_shape(node.inputs[0])[0] == g.get_shape(node.outputs[0])[0]
    return (
        len(node.inputs) > 3 and node.inputs[3] is not None and plain and keeps_items and not crops
    )


def _place_in(source: analysis.Shape, axis: Axis, shape: analysis.Shape) -> Axis:
    """The axis of a reshaped value that should hold the samples. Any would be right."""
    before = count(source[: axis or 0])
    unmoved = [own for own in range(len(shape)) if count(shape[:own]) == before]
    units = [own for own in (axis, *unmoved) if own in unmoved and shape[own or 0] == 1]
    inner = [own for own in unmoved if own < len(shape) - 1 and shape[0] != 1]
    return [*units, *inner, 0][0] if shape else None


def _with(shape: analysis.Shape, axis: int, size: Size) -> list[Size]:
    return [*shape[:axis], size, *shape[axis + 1 :]]
