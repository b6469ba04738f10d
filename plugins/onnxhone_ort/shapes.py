"""The output shapes of ONNX Runtime's own operators, from their inputs and attributes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import onnx_ir as ir

from onnxhone import TensorInfo
from onnxhone.dims import Size, at_least

Inputs = list[TensorInfo | None]
Attributes = Mapping[str, Any]
Shape = Sequence[Size | None]
Shapes = list[Shape | None]
ShapeRule = Callable[[Inputs, Attributes], Shapes]


def given(inputs: Inputs, position: int) -> TensorInfo | None:
    """An input, or None if it is absent."""
    return inputs[position] if position < len(inputs) else None


def _shape(inputs: Inputs, position: int) -> Shape | None:
    found = given(inputs, position)
    return None if found is None else found.shape


def _known(inputs: Inputs, position: int, *ranks: int) -> list[Size] | None:
    """An input's shape, if it has one of `ranks` and each size has an expression."""
    shape = _shape(inputs, position)
    if shape is None or (ranks and len(shape) not in ranks):
        return None
    sizes = [size for size in shape if size is not None]
    return sizes if len(sizes) == len(shape) else None


def _larger(a: Size | None, b: Size | None) -> Size | None:
    if a == 1 or b == 1:
        return b if a == 1 else a
    return a if a == b or isinstance(a, int) else b if isinstance(b, int) else None


def _broadcast(a: Shape, b: Shape) -> Shape:
    return [_larger(*pair) for pair in zip_longest(a[::-1], b[::-1], fillvalue=1)][::-1]


def same(inputs: Inputs, attributes: Attributes) -> Shapes:
    return [_shape(inputs, 0)]


def broadcast(*positions: int) -> ShapeRule:
    def rule(inputs: Inputs, attributes: Attributes) -> Shapes:
        result: Shape = []
        for position in positions:
            if (shape := _shape(inputs, position)) is None:
                return [None]
            result = _broadcast(result, shape)
        return [result]

    return rule


def matmul(right: int = 1) -> ShapeRule:
    """The first input times that at `right`, with the transposes that the attributes state."""

    def rule(inputs: Inputs, attributes: Attributes) -> Shapes:
        operands = []
        for position, side in (0, "A"), (right, "B"):
            shape = _known(inputs, position)
            if shape is None or len(shape) < 2:
                return [None]
            if attributes.get(f"transBatch{side}"):
                shape = [*shape[1:-1], shape[0], shape[-1]]
            if attributes.get(f"trans{side}"):
                shape = [*shape[:-2], shape[-1], shape[-2]]
            operands.append(shape)
        a, b = operands
        return [[*_broadcast(a[:-2], b[:-2]), a[-2], b[-1]]]

    return rule


def packed_matmul(inputs: Inputs, attributes: Attributes) -> Shapes:
    x = _shape(inputs, 0)
    return [[*x[:-1], attributes["N" if attributes.get("transB", 1) else "K"]] if x else None]


def packed_gather(inputs: Inputs, attributes: Attributes) -> Shapes:
    table, data, indices = inputs[0], _known(inputs, 0), _shape(inputs, 1)
    if table is None or table.dtype is None or not data or indices is None:
        return [None]
    if table.dtype == ir.DataType.UINT8:  # Only there a byte holds several elements.
        data[-1] *= 8 // attributes.get("bits", 4)
    axis = attributes.get("gather_axis", 0) % len(data)
    return [[*data[:axis], *indices, *data[axis + 1 :]]]


