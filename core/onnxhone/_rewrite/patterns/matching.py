"""Finding a rule's expression in the graph."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import NoMatch
from onnxhone._graph import operands
from onnxhone._graph.queries import Graph
from onnxhone._model.operators import signatures
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.patterns.expressions import (
    REST,
    Application,
    Approx,
    Capture,
    Chain,
    Choice,
    Marked,
    Output,
    Tensor,
    is_whole,
)
from onnxhone._rewrite.patterns.extractors import Extractor
from onnxhone._rewrite.patterns.syntax import END

# Captures by name, and nodes by the application or chain that they match.
Bindings = dict[str | Application | Chain, Any]

# Guards can reject each of the 2**n ways to read n commutative nodes; the search ends before that.
_MOST_STEPS = 4000
_LONGEST_CHAIN = 32  # A longer run is matched a part at a time.
_INVOLVED = ops.SOFTMAXES | signatures.MOVED.keys()
_ALL_INPUTS_COUNT = ops.BROADCASTING | {"Concat"}  # An operator variable must mention each.


class Step(NamedTuple):
    """What an operator variable stands for, and how many inputs of it the pattern mentions."""

    nodes: Sequence[ir.Node]
    arity: int


class Matcher:
    """One search from one root. With `explains`, it keeps the failure that got furthest."""

    def __init__(self, g: Graph, explains: bool) -> None:
        self.g, self._explains = g, explains
        self.furthest: tuple[int, str, str] | None = None
        self._steps = 0

    def search(
        self, outputs: Sequence[Any], root: ir.Node
    ) -> Iterator[tuple[Bindings, list[ir.Value]]]:
        """Each way to match, with the values that the outputs stand for."""
        for value in root.outputs:
            for found in self._value(outputs[0], value, {}, ""):
                if len(outputs) == 1:
                    yield found, list(root.outputs) if is_whole(outputs[0]) else [value]
                else:
                    yield from self._siblings(outputs[1:], found, [value])

    def _siblings(
        self, outputs: Sequence[Any], found: Bindings, values: list[ir.Value]
    ) -> Iterator[tuple[Bindings, list[ir.Value]]]:
        if not outputs:
            yield found, values
            return
        candidates = [value for value in self._candidates(outputs[0], found) if value not in values]
        if not candidates:
            self._fail(found, "no sibling of the right operator reads the same value", "")
        for value in candidates:
            for more in self._value(outputs[0], value, found, ""):
                yield from self._siblings(outputs[1:], more, [*values, value])

    def _candidates(self, expr: Any, found: Bindings) -> list[ir.Value]:
        """The values that `expr` might match, reached from what is already bound."""
        if isinstance(expr, Capture):
            return [value] if isinstance(value := found.get(expr.key), ir.Value) else []
        if isinstance(expr, Choice):
            return [value for option in expr.options for value in self._candidates(option, found)]
        if isinstance(expr, Marked):
            return self._candidates(expr.inner, found)
        if not isinstance(expr, Output):
            return []
        application = expr.application
        nodes = [found[application]] if application in found else []
        for operand in () if nodes else application.inputs:
            if reached := self._candidates(operand, found):
                nodes = [n for v in reached for n in self.g.next_nodes(v, *application.operators)]
                break
        return [node.outputs[expr.position] for node in nodes if expr.position < len(node.outputs)]

    def _value(
        self, expr: Any, value: ir.Value | None, found: Bindings, where: str
    ) -> Iterator[Bindings]:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return
        if isinstance(expr, Capture):
            if (bound := self._capture(expr, value, found, where)) is not None:
                yield bound
        elif isinstance(expr, Output):
            yield from self._output(expr, value, found)
        elif isinstance(expr, Choice):
            for option in expr.options:
                yield from self._value(option, value, found, where)
        elif isinstance(expr, Marked):
            if expr.alone and self.g.is_used_more_than_once(value):
                self._fail(found, "a value has another use", where)
            elif expr.capture is None:
                yield from self._value(expr.inner, value, found, where)
            elif (bound := self._capture(expr.capture, value, found, where)) is not None:
                yield from self._value(expr.inner, value, bound, where)
        elif isinstance(expr, Chain):
            yield from self._chain(expr, value, found, where)
        elif value is None if expr is None else self._is_literal(expr, value):
            yield found
        else:
            wanted = expr.number if isinstance(expr, Approx) else expr
            self._fail(found, f"an input is not the constant {wanted}", where)

    def _capture(
        self, expr: Capture, value: ir.Value | None, found: Bindings, where: str
    ) -> Bindings | None:
        if value is None and not expr.optional:
            return self._fail(found, f"the input {expr.key} is absent", where)
        if expr.key in found:
            if found[expr.key] is value:
                return found
            return self._fail(found, f"{expr.key} would stand for two different values", where)
        if value is not None and expr.kind.test and not expr.kind.test(self.g, value):
            return self._fail(found, f"{expr.key} is not {expr.kind.wanted}", where)
        return {**found, expr.key: value}

    def _chain(
        self, expr: Chain, value: ir.Value | None, found: Bindings, where: str
    ) -> Iterator[Bindings]:
        g, step, run, values = self.g, expr.step, list[ir.Node](), [value]
        while len(run) < _LONGEST_CHAIN and (node := g.node_before(values[-1], *step.operators)):
            if values[-1] is not node.outputs[0] or not node.inputs:
                break
            is_root = not run and not any(isinstance(key, Application) for key in found)
            if expr.alone and not is_root and g.is_used_more_than_once(values[-1]):
                break
            fields = step.read(g, node) if isinstance(step, Extractor) else node.inputs
            if fields is None:
                break
            run.insert(0, node)
            values.append(fields[0])
        if len(run) < expr.least:
            self._fail(found, f"fewer than {expr.least} of {step.key} come in a row", where)
        for length in range(len(run), expr.least - 1, -1):
            nodes = run[len(run) - length :]
            more = {**found, expr: nodes}
            if isinstance(step, Capture) and not self._operator(step, Step(nodes, 1), more):
                continue
            yield from self._value(expr.inner, values[length], more, where)

    def _operator(self, variable: Capture, step: Step, found: Bindings) -> bool:
        """Binds an operator variable. Where it stands twice, the nodes must be alike."""
        earlier, key = found.setdefault(variable.key, step), self.g._inference.attribute_key

        def gist(of: Step) -> list[Any]:
            return [(n.op_identifier(), key(n), *n.inputs[of.arity :]) for n in of.nodes]

        return earlier is step or gist(earlier) == gist(step)

    def _output(self, expr: Output, value: ir.Value | None, found: Bindings) -> Iterator[Bindings]:
        application, node = expr.application, self.g.node_before(value)
        actual = "no node" if node is None else operator_name(node)
        if node is None or actual not in application.operators or not _gives(expr, value):
            self._fail(found, f"wanted {application.name}, found {actual}", application.location)
        elif (
            application.via is None
            and not application.whole
            and len(node.outputs) != application.outputs
            and signatures.has_variadic_outputs(node.op_type, node.domain)
        ):
            self._fail(found, f"{actual} has {len(node.outputs)} outputs", application.location)
        elif application in found:
            if found[application] is node:
                yield found
        elif isinstance(application.via, Extractor):
            yield from self._extracted(application, application.via, node, found)
        elif (
            bound := self._attributes(application, node, {**found, application: node})
        ) is not None:
            for order in _orders(application, node):
                inputs = self._with_moved(application, node, order)
                for more in self._inputs(application, inputs, 0, bound):
                    if self._keeps_rank(application, node, inputs):
                        yield more
                    else:
                        self._fail(more, "a constant may raise the rank", application.location)

    def _extracted(
        self, application: Application, extractor: Extractor, node: ir.Node, found: Bindings
    ) -> Iterator[Bindings]:
        where = application.location
        try:
            fields = extractor.reader(self.g, node)
        except NoMatch as error:
            self._fail(found, str(error), error.location or where)
            return
        if fields is None:
            self._fail(found, f"{node.op_type} is not {extractor.key}", where)
            return
        readings: Iterable[Bindings] = [{**found, application: node}]
        for expr, field in zip(application.inputs, fields, strict=True):
            readings = self._field(expr, field, readings, where)
        yield from readings

    def _field(
        self, expr: Any, field: Any, readings: Iterable[Bindings], where: str
    ) -> Iterator[Bindings]:
        for found in readings:
            if isinstance(field, ir.Value):
                yield from self._value(expr, field, found, where)
            elif isinstance(expr, Capture) and expr.key not in found:
                yield {**found, expr.key: field}
            elif _equal(found[expr.key] if isinstance(expr, Capture) else expr, field):
                yield found
            else:
                self._fail(found, f"{field} is not what the pattern has in its place", where)

    def _inputs(
        self, application: Application, values: Sequence[Any], position: int, found: Bindings
    ) -> Iterator[Bindings]:
        wanted = application.inputs
        # Plain captures bind in one way, so they need no search.
        while (
            position < len(wanted)
            and type(expr := wanted[position]) is Capture
            and not expr.variadic
        ):
            value = values[position] if position < len(values) else None
            if (bound := self._capture(expr, value, found, application.location)) is None:
                return
            found, position = bound, position + 1
        if position == len(wanted):
            yield found
            return
        expr = wanted[position]
        if isinstance(expr, Capture) and expr.variadic:
            end = len(values) - (len(wanted) - position - 1)
            taken = tuple(values[position:end])
            fit = not (test := expr.kind.test) or all(v and test(self.g, v) for v in taken)
            if end >= position and fit and found.get(expr.key, taken) == taken:
                rest = [*values[:position], None, *values[end:]]
                yield from self._inputs(application, rest, position + 1, {**found, expr.key: taken})
        elif _is_named_literal(application, position):
            yield from self._inputs(application, values, position + 1, found)
        else:
            value = values[position] if position < len(values) else None
            for more in self._value(expr, value, found, application.location):
                yield from self._inputs(application, values, position + 1, more)

    def _with_moved(
        self, application: Application, node: ir.Node, inputs: Sequence[Any]
    ) -> Sequence[Any]:
        """The inputs, with a stand-in constant for each that is an attribute in this opset."""
        for moved in () if node.domain else signatures.MOVED.get(node.op_type, ()):
            stated = node.attributes.get(moved.attribute)
            if stated is not None and moved.position < len(application.inputs):
                like = self.g.get_type(node.inputs[0]) if moved.dtype is None else None
                inputs = [*inputs, *[None] * (moved.position + 1 - len(inputs))]
                array = signatures.as_input(node.op_type, moved, stated.value, like)
                inputs[moved.position] = self.g._inference.stand_in(array)
        return inputs

    def _attributes(
        self, application: Application, node: ir.Node, found: Bindings
    ) -> Bindings | None:
        g, where = self.g, application.location
        if isinstance(variable := application.via, Capture):
            arity = len(node.inputs if application.variadic else application.inputs)
            if node.op_type in _ALL_INPUTS_COUNT and len(node.inputs) != arity:
                return self._fail(found, f"{node.op_type} has {len(node.inputs)} inputs", where)
            if not self._operator(variable, Step([node], arity), found):
                return self._fail(found, f"{variable.key} would stand for two operators", where)
            if not application.attributes:
                return found
        bare = not (application.attributes or node.attributes.data or node.op_type in _INVOLVED)
        if bare and len(node.inputs) <= len(application.inputs):
            return found
        positions = signatures.input_positions(node.op_type, node.domain)
        names = {position: name for name, position in positions.items()}
        wanted = dict(application.attributes)
        rest = wanted.pop(REST, None)
        for position, expr in enumerate(application.inputs):
            if _is_named_literal(application, position):
                wanted[names[position]] = expr
        if node.op_type in ops.SOFTMAXES and g.main_opset < 13 and not node.domain:
            if not self._same(node, "axis", -1, g.get_attribute(node, "axis")):
                return self._fail(found, f"{node.op_type} spans several axes in this opset", where)
            wanted.setdefault("axis", -1)
        for name, expr in wanted.items():
            actual = g.get_constant_or_attribute(node, name)
            if isinstance(expr, Capture):
                if actual is None and not expr.optional:
                    return self._fail(found, f"{node.op_type}'s {name} is not a constant", where)
                expr = found.setdefault(expr.key, actual)
            if not self._same(node, name, expr, actual):
                return self._fail(found, f"{node.op_type}'s {name} is {actual}, not {expr}", where)
        if application.via is not None:
            return found
        covered = {*range(len(application.inputs)), *(positions.get(name) for name in wanted)}
        others = [
            n for n in node.attributes if n not in wanted and positions.get(n, -1) not in covered
        ]
        if rest is not None:
            found[rest.key], others = {n: g.get_attribute(node, n) for n in others}, []
        for position, value in enumerate(() if application.variadic else node.inputs):
            if value is not None and position not in covered:
                others.append(names.get(position, f"input {position}"))
        for name in others:
            if not self._is_default(node, name):
                return self._fail(
                    found, f"{node.op_type} has a {name} that the rule does not mention", where
                )
        return found

    def _is_default(self, node: ir.Node, name: str) -> bool:
        inference = self.g._inference
        if name in node.attributes and (
            name == "num_outputs" or signatures.is_required(node, name)
        ):
            return True
        default = operands.default(inference, node, name)
        actual = self.g.get_constant_or_attribute(node, name)
        return default is not None and self._same(node, name, default, actual)

    def _same(self, node: ir.Node, name: str, wanted: Any, actual: Any) -> bool:
        if wanted is actual:
            return True
        if wanted is None or actual is None or isinstance(actual, str):
            return bool(wanted == actual)
        if isinstance(wanted, Approx):
            return bool(np.all(np.isclose(actual, wanted.number, wanted.rtol, 0)))
        if isinstance(wanted, Tensor) or np.shape(wanted) != np.shape(actual):
            return False
        if np.array_equal(wanted, actual):
            return True
        if name in ("axis", "axes"):
            of = node.outputs[0] if node.op_type == "Unsqueeze" else node.inputs[0]
            rank = self.g.get_rank(of) if self.g.has_rank(of) else 0
            return bool(rank) and np.array_equal(np.mod(wanted, rank), np.mod(actual, rank))
        if name == "ends":
            axes = self.g.get_constant_or_attribute(node, "axes") or [None] * len(wanted)
            return all(self._same_end(node, *parts) for parts in zip(axes, wanted, actual))
        is_real = np.asarray(actual).dtype.kind == "f"
        return is_real and np.array_equal(np.array(wanted, np.float32), actual)

    def _same_end(self, node: ir.Node, axis: int | None, wanted: int, actual: int) -> bool:
        if wanted != END or axis is None or not self.g.has_shape(node.inputs[0]):
            return wanted == actual or (wanted == -END and actual <= -END)
        return actual >= 2**31 - 1 or self.g.at_least(
            actual, self.g.get_shape(node.inputs[0])[axis]
        )

    def _is_literal(self, expr: Any, value: ir.Value | None) -> bool:
        g = self.g
        if isinstance(expr, Approx):
            if not g.is_constant_scalar(value):
                return False
            near = abs(g.get_constant_scalar(value) - expr.number) <= expr.rtol * abs(expr.number)
            return near or g.is_constant_scalar(value, expr.number)
        if np.ndim(expr) == 0:
            return g.is_constant_scalar(value, expr)
        if not g.is_constant(value) or g.get_shape(value) != np.shape(expr):
            return False
        return np.array_equal(g.get_computed_constant(value), expr)  # type: ignore[arg-type]

    def _keeps_rank(self, application: Application, node: ir.Node, inputs: Sequence[Any]) -> bool:
        """A number matches a constant of any rank, unless that rank could show in the result."""
        g, pairs = self.g, zip(application.inputs, inputs)
        numbers = [v for e, v in pairs if v and _is_number(e) and g.get_rank(v)]
        if not numbers or node.op_type in ("Clip", "Pad"):
            return True
        ranks = [g.get_rank(v) for v in inputs if v not in numbers and g.has_rank(v)]
        highest = max(map(g.get_rank, numbers))
        return node.op_type in ops.BROADCASTING and highest <= max(ranks, default=0)

    def _fail(self, found: Bindings, reason: str, where: str) -> Bindings | None:
        if self._explains:
            reached = sum(isinstance(key, Application) for key in found)
            if self.furthest is None or reached > self.furthest[0]:
                self.furthest = reached, reason, where
        return None


def _gives(expr: Output, value: ir.Value | None) -> bool:
    return value is not None and value.index() == expr.position


def _is_number(expr: Any) -> bool:
    return expr.kind.scalar if isinstance(expr, Capture) else isinstance(expr, int | float | Approx)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, Approx):
        return bool(np.all(np.isclose(b, a.number, a.rtol, 0)))
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return not isinstance(a, Tensor) and bool(a == b)


def _orders(application: Application, node: ir.Node) -> list[Sequence[ir.Value | None]]:
    """The orders in which the inputs of a node of the right operator may be read."""
    inputs = node.inputs
    if application.via is None and node.op_type != application.op_type:
        return [inputs[::-1]]  # A mirrored comparison.
    commutes = node.op_type in ops.COMMUTATIVE and not node.domain and len(inputs) == 2
    return [inputs, inputs[::-1]] if commutes and inputs[0] is not inputs[1] else [inputs]


def _is_named_literal(application: Application, position: int) -> bool:
    """Whether an input is written out and is an operand that some opsets hold in an attribute."""
    if application.domain or application.op_type not in signatures.MOVED or not position:
        return False
    expr = application.inputs[position]
    return expr is not None and not isinstance(expr, Tensor)
