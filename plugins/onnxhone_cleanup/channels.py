"""A change in the order of an image's channels, as from BGR to RGB."""

from typing import Annotated, Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, Priority, op, require, rule
from onnxhone.analysis import Affine, in_rank
from onnxhone.captures import Op, Tensor, Weight, affine, extractor, one_of
from onnxhone_cleanup.affine import by_constant


@extractor("Gather", "Slice", shallow=True)
def _reordered(g: Graph, node: ir.Node) -> tuple[ir.Value | None, list[int]] | None:
    """`_reordered(x, order)`: each channel of x once, by a Gather or a backward Slice."""
    x = node.inputs[0]
    shape = g.get_shape(x)
    if len(shape) < 3 or not isinstance(count := shape[1], int):
        return None
    if not g.same_shape(x, node.outputs[0]):
        return None
    if node.op_type == "Slice":
        axes, steps = (g.get_constant_or_attribute(node, name) for name in ("axes", "steps"))
        is_flip = axes in ([1], [1 - len(shape)]) and steps == [-1]
        return (x, list(range(count))[::-1]) if is_flip else None
    if g.get_axis(node) != 1 or (indices := g.get_computed_constant(node.inputs[1])) is None:
        return None
    order = [index + count * (index < 0) for index in indices.tolist()]
    return (x, order) if sorted(order) == list(range(count)) else None


@rule(
    lambda conv, x, order, step, w: conv(
        op.alone(op.optional(by_constant(op.alone(_reordered(x, order)), step))), w
    ),
    name="ChannelOrder",
    priority=Priority.FINISH,
    assumes="no_overflow",
    examples=[
        f"""(float[1,3,2] x) => (y) <float[1,3,1] w = {{1,2,-1}}, float[3,1] m = {{1,2,4}},
        int64[3] i = {{-2,2,0}}, int64[1] c = {{1}}, int64[1] back = {{-1}}, int64[1] end = {{-9}}>
        {{ {nodes} y = Conv<pads=[1,0]>(u, w) }}"""
        for nodes in (
            "u = Gather<axis=1>(x, i)",
            "t = Gather<axis=1>(x, i) u = Sub(t, m)",
            "t = Slice(x, back, end, c, back) u = Mul(t, m)",
        )
    ],
)
def channel_order(
    conv: Annotated[Op, one_of("Conv")], x: Tensor, order: list[int], step: Affine | None, w: Weight
) -> Tensor:
    """Conv(x[:, order], w) = Conv(x, w[:, the inverse order]), also past a mean or a factor"""
    require(conv["group"] == 1 and w.shape[1:2] == (len(order),), "the channels are grouped")
    back = np.argsort(order)

    def restored(numbers: Any) -> Any:
        require(numbers.ndim <= x.rank, "a constant raises the rank")
        whole = numbers.reshape(in_rank(numbers.shape, x.rank))
        return numbers if whole.shape[1] == 1 else whole[:, back]

    if step is not None:
        x = affine(x, restored(step.scale), None if step.shift is None else restored(step.shift))
    return conv(x, w.moved(lambda array: array[:, back]))
