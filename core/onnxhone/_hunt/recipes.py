"""Operands and attributes that an operator could have, given the shape of its first input."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._hunt.dice import Dice, Shape
from onnxhone._operators.call import Table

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
recipe = Table[Callable[[Dice, Shape], Operands]]()


def operands_for(defined: onnx.defs.OpSchema, dice: Dice, shape: Shape) -> Operands:
    """A value for each attribute and each further input that something is known of."""
    found: Operands = {}
    for name, attribute in defined.attributes.items():
        default = attribute.default_value
        if name == "axis":
            found[name] = dice.axis(len(shape))
        elif attribute.type == attribute.type.FLOAT:
            number = dice.number() if dice.chance(0.7) or not default.type else default.f
            found[name] = float(number if math.isfinite(number) else 1)
        elif default.type == default.INT and default.i in (0, 1) and name not in _NO_FLAGS:
            found[name] = default.i ^ dice.chance(0.3)
    if "epsilon" in found:
        found["epsilon"] = dice.choice([1e-5, 1e-5, 0.25, 1e-12])
    if defined.name in recipe:
        return found | recipe[defined.name](dice, shape)
    return found | {formal.name: Data(dice.broadcastable(shape)) for formal in defined.inputs[1:]}


_NO_FLAGS = ("group", "stash_type", "training_mode", "batch_dims", "saturate", "block_size")


@recipe("Transpose")
def _transpose(dice: Dice, shape: Shape) -> Operands:
    return {"perm": dice.sample(range(len(shape)), len(shape)) if shape else None}


@recipe("Cast")
def _cast(dice: Dice, shape: Shape) -> Operands:
    return {"to": dice.choice(CAST_TYPES)}


@recipe("Reshape")
def _reshape(dice: Dice, shape: Shape) -> Operands:
    target = list(shape)
    for _ in range(dice.choice([0, 1, 1, 1, 2])):
        at, kind = dice.randrange(len(target) + 1), dice.random()
        if kind < 0.3 or not target[at:]:
            target.insert(at, 1)
        elif kind < 0.6:
            target[at : at + 2] = [math.prod(target[at : at + 2])]
        elif kind < 0.8 and target[at] % 2 == 0:
            target[at : at + 1] = [2, target[at] // 2][:: dice.choice([1, -1])]
        else:
            dice.shuffle(target)
    copied = [
        0 if shape[i : i + 1] == (n,) and dice.chance(0.3) else n for i, n in enumerate(target)
    ]
    if target and dice.chance(0.5):
        copied[dice.randrange(len(target))] = -1
    return {"shape": copied, "allowzero": int(0 not in copied and dice.chance(0.2))}


@recipe("Squeeze")
def _squeeze(dice: Dice, shape: Shape) -> Operands:
    units = [axis - len(shape) * dice.chance(0.3) for axis, size in enumerate(shape) if size == 1]
    return {"axes": dice.sample(units, dice.randint(1, len(units))) if units else None}


@recipe("Unsqueeze")
def _unsqueeze(dice: Dice, shape: Shape) -> Operands:
    count = dice.choice([1, 1, 2])
    return {"axes": dice.axes(len(shape) + count, count)}


@recipe(*ops.REDUCTIONS)
def _reduce(dice: Dice, shape: Shape) -> Operands:
    return {"axes": dice.axes(len(shape)) or None}


@recipe("Expand")
def _expand(dice: Dice, shape: Shape) -> Operands:
    sizes = [dice.size() if size == 1 else dice.choice([1, size]) for size in shape]
    return {"shape": [dice.size()] * dice.chance(0.3) + sizes}


@recipe("Tile")
def _tile(dice: Dice, shape: Shape) -> Operands:
    return {"repeats": [dice.choice([1, 1, 2]) for _ in shape]}


@recipe("Slice")
def _slice(dice: Dice, shape: Shape) -> Operands:
    axes = dice.axes(len(shape))
    steps = [dice.choice([1, 1, 1, 1, 1, 2, -1]) for _ in axes]

    def bound(axis: int, usual: int) -> int:
        kind = dice.random()
        anywhere = dice.randint(-shape[axis] - 1, shape[axis] + 1)
        return usual if kind < 0.4 else anywhere if kind < 0.75 else int(dice.number(whole=True))

    starts = [bound(axis, 0 if step > 0 else -1) for axis, step in zip(axes, steps)]
    ends = [bound(axis, _END if step > 0 else -_END) for axis, step in zip(axes, steps)]
    return {"starts": starts, "ends": ends, "axes": axes, "steps": steps}


def _indices(dice: Dice, size: int, shape: Shape) -> Any:
    low = -size if dice.chance(0.4) else 0
    picks = [dice.randrange(low, size) if size else 0 for _ in range(math.prod(shape))]
    return np.array(sorted(picks) if dice.chance(0.5) else picks, np.int64).reshape(shape)


@recipe("Gather", "GatherElements")
def _gather(dice: Dice, shape: Shape) -> Operands:
    axis = dice.axis(len(shape))
    picks = dice.choice([(), (), (1,), (2,), dice.shape(2), shape])
    return {"axis": axis, "indices": _indices(dice, shape[axis], picks)}


@recipe("GatherND", "ScatterND")
def _tuples(dice: Dice, shape: Shape) -> Operands:
    depth = dice.randint(1, len(shape))
    every = list(np.ndindex(shape[:depth]))
    chosen = dice.sample(every, dice.randint(1, len(every)))
    indices = np.array(sorted(chosen) if dice.chance(0.6) else chosen, np.int64)
    indices -= np.array(shape[:depth]) * dice.chance(0.2)
    reduction = dice.choice(["none", "none", "none", "add"])
    return {
        "indices": indices,
        "updates": Data((len(chosen), *shape[depth:])),
        "reduction": reduction,
    }


@recipe("Concat")
def _concat(dice: Dice, shape: Shape) -> Operands:
    axis, other = dice.axis(len(shape)), list(shape)
    other[axis] = dice.size()
    return {"axis": axis, "inputs": Data(tuple(other))}


@recipe("Split")
def _split(dice: Dice, shape: Shape) -> Operands:
    axis = dice.axis(len(shape))
    first = dice.randint(0, shape[axis])
    return {"axis": axis, "split": [first, shape[axis] - first]}


@recipe("Pad")
def _pad(dice: Dice, shape: Shape) -> Operands:
    inner = 2 * dice.chance(0.5)  # Often, as before a window, the first two axes stay.
    widths = [0, 0, 0, 1, 1, 2, -1 if dice.chance(0.3) else 0]
    pads = [dice.choice(widths) * (axis >= inner) for _ in range(2) for axis in range(len(shape))]
    mode = dice.choice(["constant"] * 5 + ["edge", "reflect"])
    return {"pads": pads, "constant_value": Data(()), "mode": mode}


@recipe("Clip")
def _clip(dice: Dice, shape: Shape) -> Operands:
    return {"min": Data(()), "max": Data(())}


@recipe("MatMul")
def _matmul(dice: Dice, shape: Shape) -> Operands:
    batch = dice.choice([(), (), shape[:-2], (dice.size(),)])
    return {"B": Data(shape[-1:] if dice.chance(0.1) else (*batch, shape[-1], dice.size()))}


@recipe("Gemm")
def _gemm(dice: Dice, shape: Shape) -> Operands:
    flips, width = [int(dice.chance(0.3)) for _ in "ab"], dice.size()
    rows, depth = shape[:: -1 if flips[0] else 1]
    factors = {name: dice.choice([1.0, 1.0, 1.0, 2.0, 0.5]) for name in ("alpha", "beta")}
    b, c = (depth, width)[:: -1 if flips[1] else 1], dice.choice([(width,), (rows, width), ()])
    return {"transA": flips[0], "transB": flips[1], "B": Data(b), "C": Data(c), **factors}


def _window(dice: Dice, shape: Shape) -> Operands:
    def each(*choices: int) -> list[int]:
        return [dice.choice(choices) for _ in shape[2:]]

    kernel = [min(max(size, 1), wanted) for size, wanted in zip(shape[2:], each(1, 2, 2))]
    found = {"kernel_shape": kernel, "strides": each(1, 1, 1, 2), "dilations": each(1, 1, 1, 1, 2)}
    if dice.chance(0.12):
        return {**found, "auto_pad": dice.choice(["SAME_UPPER", "VALID"]), "dilations": each(1)}
    return {
        **found,
        "pads": [min(n, k - 1) for n, k in zip(each(0, 0, 1) + each(0, 0, 1), kernel * 2)],
    }


recipe(*ops.POOLS)(_window)


@recipe("Conv")
def _conv(dice: Dice, shape: Shape) -> Operands:
    found, group = _window(dice, shape), shape[1] if shape[1] and dice.chance(0.25) else 1
    filters = group * dice.choice([1, 2])
    weight = (filters, shape[1] // group, *found["kernel_shape"])
    return {**found, "group": group, "W": Data(weight), "B": Data((filters,))}


@recipe("ConvTranspose")
def _conv_transpose(dice: Dice, shape: Shape) -> Operands:
    found = _conv(dice, shape)
    filters, _, *kernel = found["W"].shape
    return {**found, "W": Data((shape[1], filters // found["group"], *kernel))}


@recipe("BatchNormalization", "InstanceNormalization")
def _by_channel(dice: Dice, shape: Shape) -> Operands:
    variance = np.array([dice.choice([0.25, 1, 2, 4]) for _ in range(shape[1])], np.float32)
    return {**dict.fromkeys(("scale", "B", "input_mean"), Data(shape[1:2])), "input_var": variance}


@recipe("LayerNormalization", "RMSNormalization")
def _norm(dice: Dice, shape: Shape) -> Operands:
    axis = -1 if dice.chance(0.7) else dice.axis(len(shape))
    return {"axis": axis, **dict.fromkeys(("Scale", "scale", "B"), Data(shape[axis:]))}


@recipe("CumSum")
def _cumsum(dice: Dice, shape: Shape) -> Operands:
    return {"axis": np.array(dice.axis(len(shape)))}


@recipe("Trilu")
def _trilu(dice: Dice, shape: Shape) -> Operands:
    return {"k": np.array(dice.randint(-2, 2))}


@recipe("TopK")
def _top(dice: Dice, shape: Shape) -> Operands:
    return {"K": [dice.choice([1, 1, 2])]}


@recipe("Dropout")
def _dropout(dice: Dice, shape: Shape) -> Operands:
    return {"ratio": np.array(dice.choice([0, 0.5]), np.float32), "training_mode": np.array(False)}


@recipe("Gelu")
def _gelu(dice: Dice, shape: Shape) -> Operands:
    return {"approximate": dice.choice(["none", "tanh"])}


@recipe("BitShift")
def _shift(dice: Dice, shape: Shape) -> Operands:
    return {"direction": dice.choice(["LEFT", "RIGHT"]), "Y": Data(dice.broadcastable(shape))}


@recipe("Shape")
def _shape(dice: Dice, shape: Shape) -> Operands:
    return {"start": dice.choice([0, 0, dice.axis(len(shape))])}


@recipe("DepthToSpace", "SpaceToDepth")
def _blocks(dice: Dice, shape: Shape) -> Operands:
    return {"blocksize": dice.choice([1, 2]), "mode": dice.choice(["DCR", "CRD"])}


@recipe("Resize")
def _resize(dice: Dice, shape: Shape) -> Operands:
    scales = [dice.choice([1, 1, 1, 2]) if axis > 1 else 1 for axis in range(len(shape))]
    mapping = dice.choice(["half_pixel", "asymmetric", "align_corners"])
    return {
        "scales": np.array(scales, np.float32),
        "mode": dice.choice(["nearest", "linear"]),
        "coordinate_transformation_mode": mapping,
    }


@recipe("Range")
def _range(dice: Dice, shape: Shape) -> Operands:
    return {"limit": np.array(dice.randint(-2, 4)), "delta": np.array(dice.choice([1, 1, 2, -1]))}


@recipe("SequenceAt", "SequenceErase", "SequenceInsert")
def _position(dice: Dice, shape: Shape) -> Operands:
    return {"position": np.array(dice.randint(-2, 1)), "tensor": Data(shape)}


@recipe("ConstantOfShape")
def _filled(dice: Dice, shape: Shape) -> Operands:
    dtype = dice.choice([np.float32, np.float32, np.int64, np.bool_])
    return {"value": onnx.numpy_helper.from_array(dice.array([1], dtype))}
