"""Nodes that give back their input."""

from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, op, require, rule

_ENDLESS = 2**31 - 1  # How exporters write "to the end" with 32-bit indices.


class NoOp(PatternOptimization):
    """A pattern that says only when its root gives back its first input."""

    def holds(self, g: Graph, node: ir.Node) -> None:
        raise NotImplementedError

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        self.holds(g, node)
        return MatchResult(self, [node], self.apply, benefit=4)

    def apply(self, g: Builder, node: ir.Node) -> ir.Value | None:
        return node.inputs[0]


class IdentityNoOp(NoOp):
    """Identity(x) = x, and so is Concat, Sum, Mean, Min or Max of one input"""

    roots = ("Identity", "Concat", "Sum", "Mean", "Min", "Max")

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(len(node.inputs) == 1, "it has several inputs")


@rule(lambda x, to: op.Cast(x, to=to))
def cast_no_op(g: Graph, x: Any, to: int) -> Any:
    """Cast(x) = x, when x already has the type"""
    require(g.get_type(x) == to, "the type changes")
    return x


class DropoutNoOp(NoOp):
    """Dropout(x) = x, unless it is training with a ratio above 0"""

    roots = ("Dropout",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(not any(map(g.is_used, node.outputs[1:])), "the mask is used")
        drops_nothing = g.get_constant_or_attribute(node, "ratio") == 0
        require(drops_nothing or not g.has_side_effects(node), "it may be in training mode")


class ReshapeNoOp(NoOp):
    """Reshape, Flatten, Squeeze, Expand or Tile of x = x, when the shape stays"""

    roots = ("Reshape", "Flatten", "Squeeze", "Expand", "Tile")

    def holds(self, g: Graph, node: ir.Node) -> None:
        ones = node.op_type == "Tile" and g.get_uniform(node.inputs[1]) == 1
        require(ones or g.same_shape(node.inputs[0], node.outputs[0]), "the shape may change")


class SliceNoOp(NoOp):
    """x[:] = x"""

    roots = ("Slice",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        starts, ends, axes, steps = (
            g.get_constant_or_attribute(node, name) for name in ("starts", "ends", "axes", "steps")
        )
        require(steps is not None, "the steps are not constant")
        if starts and ends and (set(starts), set(steps)) == ({0}, {1}) and min(ends) >= _ENDLESS:
            return
        require(g.same_shape(node.inputs[0], node.outputs[0]), "it may leave something out")
        shape = g.get_shape(node.inputs[0])
        reverses = (step < 0 and (not axes or shape[axes[i]] != 1) for i, step in enumerate(steps))
        require(not any(reverses), "it reverses an axis")


class PadNoOp(NoOp):
    """Pad(x) = x, when every pad is 0"""

    roots = ("Pad",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        pads = g.get_constant_or_attribute(node, "pads")
        require(pads is not None and not any(pads), "a pad may not be 0")


class SplitNoOp(NoOp):
    """Split(x) into one part = x"""

    roots = ("Split",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(len(node.outputs) == 1, "it has several outputs")


class PoolNoOp(NoOp):
    """AveragePool(x) = x, when each window is one element and none is skipped"""

    # ONNX Runtime's MaxPool turns NaN and minus infinity into the lowest finite number.
    roots = ("AveragePool", "GlobalAveragePool")

    def holds(self, g: Graph, node: ir.Node) -> None:
        if node.op_type.startswith("Global"):
            require(set(g.get_shape(node.inputs[0])[2:]) == {1}, "the window is larger")
            return
        require(set(g.get_attribute(node, "kernel_shape")) == {1}, "the window is larger")
        require(set(g.get_attribute(node, "strides")) == {1}, "it skips elements")
        require(not any(g.get_attribute(node, "pads")), "it pads")


class ReduceNoOp(PatternOptimization):
    """A sum, mean, product, minimum or maximum over axes of size 1 only drops those axes"""

    roots = ("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        axes, shape = g.get_constant_or_attribute(node, "axes"), g.get_shape(node.inputs[0])
        require(axes is not None, "the axes are not constant")
        require(
            all(-len(shape) <= a < len(shape) and shape[a] == 1 for a in axes),
            "an axis may be longer than 1",
        )
        dropped = (
            [] if g.get_attribute(node, "keepdims") else sorted({a % len(shape) for a in axes})
        )

        def apply(g: Builder, node: ir.Node) -> Any:
            return (
                g.make_node("Squeeze", node.inputs[:1], axes=dropped) if dropped else node.inputs[0]
            )

        return MatchResult(self, [node], apply)


class ResizeNoOp(NoOp):
    """Resize(x) = x, when every scale is 1"""

    roots = ("Resize", "Upsample")

    def holds(self, g: Graph, node: ir.Node) -> None:
        if g.main_opset < 11:
            scales = g.get_constant_or_attribute(node, "scales", 1)
            require(scales and set(scales) == {1}, "a scale is not 1")
            return
        require(g.same_shape(node.inputs[0], node.outputs[0]), "the shape may change")
        mode = g.get_attribute(node, "coordinate_transformation_mode")
        require(not mode.startswith("tf_"), "it shifts or crops")
        if len(node.inputs) > 3 and node.inputs[3] is not None:
            policy = g.get_attribute(node, "keep_aspect_ratio_policy")
            require(policy == "stretch", "the sizes may be rounded")
        else:
            require(g.get_uniform(node.inputs[2]) == 1, "a scale is not 1")


PATTERNS: list[PatternOptimization] = [
    IdentityNoOp(),
    cast_no_op,
    DropoutNoOp(),
    ReshapeNoOp(),
    SliceNoOp(),
    PadNoOp(),
    SplitNoOp(),
    PoolNoOp(),
    ReduceNoOp(),
    ResizeNoOp(),
]
