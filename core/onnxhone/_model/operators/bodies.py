"""The functions by which ONNX defines some of its operators."""

from collections.abc import Sequence
from typing import Any

import onnx


def function_body(
    defined: Any, call: onnx.NodeProto, types: Sequence[onnx.TypeProto], opset: int
) -> onnx.FunctionProto | None:
    """The body that the schema `defined` gives this call, in the nearest opset that has one."""

    def nearest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if defined.has_context_dependent_function:
        text = defined.get_context_dependent_function_with_opset_version(
            nearest(defined.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [kind.SerializeToString() for kind in types],
        )
    elif defined.has_function:
        text = defined.get_function_with_opset_version(nearest(defined.function_opset_versions))
    else:
        return None
    return onnx.FunctionProto.FromString(text) if text else None
