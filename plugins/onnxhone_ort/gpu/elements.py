"""One element of a mask, at an index that is made of symbols.

To show that a mask is causal, it is read at key `i - d` of query `i`, and at key `i + 1 + d`. A
symbol stands for any number from 0 on, so each reading covers one whole side of the diagonal.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, NoMatch, dims, ops, prefer, require

Index = Sequence[dims.Size]
_MOST_STEPS = 500
_LARGEST_CONSTANT = 1 << 24  # Elements.
_WHOLE = (ir.DataType.INT32, ir.DataType.INT64)
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
}
_OF_NUMBERS: dict[str, Callable[..., Any]] = {
    "And": operator.and_,
    "Or": operator.or_,
    "Not": operator.not_,
    "Max": max,
    "Min": min,
}


class Reader:
    """`given` holds the elements of values that are not to be looked into. `rows` has, for the
    length of a row, indices that cover it, of which the first always lies in it.

    It raises NoMatch unless the element is the same for all numbers that the symbols may stand for.
    """

    def __init__(
        self,
        g: Graph,
        given: Mapping[ir.Value, Callable[[Index], Any]] = {},
        rows: Mapping[dims.Size, Index] = {},
    ) -> None:
        self._g, self._given, self._rows, self._steps = g, given, rows, 0

    def broadcast(self, value: Any, shape: Index, index: Index) -> Any:
        """The element of `value` that broadcasting to `shape` puts at `index`."""
        own = self._g.get_shape(value)
        first = len(shape) - len(own)
        require(first >= 0, "the mask has too many axes")
        require(all(n in (1, m) for n, m in zip(own, shape[first:])), "a size may be broadcast")
        return self.element(value, [0 if n == 1 else i for n, i in zip(own, index[first:])])

    def element(self, value: Any, index: Index) -> Any:
        g = self._g
        self._steps += 1
        prefer(self._steps < _MOST_STEPS, "the mask has too many nodes")
        if value in self._given:
            return self._given[value](index)
        if (number := g.get_uniform(value)) is not None:
            return number
        sizes = g.get_symbolic_value(value)
        if sizes is not None and not (isinstance(sizes, tuple) and len(sizes) != 1):
            return sizes[0] if isinstance(sizes, tuple) else sizes
        if g.is_constant(value):
            return self._of_constant(value, index)
        node = g.node_before(value)
        require(node and not node.domain, "the mask depends on an input")
        assert node is not None
        if node.op_type in ops.ELEMENTWISE | {"Expand", "Cast", "Where", "Identity"}:
            return self._elementwise(node, g.get_shape(value), index)
        return self._moved(node, g.get_shape(value), list(index))

    def _of_constant(self, value: ir.Value, index: Index) -> Any:
        shape: Any = self._g.get_shape(value)
        prefer(np.prod(shape) <= _LARGEST_CONSTANT, "the constant is too large")
        array = np.squeeze(self._g.get_computed_constant(value))  # type: ignore[arg-type]
        places = [i for i, size in zip(index, shape) if size != 1]
        if array.ndim == 1 and np.array_equal(array, np.arange(len(array))):
            require(self._g.get_type(value) in _WHOLE, "the positions are no integers")
            return places[0]
        require(array.ndim == 2, "the constant is no matrix")
        gap = places[1] - places[0]
        low, high = (gap, gap) if isinstance(gap, int) else gap.bounds
        gaps = np.arange(array.shape[1]) - np.arange(len(array))[:, None]
        found = np.unique(array[(low <= gaps) & (gaps <= high)])
        require(len(found) == 1, "the constant varies on one side of its diagonal")
        return found.item()

    def _elementwise(self, node: ir.Node, shape: Index, index: Index) -> Any:
        name, dtype = node.op_type, self._g.get_type(node.outputs[0])

        def operand(position: int) -> Any:
            return self.broadcast(node.inputs[position], shape, index)

        if name == "Where":
            return operand(1 if operand(0) else 2)
        given = [*map(operand, range(1 if name == "Expand" else len(node.inputs)))]
        if name in ("Expand", "Identity"):
            return given[0]
        if name in ops.COMPARISONS:
            return self._compared(name, *given)
        if any(isinstance(number, dims.Dim) for number in given):
            require(dtype in _WHOLE and name in (*_ARITHMETIC, "Cast"), "a position is rounded")
            return given[0] if name == "Cast" else _ARITHMETIC[name](*given)
        function = {**_ARITHMETIC, **_OF_NUMBERS, "Cast": lambda x: x}.get(name)
        require(function, f"the mask goes through {name}")
        with np.errstate(all="ignore"):
            return np.array(function(*given)).astype(dtype.numpy()).item()  # type: ignore[misc]

    def _compared(self, name: str, a: Any, b: Any) -> bool:
        if not isinstance(a, dims.Dim) and not isinstance(b, dims.Dim):
            known = {"Less": a < b, "Equal": a == b, "Greater": a > b}
            return bool(known.get(name, a <= b if name == "LessOrEqual" else a >= b))
        if name == "Equal":
            require(a == b or self._g.at_least(a, b + 1) or self._g.at_least(b, a + 1), "undecided")
            return bool(a == b)
        low, high = (a, b) if name.startswith("Less") else (b, a)
        return self._at_most(low + (not name.endswith("OrEqual")), high)

    def _at_most(self, a: dims.Size, b: dims.Size) -> bool:
        holds = self._g.at_least(b, a)
        require(holds or self._g.at_least(a, b + 1), "the mask does not follow the diagonal")
        return holds

    def _moved(self, node: ir.Node, shape: Index, index: list[dims.Size]) -> Any:
        g, name, x = self._g, node.op_type, node.inputs[0]
        read = functools.partial(self.element, x)
        if name == "Range":
            require(g.get_type(x) in _WHOLE, "the positions are no integers")
            return read([]) + index[0] * self.element(node.inputs[2], [])
        if name == "Trilu":
            k = self.element(node.inputs[1], []) if any(node.inputs[1:]) else 0
            ends = (k, index[-1] - index[-2])
            is_kept = self._at_most(*(ends if g.get_attribute(node, "upper") else ends[::-1]))
            return read(index) if is_kept else np.zeros((), g.get_type(x).numpy()).item()
        if name == "ReduceMax":
            *outer, length = g.get_shape(x)
            require(list(shape) == [*outer, 1] and length in self._rows, "it is not over the keys")
            found = [read([*index[:-1], key]) for key in self._rows[length]]
            require(all(isinstance(number, float) for number in found), "it is over positions")
            require(found[0] == max(found), "the maximum may not be there")
            return found[0]
        if name == "Transpose":
            return read([index[axis] for axis in np.argsort(g.get_attribute(node, "perm"))])
        if name == "Slice":
            for axis, (start, _, step) in g.get_slices(node).items():
                index[axis] = start + index[axis] * step
            return read(index)
        if name in ops.RESHAPING:
            own, places = g.get_shape(x), iter(i for i, n in zip(index, shape) if n != 1)
            require([n for n in own if n != 1] == [n for n in shape if n != 1], "axes are merged")
            return read([0 if size == 1 else next(places) for size in own])
        raise NoMatch(f"the mask goes through {name}")
