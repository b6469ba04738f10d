"""Motifs with weights or windows."""

import math

import numpy as np

from tests.differential.graphs import spelling as s
from tests.differential.graphs.arithmetic import by_channel, with_numbers
from tests.differential.graphs.draft import need
from tests.differential.graphs.layout import pad
from tests.differential.graphs.sizes import each, is_fixed, largest


def project(d, x, width):
    y = s.matmul(d, x, d.weight(x.dtype, [x.shape[-1], width]))
    return y + d.weight(x.dtype, d.mostly([width], [1, width], [])) if d.chance(0.7) else y


def dense(d, x):
    need(x.rank and x.dtype.itemsize > 1)
    return project(d, x, d.one_of(1, 2, 4, 6))


def product(d, x):
    need(x.rank and x.dtype.itemsize > 1)
    lead, inner = d.narrower(x.shape[:-2]), x.shape[-1]
    make = d.one_of(d.weight, d.operand)
    if d.chance(0.15):
        return s.matmul(d, x, make(x.dtype, [inner]))
    if d.chance(0.3):
        return s.matmul(
            d, s.swap_last(d, make(x.dtype, [*lead, x.shape[-min(2, x.rank)], d.size()])), x
        )
    other = make(x.dtype, [*lead, d.size(), inner])
    return s.matmul(d, x, s.swap_last(d, with_numbers(d, other) if d.chance(0.3) else other))


def gemm(d, x):
    need(x.rank == 2)
    flip_a, flip_b, width = d.chance(0.3), d.chance(0.5), d.one_of(1, 3, 4)
    rows, inner = x.shape[:: -1 if flip_a else 1]
    weight = d.weight(x.dtype, [inner, width][:: -1 if flip_b else 1])
    bias = d.weight(x.dtype, d.narrower((rows, width))) if d.opset < 11 or d.chance(0.7) else None
    factors = {name: d.one_of(None, None, None, 0.5, 2.0, 0.0) for name in ("alpha", "beta")}
    return d.op(
        "Gemm",
        x,
        weight,
        bias,
        shape=[rows, width],
        transA=int(flip_a),
        transB=int(flip_b),
        **factors,
    )


def flattened_gemm(d, x):
    need(x.rank >= 3)
    y = gemm(d, s.reshape(d, x, [math.prod(x.shape[:-1]), x.shape[-1]]))
    need(y.shape[0] == math.prod(x.shape[:-1]))
    return s.reshape(d, y, [*d.mostly(x.shape[:-1], x.shape[-2::-1]), y.shape[1]])


def _image(d, x):
    """x if it can serve as one, else a new input."""
    need(x.is_float)
    if x.rank not in (3, 4) or not is_fixed(x.shape[1]) or not x.shape[1]:
        sides = [d.one_of(4, 5, d.size(), d.size() + 3) for _ in range(d.one_of(1, 2))]
        x = d.input(x.dtype, [d.size(), d.one_of(1, 2, 4), *sides])
    if d.chance(0.3):
        pads = [d.one_of(0, 1) if i % x.rank > 1 else d.mostly(0, 1) for i in range(2 * x.rank)]
        x = pad(d, x, pads, mode=d.mostly(None, "edge"), value=d.mostly(None, 1.0))
    return x


