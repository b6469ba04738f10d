"""A Conv on the phases of an image, which is how TensorFlow spells a dilated one."""

import itertools
from collections.abc import Sequence
from typing import Any

from onnxhone import dims, op, require, rule
from onnxhone.analysis import Plan, Shape, count, inverse
from onnxhone.captures import Layout, Op, Tensor
from onnxhone_cleanup import layout_examples
from onnxhone_cleanup.convolutions import Conv, own_pads
from onnxhone_cleanup.rearrangements import best_plan, moves_of, planned

_SWAP = [1, 0, 2, 3]
_MOST_PHASES = 1 << 16


def _dilated(f: Op, image: Tensor, blocks: Sequence[int]) -> Tensor:
    pads = [block * pad for block, pad in zip([*blocks, *blocks], own_pads(f))]
    require(set(f["strides"]) == {1}, "it has strides")
    dilations = [block * dilation for block, dilation in zip(blocks, f["dilations"])]
    return f(image, dilations=dilations, pads=pads, auto_pad=None)


def _through_depth(f: Any, x: Tensor, block: int) -> Tensor:
    batch = op.Transpose(op.SpaceToDepth(x, blocksize=block), perm=_SWAP)
    return op.DepthToSpace(op.Transpose(f(batch), perm=_SWAP), blocksize=block)


# Its products are added up in another order.
@rule(_through_depth, assumes="no_overflow")
def dilated_conv(f: Conv, x: Tensor, block: int) -> Tensor:
    """BatchToSpace(Conv(SpaceToBatch(x))) = Conv(x), dilated by the size of a block"""
    return op.Transpose(_dilated(f, op.Transpose(x, perm=_SWAP), [block, block]), perm=_SWAP)


def _to_space(batch: dims.Size, phases: Shape, blocks: Sequence[int]) -> tuple[Plan, Shape]:
    """The move that interleaves a batch of phases, and the shape of the images that it gives."""
    n, (_, channels, *sizes) = len(blocks), phases
    perm = [n, n + 1, *(axis for i in range(n) for axis in (n + 2 + i, i))]
    image = batch, channels, *(size * block for size, block in zip(sizes, blocks))
    return Plan((*blocks, batch, channels, *sizes), perm), image


@rule(
    lambda x, before, f, after: op.chain(after, f(op.chain(before, x, least=3)), least=3),
    only_if_smaller=True,
    assumes="no_overflow",
    examples=layout_examples.RESHAPED_DILATED_CONV,
)
def reshaped_dilated_conv(
    x: Tensor, before: Layout, f: Conv, after: Layout, out: Tensor
) -> Tensor | None:
    """The same dilated Conv, where Reshapes and Transposes move the phases into the batch"""
    inner, outer = f.inputs[0].shape, f.output.shape
    phases: Any = dims.quotient(inner[0], x.shape[0])
    if not isinstance(phases, int) or not 1 < phases <= _MOST_PHASES:
        return None
    divisors = [block for block in range(1, phases + 1) if not phases % block]
    for blocks in itertools.product(divisors, repeat=len(inner) - 2):
        if count(blocks) != phases:
            continue
        (join, image), (back, result) = (_to_space(x.shape[0], s, blocks) for s in (inner, outer))
        first = best_plan(x.shape, [*moves_of(before), join], image)
        last = best_plan(
            result, [Plan(back.result, inverse(back.perm)), *moves_of(after)], out.shape
        )
        # Any blocks are right, but only those that were meant leave the images' axes whole.
        if first and last and max(len(first.perm), len(last.perm)) <= len(inner):
            return planned(_dilated(f, planned(x, first, image), blocks), last, out.shape)
    return None
