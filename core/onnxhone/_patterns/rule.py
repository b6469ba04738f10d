"""`@rule`: a pattern written as the expression to find and a body that gives its replacement."""

import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone._errors import Error, suggestion
from onnxhone._graph.builder import Builder
from onnxhone._graph.policy import DeclinedError, InvalidRewriteError
from onnxhone._graph.queries import Graph, UnknownError
from onnxhone._patterns import scripts
from onnxhone._patterns.expressions import (
    REST,
    Application,
    Bound,
    Capture,
    Choice,
    Expr,
    Output,
    op,
)
from onnxhone._patterns.matching import FLATTENING, MIRRORED, Bindings, Matcher
from onnxhone._patterns.nearby import REACH, could_read, holds_number, needed
from onnxhone._patterns.protocol import (
    MatchResult,
    Miss,
    PatternOptimization,
    Priority,
    UnmetError,
    first_line,
    listener,
)

_MOST_READINGS = 256  # Ways to match one root that are put to the body.


def rule(
    find: Callable[..., Any],
    *,
    priority: int = Priority.NORMALIZE,
    min_opset: int = 0,
    only_if_smaller: bool = False,
) -> Callable[[Callable[..., Any]], PatternOptimization]:
    """Make a pattern of the expression that `find` returns and the decorated function.

    The function gets the captures that it names, and `g` if it names that. It returns what replaces
    the expression, after any number of `require` guards.
    """
    return lambda body: Rule(find, body, priority, min_opset, only_if_smaller)


class Rule(PatternOptimization):
    def __init__(
        self,
        find: Callable[..., Any],
        body: Callable[..., Any],
        priority: int,
        min_opset: int,
        only_if_smaller: bool,
    ) -> None:
        self.priority, self.min_opset, self._only_if_smaller = priority, min_opset, only_if_smaller
        self._name, self.__doc__ = scripts.name_of(body), scripts.docstring_of(body)
        captures, self._outputs = _trace(scripts.as_function(find))
        self._body = scripts.as_function(body, captures)
        self._parameters = list(inspect.signature(self._body).parameters.values())
        for name in {parameter.name for parameter in self._parameters} - {"g", *captures}:
            raise Error(
                f"rule {self._name}: the pattern captures no {name!r}{suggestion(name, captures)}"
            )
        _check_operator_names(self._body)
        roots = [_roots(output) for output in self._outputs]
        if not roots or not all(roots):
            raise Error(f"rule {self._name}: the pattern must end in an operator")
        self.roots = tuple(dict.fromkeys(roots[0]))
        self._size = len({part for output in self._outputs for part in _applications(output)})
        needs = needed(self._outputs[0], REACH + 1)
        self._operators = frozenset(need for need in needs if isinstance(need, str))
        self._numbers = [need for need in needs if not isinstance(need, str)]

    @property
    def name(self) -> str:
        return self._name

    def _origin(self) -> str:
        return self._location()

    def _identity(self) -> str:
        return first_line(self.__doc__)

    def _reads(self, operands: tuple[str, ...]) -> bool:
        """Whether a match is possible at a root whose inputs come from these operators."""
        return could_read(self._outputs[0], operands)

    def _admits(self, nearby: frozenset[Any]) -> bool:
        """Whether a match is possible, given the operators and numbers just upstream of a root."""
        return self._operators <= nearby and all(holds_number(nearby, n) for n in self._numbers)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        listen = listener.get()
        matcher, unmet = Matcher(g, listen is not None), None
        for _, (found, olds) in zip(range(_MOST_READINGS), matcher.search(self._outputs, node)):
            try:
                result = self._call_body(g, found)
            except UnmetError as error:
                unmet = unmet or (str(error), error.location)
            except UnknownError as error:
                unmet = unmet or (str(error), self._location())
            else:
                if result is None:
                    unmet = unmet or ("the body returned None", self._location())
                    continue
                nodes = dict.fromkeys(n for key, n in found.items() if isinstance(key, Application))
                apply = functools.partial(_stage, olds, result)
                return MatchResult(
                    self, reversed(nodes), apply, only_if_smaller=self._only_if_smaller
                )
        if listen is not None and unmet:
            listen(Miss(node, *unmet, self._size, self._size))
        elif listen is not None and matcher.furthest:
            reached, reason, where = matcher.furthest
            listen(Miss(node, reason, where or self._location(), reached, self._size))
        return None

    def _location(self) -> str:
        return f"{self._body.__code__.co_filename}:{self._body.__code__.co_firstlineno}"

    def _call_body(self, g: Graph, found: Bindings) -> Any:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter in self._parameters:
            name = parameter.name
            given = _Queries(g) if name == "g" and name not in found else _wrapped(found.get(name))
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += given or ()
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords |= given or {}
            elif parameter.kind is parameter.KEYWORD_ONLY:
                keywords[name] = given
            else:
                positional.append(given)
        return self._body(*positional, **keywords)


