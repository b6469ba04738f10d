"""Operands and attributes that an operator could have, given the shape of its first input."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.search import schemas
from onnxhone._check.search.choices import Choices, Shape
from onnxhone._model.operators import signatures
from onnxhone._model.operators.call import Table

_T = onnx.TensorProto
CAST_TYPES = (_T.FLOAT, _T.FLOAT, _T.INT64, *schemas.TYPES)
_END = 2**63 - 1
# The ranks that an operator's first input usually has.
_RANKS = {
    **dict.fromkeys((*ops.CONVOLUTIONS, *ops.POOLS), (3, 3, 3, 4, 4, 4, 5)),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization"), (3, 4, 5)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth", "GridSample"), (4,)),
    "Attention": (3, 4, 4),
    "BatchNormalization": (2, 3, 4),
    "Gemm": (2,),
    "MatMul": (1, 2, 2, 2, 3, 3, 4, 5),
    "Range": (0,),
    "Resize": (3, 4, 4),
    "Trilu": (2, 3),
}


def first_shape(op_type: str, rng: Choices, wished: Shape | None) -> Shape:
    """One for an operator's first input, as near as may be to what its reader wishes for."""
    ranks = _RANKS.get(op_type)
    fits = wished is not None and (ranks is None or len(wished) in ranks)
    shape = (
        wished if wished is not None and fits else rng.shape(rng.choice(ranks) if ranks else None)
    )
    block = rng.choice([1, 2, 2, 3])
    if op_type == "Squeeze":
        return (*shape[: (at := rng.randrange(len(shape) + 1))], 1, *shape[at:])
    if op_type == "DepthToSpace":
        return (
            min(shape[0], 2),
            block * block * rng.choice([1, 2]),
            *np.minimum(shape[2:], 2).tolist(),
        )
    if op_type == "SpaceToDepth":
        return (*shape[:2], *(block * min(size, 2) for size in shape[2:]))
    return shape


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
        if values := schemas.choices(defined, name):
            found[name] = rng.pick(name, values[:1] if name == "training_mode" else values)
        elif name == "axis":
            found[name] = rng.axis(len(shape))
        elif attribute.type == attribute.type.FLOAT:
            number = rng.number() if rng.chance(0.7) or not default.type else default.f
            found[name] = float(number if math.isfinite(number) else 1)
        elif name in rng.wanted and attribute.type == attribute.type.INT:
            codes = (_T.UINT8, _T.INT8) if defined.name == "QuantizeLinear" else ()
            types = (default.i or _T.FLOAT16, _T.FLOAT, *(codes * (name == "output_dtype")))
            found[name] = (
                rng.choice(types) if name.endswith(("type", "precision")) else default.i + 1
            )
    if "epsilon" in found:
        found["epsilon"] = rng.choice([1e-5, 1e-5, 0.25, 1e-12])
    if defined.name not in strategy or defined.domain:
        formals = (signatures.newest_schema(defined.name, defined.domain) or defined).inputs[1:]
        return found | {formal.name: Data(rng.broadcastable(shape)) for formal in formals}
    before = rng.wanted  # A strategy's sizes follow from these. What is asked for comes last.
    rng.wanted = {name: value for name, value in found.items() if name not in before} | before
    try:
        drawn = strategy[defined.name](rng, shape)
    finally:
        rng.wanted = before
    is_number = {name for name in found if isinstance(drawn.get(name), Data)}  # In an old opset.
    return found | {name: given for name, given in drawn.items() if name not in is_number}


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
    return {"shape": target if rng.wanted.get("allowzero") else copied}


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
    return {"repeats": [rng.choice([1, 1, 1, 2, 2, 3]) for _ in shape]}


@strategy("Slice")
def _slice(rng: Choices, shape: Shape) -> Operands:
    axes = rng.axes(len(shape))
    steps = [rng.choice([1, 1, 1, 1, 1, 1, 2, 2, 3, -1, -2]) for _ in axes]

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


@strategy("GatherElements", "ScatterElements", "Scatter")
def _elements(rng: Choices, shape: Shape) -> Operands:
    """No element is picked twice, as a plain scatter demands."""
    axis = rng.axis(len(shape))
    picks = [size if rng.chance(0.7) else rng.randint(min(size, 1), size) for size in shape]
    line = np.array(rng.sample(range(shape[axis]), picks[axis]), np.int64)
    line = line.reshape([-1 if a == axis % len(shape) else 1 for a in range(len(shape))])
    turned = (line + np.indices(picks).sum(0) - np.indices(picks)[axis]) % max(shape[axis], 1)
    indices = turned - shape[axis] * rng.chance(0.3)
    return {"axis": axis, "indices": indices, "updates": Data(tuple(picks))}


