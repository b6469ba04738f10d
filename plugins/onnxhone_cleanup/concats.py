"""Concat: of nothing, of Concats, of the parts of one value, and cut apart again."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    NoMatch,
    PatternOptimization,
    Priority,
    build,
    dims,
    op,
    prefer,
    require,
    rule,
)
from onnxhone.analysis import Cut, cuts_of, slices_freely, spans
from onnxhone.captures import Constant, Tensor, extractor, sliced
from onnxhone_cleanup import layout_examples

_WIDEST = 256  # The parts of a wider Concat are not gone through again for each of its users.

Parts = Sequence[Any]


class Piece(NamedTuple):
    """The positions from `start` to `stop` of `source`, along an axis that is understood."""

    source: ir.Value | None
    start: dims.Size
    stop: dims.Size

    def is_whole(self, g: Graph, axis: int) -> bool:
        return self.start == 0 and self.stop == g.get_shape(self.source)[axis]

    def taken(self, axis: int) -> Tensor:
        return sliced(self.source, {axis: Cut(self.start, self.stop)})


@extractor("Concat")
def concatenated(g: Graph, node: ir.Node) -> tuple[Parts, int]:
    """`concatenated(parts, axis)`: a Concat that is not too wide. Its axis is not negative."""
    prefer(len(node.inputs) <= _WIDEST, "the Concat has too many parts")
    return list(node.inputs), g.get_axis(node)


def _joined(parts: Parts, axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def _pieces_within(g: Graph, parts: Parts, axis: int, cut: Cut) -> list[Piece]:
    """What each part of a Concat gives to a cut of the result."""
    start, stop, step = cut
    require(step == 1 and g.at_least(stop, start), "it skips, or the bounds may cross")

    def larger(a: dims.Size, b: dims.Size) -> dims.Size:
        require(g.at_least(a, b) or g.at_least(b, a), "a bound may fall in either of two parts")
        return a if g.at_least(a, b) else b

    pieces = [
        Piece(part, larger(start - first, 0), -larger(-stop, -last) - first)
        for part, (first, last, _) in zip(parts, spans(g, parts, axis))
        if not g.at_least(start, last) and not g.at_least(first, stop)
    ]
    require(pieces, "nothing is taken")
    require(all(g.at_least(piece.stop, piece.start) for piece in pieces), "a part may be missed")
    return pieces


@rule(lambda axis, *parts: op.Concat(*parts, axis=axis), name="ConcatEmpty")
def concat_empty(g: Graph, axis: int, *parts: Tensor) -> Tensor:
    """Concat(x, an empty part) = x"""
    kept = [x for x in parts if not g.has_shape(x) or x.shape[axis:][:1] != (0,)]
    prefer(len(kept) < len(parts), "no part is empty")
    require(kept, "all parts are empty")
    return op.Concat(*kept, axis=axis) if kept[1:] else kept[0]


class ConcatConcat(PatternOptimization):
    """Concat(Concat(a, b), c) = Concat(a, b, c)"""

    roots = ("Concat",)
    examples = layout_examples.CONCAT_CONCAT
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
        return MatchResult(self, nodes, lambda g, *_: build(g, op.Concat(*parts, axis=axis)))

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
    examples = layout_examples.CONCAT_ADJACENT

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
        parts = [run.taken(axis) if isinstance(run, Piece) else run for run in runs]
        cuts_anew = not all(piece.is_whole(g, axis) for piece in merged)
        return MatchResult(
            self,
            [node],
            lambda g, _: build(g, _joined(parts, axis)),
            benefit=len(node.inputs),
            only_if_smaller=cuts_anew,
        )

    def _piece(self, g: Graph, part: ir.Value | None, axis: int) -> Piece | None:
        node = g.node_before(part, "Slice", "Split")
        if node is None or part is None:
            return None
        cuts = {}
        with contextlib.suppress(NoMatch):  # Its bounds are not known.
            if node.op_type == "Slice":
                cuts = cuts_of(g, node)
            else:
                cuts = {g.get_axis(node): g.shared(node.outputs[0], _split_spans)[part]}
        if list(cuts) != [axis]:
            return None
        start, stop, step = cuts[axis]
        ordered = node.op_type == "Split" or g.at_least(stop, start)
        return Piece(node.inputs[0], start, stop) if step == 1 and ordered else None


@rule(
    lambda x, parts, axis, cuts: sliced(op.bind(x, op.shared(concatenated(parts, axis))), cuts),
    name="SliceConcat",
)
def slice_concat(g: Graph, x: Tensor, parts: Parts, axis: int, cuts: dict[int, Cut]) -> Tensor:
    """A Slice of Concat(xs) = the parts that it reaches"""
    require(list(cuts) == [axis], "it cuts another axis")
    pieces = _pieces_within(g, parts, axis, cuts[axis])
    stays = g.is_used_more_than_once(x) and g.get_symbolic_value(x) is None
    prefer(len(pieces) == 1 or not stays, "the parts would be joined twice")
    cut = [piece for piece in pieces if not piece.is_whole(g, axis)]
    # One Slice with constant bounds takes the place of the old one.
    free = len(cut) <= 1 and all(slices_freely(Cut(a, b), g.get_shape(y)[axis]) for y, a, b in cut)
    return op.if_smaller(_joined([piece.taken(axis) for piece in pieces], axis), when=not free)


class SplitConcat(PatternOptimization):
    """Split(Concat(xs)) = xs, or as many of them as each output holds"""

    roots = ("Split",)
    examples = layout_examples.SPLIT_CONCAT

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if (concat := concatenated.read(g, g.node_before(node.inputs[0]))) is None:
            return self.none(node, "the input is not a Concat")
        parts, axis = concat
        require(axis == g.get_axis(node), "the axes differ")
        taken = {
            output: _pieces_within(g, parts, axis, span)
            for output, span in zip(node.outputs, spans(g, node.outputs, axis))
            if g.is_used(output)
        }

        def apply(g: Builder, node: ir.Node) -> None:
            for output, pieces in taken.items():
                g.replace(output, build(g, _joined([piece.taken(axis) for piece in pieces], axis)))

        pieces = list(itertools.chain(*taken.values()))
        free = len(pieces) == len(taken) and all(piece.is_whole(g, axis) for piece in pieces)
        return MatchResult(self, [node], apply, only_if_smaller=not free)


@rule(
    lambda parts, axis, i, along: op.Gather(op.shared(concatenated(parts, axis)), i, axis=along),
    name="GatherConcat",
    examples=layout_examples.GATHER_CONCAT,
)
def gather_concat(g: Graph, parts: Parts, axis: int, i: Constant, along: int) -> Tensor:
    """Gather(Concat(xs), i) = Gather of one part, for constant indices that all fall in it"""
    require(along in (axis, axis - g.get_rank(parts[0])), "the axes differ")
    require(i.size, "nothing is taken")
    low, high = int(i.min()), int(i.max())
    origin = spans(g, parts, axis)[-1].stop if low < 0 else 0
    (part, first, last), *_ = _pieces_within(g, parts, axis, Cut(origin + low, origin + high + 1))
    require(last - first == high + 1 - low, "it takes several parts")
    start: Any = first if isinstance(first, int) else first - g.get_shape(part)[axis]
    require(isinstance(start, int), "the position in the part is not constant")
    return op.Gather(part, np.asarray(i.astype(np.int64) - low + start), axis=axis)
