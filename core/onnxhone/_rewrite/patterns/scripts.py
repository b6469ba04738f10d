"""onnxscript's `@script` functions, as either side of a rule."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from onnxhone._errors import Error
from onnxhone._rewrite.patterns.expressions import Tensor
from onnxhone._rewrite.patterns.vocabulary import op


def is_script(function: Any) -> bool:
    return hasattr(function, "to_function_proto")


def name_of(function: Any) -> str:
    return str(function.name if is_script(function) else function.__name__)


def docstring_of(function: Any) -> str | None:
    return (function.function if is_script(function) else function).__doc__  # type: ignore[no-any-return]


def as_function(function: Any, captures: Sequence[str] | None = None) -> Callable[..., Any]:
    """A plain function that builds the same expression from its parameters.

    A script whose parameters are not among the `captures` takes them in their order.
    """
    if not is_script(function):
        return function  # type: ignore[no-any-return]
    proto = function.to_function_proto()
    inner = (
        other.to_function_proto() for other in function.function_ir.get_called_functions().values()
    )
    called = {(other.domain, other.name): other for other in inner}
    names = [*proto.input, *proto.attribute, *(a.name for a in proto.attribute_proto)]

    def build(*arguments: Any) -> Any:
        results = _evaluate(proto, dict(zip(names, arguments)), called)
        return results[0] if len(results) == 1 else results

    shown = names if captures is None or set(names) <= set(captures) else captures[: len(names)]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    build.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in shown])  # type: ignore[attr-defined]
    return build


def _evaluate(
    proto: onnx.FunctionProto,
    given: dict[str, Any],
    called: dict[tuple[str, str], onnx.FunctionProto],
) -> tuple[Any, ...]:
    values = {"": None, **given}
    for node in proto.node:
        inputs = [values[name] for name in node.input]
        attributes = {a.name: _attribute(proto, a, given) for a in node.attribute}
        results: Any
        if node.op_type == "Constant" and not node.domain:
            (results,) = attributes.values()
            results = results.tolist() if isinstance(results, np.ndarray) else results
        elif node.op_type == "CastLike" and not isinstance(inputs[0], Tensor):
            results = inputs[0]  # A number takes the type beside it anyway.
        elif (inner := called.get((node.domain, node.op_type))) is not None:
            results = _evaluate(inner, dict(zip(inner.input, inputs)) | attributes, called)
        else:
            apply = getattr(op.domain(node.domain), node.op_type)
            results = apply(*inputs, outputs=len(node.output), **attributes)
        values.update(zip(node.output, results if isinstance(results, tuple) else [results]))
    return tuple(values[name] for name in proto.output)


def _attribute(
    proto: onnx.FunctionProto, attribute: onnx.AttributeProto, given: dict[str, Any]
) -> Any:
    if attribute.ref_attr_name:
        default = next(
            (a for a in proto.attribute_proto if a.name == attribute.ref_attr_name), None
        )
        if attribute.ref_attr_name in given or default is None:
            return given.get(attribute.ref_attr_name)
        attribute = default
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        raise Error(f"the script {proto.name} has a branch or a loop, which a rule cannot hold")
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value
