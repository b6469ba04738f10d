"""Divisors, factors and bounds that an exporter may have computed from an old size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import analysis, ops
from onnxhone._graph.builder import Builder
from onnxhone._model.io import traversal
from onnxhone._rewrite.patterns.expressions import Bound
from onnxhone._rewrite.patterns.staging import build
from onnxhone._target.passes.resizing import numbers
from onnxhone._target.passes.resizing.carrier import Carrier
from onnxhone._target.passes.resizing.numbers import Formula
from onnxhone._target.passes.resizing.regrouping import FixedSizeError

_FEW = 8  # Elements. A larger constant holds no size, unless it repeats one number.
_SUMS = frozenset({"CumSum", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"})


def note_sums(c: Carrier, g: Builder, node: ir.Node) -> None:
    axes, name = c.axes(next(iter(node.inputs), None)), node.op_type
    summed: Sequence[int] = ()
    if name in _SUMS and axes:
        given = g.get_constant_or_attribute(node, "axis" if name == "CumSum" else "axes")
        summed = range(len(axes)) if given is None else (np.ravel(given) % len(axes)).tolist()
    elif name in ("MatMul", "Gemm") and axes:
        summed = [len(axes) - 1 - (name == "Gemm" and g.get_attribute(node, "transA"))]
    elif name == "Einsum":
        summed = [place for place, axis in enumerate(axes) if axis.old != axis.new]
    passes = name in ops.ELEMENTWISE | ops.MOVING | _SUMS
    found = [f for value in node.inputs for f in c.sums.get(value, ()) if passes]
    if any(axes[place].old != axes[place].new for place in summed):
        others = [axis for place, axis in enumerate(axes) if place not in summed]
        found += numbers.after_sum([axes[place] for place in summed], others)
    c.sums.update((value, [*dict.fromkeys(found)]) for value in node.outputs if found)


def _readings(c: Carrier, node: ir.Node, number: float, dtype: ir.DataType) -> list[Formula]:
    scales = node.op_type in ("Div", "Gemm", "Mul")
    precision = 4 * float(dtype.eps) + 1e-6 if dtype.is_floating_point() else 0
    nearest = c.sums.get(node.outputs[0], ()) if scales else ()
    return numbers.readings(number, nearest, precision) or numbers.readings(
        number, c.changed.formulas, precision
    )


def renumbered(c: Carrier, g: Builder, node: ir.Node) -> list[ir.Value | None]:
    inputs = list(node.inputs)
    for place, value in enumerate(node.inputs):
        if value is None or (array := _few_numbers(g, value)) is None:
            continue
        dtype, elements = g.get_type(value), array.ravel().tolist()
        new = [_number(c, g, node, element, dtype) for element in elements]
        if any(isinstance(element, ir.Value) for element in new):
            parts = [n if isinstance(n, ir.Value) else np.array([n], dtype.numpy()) for n in new]
            joined = g.make_node("Concat", parts, axis=0).outputs[0]
            inputs[place] = made = analysis.make_reshape(g, joined, array.shape)
            if array.shape != g.get_shape(value):
                inputs[place] = g.make_node("Expand", [made, g.get_shape(value)]).outputs[0]
    return inputs


def _number(c: Carrier, g: Builder, node: ir.Node, number: float, dtype: ir.DataType) -> Any:
    """The number as it is, or a vector of one element that computes it from the new size."""
    if not (found := _readings(c, node, number, dtype)):
        return number
    of, size = found[0]
    is_clear = all(other.size.new == size.new for other in found if other.size.old == size.old)
    new = f"{of(size.new):.6g}" if isinstance(size.new, int) else f"made from {size.new}"
    if not c.follows(node, f"has the number {number:.6g}", new if is_clear else None, False):
        return number
    real = g.make_node("Cast", [g.make_shape([size.new])], to=ir.DataType.DOUBLE).outputs[0]
    result = build(g, of(Bound(g, real)) * (1 if number > 0 else -1))
    return g.make_node("Cast", [result], to=dtype).outputs[0]


def gemm(c: Carrier, g: Builder, node: ir.Node) -> ir.Node | ir.Value | None:
    alpha = _number(c, g, node, g.get_attribute(node, "alpha"), ir.DataType.FLOAT)
    if not isinstance(alpha, ir.Value):
        return None
    factor = g.make_node("Cast", [alpha], to=g.get_type(node.inputs[0])).outputs
    scaled = g.make_node("Mul", [node.inputs[0], *factor]).outputs
    return g.remake(node, [*scaled, *node.inputs[1:]], alpha=None)


def inspect_bodies(c: Carrier, g: Builder, node: ir.Node, is_reached: bool) -> None:
    """The numbers in a subgraph are not changed."""
    for inner in traversal.walk([node]) if is_reached else ():
        if fault := c.editor.inference.outcome(inner).contradiction:
            if node.op_type != "If":  # A branch may well be for other sizes.
                raise FixedSizeError(f"holds {traversal.describe(inner)}, which {fault}")
            c.follows(node, f"holds {traversal.describe(inner)}, which {fault}", None)
        for value in inner.inputs:
            array = _few_numbers(g, value)
            for number in () if array is None else array.ravel().tolist():
                if number in c.changed or _readings(c, inner, number, g.get_type(value)):
                    c.follows(node, f"holds the number {number:.6g}", None)


def _few_numbers(g: Builder, value: ir.Value | None) -> Any:
    if not g.is_constant(value):
        return None
    dtype = g.get_type(value)
    if not (dtype.is_integer() or dtype.is_floating_point()):
        return None
    if analysis.count(g.get_shape(value)) in range(1, _FEW + 1):
        return g.get_computed_constant(value)
    return None if (only := g.get_uniform(value)) is None else np.array([only], dtype.numpy())
