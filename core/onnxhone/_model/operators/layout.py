"""Operators that rearrange, repeat, join or generate elements."""

import math
from typing import Any

import numpy as np

from onnxhone._model.io.tensors import Array
from onnxhone._model.operators.call import (
    Call,
    ContradictionError,
    PerOutput,
    Shape,
    UndecidedError,
    axes_of,
    axis_of,
    broadcast_shapes,
    kernel,
    known,
    shape_rule,
)
from onnxhone.dims import Size, maximum, quotient
from onnxhone.dims._algebra import product, substitute, total

# These keep the elements and their order, so the inferred shape is all that folding needs.


@shape_rule("Reshape")
def _reshape(call: Call) -> Shape:
    target = call.sizes(1)
    source = call.inputs[0].shape if call.inputs[0] else None
    count = None if source is None or None in source else product(known(source))
    # A size of 0 at run time, with no -1 beside it, only passes if another size is 0 too.
    deduces = any(size is None or not call.at_least(size, 0) for size in target)

    def resolve(axis: int, size: Size | None) -> Size | None:
        if size is None or not call.at_least(size, 0):
            return None
        if call["allowzero"] or call.at_least(size, 1):
            return size
        if source is None:
            return None
        if axis >= len(source):
            call.positive.append(size)
            return size
        if size == 0:
            return source[axis]
        vanishes = _zero_with(size, source[axis]) or (not deduces and _zero_with(size, count))
        return size if vanishes else None

    shape = [resolve(axis, size) for axis, size in enumerate(target)]
    open_axes = [axis for axis, size in enumerate(shape) if size is None]
    rest = product(size for size in shape if size is not None)
    if count is not None and not open_axes and isinstance(count - rest, int) and count != rest:
        raise ContradictionError(f"cannot reshape {count} elements to {rest}")
    if count is not None and len(open_axes) == 1 and rest != 0:
        if isinstance(count, int) and isinstance(rest, int) and count % rest:
            raise ContradictionError(f"cannot reshape {count} elements to a multiple of {rest}")
        if target[open_axes[0]] == -1 or call.at_least(rest, 1):
            shape[open_axes[0]] = count // rest
    return shape


def _zero_with(size: Size, other: Size | None) -> bool:
    """Whether `other` is 0 in every run in which `size` is."""
    if other is None or isinstance(size, int):
        return False
    if quotient(other, size) is not None:
        return True
    (factors, _), *more = size.terms
    return not more and all(not a.operands and substitute(other, {a: 0}) == 0 for a in factors)


@shape_rule("Flatten")
def _flatten(call: Call) -> Shape:
    shape, axis = call.shape(), call["axis"]
    return [None if None in part else product(known(part)) for part in (shape[:axis], shape[axis:])]


@shape_rule("Squeeze")
def _squeeze(call: Call) -> Shape:
    shape = call.shape()
    if not call.has(1):
        if not all(size == 1 or size == 0 or call.at_least(size, 2) for size in known(shape)):
            raise UndecidedError
        return [size for size in shape if size != 1]
    axes = axes_of(call.ints(1), len(shape))
    if not axes:  # Runtimes disagree on whether this means none or all.
        raise UndecidedError
    return [size for axis, size in enumerate(shape) if axis not in axes]


@shape_rule("Unsqueeze")
def _unsqueeze(call: Call) -> Shape:
    shape, axes = list(call.shape()), call.ints(1)
    for axis in sorted(axes_of(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return shape


@shape_rule("Transpose")
def _transposed(call: Call) -> Shape:
    shape, perm = call.shape(), call["perm"]
    if perm is not None and sorted(perm) != list(range(len(shape))):
        raise ContradictionError(f"has the permutation {list(perm)}, but a rank of {len(shape)}")
    return shape[::-1] if perm is None else [shape[axis] for axis in perm]


@kernel("Transpose")
def _transpose(call: Call, x: Array) -> Array:
    return x.transpose(call["perm"])


@shape_rule("Expand")
def _expanded(call: Call) -> Shape:
    target = call.sizes(1)
    if any(isinstance(size, int) and size < 0 for size in target):
        raise UndecidedError
    return broadcast_shapes(call.shape(), target)


@kernel("Expand")
def _expand(call: Call, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.ravel())))


@shape_rule("Tile")
def _tiled(call: Call) -> Shape:
    pairs = zip(call.shape(), call.sizes(1), strict=True)
    return [None if size is None or times is None else size * times for size, times in pairs]


@kernel("Tile")
def _tile(call: Call, x: Array, repeats: Array) -> Array:
    return np.tile(x, repeats)


