"""The output types and shapes of the `com.microsoft` operators that this pack forms."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from onnxhone import Operator, TensorInfo
from onnxhone.dims import Size

DOMAIN = "com.microsoft"

Inputs = list[TensorInfo | None]
Attributes = Mapping[str, Any]
Shape = Sequence[Size | None]


def _shape(inputs: Inputs, position: int) -> Shape | None:
    given = inputs[position] if position < len(inputs) else None
    return None if given is None else given.shape


def _known(inputs: Inputs, position: int, *ranks: int) -> list[Size] | None:
    """An input's shape, if it has one of `ranks` and each size has an expression."""
    shape = _shape(inputs, position)
    if shape is None or (ranks and len(shape) not in ranks):
        return None
    sizes = [size for size in shape if size is not None]
    return sizes if len(sizes) == len(shape) else None


def _same(inputs: Inputs, attributes: Attributes) -> list[Shape | None]:
    return [_shape(inputs, 0)]


def _broadcast(a: Size, b: Size) -> Size | None:
    if a == 1 or b == 1:
        return b if a == 1 else a
    return a if a == b or isinstance(a, int) else b if isinstance(b, int) else None


def _fused_matmul(inputs: Inputs, attributes: Attributes) -> list[Shape | None]:
    operands = []
    for position, side in enumerate("AB"):
        shape = _known(inputs, position)
        if shape is None or len(shape) < 2:
            return [None]
        if attributes.get(f"transBatch{side}"):
            shape = [*shape[1:-1], shape[0], shape[-1]]
        if attributes.get(f"trans{side}"):
            shape = [*shape[:-2], shape[-1], shape[-2]]
        operands.append(shape)
    a, b = operands
    batch = [_broadcast(*pair) for pair in zip_longest(a[-3::-1], b[-3::-1], fillvalue=1)]
    return [[*reversed(batch), a[-2], b[-1]]]


def _fused_conv(inputs: Inputs, attributes: Attributes) -> list[Shape | None]:
    x, weight = _known(inputs, 0), _known(inputs, 1)
    if x is None or weight is None or len(x) != len(weight) or len(x) < 3:
        return [None]
    count, padding = len(x) - 2, attributes.get("auto_pad", "NOTSET")
    strides, dilations = (attributes.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = (padding != "VALID" and attributes.get("pads")) or [0] * 2 * count
    shape = [x[0], weight[0]]
    for axis, (size, kernel) in enumerate(zip(x[2:], weight[2:])):
        if not padding.startswith("SAME"):
            size += pads[axis] + pads[axis + count] - dilations[axis] * (kernel - 1)
        shape.append((size - 1) // strides[axis] + 1)
    return [shape]


def _present(inputs: Inputs, new: int, past: int, heads: int) -> Shape | None:
    """The cache at input `past` with the keys or values at input `new` appended."""
    shape = _known(inputs, new, 3, 4)
    if shape is None:
        return None
    if len(shape) == 3:
        shape = [shape[0], heads, shape[1], shape[2] // heads]
    if past >= len(inputs) or inputs[past] is None:
        return shape
    cache = _known(inputs, past, 4)
    return [*shape[:2], None if cache is None else cache[2] + shape[2], shape[3]]


def _multi_head_attention(inputs: Inputs, attributes: Attributes) -> list[Shape | None]:
    query, value, heads = _known(inputs, 0, 3), _known(inputs, 2, 3, 4), attributes["num_heads"]
    if query is None or value is None:
        return [None] * 3
    output = [*query[:2], value[2] if len(value) == 3 else heads * value[3]]
    if any(inputs[8:]):  # With past_sequence_length, past and present share a buffer.
        return [output, _shape(inputs, 6), _shape(inputs, 7)]
    return [output, _present(inputs, 1, 6, heads), _present(inputs, 2, 7, heads)]


def _group_query_attention(inputs: Inputs, attributes: Attributes) -> list[Shape | None]:
    query = _known(inputs, 0, 3)
    if query is None:
        return [None] * 3
    heads, groups = attributes["num_heads"], attributes["kv_num_heads"]
    head = query[2] // (heads + 2 * groups if inputs[1] is None else heads)
    # The length of the cache is the content of an input, and its type and width may be quantized.
    quantized = any(inputs[12:14])
    present = [query[0], groups, None, head]
    return [[*query[:2], heads * head], *([] if quantized else [present, present])]


def _operator(name: str, shapes: Callable[[Inputs, Attributes], list[Shape | None]]) -> Operator:
    """An operator whose outputs all have the type of its first input."""

    def infer(inputs: Inputs, attributes: Attributes) -> list[TensorInfo]:
        dtype = inputs[0].dtype if inputs[0] else None
        return [TensorInfo(dtype, shape) for shape in shapes(inputs, attributes)]

    return Operator(f"{DOMAIN}::{name}", infer)


OPERATORS = [
    _operator("Gelu", _same),
    _operator("FastGelu", _same),
    _operator("BiasGelu", _same),
    _operator("QuickGelu", _same),
    _operator("RotaryEmbedding", _same),
    _operator("FusedMatMul", _fused_matmul),
    _operator("FusedConv", _fused_conv),
    _operator("MultiHeadAttention", _multi_head_attention),
    _operator("GroupQueryAttention", _group_query_attention),
]
