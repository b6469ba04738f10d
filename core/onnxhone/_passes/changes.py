"""How operators changed between opsets, beyond what a comparison of their schemas shows."""

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._operators.folding import constant_of
from onnxhone._passes.conversion import Converter, Draft, change

__all__ = ["Converter"]

_END = 2**63 - 1


@change("Softmax", "LogSoftmax", "Hardmax")
def _softmax(draft: Draft) -> None:
    """Before opset 13 these flattened the input to a matrix at `axis`."""
    if not (draft.rises_past(13) or draft.falls_below(13)):
        return
    axis, x = draft.get("axis"), draft.inputs[0]
    shape = draft.knowledge.facts[x].shape if x else None
    draft.attributes["axis"] = axis
    if axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:])):
        return
    if draft.falls_below(13):
        swap = list(range(len(draft.shape())))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        draft.inputs[0], draft.attributes["axis"] = draft.prepend("Transpose", x, perm=swap), -1
        draft.append("Transpose", perm=swap)
        return
    # Flattened at 1, the first size stays where a 0 in the target would copy it from.
    sizes = (shape or [0, 0])[axis == 1 :]
    if draft.target < 14 and not all(
        n is not None and draft.knowledge.at_least(n, 1) for n in sizes
    ):
        draft.converter.lost_allowzero.append(draft.node)
    whole = draft.prepend("Shape", x)
    draft.inputs[0], draft.attributes["axis"] = draft.prepend("Flatten", x, axis=axis), -1
    draft.append("Reshape", whole, allowzero=1)


@change("BatchNormalization")
def _batch_norm(draft: Draft) -> None:
    if draft.rises_past(9) and not draft.get("spatial"):
        raise draft.fault("spatial=0 was removed")
    if (draft.rises_past(14) or draft.falls_below(14)) and any(v.name for v in draft.outputs[1:]):
        raise draft.fault("its training outputs changed in opset 14")
    if draft.rises_past(9):
        draft.attributes.pop("spatial", None)


@change("LayerNormalization")
def _layer_norm(draft: Draft) -> None:
    """ONNX's own body subtracts two means of squares, which cancel, and fails on an empty input."""
    x, scale, bias = map(draft.input, range(3))
    shape = draft.knowledge.facts[x].shape if x else None
    if not draft.falls_below(17) or not shape:
        return
    dtype, axes = draft.dtype(), list(range(len(shape)))[draft.get("axis") :]
    wide = dtype if dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    x = draft.prepend("Cast", x, to=int(wide))
    centered = draft.prepend("Sub", x, mean := draft.prepend("ReduceMean", x, axes=axes))
    square = draft.prepend("Pow", centered, np.array(2, wide.numpy()))
    epsilon = np.array(draft.get("epsilon"), wide.numpy())
    variance = draft.prepend("Add", draft.prepend("ReduceMean", square, axes=axes), epsilon)
    standard = draft.prepend("Div", centered, root := draft.prepend("Sqrt", variance))
    for position, output in enumerate(draft.outputs[1:]):
        if output.name:
            statistic = draft.prepend("Reciprocal", root) if position else mean
            draft.take_over(output, "Cast", statistic, to=draft.get("stash_type"))
    del draft.outputs[1:]
    draft.op_type, draft.attributes = "Mul", {}
    draft.inputs = [draft.prepend("Cast", standard, to=int(dtype)), scale]
    if bias is not None:
        draft.append("Add", bias)


@change("Upsample", "Resize")
def _resize(draft: Draft) -> None:
    empty = np.zeros(0, np.float32)
    if draft.op_type == "Upsample" and draft.target >= 10:
        draft.op_type = "Resize"
        if draft.source < 9:
            draft.set_input(1, np.array(draft.get("scales"), np.float32))
            del draft.attributes["scales"]
    if draft.rises_past(11):
        draft.attributes["coordinate_transformation_mode"] = "asymmetric"
        if draft.get("mode") == "nearest":
            # ONNX Runtime rounded down when enlarging and up when shrinking.
            scales = [1] if draft.node.op_type == "Upsample" else draft.constant(1, "scale")
            if min(scales) < 1 < max(scales):
                raise draft.fault("it enlarges and shrinks, which opset 10 rounded differently")
            draft.attributes["nearest_mode"] = "ceil" if min(scales) < 1 else "floor"
        draft.set_input(2, draft.inputs[1])
        draft.set_input(1, empty if draft.target < 13 else None)
    mode = draft.get("coordinate_transformation_mode")
    if (draft.rises_past(13) and mode == "tf_half_pixel_for_nn") or (
        draft.falls_below(19) and mode == "half_pixel_symmetric"
    ):
        raise draft.fault(f"that opset has no {mode}")
    if draft.rises_past(13) and draft.input(3) is not None:
        draft.inputs[2] = None
    if draft.falls_below(13):  # Both were required, and empty where they were not used.
        for position in (1, 2):
            draft.set_input(position, draft.input(position) or empty)
    if draft.falls_below(18) and (axes := draft.get("axes")) is not None:
        if mode == "tf_crop_and_resize":
            raise draft.fault("it crops along chosen axes")
        by_sizes = draft.input(3) is not None
        rest = (
            draft.prepend("Shape", draft.inputs[0])
            if by_sizes
            else np.ones(len(draft.shape()), np.float32)
        )
        position = 3 if by_sizes else 2
        draft.set_input(
            position, draft.prepend("ScatterElements", rest, np.array(axes), draft.inputs[position])
        )
        del draft.attributes["axes"]


