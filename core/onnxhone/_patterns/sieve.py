"""A quick test of whether a value can match an expression, made once for each expression.

It looks at operators, constants and uses a few nodes deep, and binds nothing. Most tries end here.
"""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph.queries import Graph
from onnxhone._operators.custom import operator_key
from onnxhone._operators.signatures import MOVED
from onnxhone._patterns.expressions import Application, Capture, Chain, Choice, Marked, Output
from onnxhone._patterns.extractors import Extractor

Test = Callable[[Graph, ir.Value | None], bool]
_DEPTH = 6


def sieve(expr: Any) -> Test:
    found = vars(expr).get("_sieve")
    if found is None:
        found = vars(expr)["_sieve"] = _test(expr, _DEPTH, {}) or (lambda g, value: True)
    return found  # type: ignore[no-any-return]


def _test(expr: Any, depth: int, made: dict[tuple[Application, int], Test]) -> Test | None:
    """None where anything may match."""
    if isinstance(expr, Choice):
        options = [_test(option, depth, made) for option in expr.options]
        return None if None in options else _any(options)
    if isinstance(expr, Marked):
        inner = _test(expr.inner, depth, made)
        if not expr.alone:
            return inner
        return lambda g, x: (not inner or inner(g, x)) and not (x and g.is_used_more_than_once(x))
    if isinstance(expr, Chain):
        start, names = _test(expr.inner, depth, made), expr.step.operators
        if start is None and not expr.least:
            return None
        return lambda g, x: bool(
            g.node_before(x, *names) or (not expr.least and start and start(g, x))
        )
    if isinstance(expr, Output):
        key = expr.application, depth
        if depth and key not in made:
            made[key] = _node(expr.application, depth, made)
        return made.get(key)
    if isinstance(expr, Capture):
        return _is_constant if expr.kind.constant else None
    if isinstance(expr, int | float):
        return lambda g, x: x is None or g.is_constant_scalar(x, expr)
    return None if expr is None else _is_constant


def _is_constant(g: Graph, value: ir.Value | None) -> bool:
    return value is None or value in g._knowledge.constants


def _any(options: list[Any]) -> Test:
    def test(g: Graph, value: ir.Value | None) -> bool:
        for option in options:  # noqa: SIM110 (a generator would double the time)
            if option(g, value):
                return True
        return False

    return test


def _node(a: Application, depth: int, made: dict[tuple[Application, int], Test]) -> Test:
    types, via = {operator_key(name)[1] for name in a.operators}, a.via
    inputs = [] if a.variadic else a.inputs
    if isinstance(via, Extractor):  # Its first field is some input of the node.
        inputs = inputs[: via.shallow]
    # Some opsets hold these operands in attributes, which are compared otherwise.
    literal = [
        i and not isinstance(e, Output | Marked) and not types.isdisjoint(MOVED)
        for i, e in enumerate(inputs)
    ]
    tests = [(i, _test(e, depth - 1, made)) for i, e in enumerate(inputs) if not literal[i]]
    parts = [(i, test) for i, test in tests if test is not None]
    anywhere, turns = isinstance(via, Extractor), {*ops.COMMUTATIVE, *ops.MIRRORED}

    def test(g: Graph, value: ir.Value | None) -> bool:
        node = value.producer() if value is not None else None
        if node is None or node.op_type not in types:
            return False
        if not parts:
            return True
        given = node.inputs
        if anywhere:
            return any(parts[0][1](g, x) for x in given)
        count = len(given)
        for position, part in parts:
            if not part(g, given[position] if position < count else None):
                break
        else:
            return True
        if count != 2 or node.op_type not in turns:
            return False
        for position, part in parts:
            if not part(g, given[1 - position] if position < 2 else None):
                return False
        return True

    return test
