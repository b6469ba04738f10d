"""From the expression that a body returned to staged nodes."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph.builder import Builder
from onnxhone._graph.policy import DeclinedError, InvalidRewriteError
from onnxhone._model.operators.custom import TensorInfo
from onnxhone._rewrite.patterns.expressions import (
    Application,
    Bound,
    Choice,
    Output,
    Smaller,
    Tensor,
)
from onnxhone._rewrite.patterns.extractors import Extractor
from onnxhone._rewrite.patterns.weights import Weight

_BRANCHES = ("then_branch", "else_branch")


def stage(olds: Sequence[ir.Value], result: Any, call: str | None, g: Builder, *_: ir.Node) -> None:
    """Stage that `result` replaces `olds`; with `call`, as a call of a function of that name."""
    several = isinstance(result, tuple) or (isinstance(result, list) and len(olds) > 1)
    results = result if several else [result]
    if len(results) != len(olds):
        raise InvalidRewriteError(f"the pattern has {len(olds)} outputs, its body {len(results)}")
    stager = Stager(g)

    def values() -> list[ir.Value]:
        return [stager.value(expr, old) for expr, old in zip(results, olds)]

    for old, new in zip(olds, g.make_call(call, values).outputs if call else values()):
        g.replace(old, new)


def build(g: Builder, expression: Any) -> Any:
    """For a class pattern's `apply`: stages an expression of the rule language, gives its value.

    A tuple of expressions gives a tuple of values, and what they share is staged once.
    """
    stager = Stager(g)
    is_several = isinstance(expression, tuple)
    return tuple(map(stager.build, expression)) if is_several else stager.build(expression)


class Stager:
    def __init__(self, g: Builder) -> None:
        self._g = g
        self._made = ChainMap[Any, Sequence[Any]]()

    def value(self, expr: Any, like: ir.Value | None) -> ir.Value:
        new, g = self.build(expr), self._g
        if isinstance(new, ir.Value):
            return new
        dtype = None if like is None else g.get_type(like).numpy()
        return g.make_initializer("constant", np.asarray(new, dtype))

    def build(self, expr: Any) -> Any:
        g = self._g
        if isinstance(expr, Bound):
            # One that stands in for an attribute has no place in the graph yet.
            value = expr.value
            return g.get_computed_constant(value) if g._inference.stands_in(value) else value
        if isinstance(expr, Output):
            self._make_with_operands(expr.application)
            return self._made[expr.application][expr.position]
        if isinstance(expr, Weight):
            if expr.value is not None:
                return self.build(Bound(g, expr.value))
            if expr not in self._made:
                self._made[expr] = [expr.stage(g)]
            return self._made[expr][0]
        if isinstance(expr, Choice) and expr.pick is not None:
            typed = next(v for v in map(self.build, expr.operands) if isinstance(v, ir.Value))
            return self.build(expr.options[expr.pick(g.get_type(typed))])
        if isinstance(expr, Smaller):
            raise InvalidRewriteError("op.if_smaller belongs around all that the body returns")
        if isinstance(expr, Tensor):
            raise InvalidRewriteError(
                "either, optional, approx, chain, bind and alone belong in the pattern, "
                "not its replacement"
            )
        return expr

    def _make_with_operands(self, last: Application) -> None:
        """Without recursion, since a lowered tree is an expression as deep as the tree."""
        pending = [last]
        while pending:
            if (a := pending.pop()) in self._made:
                continue
            operands = (x.application for x in reversed(a.inputs) if isinstance(x, Output))
            if unmade := [operand for operand in operands if operand not in self._made]:
                pending += [a, *unmade]
            else:
                self._made[a] = self._make(a)

    def _make(self, a: Application) -> Sequence[Any]:
        g, inputs = self._g, [self.build(operand) for operand in a.inputs]
        if isinstance(a.via, Extractor):
            made = a.via.spell(g, *inputs)
            return made.outputs if isinstance(made, ir.Node) else [self.build(made)]
        attributes = {name: self._attribute(a, name, inputs) for name in a.attributes}
        if a.name in ("LessOrEqual", "GreaterOrEqual") and g.main_opset < 12:
            halves = (g.make_node(n, inputs) for n in (a.name.removesuffix("OrEqual"), "Equal"))
            return g.make_node("Or", [half.outputs[0] for half in halves]).outputs
        if isinstance(a.via, ir.Node):
            attributes.setdefault("name", a.via.name)
        elif a.name in ops.SOFTMAXES and g.main_opset < 13:
            axis = attributes.setdefault("axis", -1)
            if axis != -1 and axis != g.get_rank(inputs[0]) - 1:
                raise DeclinedError(f"{a.op_type} cannot work on one inner axis in this opset")
        if a.version is not None:
            g.import_domain(a.domain, a.version)
        outputs = g.make_node(a.op_type, inputs, a.outputs, domain=a.domain, **attributes).outputs
        for position, name in a.names.items():
            outputs[position].name = name
        return outputs

    def _attribute(self, a: Application, name: str, inputs: list[Any]) -> Any:
        given = a.attributes[name]
        if a.name == "If" and name in _BRANCHES:
            return self._graph(given if callable(given) else lambda: given, [])
        if a.name == "Loop" and name == "body":
            inputs[2:] = [self.value(start, None) for start in inputs[2:]]
            counter = [TensorInfo(ir.DataType.INT64, ()), TensorInfo(ir.DataType.BOOL, ())]
            # The shape of a carried value may change from trip to trip.
            return self._graph(
                given, counter + [TensorInfo(self._g.get_type(v), None) for v in inputs[2:]]
            )
        return self.build(given)

    def _graph(self, body: Callable[..., Any], inputs: list[TensorInfo]) -> ir.Graph:
        def values(*formals: ir.Value) -> list[ir.Value]:
            results = body(*(Bound(self._g, formal) for formal in formals))
            several = isinstance(results, tuple | list)
            return [self.value(result, None) for result in (results if several else [results])]

        self._made = self._made.new_child()  # What is made inside cannot be seen outside.
        try:
            return self._g.make_graph(values, inputs)
        finally:
            self._made = self._made.parents
