"""The meanings of operators that compute: elementwise, reductions and products of matrices."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import z3

from onnxhone._check.prove.elements import Element, Int, Real, Truth, total
from onnxhone._check.prove.evaluation import Tensor, Use, check_type, each, meaning, objects
from onnxhone._check.prove.logic import (
    UncoveredError,
    UndecidedError,
    all_of,
    any_of,
    differ,
    negation,
)
from onnxhone._check.prove.polynomials import constant_of
from onnxhone._check.search.instance import numpy_type

_BOOL = onnx.TensorProto.BOOL


def _subtract(a: Element, b: Element) -> Element:
    return a.add(b.negate())


def _absolute(x: Element) -> Element:
    found = x.negate().select(x.less(x.of(0)), x) if isinstance(x, Int) else x.maximum(x.negate())
    if isinstance(found, Real):
        found.least = max(x.least, 0)
    return found


def _sign(x: Element) -> Element:
    return x.of(1).select(
        x.of(0).less(x), x.of(-1).select(x.less(x.of(0)), x if isinstance(x, Real) else x.of(0))
    )


def _round(x: Real) -> Element:
    """Halves go to the even neighbour."""
    near = x.add(x.of(0.5)).floor()
    odd = near.multiply(x.of(0.5)).floor().multiply(x.of(2)).less(near)
    return near.add(x.of(-1)).select(near.equal(x.add(x.of(0.5))).combine(all_of, odd), near)


def _near_zero(x: Real, function: Callable[[float], float]) -> Real | None:
    """Of a small constant, which a sum with 1 would round away."""
    value = constant_of(x.value) if x.finite is True else None
    return x.of(function(value)) if value is not None and abs(value) < 1 else None


def _sigmoid(x: Real) -> Element:
    return x.of(1).divide(x.negate().exp().add(x.of(1)))


def _at_most(a: Element, b: Element) -> Element:
    return a.less(b).combine(any_of, a.equal(b))


def _power(x: Element, y: Element) -> Element:
    real = y.cast(np.dtype(float))
    exponent = constant_of(real.value) if real.finite is True else None
    if (
        exponent is None
        or abs(exponent) > 8
        or (2 * exponent) % 1
        or (isinstance(x, Int) and (exponent < 0 or exponent % 1))
    ):
        return _opaque("Pow", x, y)
    if exponent < 0:
        return x.of(1).divide(_power(x, x.of(-exponent)))
    found = x.of(1)
    for factor in [x.multiply(x)] * int(exponent // 2) + [x] * int(exponent % 2):
        found = found.multiply(factor)
    if exponent % 1:  # Unlike Sqrt, it takes minus infinity to infinity.
        return x.of(math.inf).select(Truth(x.world, x.down), found.multiply(x.sqrt()))
    return found


def _opaque(name: str, *operands: Element) -> Element:
    """A function of which nothing is known but that equal operands give equal results."""
    world, cone = operands[0].world, frozenset().union(*(x.cone for x in operands))
    reals, terms = [x.cast(np.dtype(float)) for x in operands], []
    for x in reals:
        value = world.algebra.term(world.algebra.select(x.finite, x.value, {}))
        terms += [
            value,
            *(z3.BoolVal(f) if isinstance(f, bool) else f for f in (x.nan, x.up, x.down)),
        ]

    def part(suffix: str, sort: Any) -> Any:
        return z3.Function(f"{name}_{suffix}", *(term.sort() for term in terms), sort)(*terms)

    if isinstance(first := operands[0], Int):
        return Int(world, part(first.dtype.name, z3.BitVecSort(first.width)), first.dtype, cone)
    term, kind = part("value", z3.RealSort()), part("kind", z3.IntSort())
    value = world.algebra.atom(name, term.get_id(), term, lambda: term)
    return Real(world, value, kind == 1, kind == 2, kind == 3, cone)


_ELEMENTWISE: dict[str, Callable[..., Element]] = {
    "Add": lambda a, b: a.add(b),
    "Sub": _subtract,
    "Mul": lambda a, b: a.multiply(b),
    "Div": lambda a, b: a.divide(b),
    "Pow": _power,
    "Neg": lambda x: x.negate(),
    "Abs": _absolute,
    "Sign": _sign,
    "Relu": lambda x: x.maximum(x.of(0)),
    "Max": lambda *xs: functools.reduce(lambda a, b: a.maximum(b), xs),
    "Min": lambda *xs: functools.reduce(lambda a, b: a.minimum(b), xs),
    "Sum": lambda *xs: total(xs),
    "Mean": lambda *xs: total(xs).multiply(xs[0].of(1 / len(xs))),
    "Reciprocal": lambda x: x.of(1).divide(x),
    "Sqrt": Real.sqrt,
    "Exp": Real.exp,
    "Log": Real.log,
    "Log1p": lambda x: _near_zero(x, math.log1p) or x.add(x.of(1)).log(),
    "Expm1": lambda x: _near_zero(x, math.expm1) or x.exp().add(x.of(-1)),
    "Sigmoid": _sigmoid,
    "Floor": Real.floor,
    "Ceil": lambda x: x.negate().floor().negate(),
    "Round": _round,
    "Tanh": lambda x: x.function("tanh", math.tanh, -1, 1),
    "Erf": lambda x: x.function("erf", math.erf, -1, 1),
    "Sin": lambda x: x.function("sin", math.sin, -1, math.nan),
    "Cos": lambda x: x.function("cos", math.cos, 1, math.nan),
    "Tan": lambda x: x.function("tan", math.tan, -1, math.nan),
    "Atan": lambda x: x.function("atan", math.atan, -1, math.pi / 2),
    "Asinh": lambda x: x.function("asinh", math.asinh, -1, math.inf),
    "Sinh": lambda x: x.function("sinh", np.sinh, -1, math.inf),
    "Cosh": lambda x: x.function("cosh", np.cosh, 1, math.inf),
    **{name: functools.partial(_opaque, name) for name in ("Acos", "Acosh", "Asin", "Atanh")},
    "Not": lambda x: x.combine(negation),
    "And": lambda a, b: a.combine(all_of, b),
    "Or": lambda a, b: a.combine(any_of, b),
    "Xor": lambda a, b: a.combine(differ, b),
    "BitwiseNot": lambda x: x.apply(operator.invert),
    "BitwiseAnd": lambda a, b: a.apply(operator.and_, b),
    "BitwiseOr": lambda a, b: a.apply(operator.or_, b),
    "BitwiseXor": lambda a, b: a.apply(operator.xor, b),
}
_TESTS: dict[str, Callable[..., Element]] = {
    "Equal": lambda a, b: a.equal(b),
    "Less": lambda a, b: a.less(b),
    "Greater": lambda a, b: b.less(a),
    "LessOrEqual": _at_most,
    "GreaterOrEqual": lambda a, b: _at_most(b, a),
    "IsNaN": lambda x: Truth(x.world, x.nan, x.cone),
}


def elementwise(op_type: str) -> Callable[..., Element]:
    return _TESTS.get(op_type) or _ELEMENTWISE[op_type]


@meaning(*_ELEMENTWISE, *_TESTS)
def _elementwise(use: Use, *inputs: Tensor) -> Tensor:
    dtype = _BOOL if use.op_type in _TESTS else inputs[0].dtype
    return Tensor(dtype, each(elementwise(use.op_type), *(x.elements for x in inputs)))


@meaning("IsInf")
def _is_infinite(use: Use, x: Tensor) -> Tensor:
    def test(e: Real) -> Truth:
        signs = [e.up] * use["detect_positive"] + [e.down] * use["detect_negative"]
        return Truth(e.world, any_of(*signs), e.cone)

    return Tensor(_BOOL, each(test, x.elements))


@meaning("Where")
def _where(use: Use, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return Tensor(a.dtype, each(lambda c, a, b: a.select(c, b), c.elements, a.elements, b.elements))


@meaning("Cast", "CastLike")
def _cast(use: Use, x: Tensor, like: Tensor | None = None) -> Tensor:
    check_type(dtype := like.dtype if like else use["to"])
    return Tensor(dtype, each(lambda e: e.cast(np.dtype(numpy_type(dtype))), x.elements))


@meaning("Mod")
def _modulo(use: Use, a: Tensor, b: Tensor) -> Any:
    def floored(x: Element, y: Element) -> Element:
        rest, zero = x.remainder(y), x.of(0)
        unlike = rest.less(zero).combine(differ, y.less(zero))
        return rest.add(y).select(unlike.combine(all_of, rest.equal(zero).combine(negation)), rest)

    return each((lambda x, y: x.remainder(y)) if use["fmod"] else floored, a.elements, b.elements)


@meaning("BitShift")
def _shift(use: Use, a: Tensor, b: Tensor) -> Any:
    def shifted(x: Int, y: Int) -> Any:
        if use["direction"] == "LEFT":
            return x.apply(lambda n, by: n << min(by % 256, 64), y, symbolic=operator.lshift)
        return x.apply(
            lambda n, by: n >> by % 256, y, symbolic=operator.rshift if x.signed else z3.LShR
        )

    return each(shifted, a.elements, b.elements)


@meaning("Clip")
def _clip(use: Use, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Any:
    """An absent bound turns an infinity into the last finite number, and leaves all others."""
    dtype = np.dtype(numpy_type(x.dtype))
    largest = float(np.finfo(dtype).max) if dtype.kind == "f" else math.inf

    def clipped(e: Element) -> Element:
        for bound, sign in ((low, -1), (high, 1)):
            if bound is not None and not (isinstance(e, Real) and bound.array() == sign * largest):
                e = (e.maximum if sign < 0 else e.minimum)(bound.elements.item())
            elif isinstance(e, Real):
                e = e.of(sign * largest).select(Truth(e.world, e.up if sign > 0 else e.down), e)
        return e

    return each(clipped, x.elements)


@meaning("QuantizeLinear", "DequantizeLinear")
def _quantize(use: Use, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if use["block_size"] or use["output_dtype"] or use["precision"]:
        raise UncoveredError(f"{use.op_type} by blocks, or to a stated type")
    real, along = (
        np.dtype(float),
        [-1 if a == use["axis"] % max(len(x.shape), 1) else 1 for a in range(len(x.shape))]
        if use["axis"] is not None
        else [],
    )
    steps = scale.elements.reshape(along if scale.elements.size > 1 else ())
    shifts = (
        each(lambda e: e.cast(real), zero.elements).reshape(steps.shape)
        if zero
        else use.world.real(0)
    )
    if use.op_type == "DequantizeLinear":
        return Tensor(
            scale.dtype,
            each(lambda q, s, z: _subtract(q.cast(real), z).multiply(s), x.elements, steps, shifts),
        )
    dtype = zero.dtype if zero else onnx.TensorProto.UINT8
    limits = np.iinfo(numpy_type(dtype))

    def quantized(e: Element, s: Real, z: Real) -> Element:
        level = _round(e.cast(real).divide(s)).aliased().add(z)
        use.world.needs.append(negation(level.nan))
        held = level.maximum(z.of(limits.min)).minimum(z.of(limits.max))
        number = constant_of(held.value)
        return (
            held.as_bits(limits.dtype, whole=True) if number is None else use.number(number, dtype)
        )

    return Tensor(dtype, each(quantized, x.elements, steps, shifts))


def _extreme(name: str) -> Callable[[Use, list[Element]], Element]:
    def reduce(use: Use, terms: list[Element]) -> Element:
        if not terms:
            dtype = np.dtype(numpy_type(use.inputs[0].dtype))
            ends = (
                (0, 1)
                if dtype.kind == "b"
                else (np.iinfo(dtype).min, np.iinfo(dtype).max)
                if dtype.kind in "iu"
                else (-math.inf, math.inf)
            )
            return use.number(ends[name == "minimum"])
        found = terms[0]
        for term in terms[1:]:
            found = getattr(found, name)(term)
            found = found.aliased() if isinstance(found, Real) else found
        return found

    return reduce


def _sum(use: Use, terms: Sequence[Element]) -> Element:
    return total(terms) if len(terms) else use.number(0)


_REDUCTIONS: dict[str, Callable[[Use, list[Element]], Element]] = {
    "ReduceSum": _sum,
    "ReduceMean": lambda use, terms: _sum(use, terms).divide(use.number(len(terms))),
    "ReduceProd": lambda use, terms: functools.reduce(
        lambda a, b: a.multiply(b), terms, use.number(1)
    ),
    "ReduceMax": _extreme("maximum"),
    "ReduceMin": _extreme("minimum"),
}


def reduced(use: Use, name: str, array: Any, axes: Sequence[int]) -> Any:
    """With the axes kept, at size 1."""
    axes = sorted({axis % array.ndim for axis in axes})
    shape = [1 if axis in axes else size for axis, size in enumerate(array.shape)]
    rows = np.moveaxis(array, axes, range(array.ndim - len(axes), array.ndim))
    rows = rows.reshape(math.prod(shape), math.prod(array.shape[axis] for axis in axes))
    return objects((_REDUCTIONS[name](use, list(row)) for row in rows), shape)


@meaning(*_REDUCTIONS)
def _reduce(use: Use, x: Tensor, _: Any = None) -> Any:
    given = [] if use.input(1) is None else use.fixed(1).ravel().tolist()
    axes = given or ([] if use["noop_with_empty_axes"] else range(len(x.shape)))
    found = reduced(use, use.op_type, x.elements, axes)
    return found if use["keepdims"] else found.squeeze(tuple({axis % found.ndim for axis in axes}))


@meaning("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(use: Use, x: Tensor) -> Any:
    name = "ReduceMean" if use.op_type == "GlobalAveragePool" else "ReduceMax"
    return reduced(use, name, x.elements, range(2, len(x.shape)))


@meaning("Softmax", "LogSoftmax")
def _softmax(use: Use, x: Tensor) -> Any:
    """As their bodies, which opsets before 13 lack."""
    axis = use["axis"] % len(x.shape)
    axes = [axis] if use.opset >= 13 else range(axis, len(x.shape))
    shifted = each(_subtract, x.elements, reduced(use, "ReduceMax", x.elements, axes))
    sums = reduced(use, "ReduceSum", powers := each(Real.exp, shifted), axes)
    if use.op_type == "Softmax":
        return each(Real.divide, powers, sums)
    return each(_subtract, shifted, each(Real.log, sums))


@meaning("Hardmax")
def _hardmax(use: Use, x: Tensor) -> Any:
    """As OneHot of the first largest, along the axes that Softmax has."""
    axis = use["axis"] % len(x.shape)
    moved = np.moveaxis(x.elements, axis, -1) if use.opset >= 13 else x.elements
    rows = moved if use.opset >= 13 else moved.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))

    def mark(row: Any, place: int) -> Any:
        result = use.number(1)
        for other, rival in enumerate(row):
            if other < place:
                result = result.select(rival.less(row[place]), use.number(0))
            else:
                result = use.number(0).select(row[place].less(rival), result)
        return result

    found = objects((mark(rows[i[:-1]], i[-1]) for i in np.ndindex(rows.shape)), moved.shape)
    return np.moveaxis(found, -1, axis) if use.opset >= 13 else found


@meaning("CumSum")
def _cumulative(use: Use, x: Tensor, _: Tensor) -> Any:
    axis, step = use.fixed(1).item(), -1 if use["reverse"] else 1
    rows = np.moveaxis(x.elements, axis, -1)[..., ::step]
    sums = (_sum(use, rows[i[:-1]][: i[-1] + 1 - use["exclusive"]]) for i in np.ndindex(rows.shape))
    return np.moveaxis(objects(sums, rows.shape)[..., ::step], -1, axis)


def _product(use: Use, a: Any, b: Any) -> Any:
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    terms = each(lambda x, y: x.multiply(y), left[..., None], right[..., None, :, :])
    found = reduced(use, "ReduceSum", terms, [-2])
    return found.reshape(np.matmul(np.zeros(a.shape), np.zeros(b.shape)).shape)


@meaning("MatMul")
def _matmul(use: Use, a: Tensor, b: Tensor) -> Any:
    return _product(use, a.elements, b.elements)


@meaning("Gemm")
def _gemm(use: Use, a: Tensor, b: Tensor, c: Tensor | None = None) -> Any:
    if any(len(x.shape) != 2 for x in use.inputs[:2]):
        raise UncoveredError("Gemm of other than matrices")
    factors = (
        x.elements.T if use[flag] else x.elements for x, flag in ((a, "transA"), (b, "transB"))
    )
    found = each(lambda e: e.multiply(e.of(use["alpha"])), _product(use, *factors))
    if c is None or not use["beta"]:
        return found
    return each(lambda e, term: e.add(term.multiply(e.of(use["beta"]))), found, c.elements)


@meaning("Einsum")
def _einsum(use: Use, *operands: Tensor) -> Any:
    left, arrow, right = use["equation"].replace(" ", "").partition("->")
    parts = left.split(",")
    dots = max(len(x.shape) - len(part.replace("...", "")) for x, part in zip(operands, parts))
    spare = "0123456789"[:dots]
    parts = [
        p.replace("...", spare[dots - (len(x.shape) - len(p) + 3) :])
        for x, p in zip(operands, parts)
    ]
    once = "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    kept = right.replace("...", spare) if arrow else spare + once
    sizes: dict[str, int] = {}
    for letter, size in (pair for x, part in zip(operands, parts) for pair in zip(part, x.shape)):
        sizes[letter] = size if sizes.get(letter, 1) == 1 else sizes[letter]
    summed = [letter for letter in sizes if letter not in kept]

    def term(at: dict[str, int]) -> Element:
        picks = (
            x.elements[tuple(at[c] % n for c, n in zip(p, x.shape))]
            for x, p in zip(operands, parts)
        )
        return functools.reduce(lambda a, b: a.multiply(b), picks)

    shape, inner = (
        [sizes[c] for c in kept],
        list(itertools.product(*(range(sizes[c]) for c in summed))),
    )
    sums = (
        _sum(use, [term(dict(zip([*kept, *summed], (*i, *j)))) for j in inner])
        for i in np.ndindex(*shape)
    )
    return objects(sums, shape)


@meaning("BatchNormalization", "InstanceNormalization")
def _by_channel(use: Use, x: Tensor, *operands: Tensor) -> Any:
    if use["training_mode"]:
        raise UndecidedError("BatchNormalization in training has no semantics")
    scale, bias, *stored = (
        o.elements.reshape((*o.shape, *[1] * len(x.shape))[: len(x.shape) - 1]) for o in operands
    )
    axes = range(2, len(x.shape))
    centred = each(
        _subtract, x.elements, stored[0] if stored else reduced(use, "ReduceMean", x.elements, axes)
    )
    variance = (
        stored[1]
        if stored
        else reduced(use, "ReduceMean", each(lambda e: e.multiply(e), centred), axes)
    )
    root = each(lambda e: e.add(e.of(use["epsilon"])).sqrt(), variance)
    return each(lambda e, r, s, b: e.divide(r).multiply(s).add(b), centred, root, scale, bias)


@meaning("LayerNormalization")
def _layer_norm(use: Use, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Any:
    """As its body, which does not broadcast the weights."""
    shape = x.shape[use["axis"] :]
    if all(weight.shape == shape for weight in (scale, bias) if weight):
        return tuple(use.machine.by_body(use.node, use.given, use.opset))
    ones = Tensor(scale.dtype, np.full(shape, use.number(1), object))
    bare = onnx.helper.make_node(use.op_type, use.node.input[:2], use.node.output)
    bare.attribute.extend(use.node.attribute)
    y, *statistics = use.machine.by_body(bare, [x, ones], use.opset)
    scaled = each(Real.multiply, y.elements, scale.elements)
    return (each(Real.add, scaled, bias.elements) if bias else scaled), *statistics
