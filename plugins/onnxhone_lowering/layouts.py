"""Operators that only move elements."""

import functools
from typing import Annotated, Any

from onnxhone import Graph, analysis, op, prefer, require
from onnxhone.analysis import Shape
from onnxhone.captures import Op, Tensor, one_of, reshaped, sliced
from onnxhone_lowering.stage import LAST_RESORT, SECOND_CHOICE, lowering

Regrouping = Annotated[Op, one_of("Flatten", "Squeeze", "Unsqueeze")]

# The Transpose of [batch, channels or block, ..., height, width] that DepthToSpace stands for.
_TO_SPACE = {"DCR": [0, 3, 4, 1, 5, 2], "CRD": [0, 1, 4, 2, 5, 3]}
_TO_DEPTH = [0, 3, 5, 1, 2, 4]
_BEFORE_MERGING_AXES = 1e9  # A benefit.


@lowering(lambda x, axes: op.Unsqueeze(x, axes=axes))
def lower_unsqueeze_by_axis(x: Tensor, axes: list[int]) -> Tensor:
    """Unsqueeze on several axes = Unsqueeze on each, from the front"""
    prefer(len(axes) > 1, "it has one axis")
    rank = x.rank + len(axes) if min(axes) < 0 else 0
    places = sorted(axis + rank if axis < 0 else axis for axis in axes)
    return functools.reduce(lambda y, axis: op.Unsqueeze(y, axes=[axis]), places, x)


@lowering(lambda f, x: f(x), benefit=SECOND_CHOICE)
def lower_to_reshape(g: Graph, f: Regrouping, x: Tensor, out: Tensor) -> Tensor:
    """Flatten, Squeeze and Unsqueeze are each a Reshape"""
    if (target := analysis.constant_target(g, x.shape, out.shape)) is not None:
        return op.Reshape(x, target)
    require(g.main_opset >= 14, "a size may be 0", remedy="--input-shape, or --target-opset 14")
    return op.Reshape(x, list(out.shape), allowzero=1)


@lowering(lambda f, x: f(x), benefit=LAST_RESORT)
def lower_unit_axes_by_transpose(
    f: Annotated[Op, one_of("Squeeze", "Unsqueeze")], x: Tensor, out: Tensor
) -> Tensor:
    """Axes of size 1 come and go at the end, where Reshape copies the sizes before them"""
    require(f["axes"] is not None, "the axes are not constant")
    rank = max(x.rank, out.rank)
    units = [axis % rank for axis in f["axes"]]
    order = [*(axis for axis in range(rank) if axis not in units), *units]
    if f.name == "Squeeze":
        return op.Reshape(op.Transpose(x, perm=order), [0] * out.rank)
    longer = op.Reshape(x, [0] * x.rank + [1] * len(units))
    return op.Transpose(longer, perm=analysis.inverse(order))


@lowering(
    lambda x, axis, lengths=None, **rest: op.Split(x, lengths, axis=axis, outputs=..., **rest),
    name="LowerSplit",
    min_opset=10,
    examples=(
        "g (float[2,3] x) => (a, b) <int64[2] s = {1, 2}> { a, b = Split<axis = -1>(x, s) }",
        "g (float[3] x) => (a, b) { a, b = Split<num_outputs = 2>(x) }",
    ),
)
def lower_split(g: Graph, x: Tensor, axis: int, out: Any) -> list[Tensor]:
    """Each part of a Split is a Slice"""
    return [sliced(x, {axis % x.rank: cut}) for cut in analysis.spans(g, out, axis % x.rank)]


def _transposed(x: Tensor, factors: Shape, perm: list[int], shape: Shape) -> Tensor:
    return reshaped(op.Transpose(reshaped(x, factors), perm=perm), shape)


@lowering(lambda x, block, mode: op.DepthToSpace(x, blocksize=block, mode=mode), min_opset=11)
def lower_depth_to_space(x: Tensor, block: Any, mode: str, out: Tensor) -> Tensor:
    """DepthToSpace is a Transpose between Reshapes"""
    batch, _, height, width = x.shape
    depth = [block, block, out.shape[1]] if mode == "DCR" else [out.shape[1], block, block]
    return _transposed(x, [batch, *depth, height, width], _TO_SPACE[mode], out.shape)


@lowering(lambda x, block: op.SpaceToDepth(x, blocksize=block))
def lower_space_to_depth(x: Tensor, block: Any, out: Tensor) -> Tensor:
    """SpaceToDepth is a Transpose between Reshapes"""
    factors = [*x.shape[:2], out.shape[2], block, out.shape[3], block]
    return _transposed(x, factors, _TO_DEPTH, out.shape)


_SHUFFLE = (
    "g (float[1,8,1,2] x) => (y) <int64[6] a = {{1, 2, 2, 2, 1, 2}}, int64[4] b = {{1, 2, 2, 4}}>"
    "{{ r = Reshape(x, a) t = Transpose<perm = {}>(r) y = Reshape(t, b) }}"
)


@lowering(
    lambda x, factors, perm, result: reshaped(
        op.Transpose(reshaped(x, factors), perm=perm), result
    ),
    min_opset=11,
    benefit=_BEFORE_MERGING_AXES,
    examples=[_SHUFFLE.format(perm) for perm in _TO_SPACE.values()],
)
def lower_pixel_shuffle(x: Tensor, factors: Shape, perm: list[int], result: Shape) -> Tensor:
    """A Transpose of rank 6 that moves square blocks from channels to pixels is DepthToSpace"""
    mode = next((mode for mode, order in _TO_SPACE.items() if order == perm), None)
    require(mode is not None, "it is no pixel shuffle")
    prefer(x.dtype.is_floating_point(), "engines shuffle pixels, which are floats")
    block = factors[perm[3]]
    require(isinstance(block, int) and block > 0, "the size of a block is not fixed")
    require(block == factors[perm[5]], "the blocks are not square")
    image = reshaped(x, [factors[0], analysis.count(factors[1:4]), *factors[4:]])
    return reshaped(op.DepthToSpace(image, blocksize=block, mode=mode), result)
