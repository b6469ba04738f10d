"""Computing a node whose inputs are all constant."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._model.io import tensors
from onnxhone._model.io.tensors import Array, Tensor
from onnxhone._model.operators.call import Call, UndecidedError, kernel
from onnxhone._model.operators.facts import Fact
from onnxhone._model.operators.inference import GIVING_UP

LARGEST_FOLD = 1 << 30  # Bytes of one folded constant.

_DEEPEST = 12  # Deferred computations in a row; each is repeated by all that follow it.
_KEPT = 4 << 20  # Up to this size, a result is kept when the row gets too long.

_MOVING = ops.LAYOUT | ops.REPEATING | {"Identity", "Concat", "Split", "Slice", "Gather"}
# These cannot fail once the shapes fit, so they need no trial before they are deferred.
_SURE = (_MOVING - {"Gather"}) | {"Add", "Sub", "Mul", "Neg", "ConstantOfShape"}
_NATIVE = frozenset(
    dtype
    for dtype in ir.DataType
    if dtype and dtype != ir.DataType.STRING and dtype.numpy().isbuiltin == 1
) - {ir.DataType.COMPLEX64, ir.DataType.COMPLEX128}
_CASTABLE = _NATIVE | {ir.DataType.BFLOAT16}

_SMOOTH = frozenset(
    {"Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Tanh"}
    | {"Sum", "ReduceSum", "ReduceMean"}
)


class _Rounded(Tensor):
    """A float16 result that keeps its float32 value, for the next fold to go on from.

    ONNX Runtime takes a run of float16 arithmetic in float32, and rounds once at its end.
    """

    __slots__ = ("unrounded",)

    def __init__(self, rounded: Array, unrounded: Array) -> None:
        super().__init__(ir.DataType.FLOAT16, rounded.shape, lambda: rounded)
        self.unrounded = unrounded


def constant_of(node: ir.Node) -> ir.TensorProtocol | None:
    """The tensor that a Constant node holds."""
    for name, attribute in node.attributes.data.items():
        if name == "value":
            return attribute.value  # type: ignore[no-any-return]
        if name.startswith(("value_int", "value_float")):
            dtype = np.int64 if "int" in name else np.float32
            return tensors.from_array(np.array(attribute.value, dtype))
        if name.startswith("value_string"):
            texts = np.array(attribute.value, object)
            return tensors.from_array(np.array(np.frompyfunc(str.encode, 1, 1)(texts), object))
    return None


def kernel_for(call: Call, outputs: Sequence[Fact]) -> Callable[..., Any] | None:
    """The kernel of a standard operator, if it is trusted with these element types."""
    if call.op_type in ops.RESHAPING or call.op_type == "Identity":
        return lambda call, x, *_: x.reshape(outputs[0].static)
    dtypes = {known.dtype for known in (*call.inputs, *outputs) if known}
    trusted = _CASTABLE if call.op_type in ("Cast", "ConstantOfShape") else _NATIVE
    if call["broadcast"] or not (call.op_type in _MOVING or dtypes <= trusted):
        return None
    return kernel.get(call.op_type)


def fold(
    call: Call,
    function: Callable[..., Any],
    inputs: Sequence[ir.TensorProtocol],
    outputs: Sequence[Fact],
) -> list[Tensor] | None:
    """The outputs, deferred if they are large; None if the kernel has no certain answer."""
    cost = sum(getattr(tensor, "cost", 0) for tensor in inputs)
    forms = [(f.dtype, f.static) for f in outputs if f.dtype and f.static is not None]

    def compute() -> list[Array]:
        with np.errstate(all="ignore"):
            found = function(call, *call.arrays())
            arrays = [
                np.asarray(part, object if dtype == ir.DataType.STRING else dtype.numpy())
                for part, (dtype, _) in zip(found if isinstance(found, list) else [found], forms)
            ]
        if [array.shape for array in arrays] != [shape for _, shape in forms]:
            raise UndecidedError
        return arrays

    size = sum(map(stored_size, outputs))
    eager = size <= (_KEPT if cost >= _DEEPEST else tensors.EAGER)
    if cost >= _DEEPEST and not eager:
        return None
    smooth = call.op_type in _SMOOTH and function is kernel[call.op_type]
    narrows_floats = call.op_type == "Cast" and forms[0][0].is_floating_point()
    try:
        if eager and smooth and forms[0][0] == ir.DataType.FLOAT16:
            return [_fold_in_float32(call, function, inputs)]
        if eager:  # Copied, since a view would keep all of what it was cut from.
            return [tensors.from_array(array.copy()) for array in compute()]
        if call.op_type not in _SURE and not narrows_floats:
            compute()
    except GIVING_UP:
        return None
    return [
        Tensor(dtype, shape, functools.partial(lambda i: compute()[i], index), cost + 1)
        for index, (dtype, shape) in enumerate(forms)
    ]


def _fold_in_float32(
    call: Call, function: Callable[..., Any], inputs: Sequence[ir.TensorProtocol]
) -> Tensor:
    arrays = [
        x.astype(np.float32) if x is not None and x.dtype == np.float16 else x
        for x in call.arrays()
    ]
    for position, tensor in enumerate(inputs):
        if isinstance(tensor, _Rounded):
            arrays[position] = tensor.unrounded
    with np.errstate(all="ignore"):
        unrounded = np.asarray(function(call, *arrays), np.float32)
        rounded = unrounded.astype(np.float16)
    return _Rounded(rounded, np.where(np.isfinite(rounded), unrounded, rounded))


def is_evident(known: Fact) -> bool:
    """Whether inference alone has found every element."""
    return known.exact and all(isinstance(size, int) for size in known.values or ())


def spelled_out(known: Fact) -> Tensor:
    """The tensor of a value whose elements inference has found."""
    assert known.dtype is not None and known.static is not None
    return tensors.from_array(np.array(known.values, known.dtype.numpy()).reshape(known.static))


def stored_size(known: Fact) -> int:
    """Bytes in a file; for strings, a guess."""
    assert known.dtype is not None and known.static is not None
    is_text = known.dtype == ir.DataType.STRING
    return tensors.byte_count(ir.DataType.INT64 if is_text else known.dtype, known.static)
