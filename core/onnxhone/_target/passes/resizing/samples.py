"""Staging the values of a batch: moving its samples between axes, and running nodes on each."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import analysis
from onnxhone._graph import annotation
from onnxhone._graph.builder import Builder
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import TensorInfo
from onnxhone._model.operators.facts import UNKNOWN, Fact, fact
from onnxhone._rewrite.patterns.protocol import require
from onnxhone.analysis import END, Shape, count
from onnxhone.dims import Dim, Size

ANY_BATCH_SINCE = 14  # The opset in which a Loop carries sequences, and Reshape takes a size of 0.
Axis = int | None  # That along which the samples lie end to end. None: a new first one.


class Samples:
    """For each value of the old graph that varies, the new values that hold it for all samples.

    `facts` are those of one sample, and `size` counts the samples.
    """

    def __init__(self, g: Builder, facts: Mapping[Any, Fact], size: Size) -> None:
        self._g, self._facts, self.size = g, facts, size
        self._forms: dict[ir.Value | None, dict[Axis, ir.Value]] = {}
        shapes = (facts.get(value, UNKNOWN).shape or () for value in g.inputs)
        self._given = {leaf for s in shapes for n in s if isinstance(n, Dim) for leaf in n.leaves}

    def __contains__(self, value: object) -> bool:
        return value in self._forms

    def is_uniform(self, value: ir.Value | None) -> bool:
        """Whether a value's shape follows from those of the inputs, and so is one for all."""
        shape = self._facts.get(value, UNKNOWN).shape
        return shape is not None and all(
            isinstance(n, int) or (n is not None and n.leaves <= self._given) for n in shape
        )

    def define(self, old: ir.Value, new: ir.Value, axis: Axis) -> None:
        self._forms.setdefault(old, {})[axis] = new
        known = self._facts.get(old, UNKNOWN)
        shape = None if known.shape is None else self._for_all(known.shape, axis)
        self._g._facts[new] = fact(known.dtype, shape, other=known.other)

    def axis_of(self, value: ir.Value | None) -> Axis:
        return next(iter(self._forms[value]))

    def lie_along(self, value: ir.Value | None, axis: int) -> bool:
        return axis in self._forms[value]

    def along(self, value: Any, axis: Axis) -> ir.Value:
        """A negative axis is one that broadcasting would add."""
        if axis is not None and axis < 0:
            return self.arranged(value, (1,) * -axis + self._shape(value), 0)
        if axis not in self._forms[value]:
            if self.is_uniform(value):
                new = self.arranged(value, self._shape(value), axis)
            else:
                new = self._stacked(value) if axis is None else self._unstacked(value, axis)
            self.define(value, new, axis)
        return self._forms[value][axis]

    def arranged(self, value: ir.Value | None, shape: Shape, axis: Axis) -> ir.Value:
        """Each sample in this shape, and all along this axis of it."""
        source, wanted = self._shape(value), count(shape[: axis or 0])
        own = min(self._forms[value], key=lambda own: count(source[: own or 0]) != wanted)
        x, before, at = self._forms[value][own], own or 0, axis or 0
        if count(source[:before]) != wanted:  # The samples' elements are interleaved otherwise.
            if count(source[:before]) != 1:
                x = self._reshaped(x, [*source[:before], self.size, *source[before:]])
                x = self._moved(x, before, 0)
            if wanted != 1:
                x = self._moved(self._reshaped(x, [self.size, *shape]), 0, at)
        return self._reshaped(x, self._for_all(shape, axis))

    def repeated(self, value: ir.Value | None, axis: int) -> ir.Value:
        """What all samples share, once for each."""
        shape = self._shape(value)
        times = [self.size if own == axis else 1 for own in range(len(shape))]
        return self._node(
            "Expand" if shape[axis] == 1 and self._g.main_opset >= 8 else "Tile", value, times
        )

    def scan(self, nodes: Sequence[ir.Node], results: Sequence[ir.Value]) -> Sequence[ir.Value]:
        """The results of these nodes for each sample, stacked."""
        reads, g = self._reads(nodes), self._g
        body = g.make_graph(
            lambda *values: self._copied(nodes, dict(zip(reads, values)), results),
            [TensorInfo(self._facts[v].dtype, self._facts[v].shape) for v in reads],
        )
        for inner, outer in zip([*body.inputs, *body.outputs], [*reads, *results]):
            annotation.publish(inner, self._facts[outer], named_sizes=False)
        stacks = [self.along(value, None) for value in reads]
        return g.make_node(
            "Scan", stacks, len(results), body=body, num_scan_inputs=len(reads)
        ).outputs

    def loop(
        self, nodes: Sequence[ir.Node], results: Sequence[ir.Value], axes: Sequence[Axis]
    ) -> list[ir.Value]:
        """The same for results whose sizes may differ, each end to end along its axis."""
        require(self._g.main_opset >= 13, "a Loop cannot carry a sequence in this opset")
        g, stacks = self._g, {value: self.along(value, None) for value in self._reads(nodes)}
        empty = [self._node("SequenceEmpty", dtype=self._facts[value].dtype) for value in results]

        def trip(index: ir.Value, go: ir.Value, *lists: ir.Value) -> list[ir.Value]:
            g._facts.update(zip(lists, map(g._facts.__getitem__, empty)))
            values = {old: self._node("Gather", stack, index) for old, stack in stacks.items()}
            made = self._copied(nodes, values, results)
            return [go, *(self._node("SequenceInsert", *pair) for pair in zip(lists, made))]

        counters = [TensorInfo(ir.DataType.INT64, ()), TensorInfo(ir.DataType.BOOL, ())]
        body = g.make_graph(trip, [*counters, *[TensorInfo(None, None)] * len(results)])
        lists = g.make_node("Loop", [g.make_shape(self.size), True, *empty], len(empty), body=body)
        return [
            self._node("ConcatFromSequence", parts, axis=axis or 0, new_axis=int(axis is None))
            for parts, axis in zip(lists.outputs, axes)
        ]

    def _reads(self, nodes: Sequence[ir.Node]) -> list[Any]:
        """The values that vary. Nodes that only draw numbers need one to count the samples by."""
        reads = (value for node in nodes for value in traversal.all_reads(node) if value in self)
        return list(dict.fromkeys(reads)) or [next(iter(self._forms))]

    def _copied(
        self, nodes: Sequence[ir.Node], values: dict[Any, Any], results: Sequence[ir.Value]
    ) -> list[ir.Value]:
        for node in nodes:
            self._g._copy(node, [values.get(value, value) for value in node.inputs], values)
        return [values[value] for value in results]

    def _stacked(self, value: ir.Value) -> ir.Value:
        axis, x = next(iter(self._forms[value].items()))
        assert axis is not None
        sizes = self._node("Div", self._sizes(x, axis, axis + 1), [self.size])
        return self._moved(self._respelled(x, axis, axis + 1, [self.size], sizes), axis, 0, value)

    def _unstacked(self, value: ir.Value, axis: int) -> ir.Value:
        x = self._moved(self.along(value, None), 0, axis, value)
        sizes = self._node("Mul", self._sizes(x, axis + 1, axis + 2), [self.size])
        return self._respelled(x, axis, axis + 2, sizes)

    def _respelled(self, x: ir.Value, start: int, stop: int, *sizes: Any) -> ir.Value:
        """With these sizes in place of some, where only the run tells the others."""
        parts = self._sizes(x, 0, start), *sizes, self._sizes(x, stop, END)
        allowzero = 1 if self._g.main_opset >= 14 else None
        return self._node("Reshape", x, self._node("Concat", *parts, axis=0), allowzero=allowzero)

    def _sizes(self, x: ir.Value, start: int, stop: int) -> ir.Value:
        return self._node("Slice", self._node("Shape", x), [start], [stop])

    def _moved(self, x: ir.Value, source: int, target: int, sample: Any = None) -> ir.Value:
        if source == target:
            return x
        rank = len(self._shape(sample)) + 1 if sample else self._g.get_rank(x)
        perm = [axis for axis in range(rank) if axis != source]
        return self._node("Transpose", x, perm=[*perm[:target], source, *perm[target:]])

    def _reshaped(self, x: ir.Value, shape: Shape) -> ir.Value:
        g = self._g
        if g.main_opset >= 14 or analysis.reshapes_freely(g, g.get_shape(x), shape):
            return analysis.make_reshape(g, x, shape)
        require(0 not in shape, "Reshape takes no size of 0 in this opset")
        new = self._node("Reshape", x, g.make_shape(shape))
        g._facts[new] = fact(g.get_type(x), shape)
        return new

    def _for_all(self, shape: Any, axis: Axis) -> list[Any]:
        if axis is None:
            return [self.size, *shape]
        return [size * self.size if own == axis else size for own, size in enumerate(shape)]

    def _shape(self, value: ir.Value | None) -> tuple[Size, ...]:
        return self._facts[value].shape  # type: ignore[return-value]

    def _node(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self._g.make_node(op_type, inputs, **attributes).outputs[0]
