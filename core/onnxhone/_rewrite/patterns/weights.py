"""A constant that is not read until the model is written."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._model.io.tensors import Array
from onnxhone._rewrite.patterns.protocol import require

_NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
MOST_READ = 1 << 16  # Elements. A larger constant is a weight, which is not read while matching.


class Weight:
    """A lazy array. Arithmetic on it stays lazy, and the result keeps its element type.

    It is computed in float32 at least, and rounded once. If the weight is small or of a 16-bit
    type, a rewrite that would make it overflow or vanish is declined.
    """

    __array_ufunc__ = None  # So that `array * weight` comes here too.

    def __init__(
        self,
        name: str,
        dtype: ir.DataType,
        shape: Sequence[int],
        compute: Callable[[], Array],
        value: ir.Value | None = None,
        channels: tuple[int, ...] | None = None,
    ) -> None:
        self.name, self.dtype, self.shape = name, dtype, tuple(shape)
        self.value = value  # The constant of the graph, as long as nothing was done to it.
        self._compute = compute
        # After arithmetic, the shape of the other operand: each of its elements is a channel.
        self._channels = channels

    @classmethod
    def of(cls, g: Graph, value: Any) -> Weight:
        """A constant of the graph. Any other value ends the match."""
        value = getattr(value, "value", value)
        load, shape = g.get_constant_loader(value), g.get_shape(value)
        return cls(value.name or "weight", g.get_type(value), shape, load, value)  # type: ignore[arg-type]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Weight:
        return self.transpose()

    def numpy(self) -> Array:
        """Reads it now."""
        with np.errstate(all="ignore"):
            return np.asarray(self._compute(), self.dtype.numpy())

    def reshape(self, *shape: Any) -> Weight:
        return self.moved(lambda array: array.reshape(*shape))

    def transpose(self, *perm: Any) -> Weight:
        return self.moved(lambda array: array.transpose(*perm))

    def __getitem__(self, index: Any) -> Weight:
        return self.moved(lambda array: array[index])

    def moved(self, move: Callable[[Array], Array]) -> Weight:
        """The result of a numpy function that only moves, picks or repeats elements."""
        # Elements of no bytes give the shape without taking memory.
        shape = np.shape(move(np.empty(self.shape, [])))
        channels = None if self._channels is None else ()
        return Weight(self.name, self.dtype, shape, lambda: move(self._compute()), None, channels)

    def stage(self, g: Builder) -> ir.Value:
        """Its value in a replacement. A rule's body need not call this."""
        if self.value is not None:
            return self.value
        looks = self.dtype in _NARROW or self.size <= MOST_READ
        if self._channels is not None and self.dtype.is_floating_point() and looks:
            require(self._survives(self._channels), "the weight would overflow or vanish")
        return g.make_lazy_initializer(self.name, self.dtype, self.shape, self.numpy)

    def _survives(self, channels: tuple[int, ...]) -> bool:
        """Whether each channel, taken as a whole, keeps the precision that the type promises."""
        padded = (1,) * (self.rank - len(channels)) + channels
        within = tuple(axis for axis, size in enumerate(padded) if size == 1)
        with np.errstate(all="ignore"):
            exact = np.asarray(self._compute())
            error = np.abs(exact.astype(self.dtype.numpy()) - exact).sum(within)
            return bool(np.all(error <= float(self.dtype.eps) * np.abs(exact).sum(within)))

    def _combine(self, operation: Callable[[Any, Any], Any], flip: bool, other: Any) -> Any:
        if not isinstance(other, Weight | int | float | np.ndarray | np.generic):
            return NotImplemented
        working = np.float32 if self.dtype in _NARROW else self.dtype.numpy()
        if not self.dtype.is_floating_point():
            whole = np.asarray(other.numpy() if isinstance(other, Weight) else other).dtype.kind
            require(whole in "iub" and operation is not operator.truediv, "it would not be whole")
        load = other._compute if isinstance(other, Weight) else lambda: other
        theirs = other.shape if isinstance(other, Weight) else np.shape(other)

        def compute() -> Array:
            pair = [np.asarray(part, working) for part in (self._compute(), load())]
            return np.asarray(operation(*(pair[::-1] if flip else pair)))

        if operation is operator.matmul:
            a, b = (theirs, self.shape) if flip else (self.shape, theirs)
            shape = (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])
            return Weight(self.name, self.dtype, shape, compute, None, ())
        shape = np.broadcast_shapes(self.shape, theirs)
        return Weight(self.name, self.dtype, shape, compute, None, theirs)

    __add__ = functools.partialmethod(_combine, operator.add, False)
    __radd__ = functools.partialmethod(_combine, operator.add, True)
    __sub__ = functools.partialmethod(_combine, operator.sub, False)
    __rsub__ = functools.partialmethod(_combine, operator.sub, True)
    __mul__ = functools.partialmethod(_combine, operator.mul, False)
    __rmul__ = functools.partialmethod(_combine, operator.mul, True)
    __truediv__ = functools.partialmethod(_combine, operator.truediv, False)
    __rtruediv__ = functools.partialmethod(_combine, operator.truediv, True)
    __matmul__ = functools.partialmethod(_combine, operator.matmul, False)
    __rmatmul__ = functools.partialmethod(_combine, operator.matmul, True)

    def __neg__(self) -> Any:
        return self._combine(operator.mul, False, -1)
