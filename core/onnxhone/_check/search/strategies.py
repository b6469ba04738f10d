"""Operands and attributes that an operator could have, given the shape of its first input."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.search.choices import Choices, Shape
from onnxhone._model.operators.call import Table

_T = onnx.TensorProto
CAST_TYPES = (
    _T.FLOAT,
    _T.FLOAT,
    _T.FLOAT16,
    _T.DOUBLE,
    _T.INT32,
    _T.INT64,
    _T.BOOL,
    _T.INT8,
    _T.UINT8,
)
_END = 2**63 - 1
# The ranks that an operator's first input usually has.
RANKS = {
    **dict.fromkeys((*ops.CONVOLUTIONS, *ops.POOLS, "GlobalAveragePool", "GlobalMaxPool"), (3, 4)),
    **dict.fromkeys(("InstanceNormalization", "BatchNormalization"), (3, 4)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth", "Resize", "GridSample", "Attention"), (4,)),
    **dict.fromkeys(("Range",), (0,)),
    "Gemm": (2,),
    "MatMul": (1, 2, 2, 2, 3, 3),
    "Trilu": (2, 3),
}


class Data(NamedTuple):
    """An operand that holds data, and may be an input or a constant."""

    shape: Shape


# By the names of the newest opset. A list or an array is a constant operand.
Operands = dict[str, Any]
strategy = Table[Callable[[Choices, Shape], Operands]]()


def operands_for(defined: onnx.defs.OpSchema, rng: Choices, shape: Shape) -> Operands:
    """A value for each attribute and each further input that something is known of."""
    found: Operands = {}
    for name, attribute in defined.attributes.items():
        default = attribute.default_value
        if name == "axis":
            found[name] = rng.axis(len(shape))
        elif attribute.type == attribute.type.FLOAT:
            number = rng.number() if rng.chance(0.7) or not default.type else default.f
            found[name] = float(number if math.isfinite(number) else 1)
        elif default.type == default.INT and default.i in (0, 1) and name not in _NO_FLAGS:
            found[name] = default.i ^ rng.chance(0.3)
    if "epsilon" in found:
        found["epsilon"] = rng.choice([1e-5, 1e-5, 0.25, 1e-12])
    if defined.name in strategy:
        return found | strategy[defined.name](rng, shape)
    return found | {formal.name: Data(rng.broadcastable(shape)) for formal in defined.inputs[1:]}


_NO_FLAGS = ("group", "stash_type", "training_mode", "batch_dims", "saturate", "block_size")


@strategy("Transpose")
def _transpose(rng: Choices, shape: Shape) -> Operands:
    return {"perm": rng.sample(range(len(shape)), len(shape)) if shape else None}


@strategy("Cast")
def _cast(rng: Choices, shape: Shape) -> Operands:
    return {"to": rng.choice(CAST_TYPES)}


@strategy("Reshape")
def _reshape(rng: Choices, shape: Shape) -> Operands:
    target = list(shape)
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        at, kind = rng.randrange(len(target) + 1), rng.random()
        if kind < 0.3 or not target[at:]:
            target.insert(at, 1)
        elif kind < 0.6:
            target[at : at + 2] = [math.prod(target[at : at + 2])]
        elif kind < 0.8 and target[at] % 2 == 0:
            target[at : at + 1] = [2, target[at] // 2][:: rng.choice([1, -1])]
        else:
            rng.shuffle(target)
    copied = [
        0 if shape[i : i + 1] == (n,) and rng.chance(0.3) else n for i, n in enumerate(target)
    ]
    if target and rng.chance(0.5):
        copied[rng.randrange(len(target))] = -1
    return {"shape": copied, "allowzero": int(0 not in copied and rng.chance(0.2))}


@strategy("Squeeze")
def _squeeze(rng: Choices, shape: Shape) -> Operands:
    units = [axis - len(shape) * rng.chance(0.3) for axis, size in enumerate(shape) if size == 1]
    return {"axes": rng.sample(units, rng.randint(1, len(units))) if units else None}


@strategy("Unsqueeze")
def _unsqueeze(rng: Choices, shape: Shape) -> Operands:
    count = rng.choice([1, 1, 2])
    return {"axes": rng.axes(len(shape) + count, count)}


@strategy(*ops.REDUCTIONS)
def _reduce(rng: Choices, shape: Shape) -> Operands:
    return {"axes": rng.axes(len(shape)) or None}


@strategy("Expand")
def _expand(rng: Choices, shape: Shape) -> Operands:
    sizes = [rng.size() if size == 1 else rng.choice([1, size]) for size in shape]
    return {"shape": [rng.size()] * rng.chance(0.3) + sizes}


@strategy("Tile")
def _tile(rng: Choices, shape: Shape) -> Operands:
    return {"repeats": [rng.choice([1, 1, 2]) for _ in shape]}


@strategy("Slice")
def _slice(rng: Choices, shape: Shape) -> Operands:
    axes = rng.axes(len(shape))
    steps = [rng.choice([1, 1, 1, 1, 1, 2, -1]) for _ in axes]

    def bound(axis: int, usual: int) -> int:
        kind = rng.random()
        anywhere = rng.randint(-shape[axis] - 1, shape[axis] + 1)
        return usual if kind < 0.4 else anywhere if kind < 0.75 else int(rng.number(whole=True))

    starts = [bound(axis, 0 if step > 0 else -1) for axis, step in zip(axes, steps)]
    ends = [bound(axis, _END if step > 0 else -_END) for axis, step in zip(axes, steps)]
    return {"starts": starts, "ends": ends, "axes": axes, "steps": steps}


def _indices(rng: Choices, size: int, shape: Shape) -> Any:
    low = -size if rng.chance(0.4) else 0
    picks = [rng.randrange(low, size) if size else 0 for _ in range(math.prod(shape))]
    return np.array(sorted(picks) if rng.chance(0.5) else picks, np.int64).reshape(shape)


@strategy("Gather", "GatherElements")
def _gather(rng: Choices, shape: Shape) -> Operands:
    axis = rng.axis(len(shape))
    picks = rng.choice([(), (), (1,), (2,), rng.shape(2), shape])
    return {"axis": axis, "indices": _indices(rng, shape[axis], picks)}


@strategy("GatherND", "ScatterND")
def _tuples(rng: Choices, shape: Shape) -> Operands:
    depth = rng.randint(1, len(shape))
    every = list(np.ndindex(shape[:depth]))
    chosen = rng.sample(every, rng.randint(1, len(every)))
    indices = np.array(sorted(chosen) if rng.chance(0.6) else chosen, np.int64)
    indices -= np.array(shape[:depth]) * rng.chance(0.2)
    reduction = rng.choice(["none", "none", "none", "add"])
    return {
        "indices": indices,
        "updates": Data((len(chosen), *shape[depth:])),
        "reduction": reduction,
    }


@strategy("Concat")
def _concat(rng: Choices, shape: Shape) -> Operands:
    axis, other = rng.axis(len(shape)), list(shape)
    other[axis] = rng.size()
    return {"axis": axis, "inputs": Data(tuple(other))}


@strategy("Split")
def _split(rng: Choices, shape: Shape) -> Operands:
    axis = rng.axis(len(shape))
    first = rng.randint(0, shape[axis])
    return {"axis": axis, "split": [first, shape[axis] - first]}


@strategy("Pad")
def _pad(rng: Choices, shape: Shape) -> Operands:
    inner = 2 * rng.chance(0.5)  # Often, as before a window, the first two axes stay.
    widths = [0, 0, 0, 1, 1, 2, -1 if rng.chance(0.3) else 0]
    pads = [rng.choice(widths) * (axis >= inner) for _ in range(2) for axis in range(len(shape))]
    mode = rng.choice(["constant"] * 5 + ["edge", "reflect"])
    return {"pads": pads, "constant_value": Data(()), "mode": mode}


@strategy("Clip")
def _clip(rng: Choices, shape: Shape) -> Operands:
    return {"min": Data(()), "max": Data(())}


@strategy("MatMul")
def _matmul(rng: Choices, shape: Shape) -> Operands:
    batch = rng.choice([(), (), shape[:-2], (rng.size(),)])
    return {"B": Data(shape[-1:] if rng.chance(0.1) else (*batch, shape[-1], rng.size()))}


@strategy("Gemm")
def _gemm(rng: Choices, shape: Shape) -> Operands:
    flips, width = [int(rng.chance(0.3)) for _ in "ab"], rng.size()
    rows, depth = shape[:: -1 if flips[0] else 1]
    factors = {name: rng.choice([1.0, 1.0, 1.0, 2.0, 0.5]) for name in ("alpha", "beta")}
    b, c = (depth, width)[:: -1 if flips[1] else 1], rng.choice([(width,), (rows, width), ()])
    return {"transA": flips[0], "transB": flips[1], "B": Data(b), "C": Data(c), **factors}


def _window(rng: Choices, shape: Shape) -> Operands:
    def each(*choices: int) -> list[int]:
        return [rng.choice(choices) for _ in shape[2:]]

    kernel = [min(max(size, 1), wanted) for size, wanted in zip(shape[2:], each(1, 2, 2))]
    found = {"kernel_shape": kernel, "strides": each(1, 1, 1, 2), "dilations": each(1, 1, 1, 1, 2)}
    if rng.chance(0.12):
        return {**found, "auto_pad": rng.choice(["SAME_UPPER", "VALID"]), "dilations": each(1)}
    return {
        **found,
        "pads": [min(n, k - 1) for n, k in zip(each(0, 0, 1) + each(0, 0, 1), kernel * 2)],
    }


strategy(*ops.POOLS)(_window)


@strategy("Conv")
def _conv(rng: Choices, shape: Shape) -> Operands:
    found, group = _window(rng, shape), shape[1] if shape[1] and rng.chance(0.25) else 1
    filters = group * rng.choice([1, 2])
    weight = (filters, shape[1] // group, *found["kernel_shape"])
    return {**found, "group": group, "W": Data(weight), "B": Data((filters,))}


@strategy("ConvTranspose")
def _conv_transpose(rng: Choices, shape: Shape) -> Operands:
    found = _conv(rng, shape)
    filters, _, *kernel = found["W"].shape
    return {**found, "W": Data((shape[1], filters // found["group"], *kernel))}


@strategy("BatchNormalization", "InstanceNormalization")
def _by_channel(rng: Choices, shape: Shape) -> Operands:
    variance = np.array([rng.choice([0.25, 1, 2, 4]) for _ in range(shape[1])], np.float32)
    return {**dict.fromkeys(("scale", "B", "input_mean"), Data(shape[1:2])), "input_var": variance}


@strategy("LayerNormalization", "RMSNormalization")
def _norm(rng: Choices, shape: Shape) -> Operands:
    axis = -1 if rng.chance(0.7) else rng.axis(len(shape))
    return {"axis": axis, **dict.fromkeys(("Scale", "scale", "B"), Data(shape[axis:]))}


@strategy("CumSum")
def _cumsum(rng: Choices, shape: Shape) -> Operands:
    return {"axis": np.array(rng.axis(len(shape)))}


@strategy("Trilu")
def _trilu(rng: Choices, shape: Shape) -> Operands:
    return {"k": np.array(rng.randint(-2, 2))}


@strategy("TopK")
def _top(rng: Choices, shape: Shape) -> Operands:
    return {"K": [rng.choice([1, 1, 2])]}


@strategy("Dropout")
def _dropout(rng: Choices, shape: Shape) -> Operands:
    return {"ratio": np.array(rng.choice([0, 0.5]), np.float32), "training_mode": np.array(False)}


@strategy("Gelu")
def _gelu(rng: Choices, shape: Shape) -> Operands:
    return {"approximate": rng.choice(["none", "tanh"])}


@strategy("BitShift")
def _shift(rng: Choices, shape: Shape) -> Operands:
    return {"direction": rng.choice(["LEFT", "RIGHT"]), "Y": Data(rng.broadcastable(shape))}


@strategy("Shape")
def _shape(rng: Choices, shape: Shape) -> Operands:
    return {"start": rng.choice([0, 0, rng.axis(len(shape))])}


@strategy("DepthToSpace", "SpaceToDepth")
def _blocks(rng: Choices, shape: Shape) -> Operands:
    return {"blocksize": rng.choice([1, 2]), "mode": rng.choice(["DCR", "CRD"])}


@strategy("Resize")
def _resize(rng: Choices, shape: Shape) -> Operands:
    scales = [rng.choice([1, 1, 1, 2]) if axis > 1 else 1 for axis in range(len(shape))]
    mapping = rng.choice(["half_pixel", "asymmetric", "align_corners"])
    return {
        "scales": np.array(scales, np.float32),
        "mode": rng.choice(["nearest", "linear"]),
        "coordinate_transformation_mode": mapping,
    }


@strategy("Range")
def _range(rng: Choices, shape: Shape) -> Operands:
    return {"limit": np.array(rng.randint(-2, 4)), "delta": np.array(rng.choice([1, 1, 2, -1]))}


@strategy("SequenceAt", "SequenceErase", "SequenceInsert")
def _position(rng: Choices, shape: Shape) -> Operands:
    return {"position": np.array(rng.randint(-2, 1)), "tensor": Data(shape)}


@strategy("ConstantOfShape")
def _filled(rng: Choices, shape: Shape) -> Operands:
    dtype = rng.choice([np.float32, np.float32, np.int64, np.bool_])
    return {"value": onnx.numpy_helper.from_array(rng.array([1], dtype))}
