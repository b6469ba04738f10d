"""What Python's operators mean in a rule. The table in the docs is made from this one."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._rewrite.patterns.expressions import Choice, Tensor
from onnxhone._rewrite.patterns.vocabulary import op

__all__ = ["END", "TABLE", "op"]

END = 2**63 - 1


class Syntax(NamedTuple):
    python: str
    meaning: str
    method: str
    build: Callable[..., Any] | None = None  # None: no graph meaning; `meaning` says what to write.
    reflected: bool = False


def _by_type(test: Callable[[ir.DataType], bool], yes: Any, no: Any, *operands: Any) -> Choice:
    return Choice([yes, no], lambda dtype: 0 if test(dtype) else 1, operands)


def _logical(name: str) -> Callable[..., Choice]:
    return lambda *operands: _by_type(
        lambda dtype: dtype == ir.DataType.BOOL,
        getattr(op, name)(*operands),
        getattr(op, f"Bitwise{name}")(*operands),
        *operands,
    )


def _floor_divide(x: Any, y: Any) -> Choice:
    whole = op.Div(op.Sub(x, op.Mod(x, y)), y)
    return _by_type(ir.DataType.is_floating_point, op.Floor(op.Div(x, y)), whole, x, y)


def _modulo(x: Any, y: Any) -> Choice:
    real = op.Sub(x, op.Mul(op.Floor(op.Div(x, y)), y))
    return _by_type(ir.DataType.is_floating_point, real, op.Mod(x, y), x, y)


def _index(x: Any, index: Any) -> Any:
    items = list(index) if isinstance(index, tuple) else [index]
    dots = next((i for i, item in enumerate(items) if item is ...), len(items))
    axes = [*range(dots), None, *range(dots + 1 - len(items), 0)]
    placed = [(axis, item) for axis, item in zip(axes, items) if axis is not None]
    picks = [(axis, item) for axis, item in placed if not isinstance(item, slice)]
    if any(item is None or item is ... for _, item in picks):
        raise Error("an index in a rule has no None and one `...` at most; write op.Unsqueeze")
    if len(picks) > 1 and not all(isinstance(item, int) for _, item in picks):
        raise Error("a rule indexes with a tensor along one axis only; write op.GatherND")
    cuts = [(axis, item) for axis, item in placed if isinstance(item, slice) and _cuts(item)]
    if cuts:
        x = _slice(x, cuts)
    for axis, item in sorted(picks, key=lambda pick: -abs(pick[0])):
        x = op.Gather(x, item, axis=axis)
    return x


def _cuts(item: slice) -> bool:
    return any(part is not None for part in (item.start, item.stop, item.step))


def _slice(x: Any, cuts: list[tuple[int, slice]]) -> Any:
    def column(parts: list[Any]) -> Any:
        if not any(isinstance(part, Tensor) for part in parts):
            return parts
        if len(parts) > 1:
            raise Error("a rule slices with tensors along one axis only; write op.Slice")
        return parts[0]

    back = [isinstance(cut.step, int) and cut.step < 0 for _, cut in cuts]
    starts = [(-1 if b else 0) if c.start is None else c.start for (_, c), b in zip(cuts, back)]
    ends = [(-END if b else END) if c.stop is None else c.stop for (_, c), b in zip(cuts, back)]
    steps = [1 if cut.step is None else cut.step for _, cut in cuts]
    return op.Slice(x, column(starts), column(ends), [axis for axis, _ in cuts], column(steps))


def _binary(python: str, method: str, op_type: str, reflected: bool = True) -> Syntax:
    return Syntax(f"x {python} y", op_type, method, getattr(op, op_type), reflected)


TABLE = (
    _binary("+", "add", "Add"),
    _binary("-", "sub", "Sub"),
    _binary("*", "mul", "Mul"),
    _binary("/", "truediv", "Div"),
    Syntax(
        "x // y", "Floor(x / y); for integers, (x - x % y) / y", "floordiv", _floor_divide, True
    ),
    Syntax("x % y", "Mod; for floats, x - Floor(x / y) * y", "mod", _modulo, True),
    _binary("**", "pow", "Pow"),
    _binary("@", "matmul", "MatMul"),
    Syntax(
        "x << y", "BitShift, left", "lshift", lambda *xs: op.BitShift(*xs, direction="LEFT"), True
    ),
    Syntax(
        "x >> y", "BitShift, right", "rshift", lambda *xs: op.BitShift(*xs, direction="RIGHT"), True
    ),
    Syntax("x & y", "And; for integers, BitwiseAnd", "and", _logical("And"), True),
    Syntax("x | y", "Or; for integers, BitwiseOr", "or", _logical("Or"), True),
    Syntax("x ^ y", "Xor; for integers, BitwiseXor", "xor", _logical("Xor"), True),
    Syntax("~x", "Not; for integers, BitwiseNot", "invert", _logical("Not")),
    Syntax("-x", "Neg", "neg", op.Neg),
    Syntax("+x", "x itself", "pos", lambda x: x),
    _binary("==", "eq", "Equal", reflected=False),
    Syntax("x != y", "Not(Equal)", "ne", lambda x, y: op.Not(op.Equal(x, y))),
    _binary("<", "lt", "Less", reflected=False),
    _binary("<=", "le", "LessOrEqual", reflected=False),
    _binary(">", "gt", "Greater", reflected=False),
    _binary(">=", "ge", "GreaterOrEqual", reflected=False),
    Syntax("x[i], x[..., a:b:c]", "Gather, Slice", "getitem", _index),
    Syntax("abs(x)", "Abs", "abs", op.Abs),
    Syntax("math.floor(x)", "Floor", "floor", op.Floor),
    Syntax("math.ceil(x)", "Ceil", "ceil", op.Ceil),
    Syntax("and, or, not, if x", "write &, |, ~ or op.Where; in a guard, ask g", "bool"),
    Syntax("y in x", "write op.Equal and op.ReduceMax", "contains"),
    Syntax("len(x)", "write op.Shape(x), or g.get_shape(x) in a guard", "len"),
    Syntax("for y in x", "write x[0], x[1], or op.Split(x, outputs=2)", "iter"),
)


def _install(entry: Syntax) -> None:
    def refuse(*_: Any) -> NoReturn:
        raise Error(f"`{entry.python}` has no meaning for a value in a rule: {entry.meaning}")

    build = entry.build or refuse
    setattr(Tensor, f"__{entry.method}__", lambda *operands: build(*operands))
    if entry.reflected:
        setattr(Tensor, f"__r{entry.method}__", lambda x, y: build(y, x))


for _entry in TABLE:
    _install(_entry)
