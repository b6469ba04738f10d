"""Constant terms that travel until a bias takes them in, or until they stop mattering."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, dims, require
from onnxhone_cleanup import affine
from onnxhone_cleanup.affine import Affine, Numbers, read_affine, read_numbers
from onnxhone_cleanup.arithmetic import keeps_shape
from onnxhone_cleanup.rebuilding import remake, remake_run
from onnxhone_cleanup.reshapes import RESHAPING
from onnxhone_cleanup.sensitivity import is_rounded
from onnxhone_cleanup.weights import make_bias

_LAYOUT = (*RESHAPING, "Transpose")
_LONGEST_RUN = 8


class KeyBias(PatternOptimization):
    """Softmax(q @ (k + b) + mask) = Softmax(q @ k + mask), when b is the same for each key"""

    roots = ("Add",)
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if g.next_node(node.outputs[0], *_LAYOUT) is None:
            return self.none(node, "the sum is not rearranged")
        x, term = _read_term(g, node)
        run, keys, term = _carry_down(g, node.outputs[0], term)
        product = _only_reader(g, keys, "MatMul")
        require(product.inputs[1] is keys, "the sum is not the right factor of a product")
        require(term.ndim >= 2 and term.shape[-1] == 1, "the term differs from key to key")
        run.append(product)
        for _ in range(_LONGEST_RUN):
            scores = run[-1].outputs[0]
            run.append(_only_reader(g, scores, "Softmax", "Add", "Mul", "Div", *RESHAPING))
            if run[-1].op_type == "Softmax":
                break
            require(_keeps_rows(g, run[-1], scores), "a row's scores may shift unequally")
        require(_normalizes_rows(g, run[-1]), "no Softmax over the keys follows")

        def apply(g: Builder, *_: ir.Node) -> None:
            g.replace(run[-1].outputs[0], remake_run(g, run, node.outputs[0], x))

        return MatchResult(self, [node, *run], apply, benefit=1)


class ValueBias(PatternOptimization):
    """(Softmax(s) @ (v + b)) @ w + c = (Softmax(s) @ v) @ w + (b @ w + c), as weights sum to 1"""

    roots = ("Add",)
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if g.next_node(node.outputs[0], *_LAYOUT, "MatMul") is None:
            return self.none(node, "the sum does not go to a product")
        x, term = _read_term(g, node)
        before, values, term = _carry_down(g, node.outputs[0], term)
        average = _only_reader(g, values, "MatMul")
        softmax = g.node_before(average.inputs[0], "Softmax")
        require(softmax and _normalizes_rows(g, softmax), "the product is not an average")
        rows = g.get_shape(average.inputs[0])[-2:]
        require(len(rows) == 2 <= term.ndim and term.shape[-2] == 1, "the term differs by row")
        require(rows[0] == rows[1] or g.at_least(rows[1], 1), "an average of nothing is 0")
        after, context, term = _carry_down(g, average.outputs[0], term)
        projection = _only_reader(g, context, "MatMul")
        weight = projection.inputs[1]
        require(g.is_constant(weight) and g.get_rank(weight) == 2, "no constant matrix follows")
        require(term.size == term.shape[-1] == g.get_shape(weight)[0], "the term is no vector")
        add = _only_reader(g, projection.outputs[0], "Add")
        _, bias = _read_term(g, add)
        require(bias.size == bias.shape[-1], "the last bias is no vector")
        run = [*before, average, *after, projection]

        def apply(g: Builder, *_: ir.Node) -> None:
            matrix = g.get_constant_loader(weight)()
            total = term.reshape(-1).astype(matrix.dtype) @ matrix + bias.reshape(-1)
            old = next(value for value in add.inputs if value and g.is_constant(value))
            product = remake_run(g, run, node.outputs[0], x)
            remake(g, add, [product, make_bias(g, old, old.name, total)], add.outputs)

        return MatchResult(self, [node, *run, add], apply, benefit=1)


class TermUpstream(PatternOptimization):
    """A part of Layer(x, w, b), rearranged, + t = that part of Layer(x, w, b + t)"""

    roots = ("Add", "Sub")
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if not any(g.node_before(value, *_LAYOUT, "Split") for value in node.inputs):
            return self.none(node, "no operand is rearranged")
        value, term = _read_term(g, node)
        require(not is_rounded(g, node.outputs[0]), "the last bit of the result matters")
        run: list[tuple[ir.Node, ir.Value]] = []
        while len(run) < _LONGEST_RUN and (step := g.node_before(value, *_LAYOUT, "Split")):
            require(not g.is_used_more_than_once(value), "another node reads the value")
            run.insert(0, (step, value))
            term, value = _carry_up(g, step, value, term), step.inputs[0]  # type: ignore[assignment]
        layer = g.node_before(value, "Gemm", "Conv", "ConvTranspose", "Add")
        if layer is None or g.is_used_more_than_once(value):
            return self.none(node, "no layer with a bias feeds this node alone")
        position, bias = _shifted_bias(g, layer, term)

        def apply(g: Builder, *_: ir.Node) -> ir.Value:
            inputs: list[Any] = list(layer.inputs)
            inputs[position] = make_bias(g, inputs[position], inputs[position].name, bias)
            new = remake(g, layer, inputs).outputs[0]
            for step, old in run:
                kept = [None if output is old else output for output in step.outputs]
                new = remake(g, step, [new, *step.inputs[1:]], kept).outputs[kept.index(None)]
            return new

        return MatchResult(self, [node, *(step for step, _ in run), layer], apply)


def _read_term(g: Graph, node: ir.Node) -> tuple[ir.Value, Numbers]:
    """The value that a node adds a constant to, and that constant, in the value's rank."""
    step = read_affine(g, node)
    require(step and step.shift is not None and not step.scales, "it does not add a constant")
    assert isinstance(step, Affine) and step.shift is not None
    require(g.get_type(step.x) in affine.PRECISE, "the type is too coarse")
    require(affine.is_modest(step.shift), "a large term may be meant to round")
    require(keeps_shape(g, step.x, *node.inputs), "the constant may widen the value")
    return step.x, _in_rank(step.shift, g.get_rank(step.x))


