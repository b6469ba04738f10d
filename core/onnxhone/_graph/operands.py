"""Reading a node's operands the same way in every opset, with the defaults given only in prose."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph.inference import Inference
from onnxhone._model.io.tensors import Array, adopt
from onnxhone._model.operators import signatures
from onnxhone._model.operators.call import Call, UndecidedError, axes_of, axis_of, known, shape_rule
from onnxhone._model.operators.indexing import slice_bound
from onnxhone._model.operators.inference import GIVING_UP
from onnxhone.dims import Size

_WINDOWED = (
    "Conv",
    "ConvTranspose",
    "ConvInteger",
    "QLinearConv",
    "MaxPool",
    "AveragePool",
    "LpPool",
)


def python_value(attribute: ir.Attr) -> Any:
    value = attribute.value
    if attribute.type is ir.AttributeType.TENSOR:
        return value.numpy()
    return list(value) if isinstance(value, tuple) else value


def attribute(inference: Inference, node: ir.Node, name: str) -> Any:
    stated = node.attributes.data.get(name)
    if stated is not None:
        return python_value(stated)
    if not node.domain and any(m.attribute == name for m in signatures.MOVED.get(node.op_type, ())):
        return operand(inference, node, name, None)
    return default(inference, node, name)


def operand(inference: Inference, node: ir.Node, name: str, index: int | None) -> Any:
    positions = signatures.input_positions(node.op_type, node.domain)
    index = positions.get(name) if index is None else index
    value = node.inputs[index] if index is not None and index < len(node.inputs) else None
    found: Any
    if value is not None:
        if value not in inference.constants:
            return None
        found = inference.array(value).tolist()
    else:
        names = [name, *(other for other, position in positions.items() if position == index)]
        stated = next((node.attributes.data[n] for n in names if n in node.attributes.data), None)
        found = default(inference, node, name) if stated is None else python_value(stated)
    if name == "axes" and isinstance(found, int):
        return [found]
    if name == "axes" and found == []:
        return default(inference, node, name) if node.op_type in ops.REDUCTIONS else None
    if name in ("k", "K", "min", "max", "value", "constant_value") and isinstance(found, list):
        return found[0] if len(found) == 1 else None
    return found


def default(inference: Inference, node: ir.Node, name: str) -> Any:
    """What an absent attribute or input stands for, or None if that cannot be told."""
    opset = inference.opsets.get(node.domain, 1)
    stated = signatures.defaults(node.op_type, node.domain, opset).get(name)
    rule = None if node.domain else _PROSE.get((node.op_type, name))
    if rule is None:
        return stated
    call = inference.call(node)  # As it would be without this operand.
    call.attributes[name] = stated
    position = signatures.input_positions(node.op_type).get(name)
    if position is not None and call.has(position):
        call.inputs[position] = None
    try:
        return rule(call)
    except GIVING_UP:
        return None


def slices(inference: Inference, node: ir.Node) -> dict[int, tuple[Size, Size, int]] | None:
    call = inference.call(node)
    found = {}
    try:
        shape, starts, ends = known(call.shape()), known(call.sizes(1)), known(call.sizes(2))
        axes = axes_of(call.ints(3) if call.has(3) else range(len(starts)), len(shape))
        steps = call.ints(4) if call.has(4) else [1] * len(axes)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            first, last = known(slice_bound(call.at_least, n, shape[axis]) for n in (start, end))
            if step < 1:
                return None
            if (first, last, step) != (0, shape[axis], 1):
                found[axis] = first, last, step
    except GIVING_UP:
        return None
    return found


def equals(array: Array, number: float) -> bool:
    """Whether an array's one element is `number`, as near as a float type can hold that."""
    if array.dtype.kind in "iub":
        return bool(array.item() == number)
    if array.dtype.kind in "OSU":
        return False
    with np.errstate(all="ignore"):
        held = np.array(number).astype(array.dtype).item()
    # A number that the type turns into zero or infinity is not held.
    lost = (held == 0) != (number == 0) or np.isinf(held) != np.isinf(number)
    return bool(array.item() == held and not lost)