@change("Scatter", "ScatterElements", "ScatterND")
def _scatter(draft: Draft) -> None:
    if draft.op_type == "Scatter" and draft.target >= 11:
        draft.op_type = "ScatterElements"
    if draft.falls_below({"min": 18, "max": 18, "mean": 29}.get(draft.get("reduction"), 0)):
        raise draft.fault(f"that opset has no reduction {draft.get('reduction')}")


@change("Gemm")
def _gemm(draft: Draft) -> None:
    if draft.falls_below(29) and len(draft.shape()) != 2:
        raise draft.fault("that opset's Gemm takes only matrices")


@change("Mod")
def _modulo(draft: Draft) -> None:
    if draft.falls_below(28) and not draft.get("fmod") and draft.dtype().is_floating_point():
        raise draft.fault("that opset takes floats only with fmod=1")


@change("Identity")
def _identity(draft: Draft) -> None:
    x = draft.inputs[0]
    if x and draft.falls_below(16) and (other := draft.knowledge.facts[x].other):
        is_sequence = onnx.TypeProto.FromString(other).HasField("sequence_type")
        if draft.falls_below(14) or not is_sequence:
            raise draft.fault("that opset's Identity does not take this kind of value")


@change("MeanVarianceNormalization")
def _mean_variance_norm(draft: Draft) -> None:
    # The function that defines it in earlier opsets does not fill in this default.
    draft.attributes["axes"] = draft.get("axes")


@change("Scan")
def _scan(draft: Draft) -> None:
    if draft.rises_past(9):
        raise draft.fault("Scan had a batch axis in opset 8")


@change("RoiAlign")
def _roi_align(draft: Draft) -> None:
    name = "coordinate_transformation_mode"
    if draft.rises_past(16):
        draft.attributes[name] = "output_half_pixel"
    elif draft.falls_below(16):
        if draft.get(name) != "output_half_pixel":
            raise draft.fault("that opset has no half_pixel")
        del draft.attributes[name]


@change("GridSample")
def _grid_sample(draft: Draft) -> None:
    if draft.rises_past(20):
        draft.attributes["mode"] = draft.get("mode").removeprefix("bi")
    elif draft.falls_below(20):
        if len(draft.shape()) != 4:
            raise draft.fault("that opset samples only images")
        draft.attributes["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(
            draft.get("mode"), "nearest"
        )


@change("DFT")
def _dft(draft: Draft) -> None:
    if draft.rises_past(20):
        draft.attributes["axis"] = draft.get("axis")
    elif draft.falls_below(20) and draft.input(2) is None:
        draft.attributes["axis"] = len(draft.shape()) - 2


@change("GroupNormalization")
def _group_norm(draft: Draft) -> None:
    """Scale and bias were per group before opset 21, and are per channel from then on."""
    if draft.rises_past(21):
        groups, channels = draft.get("num_groups"), draft.shape()[1]
        if not isinstance(channels, int):
            raise draft.fault("its number of channels is not known")
        for position in (1, 2):
            group_of_channel = np.arange(channels) // (channels // groups)
            draft.set_input(
                position, draft.prepend("Gather", draft.inputs[position], group_of_channel)
            )
    elif draft.falls_below(21):
        draft.op_type = ""  # So that it is expanded.