@strategy("Gather")
def _gather(rng: Choices, shape: Shape) -> Operands:
    axis = rng.axis(len(shape))
    picks = rng.choice([(), (), (1,), (2,), rng.shape(2), shape])
    return {"axis": axis, "indices": _indices(rng, shape[axis], picks)}


@strategy("GatherND", "ScatterND")
def _tuples(rng: Choices, shape: Shape) -> Operands:
    depth = rng.randint(1, len(shape))
    every = list(np.ndindex(shape[:depth]))
    chosen = rng.sample(every, rng.choice([len(every), rng.randint(1, len(every))]))
    indices = np.array(sorted(chosen) if rng.chance(0.6) else chosen, np.int64)
    indices -= np.array(shape[:depth]) * rng.chance(0.2)
    found = {"indices": indices, "updates": Data((len(chosen), *shape[depth:]))}
    if "batch_dims" in rng.wanted and shape[1:]:
        return {"indices": _indices(rng, shape[1], (shape[0], 1)), "batch_dims": 1}
    return found


@strategy("Concat")
def _concat(rng: Choices, shape: Shape) -> Operands:
    axis, other = rng.axis(len(shape)), list(shape)
    other[axis] = rng.size()
    return {"axis": axis, "inputs": Data(tuple(other))}


@strategy("Split")
def _split(rng: Choices, shape: Shape) -> Operands:
    axis = rng.axis(len(shape))
    count = rng.wanted.get("outputs", 2)
    if [name for name in rng.wanted if name in ("split", "num_outputs")][-1:] == ["num_outputs"]:
        return {"axis": axis, "split": None, "num_outputs": count}
    cuts = sorted(rng.randint(0, shape[axis]) for _ in range(count - 1))
    return {"axis": axis, "split": np.diff([0, *cuts, shape[axis]]).tolist(), "num_outputs": None}


@strategy("Pad")
def _pad(rng: Choices, shape: Shape) -> Operands:
    inner = 2 * rng.chance(
        0.5 * (len(shape) > 2)
    )  # Often, as before a window, the first two axes stay.
    widths = [0, 0, 0, 1, 1, 2, -1 if rng.chance(0.3) else 0]
    axes = rng.axes(len(shape)) if "axes" in rng.wanted else None
    padded = [axis % len(shape) for axis in axes] if axes else range(len(shape))
    pads = [rng.choice(widths) * (axis >= inner) for _ in range(2) for axis in padded]
    return {"pads": pads, "constant_value": Data(()), "axes": axes}


@strategy("Clip")
def _clip(rng: Choices, shape: Shape) -> Operands:
    return {"min": Data(()), "max": Data(())}


@strategy("MatMul")
def _matmul(rng: Choices, shape: Shape) -> Operands:
    batch = rng.choice([(), (), shape[:-2], (rng.size(),)])
    return {"B": Data(shape[-1:] if rng.chance(0.1) else (*batch, shape[-1], rng.size()))}


@strategy("Gemm")
def _gemm(rng: Choices, shape: Shape) -> Operands:
    flips, width = [rng.wanted["transA"], rng.wanted["transB"]], rng.size()
    rows, depth = shape[:: -1 if flips[0] else 1]
    factors = {name: rng.choice([1.0, 1.0, 1.0, 2.0, 0.5]) for name in ("alpha", "beta")}
    b, c = (depth, width)[:: -1 if flips[1] else 1], rng.broadcastable((rows, width))[-2:]
    return {"B": Data(b), "C": Data(c), **factors}


