"""Loops of a fixed length, unrolled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, NoMatch, build, op, prefer, require
from onnxhone_lowering.copying import Copier, truth
from onnxhone_lowering.stage import Lowering, operands

_MOST_NODES = 20_000
_NOT_FIXED, _FIXING = "the number of trips is not fixed", "--input-shape or --input-value"


class _Unrolling(Lowering):
    def check(self, g: Graph, node: ir.Node) -> None:
        # Copies of a random operator with a seed would all draw the same numbers.
        require(not g.has_side_effects(node), "its body is random, or of unknown meaning")


def _check_size(body: ir.Graph, trips: int) -> None:
    if trips * (len(body) + 1) > _MOST_NODES:  # No guard, for a proof must not go on either.
        raise NoMatch(f"it would take over {_MOST_NODES} nodes")


def _stacked(g: Graph, items: Sequence[ir.Value], axis: int = 0) -> Any:
    ranks = {g.get_rank(item) for item in items if g.has_rank(item)}
    require(len(ranks) < 2, "the rank of what it stacks changes from trip to trip")
    return op.Concat(*(op.Unsqueeze(item, axes=[axis]) for item in items), axis=axis)


class LowerLoop(_Unrolling):
    """A Loop whose trips are known is its body, once for each"""

    roots = ("Loop",)
    examples = (
        "g (float[2] x) => (float[2] y, float[2,2] all) <int64 n = {2}, bool go = {1}> {"
        "y, all = Loop(n, go, x) <body = b (int64 i, bool on, float[2] h)"
        "=> (bool next, float[2] k, float[2] seen) {"
        "next = Identity(on) f = Cast<to = 1>(i) k = Add(h, f) seen = Neg(h) }> }",
    )

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        limit, condition, *carried = operands(node, 2)
        body, copier = node.attributes["body"].value, Copier(g)
        most = g.get_symbolic_value(limit)
        most = most[0] if isinstance(most, tuple) and len(most) == 1 else most
        require(limit is None or isinstance(most, int), _NOT_FIXED, remedy=_FIXING)

        def given(number: Any, formal: ir.Value) -> ir.Value:
            rank = len(formal.shape) if formal.shape is not None else 0
            return g.make_initializer(formal.name or "", np.full((1,) * rank, number))

        trips: list[list[ir.Value]] = []
        going = condition is None or truth(g, condition)
        while not isinstance(most, int) or len(trips) < most:
            require(going is not None, _NOT_FIXED, remedy=_FIXING)
            if not going:
                break
            _check_size(body, len(trips) + 1)
            counters = given(np.int64(len(trips)), body.inputs[0]), given(True, body.inputs[1])
            again, *results = copier.run(body, [*counters, *carried])
            carried, going = results[: len(carried)], truth(g, again)
            require(limit is not None or again is not counters[1], "it never ends")
            # There the specification goes on, and runtimes stop.
            require(going or condition is not None, "the body may stop a Loop without a condition")
            trips.append(results[len(carried) :])
        stacks = node.outputs[len(carried) :]
        require(trips or not any(map(g.is_used, stacks)), "no trip gives the shape of a stack")
        return [*carried, *(_stacked(g, items) for items in zip(*trips))]


class LowerScan(_Unrolling):
    """A Scan of a fixed length is its body, once for each element"""

    roots = ("Scan",)
    examples = (
        "g (float[2] s, float[2,2] x) => (float[2] y, float[2,2] all) {"
        "y, all = Scan(s, x) <num_scan_inputs = 1, body = b (float[2] h, float[2] e)"
        "=> (float[2] k, float[2] seen) { k = Add(h, e) seen = Neg(h) }> }",
    )

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        body, count = node.attributes["body"].value, g.get_attribute(node, "num_scan_inputs")
        carried, scanned = list(node.inputs[:-count]), node.inputs[-count:]

        def per_value(name: str) -> list[int]:
            return list(g.get_attribute(node, name) or [0] * (len(node.inputs) + len(node.outputs)))

        axes, backwards = per_value("scan_input_axes"), per_value("scan_input_directions")
        lengths = [g.get_shape(x)[axis] for x, axis in zip(scanned, axes)]
        length = next((n for n in lengths if isinstance(n, int)), None)
        require(length, _NOT_FIXED, remedy=_FIXING)
        assert length is not None
        _check_size(body, length)
        copier, trips = Copier(g), []
        for trip in range(length):
            places = (length - 1 - trip if back else trip for back in backwards)
            items = [build(g, op.Gather(x, at, axis=a)) for x, at, a in zip(scanned, places, axes)]
            results = copier.run(body, [*carried, *items])
            carried = results[: len(carried)]
            trips.append(results[len(carried) :])
        layouts = zip(
            zip(*trips), per_value("scan_output_axes"), per_value("scan_output_directions")
        )
        return [*carried, *(_stacked(g, s[::-1] if back else s, axis) for s, axis, back in layouts)]


class IfOnVector(Lowering):
    """An If whose condition has several axes = one whose condition has one"""

    roots = ("If",)
    examples = (
        "g (bool[1,1] c, float[2] x) => (float[2] y) { y = If(c) <then_branch = a () => "
        "(float[2] p) { p = Neg(x) }, else_branch = b () => (float[2] q) { q = Abs(x) }> }",
    )

    def check(self, g: Graph, node: ir.Node) -> None:
        prefer(g.get_rank(node.inputs[0]) > 1, "its condition has one axis at most")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        return Copier(g).node(node, [build(g, op.Reshape(node.inputs[0], [1]))])
