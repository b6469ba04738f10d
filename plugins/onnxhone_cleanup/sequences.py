"""Sequences of known length: each becomes a SequenceConstruct, which its readers see through."""

from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, op, require, rule
from onnxhone_cleanup.cuts import make_split
from onnxhone_cleanup.reshapes import make_reshape

_EDITS = ("SequenceInsert", "SequenceErase")
_LONGEST = 1024  # A longer sequence is not spelled out, nor copied for each of its users.


def _position(g: Graph, position: ir.Value | None, length: int, last: int) -> int:
    """A constant position in a sequence, counted from the front."""
    index: int = g.get_constant_scalar(position)
    require(-length <= index <= last, "the position is out of range")
    return index + length if index < 0 else index


class SequenceEdits(PatternOptimization):
    """SequenceInsert and SequenceErase on a known sequence = SequenceConstruct of what is left"""

    roots = _EDITS

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        later = g.next_node(node.outputs[0], *_EDITS)
        continues = later is not None and self._is_known(g, later)
        require(not continues or g.is_output(node.outputs[0]), "a later edit takes this one along")
        require(self._is_known(g, node), "the position is not constant")
        edits = [node]
        while not g.is_used_more_than_once(source := edits[-1].inputs[0]):
            earlier = g.node_before(source, *_EDITS)
            if earlier is None or not self._is_known(g, earlier):
                break
            edits.append(earlier)
        first = g.node_before(source, "SequenceConstruct", "SequenceEmpty")
        require(first is not None, "the elements of the sequence are not known")
        assert first is not None
        require(len(first.inputs) <= _LONGEST, "the sequence is too long to copy")
        elements = list(first.inputs)
        for edit in reversed(edits):
            self._carry_out(g, edit, elements)
        require(elements, "no element is left")
        return MatchResult(self, edits, lambda g, *_: g.make_node("SequenceConstruct", elements))

    def _where(self, edit: ir.Node) -> ir.Value | None:
        return next(iter(edit.inputs[2 if edit.op_type == "SequenceInsert" else 1 :]), None)

    def _is_known(self, g: Graph, edit: ir.Node) -> bool:
        return self._where(edit) is None or g.is_constant_scalar(self._where(edit))

    def _carry_out(self, g: Graph, edit: ir.Node, elements: list[ir.Value | None]) -> None:
        inserts, where = edit.op_type == "SequenceInsert", self._where(edit)
        last = len(elements) if inserts else len(elements) - 1
        require(last >= 0, "it erases from an empty sequence")
        index = last if where is None else _position(g, where, len(elements), last)
        if inserts:
            elements.insert(index, edit.inputs[1])
        else:
            del elements[index]


class SplitToKnownSequence(PatternOptimization):
    """SplitToSequence(x) = SequenceConstruct(Split(x)), when the number of parts is known"""

    roots = ("SplitToSequence",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        x, axis, keeps = node.inputs[0], g.get_axis(node), g.get_attribute(node, "keepdims")
        split = node.inputs[1] if len(node.inputs) > 1 else None
        require(keeps or split is None, "runtimes differ on keepdims=0 beside lengths")
        # A Gather for each element only pays where the elements are read one by one.
        readers = ("SequenceLength", "ConcatFromSequence") if keeps else ("SequenceLength",)
        sequence = node.outputs[0]
        require(
            not g.is_output(sequence)
            and not g.is_used_by_subgraph(sequence)
            and all(self._sees_through(g, user, readers) for user in g.next_nodes(sequence)),
            "the sequence itself is needed",
        )
        count, lengths = self._parts(g, split, g.get_shape(x)[axis] if g.has_shape(x) else None)
        require(0 < count <= _LONGEST, "there are no parts, or too many")

        def apply(g: Builder, node: ir.Node) -> ir.Node:
            if not keeps:
                parts = [g.make_node("Gather", [x, i], axis=axis).outputs[0] for i in range(count)]
            elif lengths is not None:
                parts = list(make_split(g, x, axis, lengths))
            else:
                parts = list(g.make_node("Split", [x], count, axis=axis, split=split).outputs)
            return g.make_node("SequenceConstruct", parts)

        return MatchResult(self, [node], apply)

    def _sees_through(self, g: Graph, user: ir.Node, readers: tuple[str, ...]) -> bool:
        if user.op_type == "SequenceAt":
            return g.is_constant_scalar(user.inputs[1])
        return user.op_type in readers and not g.get_attribute(user, "new_axis")

    def _parts(self, g: Graph, split: ir.Value | None, size: Any) -> tuple[int, list[int] | None]:
        """How many parts there are, and their lengths if those are constant."""
        if split is not None and g.get_rank(split) == 1:
            if (stated := g.get_computed_constant(split)) is not None:
                return len(stated), stated.tolist()
            (count,) = g.get_shape(split)
            require(g.get_type(split) == ir.DataType.INT64, "Split takes its lengths as int64")
            require(g.main_opset >= 13, "this opset's Split takes only constant lengths")
            return count if isinstance(count, int) else 0, None
        length = 1 if split is None else g.get_constant_scalar(split)
        require(isinstance(size, int) and length > 0, "the number of parts is not known")
        require(size <= length * _LONGEST, "there are too many parts")
        lengths = [min(length, size - start) for start in range(0, size, length)]
        return len(lengths), lengths


class SequenceAtConstruct(PatternOptimization):
    """SequenceAt(SequenceConstruct(xs), i) = xs[i]"""

    roots = ("SequenceAt",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        construct = g.node_before(node.inputs[0], "SequenceConstruct")
        if construct is None:
            return self.none(node, "the elements of the sequence are not known")
        length = len(construct.inputs)
        element = construct.inputs[_position(g, node.inputs[1], length, length - 1)]
        return MatchResult(self, [node], lambda g, node: element)


@rule(lambda *xs: op.SequenceLength(op.SequenceConstruct(*xs)))
def sequence_length(*xs: Any) -> Any:
    """SequenceLength(SequenceConstruct(xs)) = len(xs)"""
    return len(xs)


class ConcatFromConstruct(PatternOptimization):
    """ConcatFromSequence(SequenceConstruct(xs)) = Concat(xs), reshaped if it adds an axis"""

    roots = ("ConcatFromSequence",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        construct = g.node_before(node.inputs[0], "SequenceConstruct")
        if construct is None:
            return self.none(node, "the elements of the sequence are not known")
        parts, axis = construct.inputs, g.get_attribute(node, "axis")
        if not g.get_attribute(node, "new_axis"):
            return MatchResult(self, [node], lambda g, _: g.make_node("Concat", parts, axis=axis))
        shape = g.get_shape(parts[0])
        axis %= len(shape) + 1
        require(axis < len(shape), "each element would need an Unsqueeze")
        require(all(g.same_shape(part, parts[0]) for part in parts), "the shapes may differ")

        def stack(g: Builder, *_: ir.Node) -> ir.Value:
            joined = g.make_node("Concat", parts, axis=axis).outputs[0]
            return make_reshape(g, joined, [*shape[:axis], len(parts), *shape[axis:]])

        return MatchResult(self, [construct, node], stack)


PATTERNS: list[PatternOptimization] = [
    SequenceEdits(),
    SplitToKnownSequence(),
    SequenceAtConstruct(),
    sequence_length,
    ConcatFromConstruct(),
]
