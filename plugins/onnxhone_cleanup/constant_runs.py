"""Runs of arithmetic with constants, merged."""

from typing import Annotated, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, op, prefer, require, rule
from onnxhone.analysis import PRECISE, Affine, is_rounded
from onnxhone.captures import Constant, Integral, Op, Tensor, affine, one_of
from onnxhone_cleanup.affine import by_constant
from onnxhone_cleanup.examples import examples

# For an inner and an outer operator on integers, the one that merges their constants.
_MERGING = {
    **dict.fromkeys([("Add", "Add"), ("Sub", "Sub")], op.Add),
    **dict.fromkeys([("Add", "Sub"), ("Sub", "Add")], op.Sub),
    **dict.fromkeys([("Mul", "Mul"), ("Div", "Div")], op.Mul),
}
_Merging: TypeAlias = Annotated[Op, one_of(*_MERGING)]


@rule(
    lambda x, a, b, c: by_constant(
        op.alone(by_constant(op.either(x, op.alone(by_constant(x, a))), b)), c
    ),
    name="ConstantRun",
    assumes="no_overflow",
    examples=examples(
        "t = Mul(d, m) y = Div(t, s)",
        "t = Add(m, d) y = Sub(p, t)",
        "t = Sub(m, s) u = Mul(t, b) y = Add(u, d)",
    ),
)
def constant_run(
    g: Graph, x: Tensor, a: Affine | None, b: Affine, c: Affine, out: Tensor
) -> Tensor:
    """(x * a) * b = x * (a * b), (x + a) + b = x + (a + b), and their mixtures, for floats"""
    merged, steps = c, [b] if a is None else [b, a]
    for step in steps:
        outer, merged = merged, step.then(merged)
        if x.dtype not in PRECISE or is_rounded(g, out):
            exact = _is_exact(step, outer, x.dtype)
            require(exact, "the merged constant would round differently", rounding=True)
    prefer(merged.node_count <= len(steps), "the run is as short as it can be")
    return affine(x, merged.scale, merged.shift)


def _is_exact(inner: Affine, outer: Affine, dtype: ir.DataType) -> bool:
    """Whether two factors, one a power of two, pull the same way and have a product that fits."""
    if inner.shift is not None or outer.shift is not None:
        return False
    a, b = np.abs(inner.scale), np.abs(outer.scale)
    with np.errstate(over="ignore"):
        held = np.array(a * b).astype(dtype.numpy()).astype(np.float64)
    by_power_of_two = (np.frexp(a)[0] == 0.5) | (np.frexp(b)[0] == 0.5)
    return bool(np.all(by_power_of_two & ((a - 1) * (b - 1) >= 0) & (held == a * b)))


@rule(
    lambda f, h, x, a, b: f(h(x, a), b),
    name="IntegerRun",
    examples=examples(*(f"t = {f}(i, e) y = {h}(t, f)" for f, h in _MERGING)),
)
def integer_run(f: _Merging, h: _Merging, x: Integral, a: Constant, b: Constant) -> Tensor | None:
    """(x ± a) ± b, (x * a) * b and (x / a) / b = one operation with a merged integer"""
    merge = _MERGING.get((h.name, f.name))
    if merge is None or a.size != 1 or b.size != 1:
        return None
    # Sums and products wrap alike in any order; quotients do not.
    if f.name == "Div":
        product = a.item() * b.item()
        require(
            0 < product <= x.dtype.max and a.item() > 0, "a divisor is not positive, or it wraps"
        )
        return x / np.array(product, a.dtype, ndmin=max(a.ndim, b.ndim))
    return h(x, merge(a, b))
