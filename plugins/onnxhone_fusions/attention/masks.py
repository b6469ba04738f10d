"""All that is added to the scores or put in their place, as one additive mask.

Nothing here depends on the layer, so the nodes that layers stage for one mask are merged.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, build, op, require
from onnxhone.analysis import Range, in_rank, make_reshape, range_of
from onnxhone_fusions.attention.block import Block
from onnxhone_fusions.attention.scores import Step
from onnxhone_fusions.formulas import scaling

ZERO = Range(0, 0)
MODERATE = 1e3  # A bias up to this size shifts the weights; it does not mask.
MASKING = -1e4  # A score this low gets no weight beside an ordinary one.
ROUNDS_AWAY = -(2.0**28)  # From here on, float32 rounds an ordinary score away.
_SWAMPING = -1e20  # And from here on any score.
_FLOOR = -(2.0**14)  # It leaves float16 room for a score.
_LOWEST = np.finfo(np.float32).min
_ALMOST_LOWEST = float(np.nextafter(_LOWEST, np.float32(0)))
_ALMOST_ONE = float(np.nextafter(np.float32(1), np.float32(0)))


class Mask(NamedTuple):
    """`value` broadcasts to [batch, heads, queries, keys].

    The largest number in each row of a `shifted` one is 0. In the rows that are not `kept`, it had
    rounded the scores away.
    """

    value: ir.Value
    bounds: Range
    shifted: bool = False
    kept: Any = None

    def query(self, g: Builder, query: ir.Value, count: int | None) -> ir.Value:
        """The one to go with this mask."""
        return query if self.kept is None else silenced(g, query, self.kept, count)


def make_mask(g: Builder, block: Block) -> Mask | None:
    """None if the scores are left as they are."""
    steps, mask = block.scores.masking, None
    dtype = g.get_type(steps[0].node.outputs[0]) if steps else block.scores.dtype
    require(dtype in (block.scores.dtype, ir.DataType.FLOAT), "the mask has a narrower type")
    for step in steps:
        require(g.get_type(step.node.outputs[0]) == dtype, "the mask has another type")
        if step.node.op_type == "Where":
            mask = _filled(g, block, mask, step)
        elif step.node.op_type in ("Add", "Sub"):
            mask = _added(g, block, mask, step)
        elif (found := scaling(g, step.node)) is not None:
            mask = _scaled(g, mask, found[1])
        else:
            mask = _clamped(g, mask, step)
    if mask is not None and dtype == ir.DataType.FLOAT16 and len(steps) > 1:
        is_moderate = mask.bounds.within(MODERATE)
        require(is_moderate, "in float16, one addend may round another away", rounding=True)
    if mask is None or mask.bounds == ZERO:
        return None
    if dtype == block.scores.dtype:
        return mask
    mask = within_float16(g, mask, -math.inf)
    return mask._replace(value=build(g, op.Cast(mask.value, to=block.scores.dtype)))


def within_float16(g: Builder, mask: Mask, blocking: float) -> Mask:
    """A float32 mask with the same effect. A row with nothing above `blocking` gets -inf.

    Merely clamped, a mask would change the rows that it masks throughout.
    """
    if mask.bounds.within(MODERATE) and not mask.bounds.blocks:
        return mask
    top, bounds = row_maxima(g, mask.value), Range(_FLOOR, 0)
    shifted = op.Clip(op.Sub(mask.value, top), _FLOOR, 0)
    if mask.bounds.floor <= blocking:
        shifted = op.Where(op.Greater(top, blocking), shifted, -math.inf)
        bounds = bounds.either(Range.of(-math.inf))
    kept = op.Greater(top, ROUNDS_AWAY) if mask.bounds.low <= ROUNDS_AWAY else None
    return Mask(build(g, shifted), bounds, True, kept)


def above_lowest(g: Builder, mask: Mask) -> ir.Value:
    """A float32 mask with the same effect, in which no element is the lowest finite value."""
    if mask.bounds.low > _LOWEST:
        return mask.value
    where = g.node_before(mask.value, "Where")
    if where is not None:
        condition, *choices = where.inputs
        for position, choice in enumerate(choices):
            other = range_of(g, choices[1 - position])
            if g.is_constant_scalar(choice, float(_LOWEST)) and other.low > _ALMOST_LOWEST:
                raised = np.full((1,) * g.get_rank(choice), _ALMOST_LOWEST, np.float32)
                choices[position] = g.make_initializer("masked", raised)
                return _node(g, "Where", condition, *choices)
    # This moves each element to its neighbour. Unlike Max, it keeps them apart and keeps -inf.
    return _node(g, "Mul", mask.value, _ALMOST_ONE)


def row_maxima(g: Builder, mask: ir.Value) -> ir.Value:
    if g.get_rank(mask) == 0:
        return mask
    return g.make_node("ReduceMax", [mask], axes=[g.get_rank(mask) - 1]).outputs[0]


def silenced(g: Builder, query: Any, kept: Any, count: int | None) -> Any:
    """The query, with zeros in the rows that are not `kept`.

    `kept` broadcasts to [batch, heads, queries, 1]. `count` are the heads, if they are merged.
    """
    factor = build(g, op.Cast(kept, to=g.get_type(query)))
    if g.get_rank(query) == 4:
        return build(g, op.Mul(query, factor))
    batch, heads, rows, _ = sizes = four_axes(g, factor)
    if heads == 1:
        return build(g, op.Mul(query, make_reshape(g, factor, [batch, rows, 1])))
    by_row = op.Transpose(make_reshape(g, factor, sizes), perm=[0, 2, 1, 3])
    return build(g, op.Reshape(op.Reshape(query, [0, 0, count, -1]) * by_row, [0, 0, -1]))


def for_each_score(g: Builder, block: Block, mask: ir.Value) -> ir.Value:
    """The mask with its last two axes whole: kernels broadcast only the others."""
    shape = four_axes(g, mask)
    if g.get_shape(mask)[-2:] == (block.length, block.total):
        return mask
    rows = 1 if shape[2] == block.length else block.length
    if shape[3] == block.total:
        target = g.make_shape([1, 1, rows, 1])
    elif block.past:  # The total must not be read from the present, which the kernel will give.
        past = g.make_shape([0, 0, 0, g.get_shape(block.past[0])[2]])
        target = _node(g, "Add", past, g.make_shape([1, 1, rows, block.length]))
    else:
        target = g.make_shape([1, 1, rows, block.total])
    return _node(g, "Expand", mask, target)


def four_axes(g: Builder, mask: ir.Value) -> tuple[Any, ...]:
    return in_rank(g.get_shape(mask), 4)


def _added(g: Builder, block: Block, mask: Mask | None, step: Step) -> Mask | None:
    addend = step.node.inputs[1 - step.position]
    dtype, bounds = g.get_type(addend), range_of(g, addend)
    if bounds == ZERO:
        return mask
    value = _aligned(g, block, addend, step)
    if step.node.op_type == "Sub":
        value = _node(g, "Neg", value)
        bounds = bounds.negated()
    if mask is None:
        return Mask(value, bounds)
    return Mask(_node(g, "Add", mask.value, value), mask.bounds.plus(bounds).rounded(dtype))


def _filled(g: Builder, block: Block, mask: Mask | None, step: Step) -> Mask:
    """Where(keep, scores, fill) adds `fill`, if that rounds the scores away."""
    filler = step.node.inputs[3 - step.position]
    dtype, fill = g.get_type(filler), g.get_uniform(filler)
    require(fill is not None and fill <= MASKING, "what replaces the scores does not mask them")
    before, last = ZERO if mask is None else mask.bounds, step == block.scores.masking[-1]
    if last and block.scores.zeroed:
        require(before.within(MODERATE) and not before.blocks, "an earlier mask may hide a row")
        fill = -math.inf  # With a guard, this too leaves a fully masked row without weights.
    require(fill == -math.inf or dtype == ir.DataType.FLOAT, "float16 cannot round scores away")
    if fill > -math.inf and last and before.within(MODERATE):
        fill = _ALMOST_LOWEST  # Nothing competes with it, so any fill gives the same weights.
    require(fill <= _SWAMPING, "the fill is too small to stand for replacing the scores")
    choices = [np.zeros((), dtype.numpy()) if mask is None else mask.value]
    choices.insert(2 - step.position, np.array(fill, dtype.numpy()))
    value = _node(g, "Where", _aligned(g, block, step.node.inputs[0], step), *choices)
    return Mask(value, before.either(Range.of(fill)))


def _scaled(g: Builder, mask: Mask | None, factor: float) -> Mask | None:
    if mask is None:
        return None
    bounds = mask.bounds.times(Range(factor, factor)).rounded(g.get_type(mask.value))
    return Mask(_node(g, "Mul", mask.value, factor), bounds)


def _clamped(g: Builder, mask: Mask | None, step: Step) -> Mask | None:
    """Max with a number so low that only the mask can reach it."""
    floor = g.get_uniform(step.node.inputs[1 - step.position])
    require(floor is not None and -math.inf < floor <= _SWAMPING, "Max changes the scores")
    if mask is None:
        return None
    return Mask(_node(g, "Max", mask.value, floor), Range(floor, max(mask.bounds.high, floor)))


def _aligned(g: Builder, block: Block, value: ir.Value | None, step: Step) -> ir.Value:
    """An operand of `step`, where the batch and the heads may be split in another way."""
    assert value is not None
    leading = g.get_shape(step.node.outputs[0])[:-2]
    if leading == (block.batch, block.heads) or g.get_rank(value) <= 2:
        return value
    *own, rows, columns = in_rank(g.get_shape(value), len(leading) + 2)
    if leading[-1] == block.heads:
        spanned, shape = leading[:-1], [block.batch, own[-1], rows, columns]
    else:
        spanned, shape = leading, [block.batch, block.heads, rows, columns]
    if set(own[: len(spanned)]) <= {1}:
        shape[:2] = 1, own[-1]
    elif tuple(own[: len(spanned)]) != spanned:
        ones = [1] * (len(leading) + 2 - len(spanned))
        value = _node(g, "Expand", value, g.make_shape([*spanned, *ones]))
    if block.past:  # As in `for_each_score`, the number of keys must not be asked for.
        return _node(g, "Reshape", value, g.make_shape([*shape[:3], -1]))
    return make_reshape(g, value, shape)


def _node(g: Builder, op_type: str, *inputs: Any) -> ir.Value:
    return g.make_node(op_type, inputs).outputs[0]
