"""`@rule`: a pattern written as the expression to find and a body that gives its replacement."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._errors import Error, NoMatch, suggestion
from onnxhone._graph.queries import Graph
from onnxhone._rewrite.patterns import kinds, scripts
from onnxhone._rewrite.patterns.binding import Op, Scope
from onnxhone._rewrite.patterns.expressions import (
    REST,
    Application,
    Capture,
    Chain,
    Choice,
    Marked,
    Output,
    Smaller,
    applications,
    is_whole,
)
from onnxhone._rewrite.patterns.matching import Bindings, Matcher, Step
from onnxhone._rewrite.patterns.protocol import (
    MatchResult,
    Miss,
    PatternOptimization,
    Priority,
    first_line,
    listener,
    require,
)
from onnxhone._rewrite.patterns.staging import stage
from onnxhone._rewrite.patterns.vocabulary import op

_MOST_READINGS = 256  # Ways to match one root that are put to the body.
Names = str | Sequence[str]


def rule(
    find: Callable[..., Any],
    *,
    priority: int = Priority.NORMALIZE,
    min_opset: int = 0,
    only_if_smaller: bool = False,
    benefit: float | None = None,
    assumes: Names = (),
    tolerance: float = 0.0,
    quantized: bool = False,
    as_function: str | None = None,
    name: str | None = None,
    aliases: Names = (),
    examples: Names = (),
) -> Callable[[Callable[..., Any]], PatternOptimization]:
    """Make a pattern of the expression that `find` returns and the decorated function.

    The function gets the captures that it names, as their annotations say; `g` is the graph, and
    `out` the value to replace. It returns the replacement, after any number of `require` guards.
    """

    def decorate(body: Callable[..., Any]) -> PatternOptimization:
        made = Rule(find, body, name or scripts.name_of(body))
        made.priority, made.min_opset, made.quantized = priority, min_opset, quantized
        made.assumes, made.aliases, made.examples = assumes, aliases, examples
        made.tolerance = tolerance
        made._only_if_smaller, made._benefit, made._call = only_if_smaller, benefit, as_function
        return made

    return decorate


class Rule(PatternOptimization):
    _only_if_smaller = False
    _benefit: float | None = None
    _call: str | None = None

    def __init__(self, find: Callable[..., Any], body: Callable[..., Any], name: str) -> None:
        self._name, self.__doc__, self._source = name, scripts.docstring_of(body), (find, body)
        self.__module__ = getattr(body, "function", body).__module__
        find = scripts.as_function(find)
        wanted = inspect.signature(find).parameters
        self._body = scripts.as_function(body, list(wanted))
        self._parameters = list(inspect.signature(self._body).parameters.values())
        for unknown in {parameter.name for parameter in self._parameters} - {"g", "out", *wanted}:
            raise Error(
                f"rule {name}: the pattern captures no {unknown!r}{suggestion(unknown, wanted)}"
            )
        namespace = getattr(self._body, "__globals__", {})
        asked = {p.name: kinds.kind_of(p.annotation, namespace) for p in self._parameters}
        self._captures = {
            key: Capture(
                key, asked.get(key, kinds.ANY), p.default is None, p.kind is p.VAR_POSITIONAL
            )
            for key, p in wanted.items()
        }
        self._outputs = _trace(find, list(wanted.values()), self._captures)
        _check_operator_names(self._body)
        try:
            roots = [_roots(output) for output in self._outputs]
            self._mentioned = {o for a in applications(self._outputs) for o in a.operators}
        except Error as error:
            raise Error(f"rule {name}: {error}") from None
        if not roots or not all(roots):
            raise Error(f"rule {name}: the pattern must end in an operator")
        self._whole = is_whole(self._outputs[0])
        self.roots = tuple(dict.fromkeys(roots[0]))

    @property
    def name(self) -> str:
        return self._name

    def __reduce__(self) -> Any:
        """By name, as a function is. The pattern is a lambda, which pickle cannot hold."""
        body = self._source[1]
        where = getattr(body, "function", body).__qualname__
        if getattr(sys.modules.get(self.__module__), where, None) is self:
            return where
        settings = (
            "priority",
            "min_opset",
            "quantized",
            "assumes",
            "tolerance",
            "aliases",
            "examples",
        )
        private = ("_only_if_smaller", "_benefit", "_call")
        state = {name: getattr(self, name) for name in (*settings, *private)}
        return Rule, (*self._source, self._name), state

    def _origin(self) -> str:
        return f"{self._body.__code__.co_filename}:{self._body.__code__.co_firstlineno}"

    def _file(self) -> str:
        return self._body.__code__.co_filename

    def _identity(self) -> str:
        return first_line(self.__doc__)

    def _operator_names(self) -> list[str]:
        return sorted(self._mentioned)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        listen = listener.get()
        matcher, unmet = Matcher(g, listen is not None), None
        for _, (found, olds) in zip(range(_MOST_READINGS), matcher.search(self._outputs, node)):
            try:
                result = self._call_body(g, found, tuple(olds) if self._whole else olds[0])
            except NoMatch as error:
                unmet = unmet or (str(error), error.location, error.remedy)
                continue
            if result is not None:
                return self._result(found, olds, result)
            unmet = unmet or ("the body returned None", "", "")
        if listen is not None:
            size = len(list(applications(self._outputs, first_only=True)))
            reached, reason, where = (
                (size, *unmet[:2]) if unmet else matcher.furthest or (0, "", "")
            )
            if reason:
                remedy = unmet[2] if unmet else ""
                listen(Miss(node, reason, where or self._origin(), reached, size, remedy))
        return None

    def _result(self, found: Bindings, olds: list[ir.Value], result: Any) -> MatchResult:
        nodes: list[ir.Node] = []
        for key, held in found.items():
            if isinstance(key, Chain):
                nodes += held[::-1]
            elif isinstance(key, Application) and not key.shared:
                nodes.append(held)
        smaller = isinstance(result, Smaller)
        result = result.result if smaller else result
        if self._whole:  # The body may give more outputs than this node has or uses.
            news = result if isinstance(result, tuple | list) else [result]
            pairs = zip(olds, [*news, *[None] * len(olds)])
            used = [(old, new) for old, new in pairs if old.uses() or old.is_graph_output()]
            require(all(new is not None for _, new in used), "another of its outputs is used")
            olds, result = [old for old, _ in used], tuple(new for _, new in used)
        return MatchResult(
            self,
            reversed(dict.fromkeys(nodes)),
            functools.partial(stage, olds, result, self._call),
            benefit=self._benefit,
            only_if_smaller=self._only_if_smaller or smaller,
        )

    def _call_body(self, g: Graph, found: Bindings, out: Any) -> Any:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        scope = Scope(g)
        for parameter in self._parameters:
            name, style = parameter.name, parameter.kind
            if (capture := self._captures.get(name)) is None:
                given = scope if name == "g" else _converted(scope, kinds.ANY, out)
            else:
                given = _converted(scope, capture.kind, found.get(name))
            if style is parameter.POSITIONAL_OR_KEYWORD or style is parameter.POSITIONAL_ONLY:
                positional.append(given)
            elif style is parameter.VAR_POSITIONAL:
                positional += given or ()
            else:
                keywords |= (given or {}) if style is parameter.VAR_KEYWORD else {name: given}
        return self._body(*positional, **keywords)


def _converted(scope: Scope, kind: kinds.Kind, held: Any) -> Any:
    if isinstance(held, ir.Value):
        return kind.convert(scope._g, held) if kind.convert else scope.wrapped(held)
    if type(held) is tuple:
        return tuple(_converted(scope, kind, item) for item in held)
    return Op(scope, *held) if isinstance(held, Step) else held


def _trace(
    find: Callable[..., Any], parameters: list[inspect.Parameter], captures: dict[str, Capture]
) -> Sequence[Any]:
    positional, keywords = [], {}
    for p in parameters:
        if p.kind in (p.VAR_KEYWORD, p.KEYWORD_ONLY):
            keywords[REST if p.kind is p.VAR_KEYWORD else p.name] = captures[p.name]
        else:
            positional.append(captures[p.name])
    found = find(*positional, **keywords)
    return found if isinstance(found, tuple | list) else [found]


def _check_operator_names(body: Callable[..., Any]) -> None:
    """The body first runs at a match, so its `op.Name` are looked up in its code now."""
    code = getattr(body, "__code__", None)
    if code is None or not any(map(_is_misspelt, code.co_names)):
        return
    import dis
    import itertools

    for load, access in itertools.pairwise(dis.get_instructions(code)):
        is_op = load.opname == "LOAD_GLOBAL" and body.__globals__.get(load.argval) is op
        if is_op and access.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            getattr(op, access.argval)


def _is_misspelt(name: str) -> bool:
    """Whether a name may be meant for an operator that is none. Reading code takes long."""
    try:
        return name[0].isupper() and not name.isupper() and not getattr(op, name)
    except Error:
        return True


def _roots(expr: Any) -> list[str]:
    if isinstance(expr, Choice):
        roots = [_roots(option) for option in expr.options]
        return [root for some in roots for root in some] if all(roots) else []
    if isinstance(expr, Marked):
        return _roots(expr.inner)
    if isinstance(expr, Chain):
        inner = [] if expr.least else _roots(expr.inner)
        return [*sorted(expr.step.operators), *inner] if expr.least or inner else []
    return sorted(expr.application.operators) if isinstance(expr, Output) else []
