"""LSTM, GRU and RNN: first as the plain forward form, and then as their steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, NoMatch, TensorInfo, build, op, require
from onnxhone.captures import reshaped
from onnxhone_lowering.cells import Cell, directions, gate_attributes
from onnxhone_lowering.elements import BOOL, INT64
from onnxhone_lowering.positions import positions, scaled
from onnxhone_lowering.stage import LAST_RESORT, SECOND_CHOICE, Lowering, operands

_MOST_STEPS = 512  # That are unrolled.
_BY_DIRECTION = (1, 2, 3, 5, 6, 7)  # The inputs that have one row for each.
_LENGTHS, _SWAP = 4, [1, 0, 2]


def _example(node: str, x: str = "2,1,1", rows: str = "1,3,1") -> str:
    return (
        f"g (float[{x}] x, float[{rows}] w) => (y, h) <int32[2] n = {{2, 1}}> {{ y, h = {node} }}"
    )


class _Recurrence(Lowering):
    roots = ("GRU", "LSTM", "RNN")
    min_opset, plainer = 11, True
    assumes: Sequence[str] = ("finite", "non_empty")

    def check(self, g: Graph, node: ir.Node) -> None:
        require(not g.get_attribute(node, "layout"), "its batch comes first")
        require(len(directions(g, node)) == 1, "it has two directions")


def _again(g: Builder, node: ir.Node, inputs: Sequence[Any], **changes: Any) -> list[ir.Value]:
    """The node with all its outputs, since some engines need them."""
    given = [None if x is None else build(g, x) for x in inputs]
    attributes = g.get_attributes(node) | changes
    return list(
        g.make_node(node.op_type, given, 2 + (node.op_type == "LSTM"), **attributes).outputs
    )


class RecurrenceByTime(_Recurrence):
    """A recurrence with its batch first = one with time first, between Transposes"""

    min_opset = 14
    assumes = ()
    examples = _example("GRU<hidden_size = 1, layout = 1>(x, w, w)")

    def check(self, g: Graph, node: ir.Node) -> None:
        require(g.get_attribute(node, "layout"), "its time comes first")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        inputs = [
            op.Transpose(x, perm=_SWAP) if x is not None and place in (0, 5, 6) else x
            for place, x in enumerate(node.inputs)
        ]
        y, *states = _again(g, node, inputs, layout=None)
        return [op.Transpose(y, perm=[2, 0, 1, 3]), *(op.Transpose(s, perm=_SWAP) for s in states)]


class RecurrenceByDirection(_Recurrence):
    """A bidirectional recurrence = a forward one beside a reverse one"""

    assumes = ()
    examples = _example('GRU<hidden_size = 1, direction = "bidirectional">(x, w, w)', rows="2,3,1")

    def check(self, g: Graph, node: ir.Node) -> None:
        require(not g.get_attribute(node, "layout"), "its batch comes first")
        require(len(directions(g, node)) == 2, "it has one direction")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        halves = []
        for row, direction in enumerate(("forward", "reverse")):
            inputs = [
                op.Slice(x, [row], [row + 1], [0]) if x is not None and at in _BY_DIRECTION else x
                for at, x in enumerate(node.inputs)
            ]
            gates = gate_attributes(g, node)[row]
            halves.append(_again(g, node, inputs, direction=direction, **gates))
        return [op.Concat(*pair, axis=int(not place)) for place, pair in enumerate(zip(*halves))]


def _lengths(node: ir.Node) -> Any:
    given = operands(node, 5)[_LENGTHS]
    return None if given is None else op.Cast(given, to=INT64)


def _at_times(g: Builder, node: ir.Node, x: Any, width: Any, times: Any) -> Any:
    """For each sample, the rows of `x` at its own `times`."""
    steps, batch, _ = g.get_shape(node.inputs[0])
    rows = reshaped(build(g, x), [steps * batch, width])
    return op.Gather(rows, scaled(times, batch) + positions(batch))


class RecurrenceForwards(_Recurrence):
    """A reverse recurrence = a forward one, on each sample backwards as far as its length"""

    examples = (
        _example('GRU<hidden_size = 1, direction = "reverse">(x, w, w)'),
        _example('GRU<hidden_size = 1, direction = "reverse">(x, w, w, "", n)', "2,2,1"),
    )

    def check(self, g: Graph, node: ir.Node) -> None:
        super().check(g, node)
        require(directions(g, node)[0], "it runs forwards")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        (x, _, r, *_), lengths = node.inputs, _lengths(node)
        steps, _, width = g.get_shape(x)
        now = positions(steps, trailing=0 if lengths is None else 1)
        if lengths is None:
            times = build(g, op.Sub(g.make_shape(steps - 1), now))
            y, *states = _again(g, node, [op.Gather(x, times), *node.inputs[1:]], direction=None)
            return [op.Gather(y, times), *states]
        times = op.Where(op.Less(now, lengths), lengths - 1 - now, now)
        backwards = _at_times(g, node, x, width, times)
        y, *states = _again(g, node, [backwards, *node.inputs[1:]], direction=None)
        return [op.Unsqueeze(_at_times(g, node, y, g.get_shape(r)[2], times), axes=[1]), *states]


class RecurrenceWithoutLengths(_Recurrence):
    """A recurrence with lengths = one without, masked, and read at each sample's last step"""

    examples = _example('GRU<hidden_size = 1>(x, w, w, "", n)', "2,2,1")

    def check(self, g: Graph, node: ir.Node) -> None:
        super().check(g, node)
        require(not directions(g, node)[0] and _lengths(node) is not None, "it has no lengths")
        require(not any(map(g.is_used, node.outputs[2:])), "the last cell state is read")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        (x, _, r, *_), lengths = node.inputs, _lengths(node)
        steps, _, _ = g.get_shape(x)
        full = _again(g, node, [*node.inputs[:_LENGTHS], None, *node.inputs[_LENGTHS + 1 :]])[0]
        is_live = op.Less(positions(steps, trailing=1), lengths)
        y = op.Mul(full, op.Cast(op.Unsqueeze(is_live, axes=[1, 3]), to=g.get_type(x)))
        # A sample of no length has only zeros, which is what runtimes give for its state too.
        last = op.Unsqueeze(op.Where(lengths > 0, lengths - 1, 0), axes=[0])
        y = build(g, y)
        return [y, _at_times(g, node, y, g.get_shape(r)[2], last)]