@shape_rule("Concat")
def _concatenated(call: Call) -> Shape:
    shapes = [fact.shape for fact in call.inputs if fact and fact.shape is not None]
    if len({len(shape) for shape in shapes}) != 1:
        raise UndecidedError
    axis = axis_of(call["axis"], len(shapes[0]))
    # ONNX Runtime does not look at the other sizes of a part that is empty along the axis.
    parts = list(dict.fromkeys(shape for shape in shapes if shape[axis] != 0)) or shapes[:1]
    result = list(parts[0])
    for shape in parts[1:]:
        result = [
            a if i == axis else call.same(a, b) for i, (a, b) in enumerate(zip(result, shape))
        ]
    lengths = [shape[axis] for shape in shapes]
    complete = len(shapes) == len(call.inputs) and None not in lengths
    try:
        result[axis] = total(known(lengths)) if complete else None
    except ArithmeticError:
        result[axis] = None
    return result


@kernel("Concat")
def _concat(call: Call, *parts: Array) -> Array:
    return np.concatenate(parts, call["axis"])


@shape_rule("Split")
def _split_shapes(call: Call) -> PerOutput:
    shape = call.shape()
    axis = axis_of(call["axis"], len(shape))
    whole, lengths = shape[axis], list[Size | None]([None] * call.outputs)
    if call.has(1):
        lengths = list(call.sizes(1))
    elif whole is not None:
        part = (whole + call.outputs - 1 if call["num_outputs"] else whole) // call.outputs
        last = whole - part * (call.outputs - 1) if call["num_outputs"] else part
        lengths = [*[part] * (call.outputs - 1), last]
    if len(lengths) != call.outputs:
        raise UndecidedError
    if isinstance(whole, int) and all(isinstance(length, int) for length in lengths):
        call.same(whole, total(known(lengths)))
    return PerOutput([*shape[:axis], length, *shape[axis + 1 :]] for length in lengths)


@kernel("Split")
def _split(call: Call, x: Array, lengths: Array | None = None) -> list[Array]:
    parts = (
        [-(-x.shape[call["axis"]] // call.outputs)] * call.outputs if lengths is None else lengths
    )
    return np.split(x, np.cumsum(parts)[:-1], call["axis"])


@shape_rule("Pad")
def _padded(call: Call) -> Shape:
    shape, pads = list(call.shape()), call.sizes(1)
    axes = axes_of(call.ints(3), len(shape)) if call.has(3) else range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        terms = shape[axis], before, after
        shape[axis] = None if None in terms else total(known(terms))
    return shape


@kernel("Pad")
def _pad(call: Call, x: Array, pads: Array, fill: Any = None, axes: Any = None) -> Array:
    if call["mode"] != "constant" or (pads < 0).any():
        raise UndecidedError
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    return np.pad(x, widths, constant_values=0 if fill is None else fill.reshape(()))


@shape_rule("Shape")
def _shape(call: Call) -> Shape:
    return [len(call.shape()[call["start"] : call["end"]])]


@shape_rule("Size")
def _size(call: Call) -> Shape:
    return []


@shape_rule("ConstantOfShape")
def _filled(call: Call) -> Shape:
    return call.sizes(0)


@kernel("ConstantOfShape")
def _fill(call: Call, shape: Array) -> Array:
    value = np.float32(0) if call["value"] is None else call["value"].numpy().reshape(())
    return np.broadcast_to(value, tuple(shape))


@shape_rule("Range")
def _range_length(call: Call) -> Shape:
    try:
        (start,), (limit,), (step,) = (known(call.sizes(i)) for i in range(3))
    except UndecidedError:
        try:
            start_f, limit_f, step_f = (call.constant(i).item() for i in range(3))
        except UndecidedError:
            return [None]
        # Runtimes round the quotient in different precisions, so one near a whole number is open.
        steps = (limit_f - start_f) / step_f
        whole = steps == round(steps) and float(step_f * 1024).is_integer()
        return [max(0, math.ceil(steps)) if whole or abs(steps - round(steps)) > 1e-3 else None]
    return [maximum(0, -((start - limit) // step)) if isinstance(step, int) else None]


@kernel("Range")
def _range(call: Call, start: Array, limit: Array, step: Array) -> Array:
    if start.dtype == np.float16:  # Its sums are taken in another type.
        raise UndecidedError
    length = math.ceil((limit.item() - start.item()) / step.item())
    # Summed step by step, as the operator's definition and ONNX Runtime do.
    steps = np.full(max(length, 0), step.item(), start.dtype)
    steps[:1] = start.item()
    return np.cumsum(steps, dtype=start.dtype)


@shape_rule("DepthToSpace", "SpaceToDepth")
def _blocks(call: Call) -> Shape:
    (batch, channels, height, width), block = known(call.shape()), call["blocksize"]
    if call.op_type == "DepthToSpace":
        return [batch, channels // block**2, height * block, width * block]
    return [batch, channels * block**2, height // block, width // block]
