"""Shapes of neural network layers."""

from onnxhone._model.operators.call import (
    Call,
    PerOutput,
    Shape,
    UndecidedError,
    axis_of,
    known,
    shape_rule,
)
from onnxhone.dims import Size, maximum


@shape_rule("Softmax", "LogSoftmax", "Hardmax", "LRN", "LpNormalization")
@shape_rule("GroupNormalization")
@shape_rule("MeanVarianceNormalization", "QuantizeLinear", "DequantizeLinear", "EyeLike")
@shape_rule("RandomNormalLike", "RandomUniformLike", "Bernoulli")
def _same(call: Call) -> Shape:
    return call.shape()


@shape_rule("RotaryEmbedding")
def _rotary(call: Call) -> Shape:
    tokens = call.shape()[0], call.shape()[-2]
    for position in (3,) if call.has(3) else (1, 2):
        call.align(position, tokens if position == 3 else [*tokens, None])
    return call.shape()


@shape_rule("PRelu", "RMSNormalization")
def _weighted(call: Call) -> Shape:
    if call.opset >= 7:  # An earlier PRelu has a slope for each channel.
        call.check_weights(call.shape())
    return call.shape()


@shape_rule("BatchNormalization", "InstanceNormalization")
def _channel_norm(call: Call) -> PerOutput:
    if call["spatial"] != 0:
        call.check_weights(call.shape()[1:2])
    return PerOutput([call.shape(), *[None] * (call.outputs - 1)])


@shape_rule("LayerNormalization")
def _layer_norm(call: Call) -> PerOutput:
    shape = call.shape()
    call.check_weights(shape)
    axis = axis_of(call["axis"], len(shape))
    statistics = [*shape[:axis], *[1] * (len(shape) - axis)]
    return PerOutput([shape, statistics, statistics])


@shape_rule("DynamicQuantizeLinear")
def _quantized(call: Call) -> PerOutput:
    return PerOutput([call.shape(), [], []])


@shape_rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(call: Call) -> Shape:
    return [size if axis < 2 else 1 for axis, size in enumerate(call.shape())]


def _windows(call: Call, kernel: list[Size]) -> list[tuple[Size | None, Size, int, int]]:
    """For each spatial axis: its size, the window's reach, the stride and the padding."""
    rank = len(kernel)
    pads = call["pads"] if call["auto_pad"] == "NOTSET" and call["pads"] else [0] * 2 * rank
    dilations, strides = call["dilations"] or [1] * rank, call["strides"] or [1] * rank
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    padding = [pads[axis] + pads[axis + rank] for axis in range(rank)]
    return list(zip(call.shape()[2:], reaches, strides, padding, strict=True))


