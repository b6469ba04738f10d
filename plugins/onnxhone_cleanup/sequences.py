"""Sequences of known length: each becomes a SequenceConstruct, which its readers see through."""

from typing import Annotated, Any

import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, op, prefer, require, rule
from onnxhone.captures import Op, Tensor, one_of, reshaped
from onnxhone_cleanup import layout_examples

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
    examples = layout_examples.SEQUENCE_EDITS

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        later = g.next_node(node.outputs[0], *_EDITS)
        continues = later is not None and self._is_known(g, later)
        prefer(not continues or g.is_output(node.outputs[0]), "a later edit takes this one along")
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
        prefer(len(first.inputs) <= _LONGEST, "the sequence is too long to copy")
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


def _sees_through(g: Graph, user: ir.Node, keeps: int) -> bool:
    if user.op_type == "SequenceAt":
        return g.is_constant_scalar(user.inputs[1])
    # A Gather for each element only pays where the elements are read one by one.
    joins = user.op_type == "ConcatFromSequence" and not g.get_attribute(user, "new_axis")
    return user.op_type == "SequenceLength" or bool(joins and keeps)


def _parts(g: Graph, x: Tensor, axis: int, split: Tensor | None) -> tuple[Any, Any]:
    """How many parts there are, and their lengths."""
    if split is not None and split.rank == 1:
        if (stated := g.get_computed_constant(split)) is not None:
            return len(stated), stated.tolist()
        require(split.dtype == ir.DataType.INT64, "Split takes its lengths as int64")
        return split.shape[0], split
    size, length = x.shape[axis], 1 if split is None else g.get_constant_scalar(split)
    if not isinstance(size, int) or size > length * _LONGEST or length < 1:
        return None, None
    return -(-size // length), [min(length, size - start) for start in range(0, size, length)]


@rule(
    lambda x, axis, keeps, split=None: op.SplitToSequence(x, split, axis=axis, keepdims=keeps),
    name="SplitToKnownSequence",
)
def split_to_sequence(
    g: Graph, x: Tensor, axis: int, keeps: int, split: Tensor | None, out: Tensor
) -> Tensor:
    """SplitToSequence(x) = SequenceConstruct(Split(x)), when the number of parts is known"""
    require(keeps or split is None, "runtimes differ on keepdims=0 beside lengths")
    seen = all(_sees_through(g, user, keeps) for user in g.next_nodes(out))
    prefer(seen and not g.is_output(out) and not g.is_used_by_subgraph(out), "it is itself needed")
    count, lengths = _parts(g, x, axis, split)
    require(isinstance(count, int) and 0 < count <= _LONGEST, "the parts are unknown or too many")
    if not keeps:
        return op.SequenceConstruct(*(op.Gather(x, i, axis=axis) for i in range(count)))
    parts: Any = op.Split(x, lengths, axis=axis, outputs=count) if count > 1 else [x]
    return op.SequenceConstruct(*parts)


# Not `*xs`, which would go through all the elements for each one that is read.
@rule(lambda f, x, i: op.SequenceAt(op.shared(f(x)), i), name="SequenceAtConstruct")
def sequence_at(g: Graph, f: Annotated[Op, one_of("SequenceConstruct")], i: Tensor) -> Any:
    """SequenceAt(SequenceConstruct(xs), i) = xs[i]"""
    xs = f.node.inputs
    return xs[_position(g, i, len(xs), len(xs) - 1)]


@rule(lambda *xs: op.SequenceLength(op.SequenceConstruct(*xs)))
def sequence_length(*xs: Tensor) -> int:
    """SequenceLength(SequenceConstruct(xs)) = len(xs)"""
    return len(xs)


@rule(
    lambda s, axis, stacks, *xs: op.ConcatFromSequence(
        op.bind(s, op.shared(op.SequenceConstruct(*xs))), axis=axis, new_axis=stacks
    ),
    name="ConcatFromConstruct",
    examples=[
        f"""g (float[2,2] a, float[2,2] b) => (y)
        {{ s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 1, new_axis = {new}>(s) }}"""
        for new in (0, 1)
    ],
)
def concat_from_construct(g: Graph, s: Tensor, axis: int, stacks: int, *xs: Tensor) -> Tensor:
    """ConcatFromSequence(SequenceConstruct(xs)) = Concat(xs), reshaped if it adds an axis"""
    if not stacks:
        return op.Concat(*xs, axis=axis)
    shape, axis = xs[0].shape, axis % (xs[0].rank + 1)
    prefer(not g.is_used_more_than_once(s), "the sequence would stay")
    require(axis < len(shape), "each element would need an Unsqueeze")
    return reshaped(op.Concat(*xs, axis=axis), [*shape[:axis], len(xs), *shape[axis:]])
