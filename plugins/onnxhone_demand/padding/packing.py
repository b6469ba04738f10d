"""The pattern: the tokens that are needed, of all samples, become one sequence."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    Option,
    PatternOptimization,
    Priority,
    TensorInfo,
    build,
    op,
    prefer,
    require,
)
from onnxhone_demand import examples
from onnxhone_demand.cutting import can_cut, make_part
from onnxhone_demand.padding.needs import Keys, Need, Positions, keys_of
from onnxhone_demand.padding.slack import Region, find_region

PACK_TOKENS = Option("pack_tokens", False, "leave out masked tokens; sizes then follow the data")

_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


class PackTokens(PatternOptimization):
    """f(x) = Unpack(f(Pack(x))), where f's masked tokens reach no output"""

    roots = ("Attention",)
    priority = Priority.ADAPT + 2  # No other pattern would see through the packing.
    min_opset = 23
    quantized = True
    examples = examples.PADDED
    assumes = ("non_empty", "finite", "small_scores")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        prefer(g.get_option(PACK_TOKENS), "the option demand.pack_tokens is off")
        require(not matched, "another Attention stands for the whole region")
        keys = keys_of(g, node)
        require(keys, "no mask alone says which keys count")
        prefer(keys and not g.is_constant(keys.source), "the mask is constant")
        # ONNX Runtime cannot put an Attention's function body into that of a SequenceMap.
        has_kernel = g.main_opset < 25 and g.get_type(node.inputs[0]) in _TYPES
        require(has_kernel, "Attention has no kernel at this opset, or for this type")
        region = g.shared(node.inputs[3], find_region)
        require(node in region.passed and region.members, "masked tokens may reach an output")
        prefer(any(member.is_product for member in region.members.values()), "no product is spared")
        require(not _decides_itself(g, region), "the tokens' results decide which are needed")
        require(_can_pack(g, region), "a value is of a type that cannot be gathered")
        return MatchResult(self, region.members, lambda g, *_: _Packing(g, region).rewrite())


def _can_pack(g: Graph, region: Region) -> bool:
    members = region.members.items()
    inputs = (node.inputs[place] for node, member in members for place in member.inputs)
    outputs = (value for node in region.members for value in node.outputs)
    return all(can_cut(g, value) for value in (*inputs, *outputs) if value)


def _decides_itself(g: Graph, region: Region) -> bool:
    later = list(region.members)
    seen = set(later)
    for node in later:
        if any(map(g.is_used_by_subgraph, node.outputs)):
            return True
        fresh = {user for value in node.outputs for user in g.next_nodes(value)} - seen
        seen |= fresh
        later += fresh
    sources = (need.source for need in region.needs if not isinstance(need, Positions))
    return any(source.producer() in seen for source in sources)


