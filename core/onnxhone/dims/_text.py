"""Sizes as text. Python's parser reads it; nothing is ever evaluated."""

import ast
import functools
import operator
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from onnxhone._errors import Error
from onnxhone.dims._algebra import Size, maximum, minimum, symbol

_BINARY: dict[type[ast.AST], Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS = {"min": minimum, "max": maximum, "Min": minimum, "Max": maximum}
_NAME = re.compile(r"\b[^\W\d]\w*\b(?!\s*\()")
_CHARACTERS = re.compile(r"[\w\s+\-*/%(),]+")
_LONGEST = 2000


def parse(expr: str) -> Size:
    """The size that `expr` stands for: names and integers with + - * // %, min and max."""
    size = _simplified(expr, {})
    if size is None:
        raise Error(f"{expr!r} is not an expression of sizes")
    return size


def parse_expression_tokens(expr: str) -> set[str]:
    """The names in `expr`, or `{expr}` if it does not parse."""
    return set(_NAME.findall(expr)) if _tree(expr) else {expr}


def rename_expression(expr: str, mapping: Mapping[str, str]) -> str:
    """`expr` without spaces and with names replaced. Text that does not parse is one name."""
    if not _tree(expr) or expr in mapping:
        return mapping.get(expr, expr)

    def renamed(found: re.Match[str]) -> str:
        new = mapping.get(found[0], found[0])
        return new if new.isidentifier() or new.isdigit() else f"({''.join(new.split())})"

    return _NAME.sub(renamed, "".join(expr.split()))


def rename_dynamic_expression(expression: str, replacements: Mapping[str, str]) -> str:
    """`expression` renamed and simplified, without spaces; unchanged if it does not parse."""
    sizes: dict[str, Size] = {}
    for name in parse_expression_tokens(expression) & replacements.keys():
        size = _simplified(str(replacements[name]), {})
        sizes[name] = symbol(replacements[name]) if size is None else size
    size = _simplified(expression, sizes)
    return expression if size is None else str(size)


def rename_dynamic_dimensions(
    constraints: Mapping[str, Iterable[str]], original: Iterable[str], ban_prefix: str = "DYN"
) -> dict[str, str]:
    """Map each name to the alphabetically first of the `original` names that it equals.

    Originals map to themselves, a name with the banned prefix is no other name's target, and a
    name that equals no original is left out.
    """
    equal = defaultdict[str, set[str]](set)
    for name, others in constraints.items():
        for other in others:
            equal[name].add(other)
            equal[other].add(name)
    renamed = {name: name for name in sorted(original)}
    seen = set[str]()
    for target in [name for name in renamed if not (ban_prefix and name.startswith(ban_prefix))]:
        reached = [target]
        while reached:
            name = reached.pop()
            if name not in seen:
                seen.add(name)
                renamed.setdefault(name, target)
                reached += sorted(equal[name])
    return renamed


def _tree(expr: str) -> ast.expr | None:
    """The syntax tree of `expr` with its names numbered, so that `in` or `lambda` can be one."""
    if not isinstance(expr, str):
        raise TypeError(f"an expression is a string, not {type(expr).__name__}")
    if len(expr) > _LONGEST or not _CHARACTERS.fullmatch(expr):
        return None
    numbers = {name: number for number, name in enumerate(_NAME.findall(expr))}
    numbered = _NAME.sub(lambda found: f"_{numbers[found[0]]}", " ".join(expr.split()))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            tree = ast.parse(numbered, mode="eval").body
        return tree if _is_size(tree) else None
    except (SyntaxError, RecursionError, MemoryError):
        return None


def _is_size(tree: ast.expr) -> bool:
    match tree:
        case ast.Constant(value=int()) | ast.Name():
            return True
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            return _is_size(tree.operand)
        case ast.BinOp():
            return type(tree.op) in _BINARY and _is_size(tree.left) and _is_size(tree.right)
        case ast.Call(func=ast.Name(id=name), args=[_, _, *_], keywords=[]):
            return name in _FUNCTIONS and all(map(_is_size, tree.args))
    return False


def _simplified(expr: str, sizes: Mapping[str, Size]) -> Size | None:
    names = _NAME.findall(expr)

    def build(tree: ast.expr) -> Size:
        match tree:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name():
                name = names[int(tree.id[1:])]
                return sizes.get(name, symbol(name))
            case ast.UnaryOp():
                return build(tree.operand) * (-1 if isinstance(tree.op, ast.USub) else 1)
            case ast.BinOp():
                return _BINARY[type(tree.op)](build(tree.left), build(tree.right))
            case ast.Call(func=ast.Name(id=name)):
                return functools.reduce(_FUNCTIONS[name], map(build, tree.args))
        raise AssertionError("_is_size admits nothing else")

    tree = _tree(expr)
    try:
        return None if tree is None else build(tree)
    except (ArithmeticError, RecursionError):
        return None
