"""Reshape, Squeeze, Unsqueeze and Flatten: operators that keep the elements in their order."""

from typing import Annotated, Any

from onnxhone import Graph, Priority, dims, op, ops, prefer, require, rule
from onnxhone.analysis import Shape, constant_target, reshapes_freely
from onnxhone.captures import Op, Reshaping, Tensor, one_of, reshaped, where
from onnxhone_cleanup import layout_examples

Computed = Annotated[Tensor, where("computed", lambda g, x: not g.is_constant(x))]
Unranked = Annotated[Tensor, where("of unknown rank", lambda g, x: not g.has_shape(x))]
Reshaped = Annotated[Tensor, where("reshaped", lambda g, x: bool(g.node_before(x, *ops.RESHAPING)))]
Squeezing = Annotated[Op, one_of("Squeeze", "Unsqueeze")]


def sizes_in(g: Graph, vector: Tensor) -> Shape:
    """The sizes that a vector holds. Ends the match if they are not known."""
    sizes: Any = g.get_symbolic_value(vector)
    require(isinstance(sizes, tuple), "the sizes are not known")
    return list(sizes)


def is_static(sizes: Shape) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _never_zero(g: Graph, sizes: Any) -> bool:
    return sizes is not None and all(size == -1 or g.at_least(size, 1) for size in sizes)


@rule(
    lambda x, given, **rest: op.Reshape(x, given, **rest),
    name="ConstantReshape",
    examples=layout_examples.CONSTANT_RESHAPE,
)
def constant_reshape(g: Graph, x: Tensor, given: Computed, out: Tensor, **rest: int) -> Tensor:
    """Reshape(x, computed sizes) = Reshape(x, a target with 0 and -1), where that always agrees"""
    source = x.shape if g.has_shape(x) else ()
    if (constant := constant_target(g, source, out.shape)) is not None:
        return op.Reshape(x, constant)
    sizes = sizes_in(g, given)
    copied = [isinstance(n, dims.Dim) and (n,) == source[i : i + 1] for i, n in enumerate(sizes)]
    prefer(any(copied), "0 and -1 cannot stand for the sizes")
    kept = [size for size, copies in zip(sizes, copied) if not copies]
    require(not rest.get("allowzero") or _never_zero(g, kept), "a size may be 0")
    target = [0 if copies else size for size, copies in zip(sizes, copied)]
    return op.if_smaller(op.Reshape(x, target), when=not is_static(target))


@rule(
    lambda x, run: op.chain(run, x, least=2),
    name="ReshapeReshape",
    examples="""(float[N,M] x) => (y) <int64[2] s = {1, -1}>
    { t = Squeeze(x) y = Reshape(t, s) }""",
)
def reshape_reshape(g: Graph, x: Tensor, run: Reshaping, out: Tensor) -> Tensor:
    """A run of Reshape, Squeeze, Unsqueeze and Flatten = one of them, or none"""
    if g.has_shape(x) and g.has_shape(out) and reshapes_freely(g, x.shape, out.shape):
        return reshaped(x, out.shape)
    prefer(len(run) == 2, "a shorter run may do without computing a target")
    *_, last = run
    # Unless a 0 in its target copies a size, a Reshape does not look at its input's shape.
    if last.name == "Reshape" and (
        last["allowzero"] or _never_zero(g, g.get_symbolic_value(last.inputs[1]))
    ):
        return last(x)
    return op.if_smaller(reshaped(x, out.shape))


def _skipping(axis: int, added: list[int]) -> int:
    """Where an axis is once those in `added` are there too."""
    for other in sorted(added, key=abs):
        if abs(other) <= abs(axis):
            axis += -1 if axis < 0 else 1
    return axis


@rule(
    lambda x, f, a, h, b: h(f(x, axes=a), axes=b),
    name="UnitAxes",
    examples=layout_examples.UNIT_AXES,
)
def unit_axes(x: Unranked, f: Squeezing, a: list[int], h: Squeezing, b: list[int]) -> Tensor:
    """Two of Unsqueeze and Squeeze = one or none, even if the rank of the input is not known"""
    if f.name != h.name:
        require(sorted(a) == sorted(b), "they do not undo each other")
        return x
    require(len({axis < 0 for axis in a + b}) == 1, "the axes count from both ends")
    longer, shorter = (a, b) if h.name == "Squeeze" else (b, a)
    return h(x, axes=sorted([*longer, *(_skipping(axis, longer) for axis in shorter)]))


# A Reshape that follows may get by with a constant target where the stack itself would not.
@rule(
    lambda axis, shape, *parts: op.optional(reshaped(op.Concat(*parts, axis=axis), shape)),
    name="ReshapeStack",
    examples=layout_examples.RESHAPE_STACK,
    priority=Priority.FINISH,
    only_if_smaller=True,
)
def reshape_stack(g: Graph, axis: int, out: Tensor, *parts: Reshaped) -> Tensor:
    """Concat(Reshape(a), Reshape(b)) = Reshape(Concat(a, b)), when the outer axes stay"""
    sources = [node.inputs[0] for node in map(g.node_before, parts) if node]
    source, part, axis = g.get_shape(sources[0]), parts[0].shape, axis % parts[0].rank
    prefer(len(parts) > 1, "there is one part")
    require(axis < len(source), "the new axis is the last")
    require(source[:axis] == part[:axis], "the outer axes change")
    require(all(g.get_shape(x) == source for x in sources), "the shapes differ")
    return reshaped(op.Concat(*sources, axis=axis), out.shape)
