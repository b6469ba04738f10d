"""Small slips, planted one at a time in a pattern's code as it stands in memory."""

import __future__

import ast
import contextlib
import copy
import gc
from collections import defaultdict
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from onnxhone._check.search.coverage import Line
from onnxhone._check.search.sources import aside, called, source_of

_OTHER: dict[Any, Any] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    "min": "max",
    "max": "min",
    "all": "any",
    "any": "all",
}
# These are evaluated once, as a function is defined.
_FIXED = {"annotation", "decorator_list", "defaults", "kw_defaults", "returns"}


class Mutant(NamedTuple):
    """`lines` are those of its statement. `steps` lead from the module to the changed node."""

    place: Line
    column: int
    text: str
    lines: range
    steps: tuple[tuple[str, int | None], ...]
    new: ast.AST

    @property
    def key(self) -> tuple[Any, ...]:
        return self.place, self.column, self.text


def mutants(codes: Collection[CodeType]) -> Iterator[Mutant]:
    """Of the functions that have this code."""
    for file in sorted({code.co_filename for code in codes}):
        own = {n for code in codes if code.co_filename == file for *_, n in code.co_lines()}
        for steps, node, statement in _nodes(source_of(file), aside(file)):
            lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
            for new in _changed(node) if node.lineno in own else ():
                text = f"{_short(new)} for {_short(node)}"
                yield Mutant(Line(file, node.lineno), node.col_offset, text, lines, steps, new)


def _nodes(
    node: Any,
    but: Collection[ast.AST],
    steps: Any = (),
    statement: Any = None,
    is_inside: bool = False,
) -> Iterator[Any]:
    """The expressions in functions, each with the way to it and its statement."""
    statement = node if isinstance(node, ast.stmt) else statement
    if node in but or isinstance(node, ast.JoinedStr):
        return
    if is_inside and isinstance(node, ast.expr | ast.AugAssign):
        yield steps, node, statement
    if _number(node) is not None:
        return
    is_inside = is_inside or isinstance(node, ast.FunctionDef | ast.Lambda)
    for name, held in ast.iter_fields(node):
        for index, child in enumerate(held) if isinstance(held, list) else [(None, held)]:
            if isinstance(child, ast.AST) and name not in _FIXED:
                yield from _nodes(child, but, (*steps, (name, index)), statement, is_inside)


def _changed(node: Any) -> Iterator[Any]:
    def but(**fields: Any) -> Any:
        vars(made := copy.copy(node)).update(fields)
        return made

    if (number := _number(node)) is not None:
        other = not number if isinstance(number, bool) else number + 1
        yield ast.copy_location(ast.Constant(other), node)
    elif type(getattr(node, "op", None)) in _OTHER:
        yield but(op=_OTHER[type(node.op)]())
    elif isinstance(node, ast.UnaryOp):
        yield node.operand
    elif isinstance(node, ast.Compare):
        for index, old in enumerate(node.ops):
            yield but(ops=[*node.ops[:index], _OTHER[type(old)](), *node.ops[index + 1 :]])
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        if node.func.id == "require":
            yield but(args=[ast.copy_location(ast.Constant(True), node), *node.args[1:]])
        elif node.func.id in _OTHER:
            yield but(func=ast.copy_location(ast.Name(_OTHER[node.func.id], ast.Load()), node))


def _number(node: Any) -> float | None:
    """A literal with its sign."""
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    return None


def _short(node: Any) -> str:
    text = ast.unparse(node.args[0] if called(node) == "require" else node)
    return f"`{text if len(text) < 70 else text[:66] + ' ...'}`"


@contextlib.contextmanager
def planted(some: Collection[Mutant], functions: Collection[FunctionType]) -> Iterator[None]:
    """Meanwhile, the `functions` run the code of these mutants, each of another statement."""
    changed, codes = dict[tuple[str, int], Any](), defaultdict[Any, list[CodeType]](list)
    for mutant in some:
        file, index = place = mutant.place.file, mutant.steps[0][1] or 0
        old = changed.get(place, source_of(file).body[index])
        changed[place] = _replaced(old, mutant.steps[1:], mutant.new)
    for (file, _), statement in changed.items():
        flags = __future__.annotations.compiler_flag
        module = compile(ast.Module([statement], []), file, "exec", flags, dont_inherit=True)
        for code in _nested(module):
            codes[_identity(code)].append(code)
    before = {f: f.__code__ for f in functions if len(codes.get(_identity(f.__code__), ())) == 1}
    try:
        for function, code in before.items():
            (function.__code__,) = codes[_identity(code)]
        yield
    finally:
        for function, code in before.items():
            function.__code__ = code


def live_functions(files: Collection[str]) -> list[FunctionType]:
    every = (thing for thing in gc.get_objects() if type(thing) is FunctionType)
    return [function for function in every if function.__code__.co_filename in files]


def _replaced(node: Any, steps: Any, new: ast.AST) -> Any:
    if not steps:
        return new
    (name, index), made = steps[0], copy.copy(node)
    held = getattr(node, name)
    inner = _replaced(held if index is None else held[index], steps[1:], new)
    setattr(made, name, inner if index is None else [*held[:index], inner, *held[index + 1 :]])
    return made


def _nested(code: CodeType) -> Iterator[CodeType]:
    for inner in (one for one in code.co_consts if isinstance(one, CodeType)):
        yield from (inner, *_nested(inner))


def _identity(code: CodeType) -> tuple[Any, ...]:
    """The arguments tell two lambdas on one line apart."""
    arguments = code.co_varnames[: code.co_argcount]
    return code.co_filename, code.co_firstlineno, code.co_name, code.co_freevars, arguments