def _slide(call: Call, size: Size | None, reach: Size, stride: int, padding: int) -> Size | None:
    if size is None:
        return None
    if call["auto_pad"].startswith("SAME"):
        # ONNX Runtime's pools leave dilation out when they work out this padding.
        dilated_pool = "Pool" in call.op_type and max(call["dilations"] or [1]) > 1
        return None if dilated_pool else (size + stride - 1) // stride
    room = size + padding - reach
    if isinstance(room, int) and room < 0:
        return None
    if call.op_type == "Conv" and call.at_least(reach, padding + 1):
        call.positive.append(size)
    if call["ceil_mode"] and stride > 1 and room % stride != 0:
        # A last window that starts in the padding is dropped by some runtimes and opsets only.
        safe = not padding and isinstance(reach, int) and reach >= stride
        return (room + stride - 1) // stride + 1 if safe and call["auto_pad"] == "NOTSET" else None
    if "Pool" in call.op_type and stride > 1 and not call.at_least(room, 0):
        # Where the window is a little too wide, ONNX Runtime's pools still give one element.
        return maximum(1, room // stride + 1) if call.at_least(room, 1 - stride) else None
    return room // stride + 1


@shape_rule("Conv", "ConvInteger", "QLinearConv")
def _conv(call: Call) -> Shape:
    filters, channels, *kernel = known(call.shape(3 if call.op_type == "QLinearConv" else 1))
    call.same(call.shape()[1], channels * call["group"])
    return [call.shape()[0], filters, *(_slide(call, *w) for w in _windows(call, kernel))]


@shape_rule("MaxPool", "AveragePool", "LpPool")
def _pool(call: Call) -> Shape:
    return [*call.shape()[:2], *(_slide(call, *w) for w in _windows(call, call["kernel_shape"]))]


def _spread(
    call: Call, size: Size | None, reach: Size, stride: int, padding: int, extra: int
) -> Size | None:
    if size is None:
        return None
    if call["auto_pad"].startswith("SAME"):
        # Runtimes differ on output_padding here, and where the padding would be negative.
        return size * stride if not extra and call.at_least(reach, stride) else None
    return (size - 1) * stride + extra + reach - padding


@shape_rule("ConvTranspose")
def _conv_transpose(call: Call) -> Shape:
    _, filters, *kernel = known(call.shape(1))
    extras = call["output_padding"] or [0] * len(kernel)
    spatial = [_spread(call, *w, extra) for w, extra in zip(_windows(call, kernel), extras)]
    if call["output_shape"]:
        spatial = list(call["output_shape"][-len(kernel) :])
    return [call.shape()[0], filters * call["group"], *spatial]


@shape_rule("GridSample")
def _grid_sample(call: Call) -> Shape:
    call.aligned.append((call.shape()[0], call.shape(1)[0]))
    return [*call.shape()[:2], *call.shape(1)[1:-1]]


@shape_rule("AffineGrid")
def _affine_grid(call: Call) -> Shape:
    batch, _, *spatial = call.sizes(1)
    return [batch, *spatial, len(spatial)]


@shape_rule("LSTM", "GRU", "RNN")
def _recurrent(call: Call) -> PerOutput:
    first, second, _ = call.shape()
    directions, hidden = 2 if call["direction"] == "bidirectional" else 1, call["hidden_size"]
    for position in (5, 6):
        call.align(position, [first, None, None] if call["layout"] else [None, second, None])
    call.align(4, [first if call["layout"] else second])
    if call["layout"]:
        return PerOutput([[first, second, directions, hidden], *[[first, directions, hidden]] * 2])
    return PerOutput([[first, directions, second, hidden], *[[directions, second, hidden]] * 2])


@shape_rule("Attention")
def _attention(call: Call) -> PerOutput:
    query, key, value = (known(call.shape(position)) for position in range(3))
    if len(query) == 4:
        result = [*query[:3], value[3]]
    else:
        heads, groups = call["q_num_heads"], call["kv_num_heads"]
        key, value = ([b, groups, s, width // groups] for b, s, width in (key, value))
        result = [*query[:2], heads * value[3]]
        query = [query[0], heads, query[1]]
    length = key[2] + (known(call.shape(4))[2] if call.has(4) else 0)
    call.align(3, [*query[:3], length])
    call.aligned += [(query[0], key[0]), (key[0], value[0]), (key[2], value[2])]
    for position in (4, 5):
        call.align(position, [key[0], None, length - key[2], None])
    caches = ([*part[:2], length, part[3]] for part in (key, value))
    return PerOutput([result, *caches, [*query[:3], length]])


@shape_rule("STFT")
def _short_time_fourier(call: Call) -> Shape:
    """ONNX's own inference gives no rank for a signal of rank 2, which ONNX Runtime takes."""
    batch, length, *_ = call.shape()
    try:
        frame, step = known([*(call.sizes(3) if call.has(3) else call.shape(2)), *call.sizes(1)])
    except UndecidedError:
        return [batch, None, None, 2]
    # On a signal shorter than a frame, ONNX Runtime rounds the count of frames towards zero.
    fits = length is not None and call.at_least(length, frame)
    frames = (length - frame) // step + 1 if length is not None and fits else None
    return [batch, frames, frame // 2 + 1 if call["onesided"] else frame, 2]
