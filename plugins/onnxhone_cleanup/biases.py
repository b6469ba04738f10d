"""Constant terms that travel until a bias takes them in, or until they stop mattering."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    NoMatch,
    PatternOptimization,
    Priority,
    analysis,
    build,
    op,
    ops,
    prefer,
    require,
    rule,
)
from onnxhone.analysis import Affine, Shape, read_affine
from onnxhone.captures import Op, Tensor, Weight, one_of
from onnxhone_cleanup.affine import by_constant
from onnxhone_cleanup.examples import examples
from onnxhone_cleanup.weights import Numbers, new_bias, shifted

_Moves: TypeAlias = Annotated[Op, one_of(ops.LAYOUT, "Mul", "Div")]
_Steps: TypeAlias = Annotated[Op, one_of(ops.RESHAPING, "Add", "Mul", "Div")]
_Softmax: TypeAlias = Annotated[Op, one_of("Softmax")]
_Attention: TypeAlias = Annotated[Op, one_of("Attention")]
_ATTEND = "Attention<q_num_heads=2, kv_num_heads=2>"
_PROJECT = "u = MatMul(o, a) y = Add(u, p)"
_LONGEST_RUN = 8
_LARGEST_TERM = 1 << 16  # Elements.


def _run(steps: Any, x: Any) -> Tensor:
    """In a pattern: x, then any run of `steps`, with no other reader on the way."""
    return op.chain(steps, op.alone(x), alone=True)


def _scores_of_shifted_keys(
    softmax: Any, late: Any, mask: Any, early: Any, q: Any, moves: Any, k: Any, b: Any
) -> Any:
    product = q @ _run(moves, by_constant(k, b))
    return softmax(_run(late, op.either(product, mask + _run(early, product))), axis=-1)


@rule(
    _scores_of_shifted_keys,
    name="KeyBias",
    priority=Priority.FINISH,
    benefit=1,
    assumes="finite",
    examples=examples(
        "t = Add(n, b) u = Transpose(t) z = MatMul(m, u) y = Softmax(z)",
        "t = Add(n, b) u = Transpose(t) z = MatMul(m, u) r = Add(q, z) y = Softmax(r)",
        "t = Add(n, b) u = Transpose(t) z = MatMul(m, u) r = Div(z, s) y = Softmax(r)",
    ),
)
def key_bias(
    g: Graph,
    softmax: _Softmax,
    late: _Steps,
    mask: Tensor | None,
    early: _Steps,
    q: Tensor,
    moves: _Moves,
    k: Tensor,
    b: Affine,
) -> Tensor:
    """Softmax(q @ (k + b) + mask) = Softmax(q @ k + mask), when b is the same for each key"""
    term = _carried(g, moves, _term(g, b))
    require(term.ndim >= 2 and term.shape[-1] == 1, "the term differs from key to key")
    steps = [*(early or ()), *late]
    require(all(_keeps_rows(g, step) for step in steps), "a row's scores may shift unequally")
    scores = q @ moves(k)
    return softmax(late(scores if mask is None else mask + early(scores)))


def _keeps_rows(g: Graph, step: Op) -> bool:
    """Whether adding one number to a row of the input adds one number to a row of the result."""
    if step.name in ops.RESHAPING:
        return step.inputs[0].shape[-1:] == step.output.shape[-1:]
    factor = read_affine(g, step.node)
    return step.name == "Add" or (factor is not None and factor.scale.size == 1)


@rule(
    lambda attend, q, moves, k, b: attend(q, _run(moves, by_constant(k, b))),
    name="AttentionKeyBias",
    aliases="KeyBias",
    priority=Priority.FINISH,
    min_opset=23,
    assumes="finite",
    examples=examples(
        f"t = Add(k, b) y = {_ATTEND}(q, t, v)",
        f"t = Add(k, b) u = Mul(t, s) r = Reshape(u, same) y = {_ATTEND}(q, r, v)",
        opset=23,
    ),
)
def attention_key_bias(
    g: Graph, attend: _Attention, q: Tensor, moves: _Moves, k: Tensor, b: Affine
) -> Tensor:
    """Attention(q, k + b, v) = Attention(q, k, v), when b is the same for each key"""
    require(_stands_alone(attend) and not attend["softcap"], "the scores are capped or cached")
    require(_carried(g, moves, _term(g, b)).shape[-2] == 1, "the term differs from key to key")
    return attend(q, moves(k))


def _stands_alone(attend: Op) -> bool:
    """Whether an Attention has no cache, and gives only its result."""
    return len(attend.node.outputs) == 1 and not any(attend.node.inputs[4:])


@rule(
    lambda p, scores, moves, v, b, after, w, c: (
        op.alone(
            _run(after, op.bind(p, op.shared(op.Softmax(scores))) @ _run(moves, by_constant(v, b)))
            @ w
        )
        + c
    ),
    name="ValueBias",
    priority=Priority.FINISH,
    benefit=1,
    examples=examples(
        f"t = Add(n, b) r = Softmax(m) o = MatMul(r, t) {_PROJECT}",
        f"t = Add(n, c) r = Softmax(m) z = MatMul(r, t) o = Transpose(z) {_PROJECT}",
    ),
)
def value_bias(
    g: Graph, p: Tensor, moves: _Moves, v: Tensor, b: Affine, after: _Moves, w: Weight, c: Weight
) -> Tensor:
    """(Softmax(s) @ (v + b)) @ w + c = (Softmax(s) @ v) @ w + (b @ w + c), as weights sum to 1"""
    term, rows = _carried(g, moves, _term(g, b)), p.shape[-2:]
    require(len(rows) == 2 <= term.ndim and term.shape[-2] == 1, "the term differs by row")
    require(rows[0] == rows[1] or g.at_least(rows[1], 1), "an average of nothing is 0")
    return after(p @ moves(v)) @ w + _projected(_carried(g, after, term), w, c)


@rule(
    lambda attend, q, k, moves, v, b, after, w, c, mask=None: (
        op.alone(_run(after, attend(q, k, _run(moves, by_constant(v, b)), mask)) @ w) + c
    ),
    name="AttentionValueBias",
    aliases="ValueBias",
    priority=Priority.FINISH,
    min_opset=23,
    assumes=("non_empty", "finite"),
    examples=examples(
        f"t = Add(v, b) o = {_ATTEND}(q, k, t) {_PROJECT}",
        f"t = Add(v, b) z = Less(m, s) o = {_ATTEND}(q, k, t, z) {_PROJECT}",
        f"t = Add(v, c) z = {_ATTEND}(q, k, t) o = Transpose<perm=[0,2,1]>(z) {_PROJECT}",
        f"t = Add(v, b) o, l, r = {_ATTEND}(q, k, t, , past, past) {_PROJECT}",
        f"t = Add(v, b) z = Mul(t, s) r = Reshape(z, same) o = {_ATTEND}(q, k, r) {_PROJECT}",
        opset=23,
    ),
)
def attention_value_bias(
    g: Graph,
    attend: _Attention,
    q: Tensor,
    k: Tensor,
    mask: Tensor | None,
    moves: _Moves,
    v: Tensor,
    b: Affine,
    after: _Moves,
    w: Weight,
    c: Weight,
) -> Tensor:
    """Attention(q, k, v + b) @ w + c = Attention(q, k, v) @ w + (b @ w + c)"""
    require(_stands_alone(attend), "the values are cached")
    heads = 1 if q.rank == 4 else 2
    require(attend.inputs[2].shape[heads] == attend.output.shape[heads], "heads share values")
    windows = {attend["left_window_size"], attend["right_window_size"]}
    require(windows <= {None, -1}, "a window may hide a whole row")
    if mask is not None:
        adds = mask.dtype.is_floating_point()
        require(adds and analysis.range_of(g, mask).floor > mask.dtype.min, "a row may give zeros")
    term = _carried(g, moves, _term(g, b))
    require(term.shape[-2] == 1, "the term differs by row")
    return after(attend(q, k, moves(v), mask)) @ w + _projected(_carried(g, after, term), w, c)


def _projected(term: Numbers, w: Weight, c: Weight) -> Weight:
    """term @ w + c"""
    require(w.rank == 2 and term.size == term.shape[-1] == w.shape[0], "the term is no vector")
    prefer(0 < c.size == max(c.shape[-1:], default=1), "the last bias is no vector")
    bias = c.numpy()
    require(analysis.is_modest(bias), "a large term may be meant to round", rounding=True)
    row, weights = term.reshape(-1).astype(w.dtype.numpy()), w.numpy()
    with np.errstate(all="ignore"):
        reach = np.abs(row) @ np.abs(weights)
    require(analysis.is_modest(reach), "the term may keep the product small", rounding=True)
    return new_bias(c, w, row @ weights + bias)


class TermUpstream(PatternOptimization):
    """A part of Layer(x, w, b), rearranged, + t = that part of Layer(x, w, b + t)"""

    roots = ("Add", "Sub")
    priority = Priority.FINISH
    examples = examples(
        "t = Gemm(m, n, b) l, r = Split<axis=1, num_outputs=2>(t) u = Add(l, s) y = Max(u, r)",
        "t = Add(m, b) u = Transpose(t) y = Sub(u, c)",
        "t = Conv(x, w, b) u = Flatten<axis=2>(t) y = Add(u, s)",
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        rearranged = any(g.node_before(value, *ops.LAYOUT, "Split") for value in node.inputs)
        if not rearranged or (added := read_affine(g, node)) is None:
            return self.none(node, "it adds no constant to a rearranged value")
        term, run = _term(g, added), list[tuple[ir.Node, ir.Value]]()
        value: Any = added.x
        while len(run) < _LONGEST_RUN and (step := g.node_before(value, *ops.LAYOUT, "Split")):
            prefer(not g.is_used_more_than_once(value), "another node reads the value")
            run.insert(0, (step, value))
            term, value = _carry_up(g, step, value, term), step.inputs[0]
        layer = g.node_before(value, "Gemm", *ops.CONVOLUTIONS, "Add")
        if layer is None or g.is_used_more_than_once(value):
            return self.none(node, "no layer with a bias feeds this node alone")
        position, bias = _shifted_bias(g, layer, term)
        rounded = analysis.is_rounded(g, node.outputs[0])
        require(not rounded, "the last bit of the result matters", rounding=True)

        def apply(g: Builder, *_: ir.Node) -> ir.Value:
            inputs = list(layer.inputs)
            inputs[position] = build(g, bias)
            new = g.remake(layer, inputs).outputs[0]
            for step, old in run:
                kept = [None if output is old else output for output in step.outputs]
                new = g.remake(step, [new, *step.inputs[1:]], kept).outputs[kept.index(None)]
            return new

        return MatchResult(self, [node, *(step for step, _ in run), layer], apply)


def _term(g: Graph, step: Affine) -> Numbers:
    """The constant that a step adds, in the rank of the value that it is added to."""
    if step.shift is None or step.scales:
        raise NoMatch("it does not add a constant")
    require(g.get_type(step.x) in analysis.PRECISE, "the type is too coarse", rounding=True)
    require(analysis.is_modest(step.shift), "a large term may be meant to round", rounding=True)
    shape = g.get_shape(step.x)
    term = _in_rank(step.shift, len(shape))
    fits = all(own in (1, size) or g.at_least(size, 2) for own, size in zip(term.shape, shape))
    require(fits and term.ndim == len(shape), "the constant may widen the value")
    return term


def _in_rank(term: Numbers, rank: int) -> Numbers:
    return term.reshape((1,) * (rank - term.ndim) + term.shape)


def _carried(g: Graph, moves: Op, term: Numbers) -> Numbers:
    """What layout nodes and scalar factors make of a term in their input."""
    for move in moves:
        term = _in_rank(term, move.inputs[0].rank)
        if move.name == "Transpose":
            term = term.transpose(move["perm"])
        elif move.name in ops.RESHAPING:
            term = _reshaped(term, move.inputs[0].shape, move.output.shape)
        elif (step := read_affine(g, move.node)) and step.scale.size == 1:
            term = term * step.scale
        else:
            raise NoMatch("a factor on the way is not a number")
    return term


def _carry_up(g: Graph, node: ir.Node, output: ir.Value, term: Numbers) -> Numbers:
    """What to add to a node's input so as to add `term` to one output, and nothing to others."""
    if node.op_type == "Transpose":
        return term.transpose(analysis.inverse(g.get_attribute(node, "perm")))
    if node.op_type in ops.RESHAPING:
        return _reshaped(term, g.get_shape(output), g.get_shape(node.inputs[0]))
    prefer(len(node.outputs) <= _LONGEST_RUN, "the Split has too many parts")
    axis = g.get_axis(node)
    widths: Any = [g.get_shape(part)[axis] for part in node.outputs]
    require(all(isinstance(width, int) for width in widths), "a part's width is not fixed")
    require(term.size == term.shape[axis], "the term varies along another axis")
    prefer(0 < sum(widths) <= _LARGEST_TERM, "the bias would be large")
    parts = [
        np.broadcast_to(term.reshape(-1) if part is output else 0.0, width)
        for part, width in zip(node.outputs, widths)
    ]
    return np.concatenate(parts).reshape([-1 if i == axis else 1 for i in range(term.ndim)])