@change("Split")
def _split(draft: Draft) -> None:
    if draft.rises_past(18) and draft.input(1) is None and "split" not in draft.attributes:
        draft.attributes["num_outputs"] = len(draft.outputs)
    elif draft.falls_below(18) and draft.attributes.pop("num_outputs", None) is not None:
        axis, count = draft.get("axis"), len(draft.outputs)
        shape = draft.knowledge.facts[draft.inputs[0]].shape  # type: ignore[index]
        if shape and shape[axis] is not None and shape[axis] % count == 0:
            return
        whole = draft.prepend("Gather", draft.prepend("Shape", draft.inputs[0]), np.array([axis]))
        part = draft.prepend(
            "Div", draft.prepend("Add", whole, np.int64(count - 1)), np.int64(count)
        )
        last = draft.prepend("Sub", whole, draft.prepend("Mul", part, np.int64(count - 1)))
        draft.set_input(1, draft.prepend("Concat", *[part] * (count - 1), last, axis=0))


@change("Pad")
def _pad(draft: Draft) -> None:
    if draft.falls_below(19) and draft.get("mode") == "wrap":
        raise draft.fault("that opset has no mode wrap")
    if draft.falls_below(18) and draft.input(3) is not None:
        rank = len(draft.shape())
        axes = np.array(draft.constant(3, "axes")) % rank
        places = np.concatenate([axes, axes + rank])
        draft.set_input(
            1,
            draft.prepend("ScatterElements", np.zeros(2 * rank, np.int64), places, draft.inputs[1]),
        )
        draft.inputs[3] = None


@change(*ops.REDUCTIONS)
def _reduce(draft: Draft) -> None:
    if not draft.falls_below(13 if draft.op_type == "ReduceSum" else 18) or not draft.get(
        "noop_with_empty_axes"
    ):
        return
    if draft.input(1) is not None and draft.constant(1, "axes"):
        del draft.attributes["noop_with_empty_axes"]
    elif draft.op_type in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"):
        draft.op_type, draft.inputs, draft.attributes = "Identity", draft.inputs[:1], {}


@change("Shape")
def _shape(draft: Draft) -> None:
    if draft.falls_below(15):
        start, end = draft.get("start"), draft.get("end")
        draft.attributes.clear()
        if start or end is not None:
            draft.append("Slice", np.array([start]), np.array([_END if end is None else end]))


@change("Reshape")
def _reshape(draft: Draft) -> None:
    if not draft.falls_below(14) or not draft.get("allowzero"):
        return
    del draft.attributes["allowzero"]
    facts, at_least = draft.knowledge.facts, draft.knowledge.at_least
    source, target = facts[draft.inputs[0]].shape or (), facts[draft.inputs[1]].values  # type: ignore[index]
    # Without allowzero a 0 copies the input's size, which does no harm where that is the same size.
    needless = target is not None and all(
        size is not None and (size == -1 or at_least(size, 1) or (size,) == source[axis : axis + 1])
        for axis, size in enumerate(target)
    )
    if not needless and 0 in (target or ()):
        raise draft.fault("that opset cannot reshape to a size of 0")
    if not needless:
        draft.converter.lost_allowzero.append(draft.node)


@change("CastLike")
def _cast_like(draft: Draft) -> None:
    if draft.falls_below(15):
        draft.attributes["to"] = int(draft.dtype(1))
        draft.op_type, draft.inputs = "Cast", draft.inputs[:1]
    _cast(draft)


@change("Cast")
def _cast(draft: Draft) -> None:
    # These concern only the 8-bit floats, which the check of types refuses where they are missing.
    for name, since in (("saturate", 19), ("round_mode", 24)):
        if draft.falls_below(since):
            draft.attributes.pop(name, None)


@change("QuantizeLinear", "DequantizeLinear")
def _quantize(draft: Draft) -> None:
    if draft.falls_below(19):
        draft.attributes.pop("saturate", None)
    if draft.falls_below(13):
        if any(size != 1 for size in draft.shape(1)):
            raise draft.fault("that opset has no scale for each channel")
        draft.attributes.pop("axis", None)
    since = 21 if draft.op_type == "QuantizeLinear" else 23
    if draft.falls_below(since) and (dtype := draft.get("output_dtype")):
        if draft.op_type == "QuantizeLinear" and draft.input(2) is None:
            draft.set_input(2, np.zeros(draft.shape(1), ir.DataType(dtype).numpy()))
        if dtype == draft.dtype(2 if draft.op_type == "QuantizeLinear" else 1):
            del draft.attributes["output_dtype"]


@change("Trilu")
def _trilu(draft: Draft) -> None:
    if not draft.falls_below(14):
        return
    x, shape, zero, one = (
        draft.inputs[0],
        draft.prepend("Shape", draft.inputs[0]),
        np.int64(0),
        np.int64(1),
    )
    rows, columns = (
        draft.prepend("Range", zero, draft.prepend("Gather", shape, np.int64(axis)), one)
        for axis in (-2, -1)
    )
    diagonal = draft.prepend(
        "Add", draft.prepend("Unsqueeze", rows, np.array([1])), draft.input(1) or zero
    )
    kept = draft.prepend(
        "Not", draft.prepend("Less" if draft.get("upper") else "Greater", columns, diagonal)
    )
    draft.attributes = {}
    if draft.dtype() == ir.DataType.BOOL:
        draft.op_type, draft.inputs = "And", [kept, x]
    else:
        nothing = np.zeros((), draft.dtype().numpy())
        draft.op_type, draft.inputs = "Where", [kept, x]
        draft.set_input(2, nothing)


