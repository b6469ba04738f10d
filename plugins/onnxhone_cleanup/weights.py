"""New weights and biases, named after the old."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxhone import require
from onnxhone.analysis import is_modest
from onnxhone.captures import Weight

Numbers: TypeAlias = NDArray[np.float64]
_SWALLOWED = 2.0**-20


def scaled(weight: Weight, factors: Any) -> Weight:
    if np.all(factors == 1):
        return weight
    product: Weight = weight * factors
    product.name = f"{weight.name.removesuffix('_scaled')}_scaled"
    return product


def new_bias(old: Weight | None, weight: Weight, numbers: Numbers) -> Weight:
    """These numbers in the place of `old`, or as the first bias that goes with `weight`."""
    dtype, name = (old.dtype, old.name) if old else (weight.dtype, f"{weight.name}_bias")
    require(
        np.abs(numbers).max(initial=0) <= float(dtype.max), "the bias would overflow", rounding=True
    )
    return Weight(f"{name.removesuffix('_shifted')}_shifted", dtype, numbers.shape, lambda: numbers)


def shifted(bias: Numbers, term: Numbers) -> Numbers:
    """bias + term. These may cancel, as a layer's sum is not rounded in any set order."""
    require(
        is_modest(bias) and is_modest(term), "a large term may be meant to round", rounding=True
    )
    lost = (term != 0) & (np.abs(term) < np.abs(bias) * _SWALLOWED)
    require(not lost.any(), "a tiny term would be lost", rounding=True)
    return bias + term
