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


def called(node: Any) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "id", "") or getattr(function, "attr", "")


def _gives_up(node: ast.AST) -> bool:
    return called(node) == "none" or isinstance(node, ast.Assert | ast.Raise)


def _is_soft(node: Any) -> bool:
    if isinstance(node, ast.keyword):
        return node.arg in _KEYWORDS
    is_rounding = called(node) == "require" and any(k.arg == "rounding" for k in node.keywords)
    return is_rounding or called(node) == "prefer"


def _only_serves(statement: ast.stmt, function: ast.AST, others: set[ast.AST]) -> bool:
    match statement:
        case ast.Expr(value):
            return _is_soft(value)
        case ast.If(_, body, otherwise):
            return all(one in others and not _gives_up(one) for one in (*body, *otherwise))
        case ast.Assign() if names := _assigned(statement):
            nodes = list(ast.walk(function))
            uses = {node for node in nodes if isinstance(node, ast.Name) and node.id in names}
            uses -= {n for one in nodes if _assigned(one) == names for n in ast.walk(one)}
            return bool(uses) and uses <= {node for one in others for node in ast.walk(one)}
    return False


def _assigned(node: ast.AST) -> set[str]:
    """The names that a statement sets, if that is all that it sets."""
    targets = node.targets if isinstance(node, ast.Assign) else []
    parts = [part for target in targets for part in ast.walk(target)]
    is_plain = not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)
    return {part.id for part in parts if isinstance(part, ast.Name) and is_plain}
