"""Constants multiplied by factors, without holding a large one in memory until it is written."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, require
from onnxhone_cleanup.affine import MOST_ELEMENTS, PRECISE, Numbers, element_count

_LEAST_EMBEDDING = 4096  # Elements.


def make_scaled(
    g: Builder, weight: ir.Value | None, factors: Numbers, view: Sequence[Any] | None = None
) -> ir.Value:
    """`weight * factors`, which are broadcast against the weight in the shape `view`."""
    load, dtype, shape = g.get_constant_loader(weight), g.get_type(weight), g.get_shape(weight)
    assert weight is not None
    held = factors.astype(np.float64 if dtype == ir.DataType.DOUBLE else np.float32)

    def product() -> Any:
        with np.errstate(all="ignore"):
            return load().reshape(view or shape) * held  # type: ignore[arg-type]

    if dtype not in PRECISE or element_count(g, weight) <= MOST_ELEMENTS:
        require(_survives(product(), dtype, held.shape), "the weight would overflow or vanish")
    name = f"{(weight.name or 'weight').removesuffix('_scaled')}_scaled"
    return g.make_lazy_initializer(name, dtype, shape, lambda: product().reshape(shape))


def make_bias(g: Builder, like: ir.Value | None, name: str | None, bias: Numbers) -> ir.Value:
    """These numbers in the type of `like`."""
    dtype = g.get_type(like)
    require(np.abs(bias).max() <= float(dtype.max), "the bias would overflow")
    name = f"{(name or 'bias').removesuffix('_shifted')}_shifted"
    return g.make_initializer(name, bias.astype(dtype.numpy()))


def _survives(exact: Any, dtype: ir.DataType, channels: tuple[int, ...]) -> bool:
    """Whether each channel, taken as a whole, keeps the precision that the type promises."""
    padded = (1,) * (exact.ndim - len(channels)) + channels
    within = tuple(axis for axis, size in enumerate(padded) if size == 1)
    with np.errstate(all="ignore"):
        error = np.abs(exact.astype(dtype.numpy()) - exact).sum(within)
        return bool(np.all(error <= float(dtype.eps) * np.abs(exact).sum(within)))


def is_embedding(g: Graph, table: ir.Value | None) -> bool:
    """Whether a constant is a table that quantizers shrink, provided that a Gather reads it."""
    if not g.is_constant(table) or not g.get_type(table).is_floating_point():
        return False
    return g.at_least(math.prod(g.get_shape(table)), _LEAST_EMBEDDING)
