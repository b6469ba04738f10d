"""How far apart two results are."""

import itertools
import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._model.io.tensors import Array

# Of the largest magnitude in a result. Far above the type's own precision: errors add up.
NEW_NAN = "has a new NaN"
TOLERANCE = {
    ir.DataType.DOUBLE: 1e-9,
    ir.DataType.FLOAT: 1e-4,
    ir.DataType.FLOAT16: 2e-2,
    ir.DataType.BFLOAT16: 1e-1,
}
# Numbers from 2**_HUGE on, such as masks, set no scale for those that lie 2**_GAP below them.
_HUGE, _GAP = 10, 7
_FAINT, _FAINTEST = (8, 32, 128, 512), 4096
_LEAST_SCALE = 0.1  # Beside huge numbers, tiny ones may be all that cancellation left.


def distance(
    want: Any, got: Any, tolerance: tuple[float, float] | None = None
) -> tuple[float, str]:
    """The largest difference over the largest magnitude; or infinity, and what cannot be measured.

    With a `tolerance` (relative, absolute) the measure is in units of it, element by element.
    """
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        want, got = np.array(list(want.values())), np.array([got[key] for key in want])
    if isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            return math.inf, f"has {len(got)} elements, not {len(want)}"
        return max((distance(a, b, tolerance) for a, b in zip(want, got)), default=(0.0, ""))
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
        return (0.0, "") if want is None and got is None else (math.inf, "is of another kind")
    if want.shape != got.shape:
        return math.inf, f"has the shape {list(got.shape)}, not {list(want.shape)}"
    if want.dtype.kind != "f" and not (tolerance and want.dtype.kind in "iu"):
        unequal = int(np.count_nonzero(want != got))
        return (
            (math.inf, f"has {unequal} of {want.size} elements changed") if unequal else (0.0, "")
        )
    return _real_distance(want.astype(np.float64), got.astype(np.float64), tolerance)


def changed_integers(want: Any, got: Any) -> tuple[float, float] | None:
    """The share of the elements that differ, and the largest step. None for other results."""
    if not _are_alike(want, got, "biu"):
        return None
    gaps = np.abs(want.astype(np.float64) - got.astype(np.float64))
    return float((want != got).sum() / max(want.size, 1)), float(gaps.max(initial=0))


def faint_errors(want: Any, got: Any) -> dict[tuple[int, int], float]:
    """For each axis and level: the error in the channels that many times below the largest.

    It is relative to the largest of those channels.
    """
    if not _are_alike(want, got, "f") or not want.size:
        return {}
    finite = np.isfinite(want) & np.isfinite(got)
    want, got = (
        np.where(finite, array, 0).astype(np.promote_types(want.dtype, "f4"))
        for array in (want, got)
    )
    sizes, gaps, found = np.abs(want), np.abs(want - got), {}
    peak = float(sizes.max())
    for axis in range(want.ndim if peak and gaps.any() else 0):
        others = tuple(other for other in range(want.ndim) if other != axis)
        peaks, errors = sizes.max(others), gaps.max(others)
        for level in _FAINT:
            if (faint := peaks <= peak / level).any():
                scale = max(float(peaks[faint].max()), peak / _FAINTEST)
                found[axis, level] = float(errors[faint].max()) / scale
    return found


def _are_alike(want: Any, got: Any, kinds: str) -> bool:
    is_array = isinstance(want, np.ndarray) and isinstance(got, np.ndarray)
    return is_array and want.shape == got.shape and want.dtype.kind in kinds


def _real_distance(
    want: Array, got: Array, tolerance: tuple[float, float] | None
) -> tuple[float, str]:
    if (np.isnan(got) & ~np.isnan(want)).any():
        return math.inf, NEW_NAN
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(want[~finite], got[~finite], equal_nan=True):
        return math.inf, "is not finite in the same places"
    size, gap = np.abs(want[finite]), np.abs(want[finite] - got[finite])
    scale = _scales(size) if tolerance is None else tolerance[0] * size + tolerance[1]
    with np.errstate(divide="ignore", over="ignore"):
        return float((gap[gap > 0] / scale[gap > 0]).max(initial=0)), ""


def _scales(sizes: Array) -> Array:
    """For each magnitude, the largest one that no wide gap parts it from."""
    scales = np.full(sizes.shape, sizes.max(initial=0))
    if sizes.max(initial=0) < 2**_HUGE:
        return scales
    exponents = np.frexp(np.maximum(sizes, _LEAST_SCALE))[1]
    for higher, lower in itertools.pairwise(np.unique(exponents)[::-1]):
        if higher > _HUGE and higher - lower >= _GAP:
            below = exponents <= lower
            scales[below] = max(sizes[below].max(), _LEAST_SCALE)
    return scales


def is_vacuous(result: Any) -> bool:
    """Whether a result is all NaN, which anything broken in the same way would agree with."""
    is_real = isinstance(result, np.ndarray) and result.dtype.kind == "f"
    return is_real and bool(result.size and np.isnan(result).all())
