"""Identities of elementwise arithmetic."""

import math
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import onnx_ir as ir

from onnxhone import Graph, Priority, analysis, op, ops, prefer, require, rule
from onnxhone.analysis import keeps_shape
from onnxhone.captures import Floating, Op, Tensor, extractor, one_of, where
from onnxhone_cleanup.examples import examples

Uniform: TypeAlias = Annotated[
    Tensor, where("the same everywhere", lambda g, x: g.get_uniform(x) is not None)
]
_NEUTRAL = {
    **dict.fromkeys(("Add", "Sub", "Or", "Xor", "BitwiseOr", "BitwiseXor", "BitShift"), 0),
    **dict.fromkeys(("Mul", "Div", "Pow", "And"), 1),
}
# For each operator, those whose results it leaves as they are.
_SETTLED_BY = {
    **dict.fromkeys(("Relu", "Abs"), frozenset(["Relu", "Abs", "Sigmoid", "Exp", "Softmax"])),
    **dict.fromkeys(ops.ROUNDING, ops.ROUNDING | {"Sign"}),
    "Sign": frozenset(["Sign"]),
}


@extractor(*_NEUTRAL)
def _with_neutral(g: Graph, node: ir.Node) -> Sequence[ir.Value | None] | None:
    """`_with_neutral(x, e)`. Sums are so common that they are told apart before the search."""
    neutral, (x, y) = _NEUTRAL[node.op_type], node.inputs
    if g.get_uniform(y) == neutral:
        return x, y
    return (y, x) if node.op_type in ops.COMMUTATIVE and g.get_uniform(x) == neutral else None


@rule(
    lambda x, e: _with_neutral(x, e),
    name="NeutralElement",
    benefit=4,
    examples=[
        f"g ({t}[2] x) => ({t}[2] y) <{t}[2] e = {{{e}, {e}}}> {{z = {f}(x, e) y = Identity(z)}}"
        for f, e in _NEUTRAL.items()
        for t in ["bool" if f in ("And", "Or", "Xor") else "int32" if "Bit" in f else "float"]
        if f != "BitShift"
    ],
)
def neutral_element(g: Graph, x: Tensor, e: Tensor, out: Tensor) -> Tensor:
    """x + 0 = x * 1 = x and the like, when broadcasting changes nothing"""
    require(keeps_shape(g, x, e), "the neutral element may widen the other operand")
    if g.node_before(out, "Add", "Sub") and x.dtype.is_floating_point():
        require(not _shows_sign(g, x, out), "-0 + 0 is 0, and here that shows", rounding=True)
    return x


@analysis.query
def _shows_sign(g: Graph, x: ir.Value, total: ir.Value) -> bool:
    """Whether a sum is a divisor, or is an output that would need an Identity in its place."""
    return analysis.is_divisor(g, total) or (g.is_output(total) and x in g.inputs)


@rule(lambda f, h, x: f(op.shared(h(x))), name="Idempotent")
def idempotent(
    f: Annotated[Op, one_of(_SETTLED_BY)],
    h: Annotated[Op, one_of(*_SETTLED_BY.values())],
    x: Tensor,
) -> Tensor:
    """Relu(Relu(x)) = Relu(x), and so for Abs, Sign and rounding"""
    require(h.name in _SETTLED_BY[f.name], "it may change its input")
    if (f.name, h.name) == ("Relu", "Abs"):
        require(x.dtype.is_floating_point(), "Abs of the lowest integer is negative")
    return h.output


@rule(lambda x: op.Neg(-x))
def neg_neg(x: Tensor) -> Tensor:
    """-(-x) = x"""
    return x


@rule(lambda x, y: x + -y)
def add_neg(x: Tensor, y: Tensor) -> Tensor:
    """x + (-y) = x - y"""
    return x - y


@rule(lambda x, y: x - -y)
def sub_neg(x: Tensor, y: Tensor) -> Tensor:
    """x - (-y) = x + y"""
    return x + y


@rule(
    lambda x, s: x + op.alone(x * s),
    assumes="finite",
    priority=Priority.FINISH,
    examples="g (float[2,3] x, float[2,1] s) => (y) { t = Mul(x, s) y = Add(x, t) }",
)
def residual_gate(g: Graph, out: Tensor, x: Floating, s: Tensor) -> Tensor:
    """x + x * s = x * (s + 1), for a small s, as in a squeeze-and-excitation block"""
    sizes = zip(x.shape[::-1], analysis.in_rank(s.shape, x.rank)[::-1])
    prefer(any(own != 1 == theirs for own, theirs in sizes), "s is as large as x")
    is_fine = x.dtype in analysis.PRECISE and not analysis.is_rounded(g, out)
    require(is_fine, "the last bit of the result matters", rounding=True)
    return x * (s + 1)


@rule(
    lambda x, y: x * op.either(op.Reciprocal(y), 1 / y),
    only_if_smaller=True,
    examples=examples("r = Sqrt(n) t = Reciprocal(r) y = Mul(m, t)"),
)
def mul_reciprocal(g: Graph, x: Tensor, y: Floating, out: Tensor) -> Tensor:
    """x * (1 / y) = x / y, where y is never so small that its reciprocal overflows"""
    require(_is_never_tiny(g, y), "the reciprocal may overflow", rounding=True)
    require(not analysis.is_rounded(g, out), "the last bit matters", rounding=True)
    return x / y


@analysis.query
def _is_never_tiny(g: Graph, value: ir.Value) -> bool:
    """Whether a float is 0 or far from the least numbers: a root, or a sum with a constant."""
    step = analysis.read_affine(g, g.node_before(value, "Add", "Sub"))
    if step is None or step.shift is None or g.get_type(value) not in analysis.PRECISE:
        return g.node_before(value, "Sqrt") is not None
    return bool(step.shift.all()) and analysis.is_moderate(step.shift)


@rule(
    lambda x: x**0.5,
    examples="g (float[2] x) => (float[2] y) <float h = {0.5}> {s = Mul(x, x) y = Pow(s, h)}",
)
def pow_half(g: Graph, x: Floating) -> Tensor:
    """x ** 0.5 = Sqrt(x), where x cannot be minus infinity"""
    require(analysis.range_of(g, x).floor > -math.inf, "at -inf Pow gives inf, and Sqrt NaN")
    return op.Sqrt(x)