def _window(d, x, dilates=True, ceil=False):
    """The attributes of a sliding window, and the sizes that it gives."""
    count = x.rank - 2
    kernel, strides = (
        [d.one_of(*choices) for _ in range(count)] for choices in ((1, 1, 2, 3), (1, 1, 2))
    )
    auto_pad = d.one_of(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    dilation = d.one_of(1, 1, 2) if dilates and not auto_pad else 1
    pads = [0 if auto_pad else d.random.randrange(k) for k in kernel * 2]
    sizes = []
    for axis, (size, k, stride) in enumerate(zip(x.shape[2:], kernel, strides)):
        room = size + pads[axis] + pads[axis + count] - (k - 1) * dilation - 1
        room = size - 1 if auto_pad and auto_pad != "VALID" else room
        need(largest(room) >= 0)
        windows = (room + ceil * (stride - 1)) // stride + 1
        starting_inside = (size + pads[axis] + stride - 1) // stride
        windows = each(min, windows, starting_inside) if ceil else windows
        sizes.append(each(max, 0, windows))
    return sizes, {
        "kernel_shape": kernel,
        "strides": strides,
        "auto_pad": auto_pad,
        "pads": None if auto_pad else pads,
        "dilations": [dilation] * count if dilation > 1 else None,
    }


def _filters(d, x):
    group = d.one_of(1, 1, x.shape[1], 2)
    need(x.shape[1] % group == 0)
    filters = group * d.one_of(1, 2)
    return group, filters, d.weight(x.dtype, [filters]) if d.chance(0.6) else None


def _after_layer(d, y):
    return d.one_of(batch_norm, by_channel, with_numbers)(d, y) if d.chance(0.6) else y


def conv(d, x):
    x = _image(d, x)
    x = by_channel(d, x) if d.chance(0.2) else x
    (sizes, window), (group, filters, bias) = _window(d, x), _filters(d, x)
    weight = d.weight(x.dtype, [filters, x.shape[1] // group, *window["kernel_shape"]])
    y = d.op("Conv", x, weight, bias, shape=[x.shape[0], filters, *sizes], group=group, **window)
    y = _after_layer(d, y)
    y = y + d.operand(y.dtype, d.mostly(y.shape, d.narrower(y.shape))) if d.chance(0.2) else y
    return d.op(d.one_of("Relu", "Sigmoid", "LeakyRelu"), y) if d.chance(0.4) else y


def conv_transpose(d, x):
    x = _image(d, x)
    (group, filters, bias), stride, k = _filters(d, x), d.one_of(1, 2), d.one_of(1, 2, 3)
    weight = d.weight(x.dtype, [x.shape[1], filters // group, *[k] * (x.rank - 2)])
    shape = [x.shape[0], filters, *(each(max, 0, (n - 1) * stride + k) for n in x.shape[2:])]
    y = d.op(
        "ConvTranspose", x, weight, bias, shape=shape, group=group, strides=[stride] * (x.rank - 2)
    )
    return _after_layer(d, y)


def pool(d, x):
    x, name = _image(d, x), d.one_of("MaxPool", "AveragePool")
    if d.chance(0.15):
        return d.op(f"Global{name}", x, shape=[*x.shape[:2], *[1] * (x.rank - 2)])
    ceil = d.chance(0.15)
    sizes, window = _window(d, x, name == "MaxPool", ceil)
    counting = d.one_of(None, 1) if name == "AveragePool" else None
    return d.op(
        name,
        x,
        shape=[*x.shape[:2], *sizes],
        ceil_mode=1 if ceil else None,
        count_include_pad=counting,
        **window,
    )


def batch_norm(d, x):
    need(x.rank >= 2 and is_fixed(x.shape[1]))
    scale, bias, mean = (d.weight(x.dtype, x.shape[1:2]) for _ in range(3))
    variance = d.constant(d.numbers.random(x.shape[1]) + 0.1, x.dtype)
    return d.op(
        "BatchNormalization",
        x,
        scale,
        bias,
        mean,
        variance,
        shape=x.shape,
        epsilon=d.one_of(None, 0.1),
    )


def resized(d, x):
    need(d.opset >= 11)
    x = _image(d, x)
    scales = [1, 1, *(d.one_of(1, 1, 2, 0.5, 1.5, 1.1) for _ in x.shape[2:])]
    shape = [each(lambda n, scale=scale: n * scale, size) for size, scale in zip(x.shape, scales)]
    nothing = d.constant([], np.float32) if d.opset < 13 else None
    given = [d.constant(scales, np.float32)] if d.chance(0.5) else [nothing, s.sizes(d, shape)]
    return d.op(
        "Resize",
        x,
        nothing,
        *given,
        shape=shape,
        mode=d.one_of("nearest", "linear", *["cubic"] * (x.rank == 4)),
        coordinate_transformation_mode=d.one_of(
            None, "asymmetric", "align_corners", "pytorch_half_pixel"
        ),
    )


MATRICES = [dense, dense, product, gemm, gemm, flattened_gemm, with_numbers, by_channel]
IMAGES = [conv, conv, conv_transpose, pool, batch_norm, resized]
