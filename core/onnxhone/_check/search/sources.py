"""A pattern's source, and the parts of it that cannot make a rewrite wrong."""

import ast
import functools
import linecache
from typing import Any

_KEYWORDS = {"benefit", "only_if_smaller", "remedy", "strict"}


@functools.cache
def source_of(file: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(file)))


@functools.cache
def aside(file: str) -> set[ast.AST]:
    """What gives up, or speaks of profit or precision, and the statements that only serve those."""
    nodes = list(ast.walk(source_of(file)))
    found = {node for node in nodes if _gives_up(node) or _is_soft(node)}
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        statements = (node for node in ast.walk(function) if isinstance(node, ast.stmt))
        for statement in sorted(statements, key=lambda node: -node.lineno):
            if _only_serves(statement, function, found):
                found.add(statement)
    return found


def _called(node: Any) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "id", "") or getattr(function, "attr", "")


def _gives_up(node: ast.AST) -> bool:
    return _called(node) == "none" or isinstance(node, ast.Assert | ast.Raise)


def _is_soft(node: Any) -> bool:
    if isinstance(node, ast.keyword):
        return node.arg in _KEYWORDS
    is_rounding = _called(node) == "require" and any(k.arg == "rounding" for k in node.keywords)
    return is_rounding or _called(node) == "prefer"


def _only_serves(statement: ast.stmt, function: ast.AST, others: set[ast.AST]) -> bool:
    match statement:
        case ast.Expr(value):
            return _is_soft(value)
        case ast.If(_, body, otherwise):
            return all(one in others and not _gives_up(one) for one in (*body, *otherwise))
        case ast.Assign(targets):
            parts = [part for target in targets for part in ast.walk(target)]
            if any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
                return False
            names = {part.id for part in parts if isinstance(part, ast.Name)}
            uses = {n for n in ast.walk(function) if isinstance(n, ast.Name) and n.id in names}
            uses -= {*ast.walk(statement)}
            return bool(uses) and uses <= {node for one in others for node in ast.walk(one)}
    return False