def _windows(x: list[Size], channels: Size | None, kernel: Shape, attributes: Attributes) -> Shape:
    """The result of sliding a kernel over `x`. Without `channels`, it is that of a pool."""
    last, count = attributes.get("channels_last"), len(x) - 2
    padding = attributes.get("auto_pad", "NOTSET")
    strides, dilations = (attributes.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = (padding != "VALID" and attributes.get("pads")) or [0] * 2 * count
    sizes: list[Size | None] = []
    for axis, (size, width) in enumerate(zip(x[1:-1] if last else x[2:], kernel, strict=True)):
        if width is None or attributes.get("ceil_mode"):
            sizes.append(None)
            continue
        if not padding.startswith("SAME"):
            size += pads[axis] + pads[axis + count] - dilations[axis] * (width - 1)
        # Where the window is wider than the input, a Conv fails but a pool may give an element.
        overhangs = channels is None and strides[axis] > 1 and not at_least(size, 1)
        sizes.append(None if overhangs else (size - 1) // strides[axis] + 1)
    channels = x[-1 if last else 1] if channels is None else channels
    return [x[0], *sizes, channels] if last else [x[0], channels, *sizes]


def convolution(weights: int = 1) -> ShapeRule:
    def rule(inputs: Inputs, attributes: Attributes) -> Shapes:
        x, weight = _known(inputs, 0), _known(inputs, weights)
        if x is None or weight is None or len(x) != len(weight) or len(x) < 3:
            return [None]
        return [_windows(x, weight[0], weight[2:], attributes)]

    return rule


def pool(inputs: Inputs, attributes: Attributes) -> Shapes:
    x, kernel = _known(inputs, 0), attributes["kernel_shape"]
    if x is None or len(x) != len(kernel) + 2:
        return [None]
    shape = _windows(x, None, kernel, attributes)
    return [None if any(isinstance(size, int) and size < 1 for size in shape) else shape]


def global_pool(inputs: Inputs, attributes: Attributes) -> Shapes:
    x = _known(inputs, 0)
    if x is None or len(x) < 3:
        return [None]
    ones = [1] * (len(x) - 2)
    return [[x[0], *ones, x[-1]] if attributes.get("channels_last") else [*x[:2], *ones]]


def quantized_concat(inputs: Inputs, attributes: Attributes) -> Shapes:
    parts = [_known(inputs, position) for position in range(2, len(inputs), 3)]
    known, axis = [part for part in parts if part], attributes["axis"]
    if len(known) < len(parts):
        return [None]
    # The kernel does not look at the other sizes of a part without elements.
    full = [part for part in known if 0 not in part] or known
    result = list(full[0])
    result[axis] = sum(part[axis] for part in known)
    return [result]


def recurrence(inputs: Inputs, attributes: Attributes) -> Shapes:
    x, r = _known(inputs, 0, 3), _known(inputs, 2, 3)
    state = None if x is None or r is None else [r[0], x[1], r[1]]
    return [state and x and [x[0], *state], state, state]


def skip_norm(inputs: Inputs, attributes: Attributes) -> Shapes:
    return [_shape(inputs, 0), None, None, _shape(inputs, 0)]


def embed_norm(inputs: Inputs, attributes: Attributes) -> Shapes:
    ids, table = _known(inputs, 0, 2), _known(inputs, 2, 2)
    if ids is None or table is None:
        return [None] * 3
    return [[*ids, table[1]], None, [*ids, table[1]]]


def projecting_attention(past: int) -> ShapeRule:
    """Attention that holds its own weights, and has keys and values as one input at `past`."""

    def rule(inputs: Inputs, attributes: Attributes) -> Shapes:
        x, weight, cache = _known(inputs, 0, 3), _known(inputs, 1, 2), _known(inputs, past, 5)
        if x is None or weight is None:
            return [None] * 2
        width = (attributes.get("qkv_hidden_sizes") or [weight[1] // 3])[-1]
        if cache is not None and not attributes.get("past_present_share_buffer"):
            cache[3] += x[1]
        return [[*x[:2], width], cache]

    return rule


def _present(inputs: Inputs, new: int, past: int, heads: int) -> Shape | None:
    """The cache at input `past` with the keys or values at input `new` appended."""
    shape = _known(inputs, new, 3, 4)
    if shape is None:
        return None
    if len(shape) == 3:
        shape = [shape[0], heads, shape[1], shape[2] // heads]
    if given(inputs, past) is None:
        return shape
    cache = _known(inputs, past, 4)
    return [*shape[:2], None if cache is None else cache[2] + shape[2], shape[3]]


def multi_head_attention(inputs: Inputs, attributes: Attributes) -> Shapes:
    query, value, heads = _known(inputs, 0, 3), _known(inputs, 2, 3, 4), attributes["num_heads"]
    if query is None or value is None:
        return [None] * 3
    output = [*query[:2], value[2] if len(value) == 3 else heads * value[3]]
    if any(inputs[8:]):  # With past_sequence_length, past and present share a buffer.
        return [output, _shape(inputs, 6), _shape(inputs, 7)]
    return [output, _present(inputs, 1, 6, heads), _present(inputs, 2, 7, heads)]


def group_query_attention(inputs: Inputs, attributes: Attributes) -> Shapes:
    query = _known(inputs, 0, 3)
    if query is None:
        return [None] * 3
    heads, groups = attributes["num_heads"], attributes["kv_num_heads"]
    head = query[2] // (heads + 2 * groups if inputs[1] is None else heads)
    # The length of the cache is the content of an input, and its type and width may be narrower.
    types = {found.dtype for found in (inputs[0], *inputs[3:5]) if found}
    plain = len(types) == 1 and not any(inputs[12:14])
    present = [query[0], groups, None, head]
    return [[*query[:2], heads * head], *([present, present] if plain else [])]