def _reshaped(term: Numbers, source: Shape, target: Shape) -> Numbers:
    """A term of a tensor that is reshaped, if it varies within fixed last axes that stay last."""
    if term.size == 1:
        return term.reshape([1] * len(target))
    blocks = {math.prod(block): block for block in reversed(list(_fixed_ends(target)))}
    for block in _fixed_ends(source):
        inner = term.shape[term.ndim - len(block) :]
        if math.prod(inner) == term.size and math.prod(block) in blocks:
            whole = np.broadcast_to(term.reshape(inner), block)
            return _in_rank(whole.reshape(blocks[math.prod(block)]), len(target))
    raise NoMatch("the Reshape mixes the term's axes with others")


def _fixed_ends(shape: Shape) -> Iterator[list[int]]:
    """The last axis, the last two and so on, while they are fixed and hold few elements."""
    fixed: Any = list(itertools.takewhile(lambda size: isinstance(size, int), reversed(shape)))
    ends = (fixed[:count][::-1] for count in range(1, len(fixed) + 1))
    return (end for end in ends if 0 < math.prod(end) <= _LARGEST_TERM)


def _shifted_bias(g: Graph, layer: ir.Node, term: Numbers) -> tuple[int, Weight]:
    """Which input of a layer is its bias, and what that is with the term added."""
    adds = layer.op_type == "Add"
    position = int(g.is_constant(layer.inputs[1])) if adds else 2
    axis = 1 if layer.op_type in ops.CONVOLUTIONS else -1
    bias = analysis.read_numbers(g, (*layer.inputs, None)[position])
    if bias is None or not bias.ndim == 1 <= term.ndim or g.get_attribute(layer, "beta", 1) != 1:
        raise NoMatch("it has no plain vector for a bias")
    require(term.size == term.shape[axis] in (1, bias.size), "the term does not go by channel")
    old, merge = Weight.of(g, layer.inputs[position]), Affine.merged_terms if adds else shifted
    return position, new_bias(old, old, merge(bias, term.reshape(-1)))
