"""Operators that ONNX defines by a function."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir

from onnxhone import Builder, Graph, require
from onnxhone.captures import reshaped
from onnxhone_lowering.copying import Copier
from onnxhone_lowering.elements import FLOAT, HALVES, REALS
from onnxhone_lowering.stage import LAST_RESORT, Lowering, operands

# Their bodies overflow, cancel, loop, or differ from kernels at some edge. Each has a rule.
_UNLIKE_KERNELS = (
    "Attention",
    "Celu",
    "Clip",
    "LayerNormalization",
    "LogSoftmax",
    "MeanVarianceNormalization",
    "Range",
    "ReduceL2",
    "ReduceLogSumExp",
    "Softplus",
)
_ONLY_FOR = {"Gemm": REALS, "Shrink": (*HALVES, FLOAT)}


def _has_body(schema: Any) -> bool:
    defined = schema.has_function or schema.has_context_dependent_function
    return bool(defined) and schema.name not in _UNLIKE_KERNELS


class LowerFunction(Lowering):
    """An operator is the body of the function that defines it"""

    roots = frozenset(
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not schema.domain and _has_body(schema) and schema.name != "DynamicQuantizeLinear"
    )
    benefit = LAST_RESORT
    assumes = "no_overflow"
    examples: Any = (
        "g (float[2] x) => (y) { y = Elu<alpha = 2.0>(x) }",
        "g (float[2] x) => (y) { y = Shrink<bias = 0.5>(x) }",
        "g (float[2] x, int32[1] like) => (y) { y = CastLike(x, like) }",
    )

    def check(self, g: Graph, node: ir.Node) -> None:
        holds_graph = any(a.type is ir.AttributeType.GRAPH for a in node.attributes.values())
        require(not holds_graph, "it holds a subgraph")
        types = _ONLY_FOR.get(node.op_type)
        fits = types is None or g.get_type(node.inputs[0]) in types
        require(fits, "its body computes in another type than kernels do")
        is_window = node.op_type.endswith("Window")
        require(not is_window or g.get_rank(node.inputs[0]) <= 1, "the size is no scalar")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        schema = onnx.defs.get_schema(node.op_type, g.main_opset)
        function = g.get_function_body(node)
        attributes = {name: g.get_attribute(node, name) for name in schema.attributes}
        results = Copier(g, attributes).run(function, operands(node, len(function.inputs)))
        return [_in_rank_of(g, old, new) for old, new in zip(node.outputs, results)]


class LowerDynamicQuantization(LowerFunction):
    """DynamicQuantizeLinear is its body, where the range of its input is finite"""

    roots = frozenset({"DynamicQuantizeLinear"})
    assumes = "finite"
    examples = "g (float[2] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }"


def _in_rank_of(g: Graph, old: ir.Value, new: ir.Value) -> Any:
    """Some bodies hold their numbers as vectors, and so make one of a scalar."""
    raised = g.has_rank(old) and g.has_rank(new) and not g.get_rank(old) and g.get_rank(new)
    return reshaped(new, ()) if raised else new