class _BySteps(_Recurrence):
    def check(self, g: Graph, node: ir.Node) -> None:
        super().check(g, node)
        require(not directions(g, node)[0], "it runs backwards")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        cell, (x, *_), lengths = Cell(g, node), node.inputs, _lengths(node)
        feeds = [cell.inputs]
        if lengths is not None:
            is_live = op.Less(positions(g.get_shape(x)[0], trailing=1), lengths)
            feeds.append(build(g, op.Cast(op.Unsqueeze(is_live, axes=[2]), to=g.get_type(x))))

        def step(states: Sequence[Any], now: Any, live: Any = None) -> list[ir.Value]:
            """The new states, and then the output."""
            new = build(g, tuple(cell.step(now, states)))
            if live is None:
                return [*new, new[0]]
            kept = (op.Mul(a, live) + op.Mul(b, op.Sub(1, live)) for a, b in zip(new, states))
            return list(build(g, (*kept, op.Mul(new[0], live))))

        *states, y = self.repeated(g, step, cell.starts, feeds)
        if lengths is not None:
            states = [op.Mul(state, op.Gather(feeds[1], 0)) for state in states]
        return [op.Unsqueeze(y, axes=[1]), *(op.Unsqueeze(state, axes=[0]) for state in states)]

    def repeated(self, g: Builder, step: Any, states: list[Any], feeds: list[Any]) -> Sequence[Any]:
        """The last states, and the outputs of all steps."""
        raise NotImplementedError


_STEPPED = (
    _example('GRU<hidden_size = 1>(x, w, w, "", n)', "2,2,1"),
    _example("GRU<hidden_size = 1, linear_before_reset = 1>(x, w, w)"),
    _example("LSTM<hidden_size = 1, clip = 2.0>(x, w, w)", rows="1,4,1"),
    _example('RNN<hidden_size = 1, activations = ["Relu"]>(x, w, w)', rows="1,1,1"),
)


class UnrolledRecurrence(_BySteps):
    """A recurrence of a fixed length is its cell, once for each step"""

    benefit = SECOND_CHOICE
    examples = _STEPPED

    def check(self, g: Graph, node: ir.Node) -> None:
        super().check(g, node)
        steps = g.get_shape(node.inputs[0])[0]
        require(isinstance(steps, int) and steps, "its length is not fixed", remedy="--input-shape")
        if g.at_least(steps, _MOST_STEPS + 1):  # No guard, for a proof must not go on either.
            raise NoMatch(f"it has over {_MOST_STEPS} steps")

    def repeated(self, g: Builder, step: Any, states: list[Any], feeds: list[Any]) -> Sequence[Any]:
        outputs, count = [], g.get_shape(feeds[0])[0]
        assert isinstance(count, int)
        for time in range(count):
            *states, y = step(states, *(build(g, op.Gather(feed, time)) for feed in feeds))
            outputs.append(op.Unsqueeze(y, axes=[0]))
        return [*states, op.Concat(*outputs, axis=0) if outputs[1:] else outputs[0]]


def _like(g: Builder, value: ir.Value, skipped: int = 0) -> TensorInfo:
    return TensorInfo(g.get_type(value), g.get_shape(value)[skipped:])


class RecurrenceAsScan(_BySteps):
    """A recurrence is a Scan of its cell"""

    benefit = LAST_RESORT + 0.1
    examples = _STEPPED

    def repeated(self, g: Builder, step: Any, states: list[Any], feeds: list[Any]) -> Sequence[Any]:
        count = len(states)
        formals = [*(_like(g, state) for state in states), *(_like(g, feed, 1) for feed in feeds)]
        body = g.make_graph(lambda *values: step(values[:count], *values[count:]), formals)
        inputs = [*states, *feeds]
        return g.make_node("Scan", inputs, count + 1, body=body, num_scan_inputs=len(feeds)).outputs


class RecurrenceAsLoop(_BySteps):
    """A recurrence is a Loop over its cell"""

    benefit = LAST_RESORT
    examples = _STEPPED

    def repeated(self, g: Builder, step: Any, states: list[Any], feeds: list[Any]) -> Sequence[Any]:
        def trip(time: ir.Value, going: ir.Value, *carried: ir.Value) -> list[ir.Value]:
            return [going, *step(carried, *(build(g, op.Gather(feed, time)) for feed in feeds))]

        formals = [TensorInfo(INT64, ()), TensorInfo(BOOL, ()), *(_like(g, s) for s in states)]
        inputs = [g.make_shape(g.get_shape(feeds[0])[0]), np.array(True), *states]
        return g.make_node(
            "Loop", inputs, len(states) + 1, body=g.make_graph(trip, formals)
        ).outputs
