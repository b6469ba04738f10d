"""Values whose rank is above the limit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    Priority,
    analysis,
    dims,
    ops,
    require,
)
from onnxhone.analysis import Shape
from onnxhone_lowering.stage import operands
from onnxhone_lowering.views import View, Viewer, merged, runs

# From the viewer, a node and views of its inputs: values with the elements of its outputs.
Step = Callable[[Viewer, ir.Node, list[Any]], Sequence[ir.Value]]
_BEFORE_OTHER_LOWERINGS = 1000  # A benefit: the operators themselves may well be accepted.
_LIMIT_IN_TESTS = 4
_EXAMPLE = "g (float[2,2,2,2] x, float[2,1] b) => (y) <int64[7] s = {{2, 1, 2, 1, 2, 1, 2}}, "
_EXAMPLE += (
    "int64[1] flat = {{-1}}, int64[2] a = {{0, 4}}, int64[2] i = {{1, 0}}, int64[2] j = {{2, 1}}>"
)
_EXAMPLE += "{{ r = Reshape(x, s) t = {} y = Reshape(t, flat) }}"


class LowerRank(PatternOptimization):
    """Axes that an operator treats alike can be one axis, and a Transpose can be several

    It takes all the nodes that values of too high a rank connect.
    """

    priority = Priority.LOWER
    min_opset = 10
    quantized = True
    examples = tuple(
        _EXAMPLE.format(node)
        for node in (
            "Transpose<perm = [6, 1, 2, 3, 0, 5, 4]>(r)",
            "Add(r, b)",
            "ReduceSum(r, a)",
            "Slice(r, i, j, a)",
            "Concat<axis = 2>(r, r)",
            "Gather<axis = 4>(r, i)",
            "MatMul(r, b)",
        )
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        # Only a test or a proof offers a node that is not refused.
        limit = g.max_rank or (None if g.refusal(node) else _LIMIT_IN_TESTS)
        if limit is None or not _tall(g, [*node.inputs, *node.outputs], limit):
            return None
        # The sizes that new Reshapes need are sought before the root, so it must be the first.
        if not _starts_region(g, node, limit) or (region := _region(g, node, limit))[0] is not node:
            return None
        benefit = _BEFORE_OTHER_LOWERINGS - bool(self.assumes)
        return MatchResult(self, region, functools.partial(self.apply, limit), benefit=benefit)

    def apply(self, limit: int, g: Builder, *region: ir.Node) -> None:
        viewer = Viewer(g, limit, exact=not self.assumes)
        ends = (x for node in region for x in node.outputs if g.get_rank(x) <= limit)
        require(any(map(g.is_used, ends)), "nothing reads its results")
        made: dict[ir.Value | None, ir.Value] = {}
        tall: dict[ir.Value | None, ir.Value] = {}  # Staged only to be asked for their shapes.
        for old in region:
            inputs = [tall.get(x) or made.get(x, x) for x in old.inputs]
            node = g.remake(old, inputs, len(old.outputs))
            views = [
                new and View(made.get(x, new), g.get_shape(new) if g.has_shape(new) else ())
                for x, new in zip(old.inputs, inputs)
            ]
            results = _STEPS.get(node.op_type, _along_axis)(viewer, node, views)
            target = _target(g, node) if self.assumes else None
            for x, copy, new in zip(old.outputs, node.outputs, results):
                if g.get_rank(x) > limit:
                    made[x] = new
                    tall[x] = copy if target is None else _stand_in(viewer, node, target)
                elif g.is_used(x):
                    made[x] = viewer.shaped(View(new, ()), g.get_shape(copy), target)
                    g.replace(x, made[x])


class LowerRankOfNonEmpty(LowerRank):
    """The same, where a Reshape without allowzero must be taken to mean its sizes"""

    assumes = "non_empty"
    examples = tuple('<ir_version: 7, opset_import: ["": 13]>' + e for e in LowerRank.examples)


def _target(g: Graph, node: ir.Node) -> Shape | None:
    """The sizes that a Reshape asks for, of which one may be -1."""
    target = g.get_symbolic_value(node.inputs[1]) if node.op_type == "Reshape" else None
    if not isinstance(target, tuple) or g.get_attribute(node, "allowzero"):
        return None
    if not all(n == -1 or g.at_least(n, 0) for n in target):
        return None
    return [g.get_shape(node.inputs[0])[i] if n == 0 else n for i, n in enumerate(target)]


def _stand_in(v: Viewer, reshape: ir.Node, target: Shape) -> ir.Value:
    """A value like the result of a Reshape, with sizes that can be computed."""
    g, (x, _) = v.g, reshape.inputs
    whole, part = analysis.count(g.get_shape(x)), analysis.count([n for n in target if n != -1])
    rest = dims.quotient(whole, part) or whole // dims.maximum(part, 1)
    sizes = [rest if size == -1 else size for size in target]
    one = v.node("Gather", [v.node("Reshape", [x, [-1]]), 0])
    return v.node("Expand", [one, g.make_shape(sizes)])


def _tall(g: Graph, values: Sequence[ir.Value | None], limit: int) -> list[ir.Value]:
    return [x for x in values if x and g.has_rank(x) and g.get_rank(x) > limit]


def _starts_region(g: Graph, node: ir.Node, limit: int) -> bool:
    return not any(g.node_before(x) and not g.is_constant(x) for x in _tall(g, node.inputs, limit))


def _region(g: Graph, root: ir.Node, limit: int) -> list[ir.Node]:
    """The nodes that tall values connect with `root`, each after those that it reads."""
    found, pending = {root: None}, [root]
    while pending:
        node = pending.pop()
        known = not node.domain and (node.op_type in _STEPS or _carriers(g, node))
        require(known, f"the axes of {node.op_type} cannot be merged")
        require(all(map(g.has_rank, node.outputs)), "a rank is not known")
        for value in _tall(g, [*node.inputs, *node.outputs], limit):
            if g.is_constant(value) and value not in node.outputs:
                continue
            producer = g.node_before(value)
            outer = producer is None or g.is_output(value) or g.is_used_by_subgraph(value)
            require(not outer, f"{value.name!r} has this rank where it enters or leaves a graph")
            near = [n for n in (producer, *g.next_nodes(value)) if n and n not in found]
            found |= dict.fromkeys(near)
            pending += near
    alone = sum(_starts_region(g, node, limit) for node in found) == 1
    order: dict[ir.Node, None] = {}
    for start in found if alone else (node for node in g.nodes() if node in found):
        path = [start]
        while path:
            earlier = (g.node_before(value) for value in path[-1].inputs)
            if waiting := [n for n in earlier if n and n in found and n not in order]:
                path.append(waiting[0])
            else:
                order[path.pop()] = None
    return list(order)


def _remade(v: Viewer, node: ir.Node, inputs: Sequence[Any], **changes: Any) -> Sequence[ir.Value]:
    """The node on other first inputs."""
    rest = node.inputs[len(inputs) :]
    return v.g.remake(node, [*inputs, *rest], len(node.outputs), **changes).outputs


def _same(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    x = views[0]
    tall = v.g.get_rank(x.value) > v.limit  # Only a constant still is.
    return [v.shaped(x, [analysis.count(x.shape)]) if tall else x.value]


def _unary(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    return _remade(v, node, _same(v, node, views))


def _quantizing(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    require(not v.g.get_attribute(node, "block_size"), "it quantizes in blocks")
    if v.g.get_shape(node.inputs[1]) in ((), (1,)):
        return _remade(v, node, _same(v, node, views), axis=None)
    return _along_axis(v, node, views)


def _broadcasting(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    return _remade(v, node, v.broadcast(views, v.g.get_shape(node.outputs[0])))


def _matmul(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    a, b = views
    vectors = (len(a.shape) == 1) + (len(b.shape) == 1)
    b = View(b.value, [*b.shape, 1]) if len(b.shape) == 1 else b
    if len(b.shape) == 2:  # The weight stays a matrix.
        rows = v.grouped(a, [range(len(a.shape) - 1), [-1]])
        return _remade(v, node, [rows, v.shaped(b, b.shape)])
    batch = v.g.get_shape(node.outputs[0])[: vectors - 2]
    return _remade(v, node, v.broadcast([a, b], batch, kept=2))


def _expand(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    shape = v.g.get_shape(node.outputs[0])
    x = View(_same(v, node, views)[0], analysis.in_rank(views[0].shape, len(shape)))
    return [v.expanded(x, shape).value]


def _tile(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    repeats = v.g.get_symbolic_value(node.inputs[1])
    require(isinstance(repeats, tuple), "the repeats are not known", remedy="--input-shape")
    assert isinstance(repeats, tuple)
    x = View(_same(v, node, views)[0], [n for size in views[0].shape for n in (1, size)])
    return [v.expanded(x, [n for pair in zip(repeats, views[0].shape) for n in pair]).value]


def _transpose(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    x = View(_same(v, node, views)[0], views[0].shape)
    return [v.transposed(x, v.g.get_attribute(node, "perm")).value]


def _carriers(g: Graph, node: ir.Node) -> list[int]:
    """For a node that ties together only its `axis`: the inputs whose other axes run through it."""
    if g.get_constant_or_attribute(node, "axis") is None:
        return []
    flows = (analysis.flow_of(g, node, axis) for axis in range(g.get_rank(node.outputs[0])))
    through = [flow.equal for flow in flows if flow and 0 in flow.equal]
    others = {*range(g.get_rank(node.inputs[0]))} - {g.get_axis(node)}
    is_plain = analysis.has_flows(g, node) and {equal[0] for equal in through} == others
    return sorted(through[0] if through else [0]) if is_plain else []


def _along_axis(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    """For an operator that treats all places on the other axes alike."""
    g, axis = v.g, v.g.get_axis(node)
    if node.op_type in ops.SOFTMAXES and g.main_opset < 13:
        halves = [range(axis), range(axis, len(views[0].shape))]
        return _remade(v, node, [v.grouped(views[0], halves)], axis=1)
    groups, (place,) = v.around(views[0], [axis])
    data = [v.grouped(views[i], groups) for i in _carriers(g, node) or [0]]
    if node.op_type == "CumSum":
        return _remade(v, node, [*data, g.make_shape(place)])
    if node.op_type == "Gather" and len(groups) - 1 + len(views[1].shape) > v.limit:
        data.append(v.shaped(views[1], [analysis.count(views[1].shape)]))
    return _remade(v, node, data, axis=place)


def _normalization(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    x, *weights = filter(None, views)
    axis, rank = v.g.get_axis(node), len(x.shape)
    features = analysis.in_rank(x.shape[axis:], rank)
    fits = all(analysis.in_rank(weight.shape, rank) == features for weight in weights)
    require(fits, "a weight is not one number for each feature")
    flat = [v.shaped(weight, [analysis.count(features)]) for weight in weights]
    return _remade(v, node, [v.grouped(x, [range(axis), range(axis, rank)]), *flat], axis=-1)


def _axes(v: Viewer, node: ir.Node) -> list[int]:
    axes = v.g.get_constant_or_attribute(node, "axes")
    require(axes is not None, "the axes are not constant")
    return [axis % v.g.get_rank(node.inputs[0]) for axis in axes]


def _reduction(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    x, axes = views[0], _axes(v, node)
    require(axes, "it reduces no axis")
    groups = runs([a in axes if a in axes or n != 1 else None for a, n in enumerate(x.shape)])
    x = View(x.value, merged(x.shape, groups))
    places = [i for i, group in enumerate(groups) if set(group) & set(axes)]
    if len(groups) > v.limit:
        others = [i for i in range(len(groups)) if i not in places]
        x = v.transposed(View(_same(v, node, views)[0], x.shape), [*others, *places])
        x = View(x.value, merged(x.shape, [range(len(others)), range(len(others), len(groups))]))
        places = [1]
    return v.g.remake(node, [v.shaped(x, x.shape)], axes=places, keepdims=1).outputs


def _in_turns(
    v: Viewer, node: ir.Node, x: View, axes: list[int], make: Callable[..., ir.Value]
) -> Sequence[ir.Value]:
    """For an operator that can take its axes a few at a time.

    `make` gets a value, the slice of `axes` whose turn it is, and their places in the value.
    """
    result, start = v.g.get_shape(node.outputs[0]), 0
    x = x if axes else View(_same(v, node, [x])[0], x.shape)
    while start < len(axes):
        stop = len(axes)
        while stop > start + 1 and len(v.around(x, axes[start:stop])[0]) > v.limit:
            stop -= 1
        groups, places = v.around(x, axes[start:stop])
        shape = [result[a] if a in axes[:stop] else size for a, size in enumerate(x.shape)]
        x, start = View(make(v.grouped(x, groups), slice(start, stop), places), shape), stop
    return [x.value]


def _slice(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    _, starts, ends, _, steps = operands(node, 5)
    axes = _axes(v, node)

    def part(vector: ir.Value | None, turn: slice) -> Any:
        if vector is None or turn == slice(0, len(axes)):
            return vector
        if (array := v.g.get_computed_constant(vector)) is not None:
            return array[turn]
        return v.node("Slice", [vector, [turn.start], [turn.stop]])

    def make(x: ir.Value, turn: slice, places: list[int]) -> ir.Value:
        return v.node("Slice", [x, part(starts, turn), part(ends, turn), places, part(steps, turn)])

    return _in_turns(v, node, views[0], axes, make)


def _pad(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    g, named = v.g, _axes(v, node)
    pads = g.get_symbolic_value(node.inputs[1]) if node.inputs[1:] else None
    require(isinstance(pads, tuple), "the pads are not known")
    assert isinstance(pads, tuple)
    widths = {a: pair for a, pair in zip(named, zip(pads, pads[len(named) :])) if pair != (0, 0)}

    def make(x: ir.Value, turn: slice, places: list[int]) -> ir.Value:
        own = dict(zip(places, list(widths.values())[turn]))
        sides = [own.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(g.get_rank(x))]
        return g.remake(node, [x, g.make_shape(sides), *node.inputs[2:3]]).outputs[0]

    return _in_turns(v, node, views[0], list(widths), make)


def _sizes(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    sizes = v.g.get_symbolic_value(node.outputs[0])
    require(sizes is not None, "a size is not known", remedy="--input-shape")
    assert sizes is not None
    return [v.g.make_shape(sizes)]


def _filled(v: Viewer, node: ir.Node, views: list[View]) -> Sequence[ir.Value]:
    return _remade(v, node, [v.g.make_shape([analysis.count(v.g.get_shape(node.outputs[0]))])])


# Any other operator is taken if the analysis of axes shows that it works along one axis.
_STEPS: dict[str, Step] = {
    **dict.fromkeys(ops.UNARY, _unary),
    **dict.fromkeys((*ops.RESHAPING, "Identity"), _same),
    **dict.fromkeys((*ops.BROADCASTING, "PRelu"), _broadcasting),
    **dict.fromkeys(ops.REDUCTIONS, _reduction),
    **dict.fromkeys(ops.SOFTMAXES, _along_axis),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _normalization),
    **dict.fromkeys(("Shape", "Size"), _sizes),
    **dict.fromkeys(ops.QUANTIZATION, _quantizing),
    "ConstantOfShape": _filled,
    "Expand": _expand,
    "MatMul": _matmul,
    "Pad": _pad,
    "Slice": _slice,
    "Tile": _tile,
    "Transpose": _transpose,
}
