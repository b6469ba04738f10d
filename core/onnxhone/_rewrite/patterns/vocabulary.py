"""`op`, which makes the expressions of a rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import onnx

from onnxhone._errors import Error, suggestion
from onnxhone._model.io.validation import NEWEST
from onnxhone._model.operators import signatures
from onnxhone._rewrite.patterns.expressions import (
    REST,
    Application,
    Approx,
    Capture,
    Chain,
    Choice,
    Marked,
    Output,
    Smaller,
    Tensor,
    users_line,
)

if TYPE_CHECKING:
    from onnxhone._rewrite.patterns.standard import Standard
else:
    Standard = object

T = TypeVar("T")


class Domain:
    """The operators of a domain. `outputs=2` gives a tuple of two, and `name=` names the node.

    At the root of a pattern, `outputs=...` stands for all the outputs that the node has.
    """

    def __init__(self, domain: str, version: int | None) -> None:
        self._domain, self._version = domain, version

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        domain, version = self._domain, self._version
        if domain in NEWEST and signatures.newest_schema(op_type, domain) is None:
            known = {s.name for s in onnx.defs.get_all_schemas() if s.domain == domain}
            raise Error(f"there is no operator {op_type!r}{suggestion(op_type, known)}")

        def apply(*inputs: Any, outputs: Any = 1, **attributes: Any) -> Any:
            if domain in NEWEST and (given := attributes.keys() - {REST, "name"}):
                known = signatures.attribute_names(op_type, domain)
                for name in given - known:
                    raise Error(f"{op_type} has no attribute {name!r}{suggestion(name, known)}")
            count = 1 if outputs is ... else outputs
            application = Application(
                op_type, domain, inputs, attributes, count, users_line(), version=version
            )
            application.whole = outputs is ...
            results = tuple(Output(application, index) for index in range(count))
            return results[0] if count == 1 else results

        setattr(self, op_type, apply)
        return apply


class Operators(Standard):
    """`op.Add(x, y)` and every other standard operator, and the words that combine them."""

    if not TYPE_CHECKING:
        _domain, _version, __getattr__ = "", None, Domain.__getattr__

    def domain(self, name: str, version: int | None = None) -> Any:
        """The operators of another domain. A model that lacks it imports this version, or 1."""
        return self if name in ("", "ai.onnx") else Domain(name, version)

    def either(self, *options: Any) -> Tensor:
        """In a pattern: the first of the options that matches. The others' captures are None."""
        return Choice(options)

    def optional(self, node: Any) -> Tensor:
        """In a pattern: this node, or else just its first input."""
        if not isinstance(node, Output) or not node.application.inputs:
            raise Error(
                "op.optional takes an operator with an input, as in op.optional(op.Cast(x))"
            )
        return Choice([node, node.application.inputs[0]])

    def approx(self, number: float, rtol: float = 1e-6) -> Tensor:
        """In a pattern: a constant within a relative tolerance of `number`."""
        return Approx(number, rtol)

    def chain(self, step: Any, x: Any, least: int = 0, alone: bool = False) -> Tensor:
        """In a pattern: x after any run of `step`, an operator variable or an extractor.

        Longer runs are tried first. With `alone`, no result in the run has another use.
        """
        if not hasattr(step, "operators"):
            raise Error("op.chain takes an operator variable or an extractor, then its input")
        return Chain(step, x, least, alone)

    def bind(self, capture: Any, x: Any) -> Tensor:
        """In a pattern: the expression x, whose value the parameter `capture` also gets."""
        if not isinstance(capture, Capture):
            raise Error("op.bind takes a parameter of the pattern, then an expression")
        return Marked(x, capture)

    def alone(self, x: Any) -> Tensor:
        """In a pattern: the expression x, if nothing else reads its value."""
        return Marked(x, alone=True)

    def shared(self, node: Any) -> Tensor:
        """In a pattern: a node that is only looked through, so it may stay for its other users."""
        if not isinstance(node, Output):
            raise Error("op.shared takes an operator, as in op.shared(op.Concat(*parts))")
        node.application.shared = True
        return node

    def if_smaller(self, result: T, when: object = True) -> T:
        """In a body: `result`, declined unless it leaves fewer nodes (or `when` is false)."""
        return cast(T, Smaller(result)) if when else result


op = Operators()