def _window(rng: Choices, shape: Shape) -> Operands:
    def each(*choices: int) -> list[int]:
        return [rng.choice(choices) for _ in shape[2:]]

    def fitting(wanted: list[int], most: Iterable[int]) -> list[int]:
        return [min(n, max(limit, 1)) for n, limit in zip(wanted, most)]

    kernel = fitting(each(1, 2, 2, 2, 3), shape[2:])
    strides = kernel if rng.chance(0.3) else each(1, 1, 1, 2, 3)
    reach = ((size - 1) // max(k - 1, 1) for size, k in zip(shape[2:], kernel))
    found = {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": fitting(each(1, 1, 1, 2), reach),
    }
    if rng.wanted.get("auto_pad", "NOTSET") != "NOTSET":
        return found | {"dilations": each(1), "pads": None}  # Runtimes differ on other dilations.
    widths = each(0, 0, 0, 1, 1, 2) + each(0, 0, 0, 1, 1, 2)
    return found | {"pads": [min(n, k - 1) for n, k in zip(widths, kernel * 2)]}


strategy(*ops.POOLS)(_window)


@strategy("Conv")
def _conv(rng: Choices, shape: Shape) -> Operands:
    divisors = [n for n in range(1, shape[1] + 1) if shape[1] % n == 0]
    found, group = _window(rng, shape), rng.choice(divisors) if shape[1] and rng.chance(0.4) else 1
    filters = group * rng.choice([1, 2, 2, rng.size()])
    weight = (filters, shape[1] // group, *found["kernel_shape"])
    return {**found, "group": group, "W": Data(weight), "B": Data((filters,))}


@strategy("ConvInteger")
def _conv_of_integers(rng: Choices, shape: Shape) -> Operands:
    found = _conv(rng, shape)
    return found | {"w": found["W"], "x_zero_point": Data(()), "w_zero_point": Data(())}


@strategy("ConvTranspose")
def _conv_transpose(rng: Choices, shape: Shape) -> Operands:
    found = _conv(rng, shape)
    filters, _, *kernel = found["W"].shape
    extra = [rng.randrange(stride) for stride in found["strides"]]
    found["output_padding"] = extra if rng.chance(0.3) or "output_padding" in rng.wanted else None
    if "pads" not in rng.wanted and ("output_shape" in rng.wanted or rng.chance(0.1)):
        spans = zip(shape[2:], found["strides"], kernel, found["dilations"])
        whole = ((n - 1) * s + (k - 1) * d + 1 for n, s, k, d in spans)
        found |= {"output_shape": [max(n - rng.randrange(2), 1) for n in whole], "pads": None}
    return {**found, "W": Data((shape[1], filters // found["group"], *kernel))}


@strategy("BatchNormalization", "InstanceNormalization")
def _by_channel(rng: Choices, shape: Shape) -> Operands:
    each = shape[1:2] if rng.wanted.get("spatial", 1) else shape[1:]
    variance = np.resize([rng.choice([0.25, 1, 2, 4]) for _ in range(7)], each).astype(np.float32)
    weights = dict.fromkeys(("scale", "B", "input_mean", "mean"), Data(each))
    return weights | {"input_var": variance, "var": variance}


@strategy("LayerNormalization", "RMSNormalization")
def _norm(rng: Choices, shape: Shape) -> Operands:
    axis = -1 if rng.chance(0.7) else rng.axis(len(shape))
    return {"axis": axis, **dict.fromkeys(("Scale", "scale", "B"), Data(shape[axis:]))}


@strategy("Attention")
def _attention(rng: Choices, shape: Shape) -> Operands:
    heads = rng.choice([n for n in (1, 2) if shape[-1] % n == 0]) if len(shape) == 3 else None
    found: Operands = {"q_num_heads": heads, "kv_num_heads": heads, "K": Data(shape)}
    batch, length, size = shape[0], shape[-2], shape[-1] // (heads or 1)
    if has_past := not {"past_key", "past_value"}.isdisjoint(rng.wanted):
        found["past_key"] = found["past_value"] = Data((batch, heads or shape[1], 1, size))
    elif "nonpad_kv_seqlen" in rng.wanted:
        found["nonpad_kv_seqlen"] = [rng.randint(1, length) for _ in range(batch)]
    return found | {"V": Data(shape), "attn_mask": Data((length, length + has_past))}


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


@strategy("Shape")
def _shape(rng: Choices, shape: Shape) -> Operands:
    end = rng.axis(len(shape)) if "end" in rng.wanted or rng.chance(0.2) else None
    return {"start": rng.choice([0, 0, rng.axis(len(shape))]), "end": end}


@strategy("DepthToSpace")
def _blocks_of_depth(rng: Choices, shape: Shape) -> Operands:
    return {"blocksize": max(n for n in (1, 2, 3) if shape[1] % (n * n) == 0)}


@strategy("SpaceToDepth")
def _blocks_of_space(rng: Choices, shape: Shape) -> Operands:
    return {"blocksize": rng.choice([n for n in (1, 2, 2, 3) if math.gcd(*shape[2:]) % n == 0])}


@strategy("Resize")
def _resize(rng: Choices, shape: Shape) -> Operands:
    axes = list(range(2, len(shape))) if "axes" in rng.wanted else None
    factors = [
        rng.choice([1, 1, 2, 2, 3, 0.5, 1.5]) if a > 1 else 1 for a in axes or range(len(shape))
    ]
    if "sizes" in rng.wanted or rng.wanted.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        sizes = [max(int(n * factor), 1) for n, factor in zip(shape[-len(factors) :], factors)]
        found: Operands = {"sizes": sizes, "scales": None}
    else:
        found = {"scales": np.array(factors, np.float32), "sizes": None}
    crops = "crop" in rng.wanted.get("coordinate_transformation_mode", "") or "roi" in rng.wanted
    roi = np.repeat(np.array([0, 1], np.float32), len(factors)) if crops else None
    return found | {"axes": axes, "roi": roi}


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
