"""Arrays and numbers that remember how they follow from an instance's constants.

A pattern's code runs on them as on the real ones. Each test of such a number becomes a condition of
the path. Wherever a real number is needed, the constants behind it count as only sampled.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_array = np.array  # While a pattern is traced, numpy's own name leads to `converted`.


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """An elementwise operator on terms and numbers; or, with none, a constant's name and place."""

    op_type: str
    operands: tuple[Any, ...]

    def __add__(self, other: Any) -> "Term":  # For numpy's sums and products.
        return Term("Add", (self, other))

    def __mul__(self, other: Any) -> "Term":
        return Term("Mul", (self, other))

    __radd__, __rmul__ = __add__, __mul__


def leaves(terms: Any) -> Iterator[Term]:
    pending, seen = [t for t in np.ravel(terms) if isinstance(t, Term)], set[Term]()
    while pending:
        if (term := pending.pop()) not in seen:
            seen.add(term)
            pending += (operand for operand in term.operands if isinstance(operand, Term))
            yield from () if term.op_type else [term]


class Branch(NamedTuple):
    condition: Term
    holds: bool
    place: str


@dataclass
class Path:
    """`where` gives the line of the pattern's code that is running."""

    where: Callable[[], str]
    branches: list[Branch] = field(default_factory=list)
    sampled: dict[str, str] = field(default_factory=dict)  # For each constant, the line.

    def sample(self, terms: Any) -> None:
        place = self.where()
        self.sampled = {leaf.operands[0]: place for leaf in leaves(terms)} | self.sampled