class _Queries:
    """`g` for a rule's body, where values come wrapped so that operators work on them."""

    def __init__(self, g: Graph) -> None:
        self._g = g

    def __getattr__(self, name: str) -> Any:
        query = getattr(self._g, name)
        if not callable(query):
            return query
        return lambda *args, **kwargs: query(*map(_unwrapped, args), **kwargs)


def _wrapped(captured: Any) -> Any:
    if isinstance(captured, tuple):
        return tuple(map(_wrapped, captured))
    return Bound(captured) if isinstance(captured, ir.Value) else captured


def _unwrapped(argument: Any) -> Any:
    if isinstance(argument, Expr) and not isinstance(argument, Bound):
        raise Error("g answers for captured values only, not for expressions built from them")
    return argument.value if isinstance(argument, Bound) else argument


def _trace(find: Callable[..., Any]) -> tuple[list[str], Sequence[Any]]:
    parameters = inspect.signature(find).parameters.values()
    positional, keywords = [], {}
    for p in parameters:
        capture = Capture(p.name, p.default is None, p.kind is p.VAR_POSITIONAL)
        if p.kind in (p.VAR_KEYWORD, p.KEYWORD_ONLY):
            keywords[REST if p.kind is p.VAR_KEYWORD else p.name] = capture
        else:
            positional.append(capture)
    found = find(*positional, **keywords)
    return [p.name for p in parameters], found if isinstance(found, tuple | list) else [found]


def _check_operator_names(body: Callable[..., Any]) -> None:
    """The body first runs at a match, so its `op.Name` are looked up in its code now."""
    code = getattr(body, "__code__", None)
    for load, access in itertools.pairwise(dis.get_instructions(code) if code else ()):
        is_op = load.opname == "LOAD_GLOBAL" and body.__globals__.get(load.argval) is op
        if is_op and access.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            getattr(op, access.argval)


def _roots(expr: Any) -> list[str]:
    if isinstance(expr, Choice):
        roots = [_roots(option) for option in expr.options]
        return [root for some in roots for root in some] if all(roots) else []
    if not isinstance(expr, Output):
        return []
    name = expr.application.name
    return [name, MIRRORED[name]] if name in MIRRORED else [name]


def _applications(expr: Any, seen: set[Application] | None = None) -> Iterator[Application]:
    seen = set() if seen is None else seen
    if isinstance(expr, Choice):
        yield from _applications(expr.options[0], seen)
    elif isinstance(expr, Output) and expr.application not in seen:
        seen.add(expr.application)
        yield expr.application
        for operand in expr.application.inputs:
            yield from _applications(operand, seen)


def _stage(olds: list[ir.Value], result: Any, g: Builder, *_: ir.Node) -> None:
    made: dict[Application, ir.Node] = {}

    def build(expr: Any) -> Any:
        if isinstance(expr, Bound):
            # One that stands in for an attribute has no place in the graph yet.
            outside = (
                expr.value.graph is None
                and expr.value.producer() is None
                and g.is_constant(expr.value)
            )
            return g.get_computed_constant(expr.value) if outside else expr.value
        if isinstance(expr, Choice) and expr.pick is not None:
            typed = next(v for v in map(build, expr.operands) if isinstance(v, ir.Value))
            return build(expr.options[expr.pick(g.get_type(typed))])
        if isinstance(expr, Output):
            if expr.application not in made:
                made[expr.application] = make(expr.application)
            return made[expr.application].outputs[expr.index]
        if isinstance(expr, Expr):
            raise InvalidRewriteError(
                "either, optional and approx belong in the pattern, not its replacement"
            )
        return expr

    def make(a: Application) -> ir.Node:
        inputs = [build(operand) for operand in a.inputs]
        attributes = {name: build(value) for name, value in a.attributes.items()}
        if a.name in ("LessOrEqual", "GreaterOrEqual") and g.main_opset < 12:
            strictly = a.name.removesuffix("OrEqual")
            return g.make_node(
                "Or", [g.make_node(n, inputs).outputs[0] for n in (strictly, "Equal")]
            )
        flattens = a.name in FLATTENING and g.main_opset < 13
        if flattens and attributes.setdefault("axis", -1) not in (-1, g.get_rank(inputs[0]) - 1):
            raise DeclinedError(f"{a.op_type} cannot work on one inner axis in this opset")
        return g.make_node(a.op_type, inputs, a.outputs, domain=a.domain, **attributes)

    results = (
        result
        if isinstance(result, tuple) or (isinstance(result, list) and len(olds) > 1)
        else [result]
    )
    if len(results) != len(olds):
        raise InvalidRewriteError(f"the pattern has {len(olds)} outputs, its body {len(results)}")
    for old, expr in zip(olds, results):
        new = build(expr)
        if not isinstance(new, ir.Value):
            new = g.make_initializer("constant", np.asarray(new, g.get_type(old).numpy()))
        g.replace(old, new)