def _in_rank(term: Numbers, rank: int) -> Numbers:
    return term.reshape((1,) * (rank - term.ndim) + term.shape)


def _only_reader(g: Graph, value: ir.Value, *op_types: str) -> ir.Node:
    reader = None if g.is_used_more_than_once(value) else g.next_node(value, *op_types)
    require(reader, f"the only reader is no {' or '.join(op_types)}")
    assert reader is not None
    return reader


def _normalizes_rows(g: Graph, node: ir.Node) -> bool:
    return node.op_type == "Softmax" and g.get_axis(node) == g.get_rank(node.inputs[0]) - 1


def _keeps_rows(g: Graph, node: ir.Node, scores: ir.Value) -> bool:
    """Whether adding one number to a row of `scores` adds one number to a row of the result."""
    if node.op_type in RESHAPING:
        return g.get_shape(scores)[-1:] == g.get_shape(node.outputs[0])[-1:]
    step = read_affine(g, node)
    return node.op_type == "Add" or (step is not None and step.scale.size == 1)


def _carry_down(
    g: Graph, value: ir.Value, term: Numbers
) -> tuple[list[ir.Node], ir.Value, Numbers]:
    """The layout nodes and scalar factors after a value, their result, and the term within it."""
    run: list[ir.Node] = []
    while len(run) < _LONGEST_RUN and not g.is_used_more_than_once(value):
        node = g.next_node(value, *_LAYOUT, "Mul", "Div")
        if node is None:
            break
        term = _in_rank(term, g.get_rank(value))
        if node.op_type == "Transpose":
            term = term.transpose(g.get_attribute(node, "perm"))
        elif node.op_type in RESHAPING:
            term = _reshaped(term, g.get_shape(value), g.get_shape(node.outputs[0]))
        elif (step := read_affine(g, node)) and step.scale.size == 1:
            term = term * step.scale
        else:
            break
        run.append(node)
        value = node.outputs[0]
    return run, value, term


def _carry_up(g: Graph, node: ir.Node, output: ir.Value, term: Numbers) -> Numbers:
    """What to add to a node's input so as to add `term` to one output, and nothing to others."""
    if node.op_type == "Transpose":
        return term.transpose(np.argsort(g.get_attribute(node, "perm")))
    if node.op_type in RESHAPING:
        return _reshaped(term, g.get_shape(output), g.get_shape(node.inputs[0]))
    require(len(node.outputs) <= _LONGEST_RUN, "the Split has too many parts")
    axis = g.get_axis(node)
    widths: Any = [g.get_shape(part)[axis] for part in node.outputs]
    require(all(isinstance(width, int) for width in widths), "a part's width is not fixed")
    require(term.size == term.shape[axis], "the term varies along another axis")
    require(0 < sum(widths) <= affine.MOST_ELEMENTS, "the bias would be large")
    parts = [
        np.broadcast_to(term.reshape(-1) if part is output else 0.0, width)
        for part, width in zip(node.outputs, widths)
    ]
    return np.concatenate(parts).reshape([-1 if i == axis else 1 for i in range(term.ndim)])


def _reshaped(term: Numbers, source: Sequence[dims.Size], target: Sequence[dims.Size]) -> Numbers:
    """A term of a tensor that is reshaped, if it varies within fixed last axes that stay last."""
    if term.size == 1:
        return term.reshape([1] * len(target))
    blocks = {math.prod(block): block for block in reversed(list(_fixed_ends(target)))}
    for block in _fixed_ends(source):
        inner = term.shape[term.ndim - len(block) :]
        if math.prod(inner) == term.size and math.prod(block) in blocks:
            whole = np.broadcast_to(term.reshape(inner), block)
            return _in_rank(whole.reshape(blocks[math.prod(block)]), len(target))
    require(False, "the Reshape mixes the term's axes with others")
    return term


def _fixed_ends(shape: Sequence[dims.Size]) -> Iterator[list[int]]:
    """The last axis, the last two and so on, while they are fixed and hold few elements."""
    fixed: Any = list(itertools.takewhile(lambda size: isinstance(size, int), reversed(shape)))
    for count in range(1, len(fixed) + 1):
        if 0 < math.prod(fixed[:count]) <= affine.MOST_ELEMENTS:
            yield fixed[:count][::-1]


def _shifted_bias(g: Graph, layer: ir.Node, term: Numbers) -> tuple[int, Numbers]:
    """Which input of a layer is its bias, and what that is with the term added."""
    position = int(g.is_constant(layer.inputs[1])) if layer.op_type == "Add" else 2
    bias = read_numbers(g, (*layer.inputs, None)[position])
    require(bias is not None and g.get_attribute(layer, "beta", 1) == 1, "it has no plain bias")
    assert bias is not None
    axis = -1 if layer.op_type == "Add" else 1
    require(bias.ndim == 1 <= term.ndim, "the bias is no vector")
    require(term.size == term.shape[axis] in (1, bias.size), "the term does not go by channel")
    if layer.op_type == "Add":
        return position, affine.merged_terms(bias, term.reshape(-1))
    return position, affine.shifted_bias(bias, term.reshape(-1))


PATTERNS: list[PatternOptimization] = [KeyBias(), ValueBias(), TermUpstream()]