class Traced:
    """`value` is the real array or number, and `terms` an array of objects of its shape."""

    __slots__ = ("path", "terms", "value")

    def __init__(self, path: Path, value: Any, terms: Any) -> None:
        self.path, self.value, self.terms = path, value, _array(terms, object)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # For `isinstance`.
        return type(self.value)

    def real(self) -> Any:
        if np.result_type(self.value).kind != "b":
            self.path.sample(self.terms)
            return self.value
        for term, holds in zip(self.terms.flat, np.ravel(self.value).tolist()):
            if isinstance(term, Term):
                self.path.branches.append(Branch(term, holds, self.path.where()))
        return self.value

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        if name in ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size"):
            return found
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "T":
            return np.transpose(self)
        if name == "flat":
            return np.ravel(self)
        if name in _MOVES:
            return functools.partial(_moved, lambda a, *r, **k: getattr(a, name)(*r, **k), self)
        if getattr(np, name, None) in _FUNCTIONS:
            return functools.partial(getattr(np, name), self)
        return getattr(self.real(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *given: Any, **settings: Any) -> Any:
        if method == "__call__" and not settings:
            return _elementwise(ufunc.__name__, ufunc, *given)
        return _on_real_numbers(getattr(ufunc, method), *given, **settings)

    def __array_function__(self, function: Any, _: Any, given: Any, settings: Any) -> Any:
        if function.__name__ in _MOVES:
            return _moved(function, *given, **settings)
        if function.__name__ in ("ndim", "ones_like", "result_type", "shape", "size", "zeros_like"):
            return function(*_mapped(_value, given), **settings)
        if function in _FUNCTIONS and not settings.keys() - {
            "axis",
            "keepdims",
            "initial",
            "rtol",
            "atol",
        }:
            return _FUNCTIONS[function](*given, **settings)
        return _on_real_numbers(function, *given, **settings)

    def __array__(self, *given: Any, **settings: Any) -> Any:
        return _array(self.real(), *given, **settings)

    def __getitem__(self, index: Any) -> Any:
        return _moved(operator.getitem, self, index)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(_on_real_numbers(bool, _truth(self)))

    def __format__(self, spec: str) -> str:  # For messages, which decide nothing.
        return format(self.value, spec)

    def astype(self, dtype: Any, **_: Any) -> Any:
        return converted(self, dtype)

    def view(self) -> "Traced":
        return Traced(self.path, self.value.view(), self.terms)

    def item(self, *index: Any) -> Any:
        return _traced(self.path, self.value.item(*index), self.terms.item(*index))

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.terms.ndim else self.item()


def _mapped(function: Callable[[Any], Any], given: Any) -> Any:
    if type(given) in (list, tuple):
        return type(given)(_mapped(function, item) for item in given)
    return function(given) if type(given) is Traced else given


def _value(given: Traced) -> Any:
    return given.value


def split(given: Any) -> tuple[Path | None, Any, Any]:
    """The path of whatever is traced in some lists, and those with values, and with terms."""
    paths: list[Path] = []
    _mapped(lambda one: paths.append(one.path), given)
    terms = _mapped(lambda one: one.terms if one.terms.ndim else one.terms.item(), given)
    return next(iter(paths), None), _mapped(_value, given), terms


def _traced(path: Path | None, value: Any, terms: Any) -> Any:
    is_symbolic = any(isinstance(term, Term) for term in _array(terms, object).flat)
    return Traced(path, value, terms) if path and is_symbolic else value


def _on_real_numbers(function: Callable[..., Any], *given: Any, **settings: Any) -> Any:
    return function(
        *_mapped(Traced.real, given), **{k: _mapped(Traced.real, v) for k, v in settings.items()}
    )


def converted(
    given: Any, dtype: Any = None, *rest: Any, plain: Any = _array, **settings: Any
) -> Any:
    """As `np.array`. Rounding a float changes no term."""
    path, values, terms = split(given)
    value = plain(values, dtype, *rest, **settings)
    if path is None:
        return value
    if value.dtype.kind == "b":
        return _traced(path, value, split(_truth(Traced(path, _array(values), terms)))[2])
    if value.dtype.kind != "f" and not {value.dtype.kind, _array(values).dtype.kind} <= {*"biu"}:
        path.sample(_array(terms, object))
        return value
    return _traced(path, value, _array(terms, object).reshape(value.shape))


def _truth(given: Any) -> Any:
    return given if np.result_type(given).kind == "b" else given != 0


def _moved(function: Callable[..., Any], first: Any, *given: Any, **settings: Any) -> Any:
    """For a function that only moves, adds and multiplies the elements of its first argument."""
    path, values, terms = split(first)
    rest = _mapped(Traced.real, given)
    if path is None or "dtype" in settings or "out" in settings:
        return _on_real_numbers(function, first, *rest, **settings)
    terms = _mapped(lambda one: one.terms, first)
    value, terms = function(values, *rest, **settings), function(terms, *rest, **settings)
    if isinstance(value, list | tuple):
        return [_traced(path, *pair) for pair in zip(value, terms)]
    return _traced(path, value, terms)


def _elementwise(name: str, plain: Callable[..., Any], *given: Any) -> Any:
    if any(getattr(one, "__array_ufunc__", True) is None for one in given):
        return NotImplemented  # A tensor of the rule, or a weight.
    path, values, terms = split(given)
    value, kinds = plain(*values), {_array(one).dtype.kind for one in values}
    if name in ("isfinite", "isinf", "isnan") or kinds - {*"biuf"}:
        return value  # A symbol stands for a finite number.
    op_type, kind = _OPERATORS.get(name), np.result_type(value).kind
    is_covered = (
        kinds == {"b"} if op_type in ("And", "Or", "Not") else kind == "f" or op_type in _TESTS
    )
    if op_type is None or not is_covered or not np.isfinite(value).all():
        return _on_real_numbers(plain, *given)

    def term(*operands: Any) -> Any:
        *operands, result = operands  # type: ignore[assignment]
        is_trivial = op_type == "Equal" and operands[0] is operands[1]
        if is_trivial or not any(isinstance(operand, Term) for operand in operands):
            return result
        made = Term(op_type, tuple(operands))
        return Term("Not", (made,)) if name == "not_equal" else made

    if name == "matmul":
        return _traced(path, value, np.matmul(*(_array(one, object) for one in terms)))
    each = np.frompyfunc(term, len(given) + 1, 1)
    return _traced(path, value, each(*(_array(one, object) for one in (*terms, value))))


def _reduced(function: Any, op_type: str, given: Any, *rest: Any, **settings: Any) -> Any:
    given = _truth(converted(given)) if op_type in ("And", "Or") else converted(given)
    path, values, terms = split(given)
    value = function(values, *rest, **settings)
    if path is None:
        return value
    join = np.frompyfunc(lambda a, b: Term(op_type, (a, b)), 2, 1, identity=None)
    axis = rest[0] if rest else settings.get("axis")
    start = {"initial": settings["initial"]} if "initial" in settings else {}
    return _traced(
        path, value, np.reshape(join.reduce(_array(terms, object), axis, **start), np.shape(value))
    )


def _is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = converted(a, float), converted(b, float)
    return abs(a - b) <= atol + rtol * abs(b) if np.isfinite(b).all() else a == b


def _chosen(*given: Any) -> Any:
    if len(given) != 3:
        return _on_real_numbers(np.where, *given)
    (path, values, terms), condition = split(given[1:]), _on_real_numbers(_array, _truth(given[0]))
    return _traced(
        path, np.where(condition, *values), np.where(condition, *(_array(t, object) for t in terms))
    )


_TESTS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "sign": "Sign",
    "reciprocal": "Reciprocal",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "floor": "Floor",
    "ceil": "Ceil",
    "rint": "Round",
    "maximum": "Max",
    "minimum": "Min",
    "matmul": "MatMul",
    "equal": "Equal",
    "not_equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
}
_MOVES = {
    *("broadcast_to", "concatenate", "copy", "diag", "expand_dims", "flatten", "flip", "moveaxis"),
    *("ravel", "repeat", "reshape", "resize", "roll", "split", "squeeze", "stack", "sum"),
    *("swapaxes", "take", "tile", "transpose", "tril", "triu"),
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{f: functools.partial(_reduced, f, n) for f, n in {np.all: "And", np.any: "Or"}.items()},
    **{f: functools.partial(_reduced, f, n) for f, n in {np.max: "Max", np.min: "Min"}.items()},
    np.allclose: lambda *given, **settings: bool(np.all(_is_close(*given, **settings))),
    np.array_equal: lambda a, b: np.shape(a) == np.shape(b) and bool(np.all(np.equal(a, b))),
    np.isclose: _is_close,
    np.where: _chosen,
}


def _define_operators() -> None:
    def method(ufunc: str, plain: Any, step: int) -> Callable[..., Any]:
        return lambda *given: _elementwise(ufunc, plain, *given[::step])

    both = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
    both |= {"matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or"}
    both |= dict.fromkeys(("floordiv", "mod", "xor", "lshift", "rshift"), "")
    one = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
    one |= {"ge": "greater_equal", "neg": "negative", "abs": "absolute", "invert": "invert"}
    for name, ufunc in (both | one).items():
        setattr(Traced, f"__{name}__", method(ufunc, plain := getattr(operator, f"__{name}__"), 1))
        if name in both:
            setattr(Traced, f"__r{name}__", method(ufunc, plain, -1))
    for plain in (float, int, hash, round, repr, str, operator.index):
        setattr(
            Traced,
            f"__{plain.__name__}__",
            functools.partialmethod(lambda *a, f=plain: _on_real_numbers(f, *a)),
        )


_define_operators()
