"""Keeping ONNX Runtime from a fusion of its own that slows a model down.

Where it knows the operands of an Add before a layer norm to have one shape, it forms
SkipLayerNormalization, whose CPU kernel takes several times as long as the two nodes. It leaves a
Sum alone.
"""

import onnx_ir as ir

from onnxhone import Graph, Option, Priority, op, prefer, require, rule
from onnxhone.analysis import query
from onnxhone.captures import Floating, Tensor

# Models in float16 are mostly meant for GPUs, where that kernel is a gain.
HALF_ON_CPU = Option("half_on_cpu", False, "a float16 model will run on the CPU provider")


@query
def is_only_normalized(g: Graph, x: ir.Value) -> bool:
    """The runtime also recognizes a layer norm that is spelled out, as it is before opset 17."""
    if (norm := g.next_node(x, "LayerNormalization")) is not None:
        return not g.is_used_more_than_once(x) and g.get_axis(norm) == 2
    users = {user.op_type: user for user in g.next_nodes(x)}
    return (
        users.keys() == {"ReduceMean", "Sub"}
        and g.get_constant_or_attribute(users["ReduceMean"], "axes") in ([-1], [2])
        and list(users["Sub"].inputs) == [x, users["ReduceMean"].outputs[0]]
    )


@rule(
    lambda x, y: x + y,
    name="ResidualSum",
    priority=Priority.FINISH + 1,  # Other patterns look for the Add.
)
def residual_sum(g: Graph, out: Tensor, x: Floating, y: Tensor) -> Tensor:
    """Add = Sum before a layer norm, so that ONNX Runtime forms no slow SkipLayerNormalization"""
    require(x.shape == y.shape, "the shapes may differ")
    prefer(x.rank == 3 and is_only_normalized(g, out), "the runtime leaves this sum")
    half = x.dtype == ir.DataType.FLOAT16 and g.get_option(HALF_ON_CPU)
    prefer(half or x.dtype == ir.DataType.FLOAT, "it is not in float32")
    return op.Sum(x, y)
