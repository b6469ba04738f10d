"""Resize and Upsample."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxhone._model.io.tensors import Array
from onnxhone._model.operators.call import Call, Shape, UndecidedError, axes_of, kernel, shape_rule
from onnxhone.dims import Size

# Where output position `i` lies in the input, given the scale and the old and new size.
_SOURCES: dict[str, Callable[..., Any]] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5 if new > 1 else i,
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
}


@shape_rule("Resize", "Upsample")
def _resized(call: Call) -> Shape:
    shape = list(call.shape())
    axes = axes_of(call["axes"] or range(len(shape)), len(shape))
    try:
        if call.has(3) and call.sizes(3):
            if call["keep_aspect_ratio_policy"] != "stretch":
                raise UndecidedError
            sizes = list(call.sizes(3))
        elif call["coordinate_transformation_mode"] == "tf_crop_and_resize":
            raise UndecidedError
        else:
            scales = call.constant(1 if call.opset < 11 else 2).ravel().tolist()
            sizes = [_scaled(shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    except UndecidedError:
        sizes = [None] * len(axes)
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return shape


def _scaled(size: Size | None, scale: float) -> Size | None:
    if isinstance(size, int):  # Runtimes multiply in float or in double.
        exact = math.floor(size * scale)
        return exact if exact == int(np.float32(size) * np.float32(scale)) else None
    numerator, denominator = scale.as_integer_ratio()
    return None if size is None or denominator > 64 else size * numerator // denominator


@kernel("Resize")
def _interpolate(call: Call, x: Array, _: Any, scales: Any = None, sizes: Any = None) -> Array:
    """Linear and cubic interpolation, an axis at a time. Positions are float32, as in runtimes."""
    plain = call.opset >= 11 and call["mode"] != "nearest" and not call["antialias"]
    if not plain or x.dtype.kind != "f" or not x.size or not np.isfinite(x).all():
        raise UndecidedError
    source, shape = _SOURCES[call["coordinate_transformation_mode"]], _resized(call)
    result = x.astype(np.promote_types(x.dtype, np.float32))
    for index, axis in enumerate(call["axes"] or range(x.ndim)):
        old, new = x.shape[axis], shape[axis]
        scale = scales[index] if sizes is None or not sizes.size else np.float32(new / old)
        if old != new:
            places = source(np.arange(new, dtype=np.float32), scale, old, new)
            result = _sample(call, np.moveaxis(result, axis, -1), places)
            result = np.moveaxis(result, -1, axis)
        elif scale != 1:  # ONNX Runtime may copy here, where the definition interpolates.
            raise UndecidedError
    return result


def _sample(call: Call, x: Array, places: Array) -> Any:
    """The values of x at fractional places along its last axis."""
    reach, size = 2 if call["mode"] == "cubic" else 1, x.shape[-1]
    taps = np.floor(places).astype(np.int64) + np.arange(1 - reach, 1 + reach)[:, None]
    gap, a = np.abs(places - taps), call["cubic_coeff_a"]
    near, far = ((a + 2) * gap - a - 3) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
    weights = np.where(gap <= 1, near, far) if reach == 2 else 1 - gap
    if call["exclude_outside"]:
        weights *= (taps >= 0) & (taps < size)
        weights /= weights.sum(0)
    rows = zip(taps.clip(0, size - 1), weights.astype(x.dtype))
    return sum(x[..., tap] * weight for tap, weight in rows)