@change("RMSNormalization")
def _rms_norm(draft: Draft) -> None:
    """The function body would round doubles to float32, which ONNX Runtime's kernel does not."""
    if draft.falls_below(23) and draft.dtype() == ir.DataType.DOUBLE:
        draft.node.attributes.add(ir.AttrInt64("stash_type", ir.DataType.DOUBLE))


@change("Dropout")
def _dropout(draft: Draft) -> None:
    """Its mask had the data's type before opset 10, and it could not train before opset 12."""
    if draft.rises_past(10) and draft.outputs[1:]:
        mask = draft.outputs.pop()
        if links.uses(mask) or mask.is_graph_output():
            ones = ir.tensor(np.ones(1, draft.dtype().numpy()))
            draft.take_over(
                mask, "ConstantOfShape", draft.prepend("Shape", draft.inputs[0]), value=ones
            )
    if draft.falls_below(12):
        if draft.input(2) is not None and draft.constant(2, "training_mode"):
            raise draft.fault("that opset cannot train")
        draft.inputs, draft.attributes = draft.inputs[:1], {}


@change(*ops.POOLS)
def _pool(draft: Draft) -> None:
    """From opset 22 on, `ceil_mode` adds no window that starts in the padding. Pad less instead."""
    x = draft.inputs[0]
    shape = draft.knowledge.facts[x].shape if x else None
    if (
        not draft.falls_below(22)
        or not draft.get("ceil_mode")
        or not shape
        or draft.get("auto_pad") != "NOTSET"
    ):
        return
    kernel, count = draft.get("kernel_shape"), len(shape) - 2
    pads = draft.get("pads") or [0] * 2 * count
    strides, dilations = (draft.get(name) or [1] * count for name in ("strides", "dilations"))
    for axis, size in enumerate(shape[2:]):
        if isinstance(size, int):
            reach, start, stride = (
                dilations[axis] * (kernel[axis] - 1) + 1,
                size + pads[axis],
                strides[axis],
            )
            last = -(-(start + pads[axis + count] - reach) // stride) * stride
            if last >= start:
                pads[axis + count] = max(last - stride + reach - start, 0)
                if (unread := start - (last - stride + reach)) > 0:
                    ends = (np.array([number]) for number in (0, -unread, axis + 2))
                    draft.inputs[0] = draft.prepend("Slice", draft.inputs[0], *ends)
    draft.attributes["pads"] = pads


@change("Max", "Min", "Clip")
def _extreme(draft: Draft) -> None:
    """Before opset 12 these took only floats."""
    if not draft.falls_below(12) or draft.dtype().is_floating_point():
        return
    tests = (
        ("Greater", "Less")
        if draft.op_type == "Clip"
        else ["Greater" if draft.op_type == "Max" else "Less"] * len(draft.inputs)
    )
    found = draft.inputs[0]
    for test, other in zip(tests, draft.inputs[1:]):
        if other is not None:
            found = draft.prepend("Where", draft.prepend(test, other, found), other, found)
    draft.op_type, draft.inputs = "Identity", [found]


@change("Pow")
def _power(draft: Draft) -> None:
    if (
        draft.falls_below(12)
        and draft.dtype(1) != draft.dtype()
        and draft.dtype().is_floating_point()
    ):
        draft.inputs[1] = draft.prepend("Cast", draft.inputs[1], to=int(draft.dtype()))


@change("Constant")
def _constant(draft: Draft) -> None:
    if draft.falls_below(12) and (tensor := constant_of(draft.node)) is not None:
        draft.attributes = {"value": ir.AttrTensor("value", tensor)}


@change("HammingWindow")
def _hamming(draft: Draft) -> None:
    """Opset 29 made its coefficients attributes, with other defaults."""
    earlier = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}
    if draft.rises_past(29):
        draft.attributes |= earlier
    elif (
        draft.falls_below(29)
        and draft.target >= 17
        and all(draft.get(k) == v for k, v in earlier.items())
    ):
        draft.attributes = {k: v for k, v in draft.attributes.items() if k not in earlier}
    elif draft.falls_below(29):
        draft.op_type = ""  # So that it is expanded.
