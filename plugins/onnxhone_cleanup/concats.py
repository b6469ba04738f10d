"""Concat: of nothing, of Concats, of the parts of one value, and cut apart again."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, dims, require
from onnxhone_cleanup.cuts import Cut, cuts_of, make_slice, slices_freely, spans

_WIDEST = 256  # The parts of a wider Concat are not gone through again for each of its users.


class Piece(NamedTuple):
    """The positions from `start` to `stop` of `source`, along an axis that is understood."""

    source: ir.Value | None
    start: dims.Size
    stop: dims.Size


def _joined(g: Builder, parts: Sequence[ir.Value | None], axis: int) -> ir.Value | None:
    return parts[0] if len(parts) == 1 else g.make_node("Concat", parts, axis=axis).outputs[0]


def _make_piece(g: Builder, piece: Piece, axis: int) -> ir.Value:
    return make_slice(g, piece.source, {axis: Cut(piece.start, piece.stop)})


def _is_whole(g: Graph, piece: Piece, axis: int) -> bool:
    return piece.start == 0 and piece.stop == g.get_shape(piece.source)[axis]


def _pieces_within(g: Graph, concat: ir.Node, start: dims.Size, stop: dims.Size) -> list[Piece]:
    """What each part of a Concat gives to the positions from `start` to `stop` of the result."""
    require(len(concat.inputs) <= _WIDEST, "the Concat has too many parts")
    require(g.at_least(stop, start), "the bounds may cross")

    def larger(a: dims.Size, b: dims.Size) -> dims.Size:
        require(g.at_least(a, b) or g.at_least(b, a), "a bound may fall in either of two parts")
        return a if g.at_least(a, b) else b

    pieces = [
        Piece(part, larger(start - first, 0), -larger(-stop, -last) - first)
        for part, (first, last, _) in zip(
            concat.inputs, spans(g, concat.inputs, g.get_axis(concat))
        )
        if not g.at_least(start, last) and not g.at_least(first, stop)
    ]
    require(pieces, "nothing is taken")
    require(all(g.at_least(piece.stop, piece.start) for piece in pieces), "a part may be missed")
    return pieces


class ConcatEmpty(PatternOptimization):
    """Concat(x, an empty part) = x"""

    roots = ("Concat",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        axis = g.get_attribute(node, "axis")
        parts = [x for x in node.inputs if not g.has_shape(x) or g.get_shape(x)[axis:][:1] != (0,)]
        if not 0 < len(parts) < len(node.inputs):
            return self.none(node, "no part is empty, or all are")
        return MatchResult(self, [node], lambda g, _: _joined(g, parts, axis))


class ConcatConcat(PatternOptimization):
    """Concat(Concat(a, b), c) = Concat(a, b, c)"""

    roots = ("Concat",)
    priority = Priority.FINISH  # The inner one may end a rotation of some of the features.

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if self._dissolves(g, node, g.next_node(node.outputs[0], "Concat")):
            return self.none(node, "a later Concat takes this one along")
        nodes, parts, pending = [node], [], list(reversed(node.inputs))
        while pending:
            inner = g.node_before(part := pending.pop(), "Concat")
            if inner is not None and self._dissolves(g, inner, node):
                nodes.append(inner)
                pending += reversed(inner.inputs)
            else:
                parts.append(part)
        if len(nodes) == 1:
            return self.none(node, "no part is a Concat of its own along the same axis")
        axis = g.get_attribute(node, "axis")
        return MatchResult(self, nodes, lambda g, *_: _joined(g, parts, axis))

    def _dissolves(self, g: Graph, inner: ir.Node, outer: ir.Node | None) -> bool:
        if outer is None or g.is_used_more_than_once(joined := inner.outputs[0]):
            return False
        gap = abs(g.get_attribute(inner, "axis") - g.get_attribute(outer, "axis"))
        return bool(gap == 0 or (g.has_rank(joined) and gap == g.get_rank(joined)))


def _split_spans(g: Graph, first_output: ir.Value) -> dict[ir.Value, Cut]:
    split = g.node_before(first_output)
    assert split is not None
    axis = g.get_axis(split)
    *others, last = spans(g, split.outputs, axis)
    # Even lengths that are not known add up to the whole.
    last = last._replace(stop=g.get_shape(split.inputs[0])[axis])
    return dict(zip(split.outputs, [*others, last]))


class ConcatAdjacent(PatternOptimization):
    """Concat(x[a:b], x[b:c]) = x[a:c], be the parts cut by Slice or by Split"""

    roots = ("Concat",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if sum(g.node_before(part, "Slice", "Split") is not None for part in node.inputs) < 2:
            return self.none(node, "fewer than two parts are cut from something")
        axis, runs = g.get_axis(node), list[Piece | ir.Value | None]()
        previous = None
        for part in node.inputs:
            piece = self._piece(g, part, axis)
            if (
                piece
                and previous
                and (piece.source, piece.start) == (previous.source, previous.stop)
            ):
                runs[-1] = piece = piece._replace(start=previous.start)
            else:
                runs.append(part)
            previous = piece
        merged = [run for run in runs if isinstance(run, Piece)]
        require(merged, "no part starts where the one before it stops")

        def apply(g: Builder, node: ir.Node) -> ir.Value | None:
            parts = [_make_piece(g, run, axis) if isinstance(run, Piece) else run for run in runs]
            return _joined(g, parts, axis)

        cuts_anew = not all(_is_whole(g, piece, axis) for piece in merged)
        return MatchResult(self, [node], apply, benefit=len(node.inputs), only_if_smaller=cuts_anew)

    def _piece(self, g: Graph, part: ir.Value | None, axis: int) -> Piece | None:
        node = g.node_before(part, "Slice", "Split")
        if node is None or part is None:
            return None
        cuts = {}
        with contextlib.suppress(LookupError):  # Its bounds are not known.
            if node.op_type == "Slice":
                cuts = cuts_of(g, node)
            else:
                cuts = {g.get_axis(node): g.shared(node.outputs[0], _split_spans)[part]}
        if list(cuts) != [axis]:
            return None
        start, stop, step = cuts[axis]
        ordered = node.op_type == "Split" or g.at_least(stop, start)
        return Piece(node.inputs[0], start, stop) if step == 1 and ordered else None


class SliceConcat(PatternOptimization):
    """A Slice of Concat(xs) = the parts that it reaches"""

    roots = ("Slice",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        concat = g.node_before(node.inputs[0], "Concat")
        if concat is None:
            return self.none(node, "the input is not a Concat")
        axis, cuts = g.get_axis(concat), cuts_of(g, node)
        require(list(cuts) == [axis] and cuts[axis].step == 1, "it skips, or cuts another axis")
        pieces = _pieces_within(g, concat, cuts[axis].start, cuts[axis].stop)
        cut = [piece for piece in pieces if not _is_whole(g, piece, axis)]
        # One Slice with constant bounds takes the place of the old one.
        free = len(cut) <= 1 and all(
            slices_freely(Cut(start, stop), g.get_shape(x)[axis]) for x, start, stop in cut
        )
        return MatchResult(
            self,
            [concat if len(pieces) > 1 else None, node],
            lambda g, *_: _joined(g, [_make_piece(g, piece, axis) for piece in pieces], axis),
            only_if_smaller=not free,
        )


class SplitConcat(PatternOptimization):
    """Split(Concat(xs)) = xs, or as many of them as each output holds"""

    roots = ("Split",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        concat = g.node_before(node.inputs[0], "Concat")
        if concat is None:
            return self.none(node, "the input is not a Concat")
        axis = g.get_axis(node)
        require(axis == g.get_axis(concat), "the axes differ")
        taken = {
            output: _pieces_within(g, concat, span.start, span.stop)
            for output, span in zip(node.outputs, spans(g, node.outputs, axis))
            if g.is_used(output)
        }

        def apply(g: Builder, node: ir.Node) -> None:
            for output, pieces in taken.items():
                joined = _joined(g, [_make_piece(g, piece, axis) for piece in pieces], axis)
                assert joined is not None
                g.replace(output, joined)

        pieces = list(itertools.chain(*taken.values()))
        free = len(pieces) == len(taken) and all(_is_whole(g, piece, axis) for piece in pieces)
        return MatchResult(self, [node], apply, only_if_smaller=not free)


class GatherConcat(PatternOptimization):
    """Gather(Concat(xs), i) = Gather of one part, for constant indices that all fall in it"""

    roots = ("Gather",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        concat = g.node_before(node.inputs[0], "Concat")
        if concat is None or not g.is_constant(node.inputs[1]):
            return self.none(node, "the input is not a Concat, or the indices are not constant")
        axis = g.get_axis(node)
        require(axis == g.get_axis(concat), "the axes differ")
        indices: Any = g.get_computed_constant(node.inputs[1])
        require(indices.size, "nothing is taken")
        low, high, size = int(indices.min()), int(indices.max()), g.get_shape(node.inputs[0])[axis]
        require(low >= 0 or high < 0, "the indices are counted from both ends")
        origin = size if low < 0 else 0
        piece, *others = _pieces_within(g, concat, origin + low, origin + high + 1)
        require(not others and piece.stop - piece.start == high + 1 - low, "it takes several parts")
        first = piece.start
        if not isinstance(first, int):
            first -= g.get_shape(piece.source)[axis]
        require(isinstance(first, int), "the position in the part is not constant")
        operands = [piece.source, np.asarray(indices.astype(np.int64) - low + first)]
        return MatchResult(self, [node], lambda g, _: g.make_node("Gather", operands, axis=axis))


PATTERNS: list[PatternOptimization] = [
    ConcatEmpty(),
    ConcatConcat(),
    ConcatAdjacent(),
    SliceConcat(),
    SplitConcat(),
    GatherConcat(),
]