class _Packing:
    """A packed value has the shape [1, tokens, ...] in place of [batch, length, ...]."""

    def __init__(self, g: Builder, region: Region) -> None:
        self._g, self._region = g, region
        self._packed: dict[ir.Value | None, ir.Value] = {}
        self._cases = functools.cache(self._cases_of)
        # Nothing that is packed comes before the first member.
        first, member = next(iter(region.members.items()))
        given = (first.inputs[place] for place, absent in member.inputs.items() if not absent)
        whole = list(filter(self._is_whole, given))
        require(whole, "the first node broadcasts all its inputs")
        self._sizes = sizes = build(g, op.Shape(whole[0], end=2))
        needed = op.Expand(functools.reduce(op.Or, map(self._needed, region.needs)), sizes)
        for keys in (need for need in region.needs if isinstance(need, Keys) and need.by_token):
            # A blind token that is needed sees its whole sample.
            needed = op.Or(needed, op.ReduceMax(op.And(keys.blind(g), needed), [1]))
        self._kept = kept = build(g, needed)
        ones = op.Cast(kept, to=ir.DataType.INT64)
        counted = op.CumSum(op.Reshape(ones, [-1]), np.int64(0)) - 1
        self._places, self._slots, self._lengths = build(
            g,
            (
                op.Unsqueeze(op.Transpose(op.NonZero(kept), perm=[1, 0]), [0]),
                op.Reshape(counted, sizes),
                op.ReduceSum(ones, [1], keepdims=0),
            ),
        )

    def rewrite(self) -> None:
        g, members = self._g, self._region.members
        for node, member in members.items():
            inputs = [
                self._read(value, member.inputs[place]) if place in member.inputs else value
                for place, value in enumerate(node.inputs)
            ]
            is_attention = node.op_type == "Attention"
            new = (
                self._attend(node, inputs)
                if is_attention
                else g.remake(node, inputs, len(node.outputs))
            )
            for old, value in zip(node.outputs, new.outputs):
                self._packed[old] = value
                if not members.keys() >= {*g.next_nodes(old)}:
                    g.replace(old, self._unpack(value))

    def _needed(self, need: Need) -> Any:
        if not isinstance(need, Positions):
            return need.needed(self._g)
        g = self._g
        every = build(g, op.Range(0, op.Gather(self._sizes, np.int64(1)), 1))
        read = op.Unsqueeze(make_part(g, every, need.part), [1])
        return op.ReduceMax(op.Equal(read, every), [0])

    def _is_whole(self, value: ir.Value | None) -> bool:
        return self._g.get_shape(value)[:2] == self._region.sizes

    def _read(self, value: Any, absent: int) -> Any:
        if value in self._packed:
            return self._packed[value]
        if absent or not self._is_whole(value):
            others = np.ones(self._g.get_rank(value) + absent - 2, np.int64)
            value = op.Expand(value, op.Concat(self._sizes, others, axis=0))
        return self._pack(value)

    def _pack(self, value: Any) -> Any:
        return build(self._g, op.GatherND(value, self._places))

    def _unpack(self, value: Any) -> Any:
        """A token that was left out gets the numbers of another."""
        return build(self._g, op.Gather(op.Squeeze(value, [0]), self._slots))

    def _cases_of(self, keys: Keys) -> Any:
        """Whether no kept token is masked, whether the lengths are equal too, and that shape."""
        g, lengths = self._g, self._lengths
        is_plain = build(g, op.Not(op.ReduceMax(op.And(keys.biased(g), self._kept), keepdims=0)))
        is_even = op.Equal(op.ReduceMin(lengths, keepdims=0), op.ReduceMax(lengths, keepdims=0))
        shape = op.Concat(op.Shape(lengths), [-1, 0], axis=0)
        return is_plain, *build(g, (op.And(is_plain, is_even), shape))

    def _attend(self, node: ir.Node, inputs: Sequence[Any]) -> ir.Node:
        """With no mask if none is needed: as a batch if the lengths are equal, else one by one."""
        g = self._g
        is_plain, is_even, batched = self._cases(keys_of(g, node))
        infos = [TensorInfo(g.get_type(x), (1, None, g.get_shape(x)[2])) for x in node.inputs[:3]]

        def together() -> Sequence[ir.Value]:
            return g.remake(node, [build(g, op.Reshape(x, batched)) for x in inputs[:3]]).outputs

        def each() -> list[ir.Value]:
            parts = (build(g, op.SplitToSequence(x, self._lengths, axis=1)) for x in inputs[:3])
            body = g.make_graph(lambda *sample: g.remake(node, sample).outputs, infos)
            results = g.make_node("SequenceMap", list(parts), body=body).outputs[0]
            return [build(g, op.ConcatFromSequence(results, axis=1))]

        def padded() -> list[ir.Value]:
            whole = g.remake(node, [*map(self._unpack, inputs[:3]), node.inputs[3]])
            return [self._pack(whole.outputs[0])]

        def either(condition: ir.Value, then: Any, otherwise: Any) -> Sequence[ir.Value]:
            first, second = g.make_graph(then), g.make_graph(otherwise)
            return g.make_node("If", [condition], then_branch=first, else_branch=second).outputs

        result = either(is_even, together, lambda: either(is_plain, each, padded))
        return g.make_node("Reshape", [*result, [1, -1, g.get_shape(node.outputs[0])[2]]])