def uniform(inference: Inference, value: ir.Value) -> Any:
    tensor = inference.constants[value]
    if not tensor.size or tensor.dtype == ir.DataType.STRING or tensor.dtype.bitwidth < 8:
        return None
    if tensor.size == 1:
        return inference.array(value).item()
    width, first = tensor.dtype.bitwidth // 8, b""
    for chunk in adopt(tensor).chunks(1 << 16):
        first = first or chunk[:width]
        if chunk != first * (len(chunk) // width):
            return None
    return np.frombuffer(first, tensor.dtype.numpy()).item()


def _all_axes(call: Call) -> list[int]:
    return [] if call["noop_with_empty_axes"] else list(range(len(call.shape())))


def _squeezed_axes(call: Call) -> list[int]:
    shape_rule["Squeeze"](call)
    return [axis for axis, size in enumerate(call.shape()) if size == 1]


def _split_lengths(call: Call) -> list[int]:
    axis = axis_of(call["axis"], len(call.shape()))
    lengths = [shape[axis] for shape in shape_rule["Split"](call)]
    if not all(isinstance(length, int) for length in lengths):
        raise UndecidedError
    return lengths


def _limit(call: Call, side: str) -> Any:
    """Clip's absent bound is the type's last finite number, not infinity."""
    dtype = call.inputs[0] and call.inputs[0].dtype
    if not dtype:
        raise UndecidedError
    limit = getattr(dtype, side)
    return (
        call[side] if call.opset < 11 else float(limit) if dtype.is_floating_point() else int(limit)
    )


def _own_type(call: Call) -> ir.DataType | None:
    return call.inputs[0].dtype if call.inputs[0] else None


def _attention_scale(call: Call) -> float | None:
    width = call.shape()[-1]
    heads = call["q_num_heads"] if len(call.shape()) == 3 else 1
    return (width / heads) ** -0.5 if isinstance(width, int) and heads else None


def _kernel(call: Call) -> list[Any]:
    weight = 3 if call.op_type == "QLinearConv" else 1
    sizes = list(call["kernel_shape"] or call.shape(weight)[2:])
    if not all(isinstance(size, int) for size in sizes):
        raise UndecidedError
    return sizes


def _per_axis(number: int, times: int = 1) -> Callable[[Call], list[int]]:
    return lambda call: [number] * (times * len(_kernel(call)))


_PROSE: dict[tuple[str, str], Callable[[Call], Any]] = {
    ("Transpose", "perm"): lambda call: list(range(len(call.shape())))[::-1],
    ("Slice", "axes"): lambda call: list(range(len(call.sizes(1)))),
    ("Slice", "steps"): lambda call: [1] * len(call.sizes(1)),
    ("Squeeze", "axes"): _squeezed_axes,
    ("Split", "split"): _split_lengths,
    ("Pad", "axes"): _all_axes,
    ("Pad", "value"): lambda call: 0,
    ("Pad", "constant_value"): lambda call: 0,
    ("Clip", "min"): lambda call: _limit(call, "min"),
    ("Clip", "max"): lambda call: _limit(call, "max"),
    ("Dropout", "ratio"): lambda call: 0.5,
    ("Dropout", "training_mode"): lambda call: False,
    ("DFT", "axis"): lambda call: 1 if call.opset < 20 else -2,
    ("Resize", "axes"): _all_axes,
    ("Attention", "scale"): _attention_scale,
    **{
        (name, "dtype"): _own_type
        for name in ("EyeLike", "RandomNormalLike", "RandomUniformLike", "Bernoulli")
    },
    ("Trilu", "k"): lambda call: 0,
    ("Shape", "end"): lambda call: len(call.shape()),
    ("ConstantOfShape", "value"): lambda call: np.zeros(1, np.float32),
    ("ConvTranspose", "output_padding"): _per_axis(0),
    **{(name, "axes"): _all_axes for name in ops.REDUCTIONS},
    **{(name, "kernel_shape"): _kernel for name in _WINDOWED},
    **{(name, "strides"): _per_axis(1) for name in _WINDOWED},
    **{(name, "dilations"): _per_axis(1) for name in _WINDOWED},
    **{(name, "pads"): _per_axis(0, 2) for name in _WINDOWED},
}
